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

/// memcpy, without a call for the sizes that share a cache line with their packet.
inline void copy_bytes(std::byte* to, const std::byte* from, std::uint32_t size) noexcept {
    constexpr std::uint32_t word = 8;
    if (size >= word && size <= 2 * word) [[likely]] {
        std::memcpy(to, from, word);
        std::memcpy(to + size - word, from + size - word, word);
    } else {
        std::memcpy(to, from, size);
    }
}

}  // namespace rdmx::embedded
