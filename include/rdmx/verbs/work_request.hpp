#pragma once

#include <cstdint>

#include <rdmx/verbs/detail/data_path.hpp>
#include <rdmx/verbs/operations.hpp>

namespace rdmx {

namespace detail {

/// A request needs each of its bits in Lane::accepted. The low bits are the opcodes.
constexpr std::uint32_t need(Opcode opcode) noexcept { return 1U << static_cast<std::uint32_t>(opcode); }
inline constexpr std::uint32_t need_connected = 1U << 16U;
inline constexpr std::uint32_t need_datagram = 1U << 17U;
inline constexpr std::uint32_t need_receive = 1U << 18U;
/// These stand in for the opcode's bit, so that an XRC initiator takes no request that names no shared queue.
inline constexpr std::uint32_t need_xrc = 1U << 19U;
inline constexpr std::uint32_t need_xrc_read = 1U << 20U;
inline constexpr std::uint32_t need_xrc_atomic = 1U << 21U;
/// A read of several slices. Some providers ignore those over their limit, so it is taken unchecked only by a queue
/// whose own limit is no higher.
inline constexpr std::uint32_t need_read_list = 1U << 22U;

/// Bits that no queue accepts, so that a malformed request in a batch costs no test of its own.
inline constexpr std::uint32_t flaw_empty = 1U << 24U;
inline constexpr std::uint32_t flaw_remote_too_small = 1U << 25U;
inline constexpr std::uint32_t flaw_atomic_operand = 1U << 26U;
inline constexpr std::uint32_t flaw_no_destination = 1U << 27U;
inline constexpr std::uint32_t flaw_immediate_and_invalidate = 1U << 28U;
inline constexpr std::uint32_t flaw_over_mtu = 1U << 29U;
/// Of a receive, which is then posted without those slices.
inline constexpr std::uint32_t flaw_empty_slice = 1U << 30U;
inline constexpr std::uint32_t any_flaw = 0xffU << 24U;

}  // namespace detail

/// A send work request (WR, `ibv_send_wr`), which holds any operation of the send queue, for batches that mix them. It
/// can be kept and posted again.
class WorkRequest {
public:
    /// An empty request, which fails when it is posted.
    WorkRequest() noexcept : raw_{}, single_{}, needs_(detail::flaw_empty) {}

    WorkRequest(const Invalidate& invalidate) noexcept : WorkRequest() {
        raw_.id = invalidate.id;
        raw_.opcode = detail::Opcode::invalidate;
        raw_.flags = flags(invalidate.signalled, invalidate.fence);
        raw_.immediate_or_key = invalidate.key;
        needs_ = detail::need(raw_.opcode);
    }

    /// Returns a copy of the request for an XRC initiator. The peer's SRQ with this SharedReceiveQueue::number() takes
    /// the message, and rkeys are looked up in that SRQ's protection domain.
    [[nodiscard]] WorkRequest via(std::uint32_t shared_receive_queue) const noexcept {
        using enum detail::Opcode;
        WorkRequest request = *this;
        request.raw_.remote_shared_queue = shared_receive_queue;
        if (raw_.opcode == invalidate) return request;
        request.needs_ = (needs_ & ~(detail::need(raw_.opcode) | detail::need_connected)) | detail::need_xrc;
        if (raw_.opcode == read) request.needs_ |= detail::need_xrc_read;
        if (raw_.opcode == compare_swap || raw_.opcode == fetch_add) request.needs_ |= detail::need_xrc_atomic;
        return request;
    }

    WorkRequest(const Send& send) noexcept : WorkRequest(send, send.local) {}
    WorkRequest(const SendTo& send) noexcept : WorkRequest(send, send.local) {}
    WorkRequest(const Write& write) noexcept : WorkRequest(write, write.local) {}
    WorkRequest(const Read& read) noexcept : WorkRequest(read, read.local) {}
    WorkRequest(const FetchAdd& atomic) noexcept : WorkRequest(atomic, atomic.local) {}
    WorkRequest(const CompareSwap& atomic) noexcept : WorkRequest(atomic, atomic.local) {}

private:
    friend class QueuePair;
    using Opcode = detail::Opcode;
    using RawSend = detail::RawSend;

    template <class Operation>
    WorkRequest(const Operation& operation, const Slices& local) noexcept  // NOLINT(*-member-init): by describe().
        : single_(local.single_), needs_(describe(raw_, operation)) {}

    /// Each sets the fields of `raw` that belong to the operation, less those of link(), and returns what it needs.
    [[gnu::always_inline]] static std::uint32_t describe(RawSend& raw, const Send& send) noexcept {
        const Opcode opcode = send.immediate    ? Opcode::send_with_immediate
                              : send.invalidate ? Opcode::send_with_invalidate
                                                : Opcode::send;
        start(raw, opcode, send.local, send.id, flags(send.signalled, send.fence, send.solicited, send.inline_data));
        if (send.invalidate) raw.immediate_or_key = *send.invalidate;
        if (send.immediate) raw.immediate_or_key = detail::big_endian(*send.immediate);
        return detail::need(opcode) | detail::need_connected |
               (send.immediate && send.invalidate ? detail::flaw_immediate_and_invalidate : 0);
    }

