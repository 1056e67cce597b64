#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <rdmx/base/gid.hpp>

namespace rdmx::embedded {

/// The messages of the InfiniBand connection manager.
enum class HandshakeStep : std::uint8_t {
    request,
    reply,
    ready,
    reject,
    disconnect_request,
    disconnect_reply,
    lookup_request,
    lookup_reply,
};

namespace reject_reason {
inline constexpr std::uint8_t no_resources = 3;
inline constexpr std::uint8_t timeout = 4;
inline constexpr std::uint8_t no_listener = 8;
inline constexpr std::uint8_t stale_connection = 10;
inline constexpr std::uint8_t consumer = 28;
inline constexpr std::uint8_t vendor_option = 35;
}  // namespace reject_reason

namespace lookup_status {
inline constexpr std::uint8_t no_listener = 1;
inline constexpr std::uint8_t rejected = 2;
}  // namespace lookup_status

/// What any step takes on iWARP, where the receiver sees only as much as was given.
inline constexpr std::uint8_t iwarp_private_data_size = 251;

/// How much private data a step takes elsewhere; a request `by_gid` has no IP addresses to carry. The receiver always
/// sees all of it.
constexpr std::uint8_t private_data_size(HandshakeStep step, bool by_gid = false) noexcept {
    switch (step) {
        case HandshakeStep::request: return by_gid ? 92 : 56;
        case HandshakeStep::reply: return 196;
        case HandshakeStep::reject: return 148;
        case HandshakeStep::lookup_request: return by_gid ? 216 : 180;
        case HandshakeStep::lookup_reply: return 136;
        default: return 0;
    }
}

/// What one end offers, from its own point of view.
struct Offer {
    std::uint32_t queue_pair = 0;
    std::uint32_t first_sequence = 0;
    std::uint32_t qkey = 0;
    std::uint32_t vendor_id = 0;  ///< This and the next are ECE, which the device only carries.
    std::uint32_t vendor_options = 0;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::uint8_t retry_count = 0;
    std::uint8_t not_ready_retry_count = 0;
    std::uint8_t flow_control = 0;
    std::uint8_t shared_receives = 0;
    std::uint8_t ack_timeout = 0;
    std::uint8_t traffic_class = 0;
};

/// The payload of a PacketKind::handshake. Every bit pattern is a valid object.
struct Handshake {
    std::uint64_t sender = 0;    ///< A CmId::name.
    std::uint64_t receiver = 0;  ///< Likewise; 0 while the sender has had no answer.
    HandshakeStep step = HandshakeStep::request;
    std::uint8_t status = 0;     ///< A reject_reason or a lookup_status.
    std::uint8_t unclaimed = 0;  ///< The refusal is because no listener here serves the address.
    std::uint8_t by_gid = 0;     ///< The addresses are AF_IB.
    std::uint16_t space = 0;
    std::uint16_t sender_port = 0;
    std::uint16_t receiver_port = 0;
    std::uint8_t path_mtu = 0;
    std::uint8_t unreliable = 0;
    Gid sender_gid{};
    Gid receiver_gid{};
    Offer offer{};
    std::uint8_t private_data_given = 0;
    std::array<std::uint8_t, iwarp_private_data_size> private_data{};
};

}  // namespace rdmx::embedded
