#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include <rdmx/base/address.hpp>

namespace bench {

inline constexpr std::uint32_t queue_depth = 16;
inline constexpr int backlog = 1024;

/// Connections that are made and closed, with both ends on one channel in one thread. Each end has a queue pair of its
/// own; all share a protection domain and a completion queue. The client disconnects as soon as both ends are
/// established, and a connection is over when both have been destroyed.
class Churn {
public:
    Churn() = default;
    Churn(const Churn&) = delete;
    Churn& operator=(const Churn&) = delete;
    virtual ~Churn() = default;

    /// Starts a connection. Its slot is unused until then, and goes to the server as private data.
    virtual void open(std::uint32_t slot) = 0;
    /// Handles events until a connection is over, and returns its slot.
    virtual std::uint32_t finish_one() = 0;
};

std::unique_ptr<Churn> with_librdmacm(const rdmx::Address& address, std::uint32_t slots);
/// Each end takes its queue pairs from a pool of its own, unless `pool_size` is 0.
std::unique_ptr<Churn> with_rdmx(const rdmx::Address& address, std::uint32_t slots, std::size_t pool_size);

inline void require(bool condition, const char* otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

}  // namespace bench
