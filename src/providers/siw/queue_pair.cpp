#include "providers/siw/queue_pair.hpp"

#include <sched.h>

#include <algorithm>

#include "providers/siw/requests.hpp"
#include "verbs/doorbell.hpp"

namespace rdmx::provider::siw {
namespace {

using detail::Opcode;
using detail::RawReceive;
using detail::RawSend;

/// Fills all of an entry but its flags, which it returns.
std::uint16_t write_entry(siw_sqe& entry, const RawSend& request) noexcept {
    const auto slices = native::slices_of(request);
    const bool one_sided = request.opcode == Opcode::write || request.opcode == Opcode::read;
    entry.id = request.id;
    entry.opcode = request.opcode == Opcode::read ? SIW_OP_READ : SIW_OP_WRITE;
    entry.rkey = one_sided ? request.remote.memory.key : 0;
    entry.raddr = one_sided ? request.remote.memory.address : 0;
    if (request.opcode == Opcode::send) entry.opcode = SIW_OP_SEND;
    if (request.opcode == Opcode::send_with_invalidate) {
        entry.opcode = SIW_OP_SEND_REMOTE_INV;
        entry.rkey = request.immediate_or_key;
    }
    entry.sge[0] = {};  // A read takes its length from here even when it has no slice.
    if (native::is_inline(request)) {
        entry.num_sge = 1;
        entry.sge[0].length = static_cast<std::uint32_t>(native::total_size(slices));
        native::gather(&entry.sge[1], slices);
    } else {
        entry.num_sge = static_cast<std::uint8_t>(slices.size());
        native::copy_slices(&entry.sge, slices);
    }
    const auto flag = [&request](std::uint32_t ours, int theirs) { return (request.flags & ours) != 0 ? theirs : 0; };
    return static_cast<std::uint16_t>(
        SIW_WQE_VALID | flag(RawSend::inline_data, SIW_WQE_INLINE) | flag(RawSend::signalled, SIW_WQE_SIGNALLED) |
        flag(RawSend::solicited, SIW_WQE_SOLICITED) | flag(RawSend::fence, SIW_WQE_READ_FENCE));
}

std::uint16_t write_entry(siw_rqe& entry, const RawReceive& request) noexcept {
    entry.id = request.id;
    entry.num_sge = static_cast<std::uint8_t>(request.slice_count);
    native::copy_slices(&entry.sge, native::slices_of(request));
    return SIW_WQE_VALID;
}

/// Publishes requests until `check` refuses one or the ring is full. Leaves `request` at the first that was not
/// published, and returns why.
template <class Queue, class Raw, class Check>
int publish(Queue& queue, Raw*& request, Check check) {
    for (std::uint32_t count = queue.posted; request != nullptr; request = request->next) {
        if (const int error = check(*request); error != 0) return error;
        if (queue.ring.size() == 0 || queue.ring.valid(count)) return ENOMEM;
        queue.ring.flags(count) = write_entry(queue.ring.at(count), *request);
        queue.posted = ++count;
    }
    return 0;
}

bool is_over(QueuePairState state) noexcept { return state > QueuePairState::ready_to_send; }

std::uint8_t opcode_of(const siw_sqe& entry) noexcept { return entry.opcode; }
std::uint8_t opcode_of(const siw_rqe& /*entry*/) noexcept { return SIW_OP_RECEIVE; }

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(native::Device& device) noexcept
    : native::SharedReceiveQueue(device.file(), device.next_token()) {
    post = {&native::Thunk<&SharedReceiveQueue::receive>::call, this};
}

Created<provider::SharedReceiveQueue> SharedReceiveQueue::make(native::Device& device,
                                                               const SharedReceiveQueueRequest& wanted) {
    auto queue = std::make_unique<SharedReceiveQueue>(device);
    siw_uresp_create_srq reply{};
    RDMX_TRY(queue->create(wanted, native::DriverData::into(reply)));
    const Result<> mapped = queue->receives_.ring.map(device.file(), reply.srq_key, reply.num_rqe);
    queue->depth = reply.num_rqe;
    queue->slices = std::min<std::uint32_t>(queue->slices, SIW_MAX_SGE);
    return native::finish<provider::SharedReceiveQueue>(std::move(queue), mapped);
}

int SharedReceiveQueue::receive(RawReceive* first, RawReceive** refused) {
    *refused = first;
    return publish(receives_, *refused,
                   [this](const RawReceive& request) { return native::check_size(request, slices); });
}

QueuePair::QueuePair(native::Device& device, const native::FailureCounts& failures,
                     const QueuePairRequest& parents) noexcept
    : native::QueuePair(device.file(), device.next_token()),
      failures_(failures),
      domain_(*parents.domain),
      sends_{.completions = static_cast<CompletionQueue&>(*parents.send_completions)},
      receives_{.completions = static_cast<CompletionQueue&>(*parents.receive_completions)} {
    post_send = {&native::Thunk<&QueuePair::send>::call, this};
    post_receive = {&native::Thunk<&QueuePair::receive>::call, this};
}

Created<provider::QueuePair> QueuePair::make(native::Device& device, const native::FailureCounts& failures,
                                             const QueuePairRequest& wanted) {
    auto pair = std::make_unique<QueuePair>(device, failures, wanted);
    QueuePairRequest request = wanted;
    request.capacity.send_depth = std::max(request.capacity.send_depth, 1U);  // The driver insists on a send queue.
    siw_uresp_create_qp reply{};
    RDMX_TRY(pair->create(request, native::DriverData::into(reply)));
    const Result<> mapped = pair->map(reply);
    return native::finish<provider::QueuePair>(std::move(pair), mapped);
}

Result<> QueuePair::map(const siw_uresp_create_qp& reply) {
    if (reply.num_sqe == 0) return Error(Errc::protocol_error, "CREATE_QP", "the reply describes no send queue");
    RDMX_TRY(sends_.ring.map(file(), reply.sq_key, reply.num_sqe));
    RDMX_TRY(receives_.ring.map(file(), reply.rq_key, reply.num_rqe));
    capacity = {.send_depth = sends_.ring.size(),
                .receive_depth = receives_.ring.size(),
                .send_slices = std::min<std::uint32_t>(capacity.send_slices, SIW_MAX_SGE),
                .receive_slices = std::min<std::uint32_t>(capacity.receive_slices, SIW_MAX_SGE),
                .inline_bytes = SIW_MAX_INLINE};
    sends_.failures_seen = receives_.failures_seen = failures_.read(number);
    return {};
}

Result<> QueuePair::apply(const wire::Change& change) {
    RDMX_TRY(native::QueuePair::apply(change));
    const std::optional<QueuePairState> state = wire::state_of(change);
    if (state && is_over(*state)) ended_ = true;
    if (state == QueuePairState::error) flush_leftovers();
    return {};
}

Result<QueuePairAttributes> QueuePair::query() {
    RDMX_ASSIGN(QueuePairAttributes attributes, native::QueuePair::query());
    unswap_depths(attributes);
    if (attributes.state == QueuePairState::error) flush_leftovers();
    return attributes;
}

int QueuePair::send(RawSend* first, RawSend** refused) {
    const std::uint32_t start = sends_.posted;
    *refused = first;
    const int error =
        publish(sends_, *refused, [this](const RawSend& request) { return check_send(request, capacity); });
    if (has_ended(sends_.failures_seen)) [[unlikely]] {
        flush_leftovers();
        return error;
    }
    // While the entry before these is still waiting, the driver is at work and will come to them by itself.
    const std::uint32_t count = sends_.posted - start;
    if (count == 0 || (!unannounced_ && count < sends_.ring.size() && sends_.ring.valid(start - 1))) return error;
    const int doorbell_error = announce();
    unannounced_ = doorbell_error != 0;
    return post_outcome(error, doorbell_error);
}

int QueuePair::announce() {
    // ENOTCONN means either that the connection is closing, or that another thread holds the driver's state lock.
    constexpr int most_tries = 10'000;
    int error = ring_doorbell();
    for (int tries = 1; error == ENOTCONN && tries < most_tries; ++tries) {
        QueuePairState state{};
        if (const int failure = read_state(state); failure != 0) return failure;
        // An older driver reports no state, which reads as `reset`.
        if (state != QueuePairState::ready_to_send && state != QueuePairState::reset) {
            flush_leftovers();
            return 0;
        }
        sched_yield();
        error = ring_doorbell();
    }
    return error;
}

int QueuePair::receive(RawReceive* first, RawReceive** refused) {
    *refused = first;
    const int error = publish(receives_, *refused, [this](const RawReceive& request) {
        return native::check_size(request, capacity.receive_slices);
    });
    if (has_ended(receives_.failures_seen)) [[unlikely]]
        flush_leftovers();
    return error;
}

bool QueuePair::has_ended(std::uint32_t& failures_seen) {
    if (ended_) return true;
    QueuePairState state{};
    return failures_.changed(number, failures_seen) && read_state(state) == 0 && is_over(state);
}

void QueuePair::flush_leftovers() {
    ended_ = true;
    const std::lock_guard lock(flushing_);
    // From then on the driver has let go of both rings. It fails only if the device has gone.
    in_error_state_ = in_error_state_ || enter_error_state() == 0;
    if (!in_error_state_) return;
    flush_leftovers(sends_);
    flush_leftovers(receives_);
}

template <class Entry>
void QueuePair::flush_leftovers(Queue<Entry>& queue) {
    const std::uint32_t end = queue.posted;
    std::uint32_t oldest = end;
    while (end - oldest < queue.ring.size() && queue.ring.valid(oldest - 1)) --oldest;
    if (oldest == end) return;
    // What finds no room stays in the ring until the next post.
    for (; oldest != end; ++oldest) {
        const Entry& entry = queue.ring.at(oldest);
        if (!queue.completions.add_flushed({entry.id, number, opcode_of(entry)})) break;
        queue.ring.flags(oldest) = 0;
    }
    // Without the notification they can still be polled.
    static_cast<void>(queue.completions.notify_if_armed(domain_));
}

}  // namespace rdmx::provider::siw
