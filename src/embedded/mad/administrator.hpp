#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "embedded/subnet.hpp"

namespace rdmx::embedded {

/// What the subnet administrator answers to a management datagram, if anything. It serves tables of path records.
std::optional<std::vector<std::byte>> administrators_answer(subnet::Administrator state,
                                                            std::span<const std::byte> request);

}  // namespace rdmx::embedded
