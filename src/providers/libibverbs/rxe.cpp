#include "providers/libibverbs/rxe.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <unistd.h>

#include "abi/uverbs_commands.hpp"
#include "base/try.hpp"

namespace rdmx::provider::libibverbs {

RxeQueuePair::RxeQueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept
    : QueuePair(library, verbs, granted) {
    late_requests = LateRequests::receives_wait;
}

Result<> RxeQueuePair::apply(const wire::Change& change) {
    const bool resumes = verbs()->state == IBV_QPS_SQD && wire::state_of(change) == QueuePairState::ready_to_send;
    RDMX_TRY(QueuePair::apply(change));
    if (!resumes) return {};
    // The driver does not look at what was posted during the pause until it is told, and libibverbs rings only for a
    // new request.
    ib_uverbs_post_send request{};
    request.qp_handle = verbs()->handle;
    request.wqe_size = sizeof(ib_uverbs_send_wr);
    abi::uverbs::Frame<abi::uverbs::PostSend> doorbell(request);
    const auto bytes = doorbell.bytes();
    return write(verbs()->context->cmd_fd, bytes.data(), bytes.size()) < 0 ? last_error("POST_SEND") : Result<>();
}

}  // namespace rdmx::provider::libibverbs

#endif
