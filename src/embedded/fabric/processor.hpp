#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

/// What the data path asks of the processor directly.
namespace rdmx::embedded {

inline void prefetch_to_write(const void* line) noexcept {
#ifdef __x86_64__
    // Unless it is told of a newer processor, the compiler's own only shares the line. Older ones ignore this.
    asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(line)));  // NOLINT(hicpp-no-assembler)
#else
    __builtin_prefetch(line, 1);
#endif
}

/// So many bytes share a cache line with their packet.
inline constexpr std::uint32_t tiny_size = 16;

/// memcpy, without a call for up to tiny_size bytes.
inline void copy_bytes(std::byte* to, const std::byte* from, std::uint32_t size) noexcept {
    const auto copy_both_ends = [&](std::uint32_t width) {
        std::memcpy(to, from, width);
        std::memcpy(to + size - width, from + size - width, width);
    };
    if (size > tiny_size) {
        std::memcpy(to, from, size);
    } else if (size >= 8) [[likely]] {
        copy_both_ends(8);
    } else if (size >= 4) {
        copy_both_ends(4);
    } else if (size != 0) {
        copy_both_ends(1);
        to[size / 2] = from[size / 2];
    }
}

}  // namespace rdmx::embedded
