#pragma once

#include <algorithm>
#include <cstdint>

namespace rdmx {

/// What is offered by default: as much as common adapters have, without costing software ones memory.
inline constexpr std::uint8_t usual_read_depth = 16;

constexpr std::uint8_t least_depth(std::uint8_t depth, std::uint32_t limit) noexcept {
    return static_cast<std::uint8_t>(std::min<std::uint32_t>(depth, limit));
}

}  // namespace rdmx
