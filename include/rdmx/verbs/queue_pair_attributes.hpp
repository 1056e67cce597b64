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

/// The transport service of a queue pair (`ibv_qp_type`).
enum class QueuePairType : std::uint8_t {
    reliable = 2,       ///< Reliable connection (RC).
    unreliable = 3,     ///< Unreliable connection (UC).
    datagram = 4,       ///< Unreliable datagram (UD).
    xrc_initiator = 9,  ///< XRC send QP. It only sends, and each request names a remote SRQ with WorkRequest::via().
    xrc_target = 10,    ///< XRC receive QP, the other end of an initiator. An XrcDomain makes it; it takes no requests.
};

/// The state of a queue pair (`ibv_qp_state`). In order, these are RESET, INIT, RTR, RTS, SQD, SQE and ERR.
enum class QueuePairState : std::uint8_t { reset, init, ready_to_receive, ready_to_send, drained, send_error, error };

RDMX_API std::string_view to_string(QueuePairType type) noexcept;
RDMX_API std::string_view to_string(QueuePairState state) noexcept;

/// How many requests each queue holds, and how many slices (SGEs) or inline bytes one can have (`ibv_qp_cap`).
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
    /// If unset, the first active port is used. The connection manager replaces this and `pkey_index` with its id's.
    std::optional<std::uint8_t> port{};
    std::uint16_t pkey_index = 0;
    std::uint32_t qkey = default_qkey;  ///< For datagrams.
    /// Whether the queue pair starts in INIT, where receives can be posted, or in RESET.
    bool initialize = true;
    /// If set, the queue pair takes its receives from this SRQ, and has no receive queue of its own.
    const SharedReceiveQueue* shared_receive_queue = nullptr;
};

/// The state of automatic path migration (APM, `ibv_mig_state`). Set `rearm` once there is an alternate path; the
/// device then makes it `armed`, and `migrated` when it fails over.
enum class MigrationState : std::uint8_t { migrated, rearm, armed };

/// A second path for a connection to fail over to.
struct AlternatePath {
    Route route{};
    std::uint16_t pkey_index = 0;
    std::chrono::nanoseconds ack_timeout{};

    friend bool operator==(const AlternatePath&, const AlternatePath&) = default;
};

/// The attributes of a queue pair (`ibv_qp_attr`). QueuePair::modify() changes only the fields that are set, so there
/// is no attribute mask. Durations are rounded up to what the wire can encode.
struct QueuePairAttributes {
    std::optional<QueuePairState> state{};
    std::optional<Access> access{};  ///< The remote operations that the queue pair serves.
    std::optional<std::uint8_t> port{};
    std::optional<std::uint16_t> pkey_index{};
    std::optional<std::uint32_t> qkey{};
    std::optional<Route> route{};
    std::optional<Mtu> path_mtu{};
    std::optional<std::uint32_t> remote_queue_pair{};
    std::optional<std::uint32_t> receive_psn{};         ///< The first packet sequence number (PSN) expected (`rq_psn`).
    std::optional<std::uint32_t> send_psn{};            ///< The first PSN sent (`sq_psn`).
    std::optional<std::uint8_t> responder_resources{};  ///< Reads and atomics served at once (`max_dest_rd_atomic`).
    std::optional<std::uint8_t> initiator_depth{};      ///< Reads and atomics in flight at once (`max_rd_atomic`).
    /// The receiver-not-ready (RNR) timer (`min_rnr_timer`): how long the peer waits to send again when no receive is
    /// posted here. It ranges from 10 µs to 655.36 ms.
    std::optional<std::chrono::microseconds> receiver_not_ready_delay{};
    /// The local ACK timeout (`timeout`): 4.096 µs times a power of two, or zero to wait for ever.
    std::optional<std::chrono::nanoseconds> ack_timeout{};
    std::optional<std::uint8_t> retry_count{};                     ///< `retry_cnt`: 0 to 7.
    std::optional<std::uint8_t> receiver_not_ready_retry_count{};  ///< `rnr_retry`: 0 to 6, or 7 for ever.
    std::optional<AlternatePath> alternate_path{};
    std::optional<MigrationState> migration_state{};
    std::optional<bool> notify_when_drained{};

    friend bool operator==(const QueuePairAttributes&, const QueuePairAttributes&) = default;
};

/// The default RNR timer. It is far below the 655 ms that the kernel suggests, so that a sender that outruns the peer's
/// receives pauses only briefly.
inline constexpr std::chrono::microseconds default_receiver_not_ready_delay{640};

}  // namespace rdmx
