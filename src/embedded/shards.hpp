#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <thread>

#include "embedded/lock.hpp"
#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

/// Lets threads move data between queue pairs of one node at the same time. A shard is a lock within the node's, and
/// guards some completion queues, with the send and receive queues that complete on them. Its holder may also read all
/// the rest of the node. There are none until a second thread sends to its own node, so other programs pay nothing.
class Shards {
public:
    Shards(Lock& node_lock, Adapter& adapter) noexcept : node_lock_(node_lock), adapter_(adapter) {}

    /// Holds the queue's shard, if it has one.
    static std::unique_lock<Lock> enter(const CompletionQueue& queue) noexcept;

    /// Carries out as many requests as need only the queue pair's shard, and returns the next.
    detail::RawSend* post(QueuePair& queue_pair, detail::RawSend* first) const;
    /// The same under the node's lock. It also puts the completion queues of both queue pairs into one shard.
    detail::RawSend* post_locked(QueuePair& queue_pair, detail::RawSend* first);

private:
    struct alignas(128) Shard : Lock {};

    void unite(const QueuePair& one, const QueuePair& other) noexcept;

    Lock& node_lock_;
    Adapter& adapter_;
    std::thread::id first_sender_;
    std::size_t handed_out_ = 0;
    std::array<Shard, 8> shards_;  // Each that is in use slows the node's lock.
};

}  // namespace rdmx::embedded
