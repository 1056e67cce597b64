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

/// Bits that no queue accepts, so that a malformed request costs no test of its own.
inline constexpr std::uint32_t flaw_empty = 1U << 24U;
inline constexpr std::uint32_t flaw_remote_too_small = 1U << 25U;
inline constexpr std::uint32_t flaw_atomic_operand = 1U << 26U;
inline constexpr std::uint32_t flaw_no_destination = 1U << 27U;
inline constexpr std::uint32_t flaw_immediate_and_invalidate = 1U << 28U;
inline constexpr std::uint32_t flaw_over_mtu = 1U << 29U;

}  // namespace detail

/// Any operation of the send queue, for batches that mix them. It can be kept and posted again.
class WorkRequest {
public:
    /// No operation; posting it fails.
    WorkRequest() noexcept : raw_{}, single_{}, needs_(detail::flaw_empty) {}

    WorkRequest(const Send& send) noexcept {
        using detail::Opcode;
        const Opcode opcode = send.immediate    ? Opcode::send_with_immediate
                              : send.invalidate ? Opcode::send_with_invalidate
                                                : Opcode::send;
        start(opcode, send.local, send.id, flags(send.signalled, send.fence, send.solicited, send.inline_data));
        raw_.immediate_or_key = send.immediate ? detail::big_endian(*send.immediate) : send.invalidate.value_or(0);
        if (send.immediate && send.invalidate) needs_ |= detail::flaw_immediate_and_invalidate;
    }

    WorkRequest(const SendTo& send) noexcept {
        start(send.immediate ? detail::Opcode::send_with_immediate : detail::Opcode::send, send.local, send.id,
              flags(send.signalled, false, send.solicited, send.inline_data), detail::need_datagram);
        raw_.immediate_or_key = detail::big_endian(send.immediate.value_or(0));
        const AddressHandle::Target target = send.to != nullptr ? send.to->target_.value : AddressHandle::Target{};
        raw_.remote.datagram = target.datagram;
        if (total_size(send.local) > target.mtu) needs_ |= detail::flaw_over_mtu;
        if (send.queue_pair) raw_.remote.datagram.queue_pair = *send.queue_pair;
        if (raw_.remote.datagram.address_handle == nullptr) needs_ |= detail::flaw_no_destination;
    }

    WorkRequest(const Write& write) noexcept {
        start(write.immediate ? detail::Opcode::write_with_immediate : detail::Opcode::write, write.local, write.id,
              flags(write.signalled, write.fence, write.solicited, write.inline_data));
        raw_.immediate_or_key = detail::big_endian(write.immediate.value_or(0));
        aim(write.local, write.remote);
    }

    WorkRequest(const Read& read) noexcept {
        start(detail::Opcode::read, read.local, read.id, flags(read.signalled, read.fence));
        aim(read.local, read.remote);
    }

    WorkRequest(const FetchAdd& atomic) noexcept {
        start(detail::Opcode::fetch_add, atomic.local, atomic.id, flags(atomic.signalled, atomic.fence));
        aim_atomic(atomic.remote, atomic.add, 0);
    }

    WorkRequest(const CompareSwap& atomic) noexcept {
        start(detail::Opcode::compare_swap, atomic.local, atomic.id, flags(atomic.signalled, atomic.fence));
        aim_atomic(atomic.remote, atomic.expected, atomic.desired);
    }

private:
    friend class QueuePair;

    static constexpr std::uint32_t flags(bool signalled, bool fence, bool solicited = false,
                                         bool inline_data = false) noexcept {
        using detail::RawSend;
        return (signalled ? RawSend::signalled : 0) | (fence ? RawSend::fence : 0) |
               (solicited ? RawSend::solicited : 0) | (inline_data ? RawSend::inline_data : 0);
    }

    void start(detail::Opcode opcode, const Slices& local, std::uint64_t id, std::uint32_t send_flags,
               std::uint32_t service = detail::need_connected) noexcept {
        raw_.id = id;
        raw_.slices = local.list_;
        raw_.slice_count = local.count_;
        raw_.opcode = opcode;
        raw_.flags = send_flags;
        single_ = local.single_;
        needs_ = detail::need(opcode) | service;
    }

    static std::uint64_t total_size(const Slices& local) noexcept {
        std::uint64_t total = local.single_.size;
        if (local.list_ != nullptr) {
            for (std::int32_t i = 0; i < local.count_; ++i) total += local.list_[i].size;
        }
        return total;
    }

    void aim(const Slices& local, const RemoteBuffer& remote) noexcept {
        raw_.remote.memory = {remote.address, remote.key};
        if (total_size(local) > remote.size) needs_ |= detail::flaw_remote_too_small;
    }

    void aim_atomic(const RemoteBuffer& remote, std::uint64_t compare_or_add, std::uint64_t swap) noexcept {
        raw_.remote.atomic = {remote.address, compare_or_add, swap, remote.key};
        if (single_.size != 8 || remote.size < 8 || remote.address % 8 != 0) needs_ |= detail::flaw_atomic_operand;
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
