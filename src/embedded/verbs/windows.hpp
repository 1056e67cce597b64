#pragma once

#include <cstdint>

#include "embedded/verbs/objects.hpp"

namespace rdmx::embedded {

class QueuePair;

struct WindowBinding {
    std::uint64_t address;
    std::uint64_t size;
    std::uint32_t window_key;
    std::uint32_t new_key;
    std::uint32_t region_key;
    std::uint32_t access;
};

/// Only the low byte of a window's key is the program's to choose.
constexpr std::uint32_t rebound_key(std::uint32_t key, std::uint32_t wanted) noexcept {
    return (key & ~0xFFU) | (wanted & 0xFFU);
}

/// Both are false, and change nothing, if the window or the region does not allow it.
bool bind_window(const QueuePair& through, const WindowBinding& binding);
bool invalidate_window(const QueuePair& through, std::uint32_t key);

void unbind(Region& window) noexcept;

}  // namespace rdmx::embedded
