#pragma once

#include <cstdint>

#include "embedded/fabric/packet.hpp"
#include "embedded/settings.hpp"

namespace rdmx::embedded {

/// Says that a queue pair's requests have been carried out, up to and including one. The fields are as in a Packet.
struct Acknowledgement {
    std::uint32_t destination = 0;
    std::uint32_t source = 0;
    std::uint32_t sequence = 0;
    std::uint8_t attempt = 0;

    static Acknowledgement of(const Packet& request) noexcept {
        return {request.source, request.destination, request.sequence, request.attempt};
    }

    [[nodiscard]] Packet as_packet() const noexcept {
        return {.kind = PacketKind::acknowledge,
                .flags = Packet::reliable,
                .attempt = attempt,
                .destination = destination,
                .source = source,
                .sequence = sequence};
    }

    /// Never 0. It leaves out the nodes, which both ends of a link know.
    [[nodiscard]] std::uint64_t as_word() const noexcept {
        const std::uint32_t queue_pairs = 1U << 31U | index_of(destination) << queue_pair_bits | index_of(source);
        return std::uint64_t{queue_pairs} << 32U | sequence << 8U | attempt;
    }
    /// Whether a word is from the queue pair that sent the packet, to the one that gets it.
    static bool goes_with(std::uint64_t word, const Packet& packet) noexcept {
        return word >> 32U == Acknowledgement{packet.destination, packet.source}.as_word() >> 32U;
    }
    static Acknowledgement from_word(std::uint64_t word, std::uint32_t from_node, std::uint32_t to_node) noexcept {
        const auto queue_pairs = static_cast<std::uint32_t>(word >> 32U);
        return {to_node << queue_pair_bits | index_of(queue_pairs >> queue_pair_bits),
                from_node << queue_pair_bits | index_of(queue_pairs), static_cast<std::uint32_t>(word) >> 8U,
                static_cast<std::uint8_t>(word)};
    }
};

}  // namespace rdmx::embedded
