#pragma once

#include <concepts>
#include <cstddef>
#include <span>

namespace rdmx {

template <std::unsigned_integral Number>
constexpr Number load_big_endian(std::span<const std::byte> bytes, std::size_t offset) noexcept {
    Number value = 0;
    for (const std::byte byte : bytes.subspan(offset, sizeof(Number))) {
        value = static_cast<Number>(value << 8U | std::to_integer<Number>(byte));
    }
    return value;
}

template <std::unsigned_integral Number>
constexpr void store_big_endian(std::span<std::byte> bytes, std::size_t offset, Number value) noexcept {
    for (std::size_t i = 0; i < sizeof(Number); ++i) {
        bytes[offset + i] = static_cast<std::byte>(value >> (8 * (sizeof(Number) - 1 - i)));
    }
}

}  // namespace rdmx
