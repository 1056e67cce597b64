#pragma once

#include <cstddef>
#include <vector>

#include <rdmx/discovery/resources.hpp>

#include "embedded/fabric/rendezvous.hpp"

namespace rdmx::embedded {

class Node;

/// What all the nodes of a fabric hold.
struct Survey {
    std::vector<discovery::DeviceUser> users;
    std::vector<discovery::IdResource> ids;
    std::vector<discovery::QueuePairResource> queue_pairs;
};

/// Asks each node in turn, without joining the fabric.
Result<Survey> take_survey(const Rendezvous& rendezvous);

/// A node's answer. It needs the node's lock.
std::vector<std::byte> answer_survey(const Node& node);

}  // namespace rdmx::embedded
