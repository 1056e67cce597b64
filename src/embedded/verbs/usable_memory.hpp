#pragma once

#include <cstdint>

namespace rdmx::embedded {

/// False if a page is unmapped, protected or beyond the end of its file.
bool make_present(std::uint64_t start, std::uint64_t length, bool written) noexcept;
/// The same check, but a long range does not become resident.
bool usable_memory(std::uint64_t start, std::uint64_t length, bool written);

}  // namespace rdmx::embedded
