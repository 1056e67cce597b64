#pragma once

#include <rdma/ib_user_verbs.h>

#include <chrono>
#include <cstdint>

#include <rdmx/verbs/queue_pair_attributes.hpp>

/// Between the public value types and the kernel's encodings of them.
namespace rdmx::wire {

/// The bits of `device_cap_flags`, which the kernel's user headers name only from Linux 5.19.
namespace capability {
inline constexpr std::uint32_t resize_queue_pair = 1U << 0U;
inline constexpr std::uint32_t path_migration = 1U << 4U;
inline constexpr std::uint32_t system_image_guid = 1U << 11U;
inline constexpr std::uint32_t receiver_not_ready = 1U << 12U;
inline constexpr std::uint32_t resize_shared_queue = 1U << 13U;
inline constexpr std::uint32_t type_1_windows = 1U << 17U;
inline constexpr std::uint32_t xrc = 1U << 20U;
inline constexpr std::uint32_t memory_extensions = 1U << 21U;
inline constexpr std::uint32_t type_2a_windows = 1U << 23U;
inline constexpr std::uint32_t type_2b_windows = 1U << 24U;
}  // namespace capability

/// The bits of `qp_attr_mask`, which the kernel's user headers do not name.
namespace mask {
inline constexpr std::uint32_t state = 1U << 0U;
inline constexpr std::uint32_t current_state = 1U << 1U;
inline constexpr std::uint32_t notify_when_drained = 1U << 2U;
inline constexpr std::uint32_t access = 1U << 3U;
inline constexpr std::uint32_t pkey_index = 1U << 4U;
inline constexpr std::uint32_t port = 1U << 5U;
inline constexpr std::uint32_t qkey = 1U << 6U;
inline constexpr std::uint32_t route = 1U << 7U;
inline constexpr std::uint32_t path_mtu = 1U << 8U;
inline constexpr std::uint32_t ack_timeout = 1U << 9U;
inline constexpr std::uint32_t retry_count = 1U << 10U;
inline constexpr std::uint32_t receiver_not_ready_retry_count = 1U << 11U;
inline constexpr std::uint32_t receive_psn = 1U << 12U;
inline constexpr std::uint32_t initiator_depth = 1U << 13U;
inline constexpr std::uint32_t alternate_path = 1U << 14U;
inline constexpr std::uint32_t receiver_not_ready_delay = 1U << 15U;
inline constexpr std::uint32_t send_psn = 1U << 16U;
inline constexpr std::uint32_t responder_resources = 1U << 17U;
inline constexpr std::uint32_t migration_state = 1U << 18U;
inline constexpr std::uint32_t capacity = 1U << 19U;
inline constexpr std::uint32_t remote_queue_pair = 1U << 20U;
/// Everything that QUERY_QP reports.
inline constexpr std::uint32_t queryable = ((1U << 21U) - 1) & ~(current_state | notify_when_drained);
}  // namespace mask

/// The bits of MODIFY_SRQ's `attr_mask`.
namespace shared_queue_mask {
inline constexpr std::uint32_t depth = 1U << 0U;
inline constexpr std::uint32_t limit = 1U << 1U;
}  // namespace shared_queue_mask

/// The bits of REREG_MR's `flags`.
constexpr std::uint32_t encode_region_change(bool memory, bool domain, bool access) noexcept {
    return (memory ? 1U : 0U) | (domain ? 2U : 0U) | (access ? 4U : 0U);
}

std::uint8_t encode(Mtu mtu) noexcept;
/// A code out of range gives the nearest size.
Mtu decode_mtu(std::uint32_t code) noexcept;

/// Both encoders round up, and stop at the longest time that has a code.
/// A change of a queue pair's attributes. It has the kernel's form from the connection manager down to the provider.
using Change = ib_uverbs_qp_attr;

inline std::optional<QueuePairState> state_of(const Change& change) noexcept {
    return (change.qp_attr_mask & mask::state) != 0 ? std::optional(static_cast<QueuePairState>(change.qp_state))
                                                    : std::nullopt;
}

constexpr Change change_to(QueuePairState state) noexcept {
    Change change{};
    change.qp_attr_mask = mask::state;
    change.qp_state = static_cast<std::uint32_t>(state);
    return change;
}

std::uint8_t encode_ack_timeout(std::chrono::nanoseconds timeout) noexcept;
std::chrono::nanoseconds decode_ack_timeout(std::uint8_t code) noexcept;
std::uint8_t encode_receiver_not_ready_delay(std::chrono::microseconds delay) noexcept;
std::chrono::microseconds decode_receiver_not_ready_delay(std::uint8_t code) noexcept;

/// IB_UVERBS_ACCESS_* for a region.
std::uint32_t encode_region_access(Access access) noexcept;

ib_uverbs_ah_attr encode(const Route& route) noexcept;
Route decode(const ib_uverbs_ah_attr& route) noexcept;

/// With the mask of the fields that are set, and the reverse.
ib_uverbs_qp_attr encode(const QueuePairAttributes& attributes) noexcept;
QueuePairAttributes decode(const ib_uverbs_qp_attr& attributes) noexcept;

}  // namespace rdmx::wire
