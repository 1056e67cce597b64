#pragma once

// The queues that ucmatose and mckey both need.

#include <rdmx/rdmx.hpp>

#include "options.hpp"

namespace example {

/// One end of an exchange, with room for all its messages and every receive posted.
struct Node {
    Node(const rdmx::Device& device, rdmx::QueuePairType type, const Exchange& exchange);

    /// Sleeps until `queue` has had a successful completion for each message.
    void await_all(rdmx::cm::EventChannel& events, rdmx::CompletionQueue& queue) const;

    const Exchange& settings;
    rdmx::ProtectionDomain domain;
    rdmx::CompletionQueue sent;
    rdmx::CompletionQueue received;
    rdmx::MemoryRegion outgoing;
    rdmx::MemoryRegion incoming;
    rdmx::QueuePair queue_pair;
    rdmx::cm::Id id;
};

}  // namespace example
