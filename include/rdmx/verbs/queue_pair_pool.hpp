#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/queue_pair.hpp>

namespace rdmx {

/// For ProtectionDomain::create_queue_pair_pool().
struct QueuePairPoolOptions {
    /// How many queue pairs are created with the pool, and the most that it keeps unused. For every take() to reuse
    /// one, allow for those in use and for all the connections that close within one time-wait period.
    std::size_t size = 256;
    /// The options for each queue pair. Only RC queue pairs can be pooled.
    QueuePairOptions queue_pair{};
    /// The shortest time-wait period. A returned queue pair is held back for its last connection's
    /// QueuePairAttributes::ack_timeout, or for this long if that is more. No packet may stay in the network for
    /// longer.
    std::chrono::milliseconds least_time_wait{500};
};

/// Tells whether a pool is large enough: `created` grows while it is not.
struct QueuePairPoolCounts {
    std::size_t unused = 0;     ///< In the pool now, whether ready or in time-wait.
    std::uint64_t created = 0;  ///< Ever made, the first ones included.
    std::uint64_t reused = 0;   ///< Ever handed out again.
};

/// A pool of RC queue pairs that serve one connection after another, since creating and destroying them is a large part
/// of a connection's cost. It is thread-safe, and its queue pairs may outlive it.
///
/// A queue pair returns to the pool when its handle is dropped after a cm::Disconnected event with no error. It is
/// handed out again only when its time-wait has passed and its CQs have been polled empty, so that no packet or
/// completion of one connection reaches the next. A queue pair that ends in any other way is destroyed, as is every one
/// on iWARP.
class RDMX_API QueuePairPool : public Handle {
public:
    QueuePairPool() noexcept = default;

    /// Returns a queue pair that behaves like a new one. It never waits: if none is ready, it creates one.
    [[nodiscard]] Result<QueuePair> take() const;

    [[nodiscard]] Result<QueuePairPoolCounts> counts() const;
};

}  // namespace rdmx
