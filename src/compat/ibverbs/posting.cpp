#include "compat/ibverbs/posting.hpp"

#include "compat/ibverbs/objects.hpp"
#include "embedded/node.hpp"

namespace rdmx::compat::ibverbs {
namespace {

/// 0, or why nothing can be posted to it.
template <class Queue>
int closed_to_requests(const Queue& queue) noexcept {
    if (!queue.session->usable()) [[unlikely]]
        return EBADF;
    return queue.device == nullptr ? EINVAL : 0;
}

template <class Raw, class Request>
int hand_over(QueuePair& queue_pair, Request* first, Request*& refused) {
    refused = first;
    if (const int failure = closed_to_requests(queue_pair); failure != 0) return failure;
    Raw* raw_refused = nullptr;
    const int failure =
        queue_pair.session->node().post(*queue_pair.device, reinterpret_cast<Raw*>(first), &raw_refused);
    refused = reinterpret_cast<Request*>(raw_refused);
    return failure;
}

bool binds(const ibv_send_wr* request) noexcept {
    while (request != nullptr && request->opcode != IBV_WR_BIND_MW) request = request->next;
    return request != nullptr;
}

int post_copies(QueuePair& queue_pair, ibv_send_wr* first, ibv_send_wr*& refused) {
    for (refused = first; refused != nullptr; refused = refused->next) {
        ibv_send_wr copy = *refused;
        copy.next = nullptr;
        if (queue_pair.qp_base.qp_type == IBV_QPT_UD) {
            copy.wr.ud.ah = number_of(copy.wr.ud.ah);
        } else if (copy.opcode == IBV_WR_BIND_MW) {
            const ibv_mw* window = copy.bind_mw.mw;
            if (window == nullptr || window->type != IBV_MW_TYPE_2) return EINVAL;
            describe_binding(copy, *window, copy.bind_mw.rkey, copy.bind_mw.bind_info);
        }
        ibv_send_wr* ignored = nullptr;
        if (const int failure = hand_over<detail::RawSend>(queue_pair, &copy, ignored); failure != 0) return failure;
        if (copy.opcode == IBV_WR_BIND_MW) {
            refused->bind_mw.mw->rkey = embedded::rebound_key(refused->bind_mw.mw->rkey, copy.bind_mw.rkey);
        }
    }
    return 0;
}

/// Programs pass null for `bad_wr`, which the header does not forbid.
template <class Request>
int name_refused(int failure, Request* refused, Request** bad_wr) noexcept {
    if (failure != 0 && bad_wr != nullptr) *bad_wr = refused;
    if (failure != 0) errno = failure;
    return failure;
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad_wr) {
    ibv_send_wr* refused = nullptr;
    const int failure = qp->qp_type == IBV_QPT_UD || binds(first) ? post_copies(own(qp), first, refused)
                                                                  : hand_over<detail::RawSend>(own(qp), first, refused);
    return name_refused(failure, refused, bad_wr);
}

int post_receive(ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** bad_wr) {
    ibv_recv_wr* refused = nullptr;
    const int failure = hand_over<detail::RawReceive>(own(qp), first, refused);
    return name_refused(failure, refused, bad_wr);
}

int post_shared_receive(ibv_srq* srq, ibv_recv_wr* first, ibv_recv_wr** bad_wr) {
    auto* refused = reinterpret_cast<detail::RawReceive*>(first);
    int failure = closed_to_requests(own(srq));
    if (failure == 0) failure = own(srq).session->node().post(*own(srq).device, refused, &refused);
    return name_refused(failure, reinterpret_cast<ibv_recv_wr*>(refused), bad_wr);
}

int bind_domain_window(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* binding) {
    ibv_send_wr request{};
    request.wr_id = binding->wr_id;
    request.opcode = IBV_WR_BIND_MW;
    request.send_flags = binding->send_flags;
    describe_binding(request, *window, ibv_inc_rkey(window->rkey), binding->bind_info);
    ibv_send_wr* ignored = nullptr;
    const int failure = hand_over<detail::RawSend>(own(qp), &request, ignored);
    if (failure == 0) window->rkey = request.bind_mw.rkey;
    return failure;
}

}  // namespace

void add_posting_functions(verbs_context& table) noexcept {
    table.context.ops.post_send = post_send;
    table.context.ops.post_recv = post_receive;
    table.context.ops.post_srq_recv = post_shared_receive;
    table.context.ops.bind_mw = bind_domain_window;
}

}  // namespace rdmx::compat::ibverbs
