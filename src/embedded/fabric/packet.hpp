#pragma once

#include <cstdint>

namespace rdmx::embedded {

/// Changes with any layout that two processes share. It is part of every socket's name, so versions never meet.
inline constexpr unsigned protocol_version = 4;

enum class PacketKind : std::uint8_t {
    // Requests, from a queue pair's requester.
    send,
    write,
    read,
    compare_swap,
    fetch_add,
    datagram,
    // Responses, from a reliable queue pair's responder.
    acknowledge,
    refuse,
    read_response,
    atomic_response,
    // From a connection manager.
    handshake,
    // Between management agents.
    management,
};

/// Why a request was not carried out. It always concerns the oldest request that has no answer yet.
enum class Refusal : std::uint8_t {
    dropped,     ///< An adapter would have said nothing. Rings lose no packet, so this stands in for the silence.
    not_ready,   ///< No receive is posted; `immediate` has the code of the delay.
    unreadable,  ///< A Reference could not be followed; the bytes themselves are wanted.
    invalid_request,
    access_error,
    operation_error,
};

/// One fragment of a message. Nothing in a packet that arrives can be trusted.
struct Packet {
    static constexpr std::uint8_t reliable = 1U << 0U;
    static constexpr std::uint8_t with_immediate = 1U << 1U;
    static constexpr std::uint8_t solicited = 1U << 2U;
    static constexpr std::uint8_t by_reference = 1U << 3U;  ///< The payload is a Reference.
    static constexpr std::uint8_t wants_copy = 1U << 4U;    ///< A read that must not be answered by reference.
    /// A request whose destination is a shared receive queue, which is numbered as queue pairs are.
    static constexpr std::uint8_t xrc = 1U << 5U;
    static constexpr std::uint8_t with_invalidate = 1U << 6U;  ///< `immediate` is the key.
    static constexpr std::uint8_t migrated = 1U << 7U;         ///< The sender has just moved to its alternate path.

    PacketKind kind = PacketKind::send;
    std::uint8_t flags = 0;
    /// Counts how often the requester went back. Responses echo it, which tells those that are out of date.
    std::uint8_t attempt = 0;
    Refusal refusal = Refusal::dropped;  ///< In a request on InfiniBand, this byte is a subnet::Header.
    std::uint32_t destination = 0;       ///< A queue pair's number, as is `source`.
    std::uint32_t source = 0;
    std::uint32_t sequence = 0;  ///< Counts messages, from the queue pair's starting PSN.
    std::uint32_t size = 0;      ///< Of the payload that follows.
    std::uint32_t offset = 0;    ///< Of this fragment in the message.
    std::uint32_t total = 0;     ///< The message's size.
    std::uint32_t immediate = 0;
    std::uint32_t key = 0;  ///< A remote key, or a datagram's Q_Key.
    // In halves, so that the packet fits behind a slot's stamp without padding. A send has no address, and unless this
    // is 0 it is the word of an Acknowledgement that comes first. A datagram has its service level here.
    std::uint32_t address_low = 0;
    std::uint32_t address_high = 0;

    [[nodiscard]] bool has(std::uint8_t flag) const noexcept { return (flags & flag) != 0; }
    [[nodiscard]] std::uint64_t address() const noexcept { return std::uint64_t{address_high} << 32U | address_low; }
    void set_address(std::uint64_t value) noexcept {
        address_low = static_cast<std::uint32_t>(value);
        address_high = static_cast<std::uint32_t>(value >> 32U);
    }
};

inline constexpr std::uint32_t sequence_mask = 0xFF'FFFF;

/// Stands in for bytes that the receiver fetches from the sender's memory.
struct Reference {
    static constexpr std::uint64_t not_library_memory = UINT64_MAX;
    static constexpr std::uint32_t max_size = 1U << 20U;

    std::uint64_t address = 0;
    std::uint64_t library_offset = not_library_memory;
    std::uint32_t size = 0;
    std::uint32_t epoch = 0;  ///< It is void once its ring's epoch has moved on.
};

struct AtomicOperands {
    std::uint64_t compare_or_add = 0;
    std::uint64_t swap = 0;
};

}  // namespace rdmx::embedded
