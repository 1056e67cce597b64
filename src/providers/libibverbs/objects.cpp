#include "providers/libibverbs/objects.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <cerrno>

#include "base/try.hpp"
#include "providers/attributes.hpp"

namespace rdmx::provider::libibverbs {
namespace {

int refuse_receive(void* /*queue*/, detail::RawReceive* first, detail::RawReceive** refused) {
    *refused = first;
    return EOPNOTSUPP;
}

}  // namespace

MemoryRegion::MemoryRegion(const Library& library, ibv_mr* verbs) noexcept : Wrapper(library, verbs) {
    bytes = {static_cast<std::byte*>(verbs->addr), verbs->length};
    local_key = verbs->lkey;
    remote_key = verbs->rkey;
}

Result<std::optional<std::uint64_t>> CompletionChannel::read() {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    while (library().get_cq_event(verbs(), &queue, &context) != 0) {
        if (errno == EAGAIN) return std::nullopt;
        if (errno != EINTR) return last_error("ibv_get_cq_event");
    }
    // At once, since destroying the queue waits for it.
    library().ack_cq_events(queue, 1);
    return token_of(queue);
}

CompletionQueue::CompletionQueue(const Library& library, ibv_cq* verbs) noexcept : Wrapper(library, verbs) {
    poll = {reinterpret_cast<detail::Poll>(verbs->context->ops.poll_cq), verbs};
    capacity = static_cast<std::uint32_t>(verbs->cqe);
}

Result<> CompletionQueue::arm(NotifyOn what) {
    return check_status("ibv_req_notify_cq", ibv_req_notify_cq(verbs(), what == NotifyOn::solicited ? 1 : 0));
}

QueuePair::QueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept
    : Wrapper(library, verbs) {
    post_send = {reinterpret_cast<detail::PostSend>(verbs->context->ops.post_send), verbs};
    post_receive = {reinterpret_cast<detail::PostReceive>(verbs->context->ops.post_recv), verbs};
    // One that takes its receives from a shared queue has no ring for them, and not every provider checks.
    if (verbs->srq != nullptr) post_receive.call = refuse_receive;
    number = verbs->qp_num;
    type = static_cast<QueuePairType>(verbs->qp_type);
    capacity = decode_capacity(granted);
}

Result<> QueuePair::modify(const QueuePairAttributes& attributes) {
    const ib_uverbs_qp_attr raw = wire::encode(attributes);
    ibv_qp_attr change{};
    copy_attributes(change, raw);
    copy_route(change.ah_attr, raw.ah_attr);
    copy_route(change.alt_ah_attr, raw.alt_ah_attr);
    return check_status("ibv_modify_qp", library().modify_qp(verbs(), &change, static_cast<int>(raw.qp_attr_mask)));
}

Result<QueuePairAttributes> QueuePair::query() {
    ibv_qp_attr present{};
    ibv_qp_init_attr initial{};
    RDMX_TRY(check_status("ibv_query_qp",
                          library().query_qp(verbs(), &present, static_cast<int>(wire::mask::queryable), &initial)));
    ib_uverbs_qp_attr raw{};
    raw.qp_attr_mask = wire::mask::queryable;
    copy_attributes(raw, present);
    copy_route(raw.ah_attr, present.ah_attr);
    copy_route(raw.alt_ah_attr, present.alt_ah_attr);
    return wire::decode(raw);
}

}  // namespace rdmx::provider::libibverbs

#endif
