#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "abi/cm_commands.hpp"
#include "embedded/alarm.hpp"
#include "embedded/cm/cm_events.hpp"
#include "embedded/cm/handshake.hpp"
#include "embedded/cm/ports.hpp"

namespace rdmx::embedded {

/// An id, with the kernel's two state machines: that of the rdma_cm, and that of the handshake beneath it.
struct CmId {
    enum class State : std::uint8_t {
        idle,
        bound,
        address_resolved,
        route_resolved,
        listening,
        connecting,  ///< And connected.
        disconnected,
        removed,
    };
    enum class Phase : std::uint8_t {
        idle,
        request_sent,
        request_received,
        reply_sent,
        reply_received,
        established,
        disconnect_sent,
        disconnect_received,
        time_wait,
    };

    CmId(Deadlines& alarms, std::function<void(CmId&)> expire)
        : timer(alarms, [this, action = std::move(expire)] { action(*this); }) {}

    void report_to(CmEvents* events) noexcept {
        if (channel != nullptr) --channel->ids;
        channel = events;
        if (channel != nullptr) ++channel->ids;
    }

    [[nodiscard]] std::uint32_t number() const noexcept { return static_cast<std::uint32_t>(name); }
    /// Scattered, so that a queue pair that is used again takes no packet of its earlier connection.
    [[nodiscard]] std::uint32_t first_sequence() const noexcept {
        return static_cast<std::uint32_t>(name * 0x9E37'79B9'7F4A'7C15 >> 40U);
    }
    [[nodiscard]] bool has_handshake() const noexcept { return state >= State::listening; }

    [[nodiscard]] bool on_infiniband() const noexcept { return transport == Transport::infiniband; }
    [[nodiscard]] bool on_iwarp() const noexcept { return transport == Transport::iwarp; }
    [[nodiscard]] std::uint8_t port() const noexcept { return on_infiniband() ? subnet::port_behind(local.gid()) : 1; }

    /// Its number, and above that a count which is never the same twice. Peers know it by this.
    std::uint64_t name = 0;
    CmEvents* channel = nullptr;
    std::uint64_t uid = 0;
    std::uint32_t events_unread = 0;
    std::uint32_t events_reported = 0;

    State state = State::idle;
    Phase phase = Phase::idle;
    Transport transport = Transport::roce;
    bool awaits_path = false;  ///< From a subnet administrator that will not answer.
    bool datagram = false;
    bool unreliable = false;
    std::uint8_t path_mtu = mtu_code;
    std::uint32_t joins = 0;
    bool has_device = false;
    Claim claim;
    Address local;
    Address remote;
    std::uint8_t gid_index = 0;
    std::uint8_t traffic_class = 0;
    std::optional<bool> one_family;
    std::optional<std::uint8_t> ack_timeout;

    std::uint64_t service_id = 0;  ///< Of the service that it has found.

    std::uint32_t peer_node = 0;
    std::uint64_t peer_name = 0;
    Offer own;
    Offer peers;
    /// A request that went to a remembered node, and is sent again if that no longer has the listener.
    std::unique_ptr<Handshake> unconfirmed;
    /// A request that is sent again, after ever longer pauses, while nobody listens.
    struct Repetition {
        Handshake request;
        std::chrono::milliseconds pause{1};
        bool pausing = false;
    };
    std::unique_ptr<Repetition> repetition;
    Alarm timer;

    /// A listener's. Requests beyond the backlog wait here.
    std::uint32_t backlog = 0;
    std::unique_ptr<std::deque<CmEvent>> overflow;
};

}  // namespace rdmx::embedded
