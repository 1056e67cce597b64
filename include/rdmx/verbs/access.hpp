#pragma once

#include <cstdint>

namespace rdmx {

/// The access flags of a memory region, window or queue pair (`ibv_access_flags`); combine them with `|`. The local
/// device can always read a region, and can write it unless it is `read_only`. Peers get only the access that is asked
/// for. There is no flag for on-demand paging (ODP).
enum class Access : std::uint32_t {
    local = 0,
    remote_write = 1U << 1U,
    remote_read = 1U << 2U,
    remote_atomic = 1U << 3U,
    /// MemoryRegion::create_window() may open parts of the region to peers.
    windows = 1U << 4U,
    /// The device may reorder its writes to the region, which is faster on some hosts. Ignored where it is unknown.
    relaxed_ordering = 1U << 20U,
    /// The region may be the local destination of an RDMA Read. On iWARP, whose adapters require it, this adds
    /// `remote_write`; on other transports it has no effect.
    read_target = 1U << 30U,
    /// Nobody writes to the region, so it may be a read-only mapping.
    read_only = 1U << 31U,
};

constexpr Access operator|(Access left, Access right) noexcept {
    return Access{static_cast<std::uint32_t>(left) | static_cast<std::uint32_t>(right)};
}
constexpr Access operator&(Access left, Access right) noexcept {
    return Access{static_cast<std::uint32_t>(left) & static_cast<std::uint32_t>(right)};
}
constexpr Access& operator|=(Access& left, Access right) noexcept { return left = left | right; }
/// Whether `set` has all of `wanted`.
constexpr bool includes(Access set, Access wanted) noexcept { return (set & wanted) == wanted; }

}  // namespace rdmx
