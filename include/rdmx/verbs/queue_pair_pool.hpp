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
    /// How many queue pairs are made at once, and the most that are kept unused. To reuse every time, allow for those
    /// in use, and for all the connections that close in one time-wait.
    std::size_t size = 256;
    /// Only reliable queue pairs can be pooled.
    QueuePairOptions queue_pair{};
    /// A queue pair rests for its last connection's time-wait, which is its QueuePairAttributes::ack_timeout, or for
    /// this long if that is more. No packet may be under way for longer.
    std::chrono::milliseconds least_time_wait{500};
};

/// Tells whether a pool is large enough: `created` grows while it is not.
struct QueuePairPoolCounts {
    std::size_t unused = 0;     ///< In the pool now, ready or resting.
    std::uint64_t created = 0;  ///< Ever made, the first ones included.
    std::uint64_t reused = 0;   ///< Ever handed out again.
};

/// Queue pairs that serve one connection after another, since making and destroying them is a large part of a
/// connection's cost. Thread-safe; its queue pairs may outlive it.
///
/// A queue pair comes back when its handle is dropped after a Disconnected with no error. It is handed out again only
/// when its time-wait has passed and its completion queues have been polled to their end, so that no packet or
/// completion of one connection meets the next. Any other is destroyed, as is every one on iWARP.
class RDMX_API QueuePairPool : public Handle {
public:
    QueuePairPool() noexcept = default;

    /// A queue pair that cannot be told from a new one. It never waits: if none is ready, it makes one.
    [[nodiscard]] Result<QueuePair> take() const;

    [[nodiscard]] Result<QueuePairPoolCounts> counts() const;
};

}  // namespace rdmx
