#pragma once

#include <optional>
#include <string>

#include <rdmx/verbs/queue_pair_attributes.hpp>

namespace rdmx {

/// What the InfiniBand state machine has against this change, if anything.
std::optional<std::string> transition_fault(QueuePairType type, QueuePairState from, const QueuePairAttributes& change);

}  // namespace rdmx
