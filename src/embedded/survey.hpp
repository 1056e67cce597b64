#pragma once

#include <cstddef>
#include <vector>

#include <rdmx/discovery/resources.hpp>

#include "embedded/fabric/rendezvous.hpp"

namespace rdmx::embedded {

class Node;

using Survey = discovery::EmbeddedResources;

/// Asks each node in turn, without joining the fabric.
Result<Survey> take_survey(const Rendezvous& rendezvous);

/// A node's answer. It needs the node's lock.
std::vector<std::byte> answer_survey(const Node& node);

}  // namespace rdmx::embedded
