#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rdmx/base/gid.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

namespace rdmx {

/// The addressing data that two sides exchange out of band to connect queue pairs without the connection manager.
struct RDMX_API Endpoint {
    static constexpr std::size_t encoded_size = 32;

    Gid gid{};
    std::uint32_t queue_pair = 0;  ///< The QP number.
    std::uint32_t psn = 0;         ///< The first packet sequence number (PSN).
    std::uint16_t lid = 0;
    Mtu mtu = Mtu::bytes_1024;
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;

    /// Encodes the fields in order, big-endian, followed by two zero bytes.
    [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
    static Result<Endpoint> decode(std::span<const std::byte> bytes);

    friend bool operator==(const Endpoint&, const Endpoint&) = default;
};

/// For QueuePair::connect(); QueuePairAttributes describes the fields.
struct EndpointOptions {
    std::chrono::nanoseconds ack_timeout{4096 << 16};
    std::uint8_t retry_count = 7;
    std::uint8_t receiver_not_ready_retry_count = 7;
    std::chrono::microseconds receiver_not_ready_delay = default_receiver_not_ready_delay;
    std::uint8_t traffic_class = 0;
    std::uint8_t service_level = 0;
};

}  // namespace rdmx
