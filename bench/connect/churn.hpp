#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include <rdmx/cm/event_channel.hpp>

namespace bench {

inline constexpr std::uint32_t queue_depth = 16;
inline constexpr int backlog = 1024;

/// Connections that are made and closed, with both ends in one thread. Each end has a queue pair of its own; all share
/// a protection domain and a completion queue. The client disconnects as soon as both ends are established, and a
/// connection is over when both have been destroyed.
class Churn {
public:
    Churn() = default;
    Churn(const Churn&) = delete;
    Churn& operator=(const Churn&) = delete;
    virtual ~Churn() = default;

    virtual void play(std::uint32_t count, std::uint32_t in_flight) = 0;
};

/// Both ends are on one event channel.
class ChannelChurn : public Churn {
public:
    void play(std::uint32_t count, std::uint32_t in_flight) final {
        for (std::uint32_t slot = 0; slot < in_flight; ++slot) open(slot);
        for (std::uint32_t started = in_flight; started < count; ++started) open(finish_one());
        for (std::uint32_t slot = 0; slot < in_flight; ++slot) finish_one();
    }

private:
    /// Starts a connection. Its slot is unused until then, and goes to the server as private data.
    virtual void open(std::uint32_t slot) = 0;
    /// Handles events until a connection is over, and returns its slot.
    virtual std::uint32_t finish_one() = 0;
};

struct Setting {
    rdmx::Address address;
    std::uint32_t in_flight = 1;
    std::uint32_t pool_size = 0;  ///< Of each end's pool of queue pairs; 0 for none.
};

std::unique_ptr<Churn> with_librdmacm(const Setting& setting);
std::unique_ptr<Churn> with_rdmx(const rdmx::Context& context, const Setting& setting);
/// With connect() and a Listener, which also post and flush each end's receives.
std::unique_ptr<Churn> with_net(const rdmx::Context& context, const Setting& setting);

/// Ids that each have an event waiting in their one channel.
class WaitingIds {
public:
    WaitingIds(const rdmx::Context& context, const rdmx::Address& address, std::uint32_t count);
    /// Takes them from the middle of the queue outwards, which a search from either end would pay for.
    void destroy();

private:
    rdmx::cm::EventChannel channel_;
    std::vector<rdmx::cm::Id> ids_;
};

inline void require(bool condition, const char* otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

}  // namespace bench
