#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

/// Why memory could not be registered, from a look at the process's mappings.
namespace rdmx {

/// For EFAULT. `writable` is whether the device was to write to it.
std::string why_not_pinned(std::span<const std::byte> memory, bool writable);

/// The size of the huge pages, if `memory` begins or ends in the middle of one.
std::optional<std::size_t> split_huge_page(std::span<const std::byte> memory);

}  // namespace rdmx
