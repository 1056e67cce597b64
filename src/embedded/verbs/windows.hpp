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

/// Both are false, and change nothing, if the window or the region does not allow it.
bool bind_window(const QueuePair& through, const WindowBinding& binding);
bool invalidate_window(const QueuePair& through, std::uint32_t key);

void unbind(Region& window) noexcept;

}  // namespace rdmx::embedded
