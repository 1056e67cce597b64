#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rdmx/base/gid.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/device_attributes.hpp>

namespace rdmx {

/// The subnet administrator's (SA) description of a path between two ports. On RoCE the kernel synthesizes one.
struct RDMX_API PathRecord {
    static constexpr std::size_t encoded_size = 64;

    std::uint64_t service_id = 0;
    Gid destination_gid{};
    Gid source_gid{};
    std::uint16_t destination_lid = 0;
    std::uint16_t source_lid = 0;
    std::uint32_t flow_label = 0;  ///< 20 bits.
    std::uint8_t hop_limit = 0;
    std::uint8_t traffic_class = 0;
    bool reversible = true;
    std::uint16_t pkey = 0xffff;
    std::uint16_t qos_class = 0;     ///< 12 bits.
    std::uint8_t service_level = 0;  ///< 4 bits.
    Mtu mtu = Mtu::bytes_1024;
    std::uint8_t rate_code = 0;  ///< 6 bits, as InfiniBand encodes a static rate.
    /// On the wire this is 4.096 µs times a power of two, and other values are rounded up.
    std::chrono::nanoseconds packet_lifetime{4096 << 16};
    std::uint8_t preference = 0;

    /// Encodes the InfiniBand PathRecord attribute, with each selector "exactly". Fails if a field is out of range.
    [[nodiscard]] Result<std::array<std::byte, encoded_size>> encode() const;
    static Result<PathRecord> decode(std::span<const std::byte> bytes);

    friend bool operator==(const PathRecord&, const PathRecord&) = default;
};

}  // namespace rdmx
