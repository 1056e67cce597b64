#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/base/address.hpp>
#include <rdmx/verbs/ece.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

namespace rdmx {

/// The set of port numbers that an id uses (`rdma_port_space`).
enum class PortSpace : std::uint16_t {
    tcp = 0x0106,    ///< Reliable connections.
    udp = 0x0111,    ///< Datagram service look-up (SIDR), and multicast.
    ib = 0x013f,     ///< Any type of queue pair; see IdOptions::type. Not on iWARP.
    ipoib = 0x0002,  ///< Datagrams with the Q_Key and the groups of IP over InfiniBand.
};

}  // namespace rdmx

namespace rdmx::cm {

/// For EventChannel::create_id().
struct IdOptions {
    /// If set, the library only passes on commands and events: it opens no device, checks no state, answers nothing,
    /// sets no deadline and starts no thread. Events arrive as RawEvent, and there is no Closed.
    bool manual = false;
    /// The type of queue pair. Only PortSpace::ib offers a choice, and it uses RC unless this is set.
    std::optional<QueuePairType> type{};
};

/// For Id::listen().
struct ListenOptions {
    /// How many requests may wait unread; 0 is the system's maximum.
    std::uint32_t backlog = 0;
};

/// For Id::resolve_address().
struct ResolveOptions {
    /// The local address to connect from, which also chooses the device.
    Address source{};
    std::chrono::milliseconds timeout{2000};
};

/// For both Id::connect() and ConnectRequest::accept().
struct HandshakeOptions {
    /// Data for the peer, of at most the size in Id::private_data_limits(). On InfiniBand and RoCE the peer sees it
    /// padded with zeros to that limit.
    std::span<const std::byte> private_data{};
    /// The time allowed for the handshake, after which the id closes with Errc::timed_out.
    std::chrono::milliseconds timeout{10'000};
    /// How many RDMA Reads and atomics this side serves (`responder_resources`) and has in flight (`initiator_depth`)
    /// at once. If they are unset, connect() offers 16 or the device's limit if that is less, and accept() takes as
    /// much of the offer as the device can. A connection never gets more than the peer offered.
    std::optional<std::uint8_t> responder_resources{};
    std::optional<std::uint8_t> initiator_depth{};
    /// How often a packet is sent again after an ACK timeout: 0 to 7, where Soft-RoCE takes 7 to mean for ever. The
    /// connecting side's value governs both sides, but accept() can lower it for its own side.
    std::uint8_t retry_count = 7;
    /// The RNR retry count: how often the peer sends again when no receive is posted here. It is 0 to 6, or 7 for ever.
    std::uint8_t receiver_not_ready_retry_count = 7;
    /// The RNR timer: how long the peer waits before each of those retries.
    std::chrono::microseconds receiver_not_ready_delay = default_receiver_not_ready_delay;
    bool flow_control = true;
    /// The ECE options to offer, from QueuePair::ece(), or to grant, from QueuePair::set_ece(). What the peer grants is
    /// applied to the connecting queue pair, as far as its device supports it. iWARP does not carry these options.
    Ece ece{};
};

/// What the peer finds in Error::reject_reason() on InfiniBand and RoCE.
enum class RejectReason : std::uint8_t { by_application = 28, vendor_options = 35 };

/// For Id::join().
struct JoinOptions {
    /// If set, the id joins only to send to the group, and receives nothing from it.
    bool send_only = false;
};

/// A queue pair whose state transitions the application makes itself, with Id::queue_pair_attributes().
struct ExternalQueuePair {
    std::uint32_t number = 0;
    bool shared_receive_queue = false;
    std::uint32_t qkey = 0;  ///< For a datagram service at an InfiniBand address; 0 is default_qkey.
};

/// The most private data that each message carries, in bytes.
struct PrivateDataLimits {
    std::size_t connect = 0;
    std::size_t accept = 0;
    std::size_t reject = 0;

    friend bool operator==(const PrivateDataLimits&, const PrivateDataLimits&) = default;
};

/// How many RDMA Reads and atomics can be outstanding, seen from this side.
struct ReadDepths {
    std::uint8_t responder_resources = 0;  ///< The peer's requests that this side serves at once.
    std::uint8_t initiator_depth = 0;      ///< This side's own requests in flight at once.

    friend bool operator==(const ReadDepths&, const ReadDepths&) = default;
};

/// The parameters that the peer sent in the handshake (`rdma_conn_param`).
struct PeerParameters {
    std::uint32_t queue_pair = 0;
    ReadDepths depths{};
    std::uint8_t retry_count = 0;
    std::uint8_t receiver_not_ready_retry_count = 0;
    bool shared_receive_queue = false;
    bool flow_control = false;
    Ece ece{};
};

}  // namespace rdmx::cm
