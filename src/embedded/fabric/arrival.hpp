#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "embedded/fabric/link.hpp"

namespace rdmx::embedded {

/// A packet that is being delivered, with its bytes wherever they are.
struct Arrival {
    Link* link = nullptr;
    Packet packet{};
    const std::byte* payload = nullptr;
    Reference reference{};
    std::uint32_t length = 0;  ///< Of the fragment, which is not Packet::size if it comes by reference.

    /// Sets `length`; false if the fragment is malformed.
    bool measure() noexcept {
        length = packet.size;
        if (!packet.has(Packet::by_reference)) [[likely]] {
            return true;
        }
        if (packet.size != sizeof reference) return false;
        std::memcpy(&reference, payload, sizeof reference);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        length = reference.size;
        return length <= Reference::max_size;
    }

    [[nodiscard]] bool within_message() const noexcept { return std::uint64_t{packet.offset} + length <= packet.total; }
    [[nodiscard]] bool ends_message() const noexcept { return packet.offset + length == packet.total; }

    /// Copies part of the fragment; false if a reference could not be followed.
    [[nodiscard]] bool copy(std::uint32_t offset, std::span<std::byte> to) const {
        if (packet.has(Packet::by_reference)) return link->follow(reference, offset, to);
        std::memcpy(to.data(), payload + offset, to.size());
        return true;
    }

    /// The payload, if it is exactly one T.
    template <class T>
    [[nodiscard]] std::optional<T> as() const noexcept {
        if (packet.size != sizeof(T)) return std::nullopt;
        T value;
        std::memcpy(static_cast<void*>(&value), payload, sizeof value);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        return value;
    }
};

}  // namespace rdmx::embedded
