#include <algorithm>

#include "abi/rxe.hpp"
#include "base/try.hpp"
#include "providers/rxe/queues.hpp"
#include "verbs/doorbell.hpp"
#include "verbs/wire.hpp"

namespace rdmx::provider::rxe {
namespace {

using abi::rxe::ReceiveEntry;
using abi::rxe::SendEntry;
using detail::Opcode;
using detail::RawReceive;
using detail::RawSend;

/// Starts an entry of either queue. The driver keeps working state in it, so all of it is cleared.
template <class Entry>
Entry& start_entry(std::byte* slot, std::span<const detail::RawSlice> slices) noexcept {
    std::memset(slot, 0, sizeof(Entry));
    auto& entry = *reinterpret_cast<Entry*>(slot);
    entry.transfer.length = static_cast<std::uint32_t>(native::total_size(slices));
    entry.transfer.remaining = entry.transfer.length;
    entry.slice_count = entry.transfer.slice_count = static_cast<std::uint32_t>(slices.size());
    return entry;
}

void aim_entry(SendEntry& entry, const RawSend& request) noexcept {
    switch (request.opcode) {
        case Opcode::write:
        case Opcode::write_with_immediate:
        case Opcode::read:
            entry.iova = entry.remote.memory.address = request.remote.memory.address;
            entry.remote.memory.key = request.remote.memory.key;
            break;
        case Opcode::compare_swap:
        case Opcode::fetch_add:
            entry.iova = entry.remote.atomic.address = request.remote.atomic.address;
            entry.remote.atomic.compare_or_add = request.remote.atomic.compare_or_add;
            entry.remote.atomic.swap = request.remote.atomic.swap;
            entry.remote.atomic.key = request.remote.atomic.key;
            break;
        case Opcode::bind_window:
            entry.remote.bind.address = request.bind.address;
            entry.remote.bind.size = request.bind.size;
            entry.remote.bind.region_key =
                static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(request.bind.region));
            entry.remote.bind.window_key =
                static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(request.bind.window));
            entry.remote.bind.new_key = request.bind.key;
            entry.remote.bind.access = request.bind.access;
            break;
        default: break;
    }
}

bool has_immediate_or_key(Opcode opcode) noexcept {
    return opcode == Opcode::send_with_immediate || opcode == Opcode::write_with_immediate ||
           opcode == Opcode::send_with_invalidate || opcode == Opcode::invalidate;
}

void write_send(std::byte* slot, const RawSend& request, QueuePairType type) noexcept {
    const auto slices = native::slices_of(request);
    auto& entry = start_entry<SendEntry>(slot, slices);
    entry.id = request.id;
    entry.opcode = static_cast<std::uint32_t>(request.opcode);
    entry.flags = request.flags;
    if (has_immediate_or_key(request.opcode)) entry.immediate_or_key = request.immediate_or_key;
    if (type == QueuePairType::datagram) {
        const RawSend::Datagram& target = request.remote.datagram;
        entry.remote.datagram.queue_pair = target.queue_pair;
        entry.remote.datagram.qkey = target.qkey;
        entry.remote.datagram.address_handle =
            static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(target.address_handle));
    } else {
        aim_entry(entry, request);
    }
    if (native::is_inline(request)) {
        native::gather(slot + sizeof(SendEntry), slices);
    } else {
        native::copy_slices(slot + sizeof(SendEntry), slices);
    }
}

void write_receive(std::byte* slot, const RawReceive& request) noexcept {
    const auto slices = native::slices_of(request);
    auto& entry = start_entry<ReceiveEntry>(slot, slices);
    entry.id = request.id;
    native::copy_slices(slot + sizeof(ReceiveEntry), slices);
}

/// Writes requests until `check` refuses one or `depth` are outstanding, then publishes them together. Leaves `request`
/// at the first that was not written, and returns why.
template <class Raw, class Check, class Write>
int fill_ring(const Ring& ring, std::uint32_t depth, Raw*& request, Check check, Write write) {
    const std::uint32_t start = ring.producer();
    std::uint32_t index = start;
    int error = 0;
    for (; request != nullptr; request = request->next, index = ring.next(index)) {
        error = check(*request);
        if (error == 0 && ring.distance(ring.consumer(), index) >= depth) error = ENOMEM;
        if (error != 0) break;
        write(ring.slot(index), *request);
    }
    if (index != start) ring.produce(index);
    return error;
}

int fill_receives(const Ring& ring, std::uint32_t depth, std::uint32_t slices, RawReceive*& request) {
    return fill_ring(
        ring, depth, request, [slices](const RawReceive& one) { return native::check_size(one, slices); },
        write_receive);
}

