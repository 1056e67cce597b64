#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <rdmx/base/gid.hpp>

namespace rdmx {

/// The part of a route that crosses subnets. RoCE always needs it.
struct GlobalRoute {
    Gid gid{};  ///< The destination's.
    std::uint8_t source_gid_index = 0;
    std::uint8_t hop_limit = 64;
    std::uint8_t traffic_class = 0;
    std::uint32_t flow_label = 0;

    friend bool operator==(const GlobalRoute&, const GlobalRoute&) = default;
};

/// How packets get from a local port to a remote one: the verbs address vector.
struct Route {
    std::uint8_t port = 1;
    std::optional<GlobalRoute> global{};
    std::uint16_t lid = 0;  ///< The destination's, on InfiniBand.
    std::uint8_t service_level = 0;
    std::uint8_t source_path_bits = 0;
    std::uint8_t rate_code = 0;  ///< As InfiniBand encodes a static rate; 0 is the port's own.

    friend bool operator==(const Route&, const Route&) = default;
};

/// The Q_Key that the connection manager gives datagram queue pairs.
inline constexpr std::uint32_t default_qkey = 0x01234567;

/// Every received datagram begins with this many bytes of routing header, so its buffer needs room for them.
inline constexpr std::size_t datagram_header_size = 40;

/// Where datagrams go.
struct Destination {
    Route route{};
    std::uint32_t queue_pair = 0;
    std::uint32_t qkey = default_qkey;

    /// Such a Q_Key is never sent as it is: the sending queue pair's own goes instead. So give it to the queue pair
    /// with modify(), which on a kernel device takes CAP_NET_RAW.
    [[nodiscard]] constexpr bool privileged() const noexcept { return qkey >> 31U != 0; }

    friend bool operator==(const Destination&, const Destination&) = default;
};

}  // namespace rdmx
