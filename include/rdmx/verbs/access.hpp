#pragma once

#include <cstdint>

namespace rdmx {

/// Who may touch memory; combine with `|`. A region can always be read and written by its own device unless it is
/// `read_only`, and by peers only as far as asked.
enum class Access : std::uint32_t {
    local = 0,
    remote_write = 1U << 1U,
    remote_read = 1U << 2U,
    remote_atomic = 1U << 3U,
    /// MemoryRegion::create_window() may open parts of the region to peers.
    windows = 1U << 4U,
    /// The device may reorder its writes to the region, which is faster on some hosts. Ignored where it is unknown.
    relaxed_ordering = 1U << 20U,
    /// A Read may fill the region. iWARP adapters need that to be `remote_write`, so there it is, and elsewhere
    /// nothing.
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
