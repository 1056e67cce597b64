#pragma once

#include <cstdint>

namespace rdmx::embedded {

/// Whether the kernel could pin these bytes. A long range is checked without making it resident.
bool usable_memory(std::uint64_t start, std::uint64_t length, bool written);

}  // namespace rdmx::embedded