Result<> map_receives(Ring& ring, abi::DeviceFile& file, const mminfo& where, std::uint32_t slices) {
    return ring.map(file, where, sizeof(ReceiveEntry) + (slices * sizeof(rxe_sge)));
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(native::Device& device) noexcept
    : native::SharedReceiveQueue(device.file(), device.next_token()) {
    post = {&native::Thunk<&SharedReceiveQueue::receive>::call, this};
}

Created<provider::SharedReceiveQueue> SharedReceiveQueue::make(native::Device& device,
                                                               const SharedReceiveQueueRequest& wanted) {
    auto queue = std::make_unique<SharedReceiveQueue>(device);
    rxe_create_srq_resp reply{};
    RDMX_TRY(queue->create(wanted, native::DriverData::into(reply)));
    const Result<> mapped = queue->map(reply.mi);
    return native::finish<provider::SharedReceiveQueue>(std::move(queue), mapped);
}

Result<> SharedReceiveQueue::map(const mminfo& where) {
    RDMX_TRY(map_receives(ring_, file(), where, slices));
    depth = ring_.capacity();
    return {};
}

Result<> SharedReceiveQueue::arm(std::uint32_t limit) {
    const rxe_modify_srq_cmd unused{};  // The driver insists on it for every change.
    return request_arm(limit, {.request = std::as_bytes(std::span(&unused, 1))});
}

Result<> SharedReceiveQueue::resize(std::uint32_t wanted) {
    mminfo where{};
    const rxe_modify_srq_cmd request{reinterpret_cast<std::uintptr_t>(&where)};
    RDMX_TRY(request_resize(wanted, {.request = std::as_bytes(std::span(&request, 1))}));
    return map(where);
}

int SharedReceiveQueue::receive(RawReceive* first, RawReceive** refused) {
    *refused = first;
    return fill_receives(ring_, depth, slices, *refused);
}

QueuePair::QueuePair(native::Device& device, const native::FailureCounts& failures) noexcept
    : native::QueuePair(device.file(), device.next_token()), failures_(failures) {
    post_send = {&native::Thunk<&QueuePair::send>::call, this};
    post_receive = {&native::Thunk<&QueuePair::receive>::call, this};
}

Created<provider::QueuePair> QueuePair::make(native::Device& device, const native::FailureCounts& failures,
                                             const QueuePairRequest& wanted) {
    auto pair = std::make_unique<QueuePair>(device, failures);
    rxe_create_qp_resp reply{};
    RDMX_TRY(pair->create(wanted, native::DriverData::into(reply)));
    pair->failures_seen_ = failures.read(pair->number);
    const bool receives = wanted.shared_receive_queue == nullptr && wanted.type != QueuePairType::xrc_initiator;
    const Result<> mapped = pair->map(reply.sq_mi, receives ? &reply.rq_mi : nullptr);
    return native::finish<provider::QueuePair>(std::move(pair), mapped);
}

Result<> QueuePair::map(const mminfo& sends, const mminfo* receives) {
    const std::size_t payload = std::max<std::size_t>(capacity.send_slices * sizeof(rxe_sge), capacity.inline_bytes);
    if (receives != nullptr) {
        RDMX_TRY(map_receives(receives_, file(), *receives, capacity.receive_slices));
    }
    RDMX_TRY(sends_.map(file(), sends, sizeof(SendEntry) + payload));
    capacity.send_depth = std::min(capacity.send_depth, sends_.capacity());
    capacity.receive_depth = std::min(capacity.receive_depth, receives_.capacity());
    return {};
}

Result<> QueuePair::apply(const wire::Change& change) {
    const std::optional<QueuePairState> state = wire::state_of(change);
    // Set first, so that a receive which this flush misses is sure to see it.
    const bool failed_before = failed_;
    if (state == QueuePairState::error) failed_ = true;
    const Result<> outcome = native::QueuePair::apply(change);
    if (state) failed_ = outcome ? state == QueuePairState::error : failed_before;
    datagram_limit_ = 0;
    // The driver does not look at what was posted during a pause until it is told. A failure shows at the next post.
    if (outcome && state == QueuePairState::ready_to_send && sends_.producer() != sends_.consumer()) {
        static_cast<void>(ring_doorbell());
    }
    return outcome;
}

std::size_t QueuePair::apply_together(std::span<const wire::Change> changes) {
    const std::size_t done = write_changes(changes);
    if (done != 0) failed_ = false;
    datagram_limit_ = 0;
    return done;
}

Result<QueuePairAttributes> QueuePair::query() {
    RDMX_ASSIGN(const QueuePairAttributes attributes, native::QueuePair::query());
    if (attributes.state == QueuePairState::error && !failed_.exchange(true)) static_cast<void>(enter_error_state());
    return attributes;
}

int QueuePair::check(const RawSend& request) {
    if (const int error = native::check_size(request, capacity.send_slices, capacity.inline_bytes); error != 0) {
        return error;
    }
    if (type != QueuePairType::datagram) return 0;

    // The driver would report success and send nothing. The MTU may have grown, so ask again before refusing.
    const std::uint64_t size = native::total_size(native::slices_of(request));
    if (size <= datagram_limit_.load(std::memory_order_relaxed)) return 0;
    ib_uverbs_query_port query{};
    query.port_num = 1;
    abi::uverbs::Frame<abi::uverbs::QueryPort> frame(query);
    if (const int error = abi::submit(file(), frame.bytes()); error != 0) return error;
    const auto mtu = static_cast<std::uint32_t>(wire::decode_mtu(frame.reply()->active_mtu));
    datagram_limit_.store(mtu, std::memory_order_relaxed);
    return size <= mtu ? 0 : EMSGSIZE;
}

int QueuePair::send(RawSend* first, RawSend** refused) {
    *refused = first;
    const int error = fill_ring(
        sends_, capacity.send_depth, *refused, [this](const RawSend& request) { return check(request); },
        [this](std::byte* slot, const RawSend& request) { write_send(slot, request, type); });
    return *refused == first ? error : post_outcome(error, ring_doorbell());
}

int QueuePair::receive(RawReceive* first, RawReceive** refused) {
    *refused = first;
    const int error = fill_receives(receives_, capacity.receive_depth, capacity.receive_slices, *refused);
    flush_late_receives();
    return error;
}

void QueuePair::flush_late_receives() {
    // The driver flushes receives only while it moves to the error state, so it is moved there again. If either command
    // fails, the device has gone and nothing will complete anyway.
    if (!failed_) [[likely]] {
        if (!failures_.changed(number, failures_seen_)) [[likely]]
            return;
        QueuePairState state{};
        if (read_state(state) != 0 || state != QueuePairState::error) return;
        failed_ = true;
    }
    static_cast<void>(enter_error_state());
}

}  // namespace rdmx::provider::rxe
