#pragma once

#include <optional>
#include <string>

#include <rdmx/verbs/queue_pair_attributes.hpp>

namespace rdmx {

/// Whether the InfiniBand state machine takes this change, whose attributes are given as wire::mask bits.
bool transition_allowed(QueuePairType type, QueuePairState from, QueuePairState to, std::uint32_t mask) noexcept;

/// What the InfiniBand state machine has against this change, if anything.
std::optional<std::string> transition_fault(QueuePairType type, QueuePairState from, const QueuePairAttributes& change);

}  // namespace rdmx