    [[gnu::always_inline]] static std::uint32_t describe(RawSend& raw, const SendTo& send) noexcept {
        const Opcode opcode = send.immediate ? Opcode::send_with_immediate : Opcode::send;
        start(raw, opcode, send.local, send.id, flags(send.signalled, false, send.solicited, send.inline_data));
        if (send.immediate) raw.immediate_or_key = detail::big_endian(*send.immediate);
        const AddressHandle::Target target = send.to != nullptr ? send.to->target_.value : AddressHandle::Target{};
        raw.remote.datagram = target.datagram;
        if (send.queue_pair) raw.remote.datagram.queue_pair = *send.queue_pair;
        const bool usable =
            target.gate != nullptr && target.gate->load(std::memory_order_relaxed) == detail::Gate::open;
        return detail::need(opcode) | detail::need_datagram |
               (total_size(send.local) > target.mtu ? detail::flaw_over_mtu : 0) |
               (usable ? 0 : detail::flaw_no_destination);
    }

    [[gnu::always_inline]] static std::uint32_t describe(RawSend& raw, const Write& write) noexcept {
        const Opcode opcode = write.immediate ? Opcode::write_with_immediate : Opcode::write;
        start(raw, opcode, write.local, write.id,
              flags(write.signalled, write.fence, write.solicited, write.inline_data));
        if (write.immediate) raw.immediate_or_key = detail::big_endian(*write.immediate);
        return detail::need(opcode) | aim(raw, write.local, write.remote);
    }

    [[gnu::always_inline]] static std::uint32_t describe(RawSend& raw, const Read& read) noexcept {
        start(raw, Opcode::read, read.local, read.id, flags(read.signalled, read.fence));
        return detail::need(Opcode::read) | aim(raw, read.local, read.remote) |
               (read.local.list_ != nullptr ? detail::need_read_list : 0);
    }

    [[gnu::always_inline]] static std::uint32_t describe(RawSend& raw, const FetchAdd& atomic) noexcept {
        start(raw, Opcode::fetch_add, atomic.local, atomic.id, flags(atomic.signalled, atomic.fence));
        return detail::need(Opcode::fetch_add) | aim_atomic(raw, atomic.local, atomic.remote, atomic.add, 0);
    }

    [[gnu::always_inline]] static std::uint32_t describe(RawSend& raw, const CompareSwap& atomic) noexcept {
        start(raw, Opcode::compare_swap, atomic.local, atomic.id, flags(atomic.signalled, atomic.fence));
        return detail::need(Opcode::compare_swap) |
               aim_atomic(raw, atomic.local, atomic.remote, atomic.expected, atomic.desired);
    }

    static constexpr std::uint32_t flags(bool signalled, bool fence, bool solicited = false,
                                         bool inline_data = false) noexcept {
        return (signalled ? RawSend::signalled : 0) | (fence ? RawSend::fence : 0) |
               (solicited ? RawSend::solicited : 0) | (inline_data ? RawSend::inline_data : 0);
    }

    static void start(RawSend& raw, Opcode opcode, const Slices& local, std::uint64_t id,
                      std::uint32_t send_flags) noexcept {
        raw.id = id;
        if (local.list_ != nullptr) raw.slices = local.list_;
        raw.slice_count = local.count_;
        raw.opcode = opcode;
        raw.flags = send_flags;
    }

    static std::uint64_t total_size(const Slices& local) noexcept {
        std::uint64_t total = local.single_.size;
        if (local.list_ != nullptr) {
            for (std::int32_t i = 0; i < local.count_; ++i) total += local.list_[i].size;
        }
        return total;
    }

    /// Both return the flaw that they find, or 0.
    static std::uint32_t aim(RawSend& raw, const Slices& local, const RemoteBuffer& remote) noexcept {
        raw.remote.memory.address = remote.address;
        raw.remote.memory.key = remote.key;
        if (total_size(local) > remote.size) [[unlikely]]
            return detail::flaw_remote_too_small;
        return 0;
    }

    static std::uint32_t aim_atomic(RawSend& raw, Slice local, const RemoteBuffer& remote, std::uint64_t compare_or_add,
                                    std::uint64_t swap) noexcept {
        raw.remote.atomic = {remote.address, compare_or_add, swap, remote.key};
        return local.size() != 8 || remote.size < 8 || remote.address % 8 != 0 ? detail::flaw_atomic_operand : 0;
    }

    /// Sets the pointers, which a copy would have left aimed at the original.
    void link(detail::RawSend* next) noexcept {
        raw_.next = next;
        if (raw_.slice_count <= 1) raw_.slices = &single_;
    }

    detail::RawSend raw_;
    detail::RawSlice single_;
    std::uint32_t needs_;
};

}  // namespace rdmx
