#pragma once

#include "support/testbed.hpp"

namespace rdmx::test {

/// A server's pool of queue pairs, with what they are made from.
struct Pooled {
    Pooled(const Device& device, const QueuePairPoolOptions& options);

    /// Connects a resolved client. Of the server's queues, only the queue pair is set, and it is from the pool.
    [[nodiscard]] Pair connect(const Testbed& bed, Side client, Service& service) const;
    /// Polls and takes until a queue pair has been reused. Every completion meanwhile must be a flush.
    [[nodiscard]] QueuePair take_reused();

    ProtectionDomain domain;
    CompletionQueue completions;
    QueuePairPool pool;
    MemoryRegion memory;
};

/// The client disconnects, and both ends close without an error.
void close_in_order(Pair& pair);

}  // namespace rdmx::test
