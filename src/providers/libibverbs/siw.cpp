#include "providers/libibverbs/siw.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <bit>
#include <cerrno>
#include <utility>

#include "providers/native/data_path.hpp"
#include "providers/siw/requests.hpp"
#include "verbs/doorbell.hpp"

namespace rdmx::provider::libibverbs {
namespace {

/// Stands in for no slice at all: such a receive would be refused, and such a read would reuse an old entry's slice.
constexpr detail::RawSlice no_bytes{};

/// Posts the requests before the first that `check` refuses, and leaves the chain as it was.
template <class Raw, class Function, class Check>
int post_checked(const Entry<Function>& entry, Raw* first, Raw** refused, Check check) {
    int error = 0;
    Raw** link = &first;
    for (; *link != nullptr; link = &(*link)->next) {
        Raw& request = **link;
        error = check(request);
        if (error != 0) break;
        if (request.slice_count == 0) {
            request.slices = &no_bytes;
            request.slice_count = 1;
        }
    }
    Raw* const unfit = std::exchange(*link, nullptr);
    *refused = nullptr;
    int failure = first != nullptr ? entry.call(entry.queue, first, refused) : 0;
    for (Raw* request = first; request != nullptr; request = request->next) {
        if (request->slices == &no_bytes) request->slice_count = 0;
    }
    *link = unfit;

    // When the ring fills in mid-batch, the result is that of the doorbell for the part that fitted.
    if (failure == 0 && *refused != nullptr) failure = ENOMEM;
    if (failure != 0) return failure;
    *refused = unfit;
    return error;
}

}  // namespace

SiwSharedReceiveQueue::SiwSharedReceiveQueue(const Library& library, ibv_srq* verbs,
                                             const ibv_srq_attr& granted) noexcept
    : SharedReceiveQueue(library, verbs, granted),
      unchecked_(std::exchange(post, {&native::Thunk<&SiwSharedReceiveQueue::receive>::call, this})) {
    depth = std::bit_ceil(depth);
}

Result<> SiwSharedReceiveQueue::arm(std::uint32_t limit) {
    Result<> outcome = SharedReceiveQueue::arm(limit);
    if (outcome) limit_ = limit;
    return outcome;
}

int SiwSharedReceiveQueue::receive(detail::RawReceive* first, detail::RawReceive** refused) {
    return post_checked(unchecked_, first, refused,
                        [this](const detail::RawReceive& request) { return native::check_size(request, slices); });
}

SiwQueuePair::SiwQueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept
    : QueuePair(library, verbs, granted),
      unchecked_send_(std::exchange(post_send, {&native::Thunk<&SiwQueuePair::send>::call, this})),
      unchecked_receive_(std::exchange(post_receive, {&native::Thunk<&SiwQueuePair::receive>::call, this})) {
    // The driver rounds its rings up without saying so.
    capacity.send_depth = std::bit_ceil(capacity.send_depth);
    if (capacity.receive_depth != 0) capacity.receive_depth = std::bit_ceil(capacity.receive_depth);
    late_requests = LateRequests::lost;
}

int SiwQueuePair::send(detail::RawSend* first, detail::RawSend** refused) {
    const Entry<detail::PostSend> rest{&native::Thunk<&SiwQueuePair::send_checked>::call, this};
    return post_checked(rest, first, refused,
                        [this](const detail::RawSend& request) { return siw::check_send(request, capacity); });
}

int SiwQueuePair::send_checked(detail::RawSend* first, detail::RawSend** refused) {
    const int failure = unchecked_send_.call(unchecked_send_.queue, first, refused);
    // That is the doorbell's result, so the requests are in the ring.
    if (failure != -1) return failure;
    const int error = errno;
    if (error == ENOTCONN) {
        // A closing connection takes no doorbell, and its id tells why it ends. An older driver's state reads as reset.
        const auto present = query();
        if (present && present->state > QueuePairState::ready_to_send) return 0;
    }
    return post_outcome(*refused != nullptr ? ENOMEM : 0, error);
}

Result<QueuePairAttributes> SiwQueuePair::query() {
    auto attributes = QueuePair::query();
    if (attributes) siw::unswap_depths(*attributes);
    return attributes;
}

int SiwQueuePair::receive(detail::RawReceive* first, detail::RawReceive** refused) {
    return post_checked(unchecked_receive_, first, refused, [this](const detail::RawReceive& request) {
        return native::check_size(request, capacity.receive_slices);
    });
}

}  // namespace rdmx::provider::libibverbs

#endif
