#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <rdmx/base/gid.hpp>

namespace rdmx {

/// The fields of the global routing header (GRH, `ibv_global_route`), which a route needs to cross subnets. RoCE always
/// needs them.
struct GlobalRoute {
    Gid gid{};  ///< The destination GID.
    std::uint8_t source_gid_index = 0;
    std::uint8_t hop_limit = 64;
    std::uint8_t traffic_class = 0;
    std::uint32_t flow_label = 0;

    friend bool operator==(const GlobalRoute&, const GlobalRoute&) = default;
};

/// An address vector (`ibv_ah_attr`), which says how packets get from a local port to a remote one.
struct Route {
    std::uint8_t port = 1;
    std::optional<GlobalRoute> global{};
    std::uint16_t lid = 0;  ///< The destination LID, on InfiniBand.
    std::uint8_t service_level = 0;
    std::uint8_t source_path_bits = 0;
    std::uint8_t rate_code = 0;  ///< The static rate in InfiniBand's encoding; 0 is the port's own rate.

    friend bool operator==(const Route&, const Route&) = default;
};

/// The Q_Key that the connection manager gives datagram queue pairs.
inline constexpr std::uint32_t default_qkey = 0x01234567;

/// Every received datagram begins with this many bytes for the GRH, so its buffer needs room for them.
inline constexpr std::size_t datagram_header_size = 40;

/// The destination of UD sends: an address vector, a remote QP number and a Q_Key.
struct Destination {
    Route route{};
    std::uint32_t queue_pair = 0;
    std::uint32_t qkey = default_qkey;

    /// Whether `qkey` is a controlled Q_Key, which has its top bit set. The device never sends such a key from a work
    /// request, and sends the queue pair's own instead. To use one, set it on the queue pair with QueuePair::modify(),
    /// which on a kernel device needs CAP_NET_RAW.
    [[nodiscard]] constexpr bool privileged() const noexcept { return qkey >> 31U != 0; }

    friend bool operator==(const Destination&, const Destination&) = default;
};

}  // namespace rdmx
