#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include <rdmx/base/export.hpp>
#include <rdmx/verbs/access.hpp>
#include <rdmx/verbs/device_attributes.hpp>
#include <rdmx/verbs/route.hpp>

namespace rdmx {

class SharedReceiveQueue;

/// The verbs transports: RC, UC, UD, and the two ends of XRC.
enum class QueuePairType : std::uint8_t {
    reliable = 2,
    unreliable = 3,
    datagram = 4,
    xrc_initiator = 9,  ///< Only sends, each request WorkRequest::via() a shared receive queue of the peer's.
    xrc_target = 10,    ///< The other end of an initiator; made by an XrcDomain, and takes no requests.
};

/// The verbs states: RESET, INIT, RTR, RTS, SQD, SQE and ERR.
enum class QueuePairState : std::uint8_t { reset, init, ready_to_receive, ready_to_send, drained, send_error, error };

RDMX_API std::string_view to_string(QueuePairType type) noexcept;
RDMX_API std::string_view to_string(QueuePairState state) noexcept;

/// How many requests each queue holds, and how many slices or inline bytes one request can have.
struct QueuePairCapacity {
    std::uint32_t send_depth = 64;
    std::uint32_t receive_depth = 64;
    std::uint32_t send_slices = 1;
    std::uint32_t receive_slices = 1;
    std::uint32_t inline_bytes = 0;
};

/// For ProtectionDomain::create_queue_pair().
struct QueuePairOptions {
    QueuePairType type = QueuePairType::reliable;
    QueuePairCapacity capacity{};
    /// Unset, the first active port. The connection manager replaces it and `pkey_index` with the id's own.
    std::optional<std::uint8_t> port{};
    std::uint16_t pkey_index = 0;
    std::uint32_t qkey = default_qkey;  ///< For datagrams.
    /// Whether it starts in QueuePairState::init, ready to take receives, or in QueuePairState::reset.
    bool initialize = true;
    /// Takes its receives from there, and has no receive queue of its own.
    const SharedReceiveQueue* shared_receive_queue = nullptr;
};

/// Set `rearm` once there is an alternate path; the device makes it `armed`, and `migrated` when it fails over.
enum class MigrationState : std::uint8_t { migrated, rearm, armed };

/// A second path for a connection to fail over to.
struct AlternatePath {
    Route route{};
    std::uint16_t pkey_index = 0;
    std::chrono::nanoseconds ack_timeout{};

    friend bool operator==(const AlternatePath&, const AlternatePath&) = default;
};

/// What QueuePair::modify() changes: only the fields that are set. Durations are rounded up to what the wire can
/// encode.
struct QueuePairAttributes {
    std::optional<QueuePairState> state{};
    std::optional<Access> access{};  ///< Which remote operations it serves.
    std::optional<std::uint8_t> port{};
    std::optional<std::uint16_t> pkey_index{};
    std::optional<std::uint32_t> qkey{};
    std::optional<Route> route{};
    std::optional<Mtu> path_mtu{};
    std::optional<std::uint32_t> remote_queue_pair{};
    std::optional<std::uint32_t> receive_psn{};
    std::optional<std::uint32_t> send_psn{};
    std::optional<std::uint8_t> responder_resources{};  ///< Reads and atomics that it serves at once.
    std::optional<std::uint8_t> initiator_depth{};      ///< Reads and atomics that it has in flight at once.
    /// How long the peer waits to send again when no receive is posted here: 10 µs to 655.36 ms.
    std::optional<std::chrono::microseconds> receiver_not_ready_delay{};
    /// How long it waits for an acknowledgement: 4.096 µs times a power of two, or zero for ever.
    std::optional<std::chrono::nanoseconds> ack_timeout{};
    std::optional<std::uint8_t> retry_count{};                     ///< 0 to 7.
    std::optional<std::uint8_t> receiver_not_ready_retry_count{};  ///< 0 to 6, or 7 for ever.
    std::optional<AlternatePath> alternate_path{};
    std::optional<MigrationState> migration_state{};
    std::optional<bool> notify_when_drained{};

    friend bool operator==(const QueuePairAttributes&, const QueuePairAttributes&) = default;
};

/// Far below the 655 ms that the kernel suggests, so that outrunning the peer's receives is a pause and not a stall.
inline constexpr std::chrono::microseconds default_receiver_not_ready_delay{640};

}  // namespace rdmx
