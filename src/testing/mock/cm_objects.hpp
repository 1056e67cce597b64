#pragma once

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <cstdint>
#include <map>
#include <optional>

#include <rdmx/testing/mock_traffic.hpp>

#include "base/event_queue.hpp"
#include "testing/mock/adapter.hpp"

namespace rdmx::testing::mock {

struct QueuedEvent {
    std::uint32_t owner = 0;  ///< The id that it counts against; for a request, the listener.
    std::optional<std::uint32_t> group{};
    rdma_ucm_event_resp record{};
};
using Channel = EventQueue<QueuedEvent>;

enum class IdPhase : std::uint8_t {
    idle,
    bound,
    listening,
    resolving_address,
    address_resolved,
    resolving_route,
    route_resolved,
    connect_sent,
    response_received,
    request_received,
    accept_sent,
    established,
    disconnect_sent,
    finished,
    removed,
};

struct KernelId {
    std::uint32_t number = 0;
    Channel* channel = nullptr;
    std::uint64_t uid = 0;
    std::uint16_t port_space = 0;
    bool datagram = false;
    IdPhase phase = IdPhase::idle;
    Address local{};
    Address peer{};
    std::optional<Attachment> device{};
    bool reuse_address = false;
    std::optional<std::uint8_t> ack_timeout{};
    std::uint32_t queue_pair = 0;
    cm::PeerParameters connection{};  ///< The latest that either side said.
    std::uint32_t events_reported = 0;

    [[nodiscard]] bool on_iwarp() const noexcept { return device && device->adapter->is(Transport::iwarp); }
    /// The most private data that a request, an acceptance and a rejection carry.
    [[nodiscard]] cm::PrivateDataLimits private_data_limits() const noexcept {
        if (on_iwarp()) return {UINT8_MAX, UINT8_MAX, UINT8_MAX};
        return datagram ? cm::PrivateDataLimits{180, 136, 136} : cm::PrivateDataLimits{56, 196, 148};
    }
};

struct KernelGroup {
    std::uint32_t id = 0;
    std::uint64_t uid = 0;
    Address address{};
    std::uint32_t events_reported = 0;
};

/// The kernel gives out the lowest number that is free, so numbers are reused at once.
template <class T>
std::uint32_t lowest_free(const std::map<std::uint32_t, T>& used) noexcept {
    std::uint32_t number = 0;
    for (auto item = used.begin(); item != used.end() && item->first == number; ++item) ++number;
    return number;
}

}  // namespace rdmx::testing::mock
