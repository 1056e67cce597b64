#pragma once

// The formats of the rsockets protocol.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rdmx/verbs/slice.hpp>

namespace rdmx::net::wire {

/// The private data of a request or a reply.
struct Greeting {
    static constexpr std::size_t encoded_size = 40;

    bool big_endian = std::endian::native == std::endian::big;
    std::uint16_t credits = 0;
    std::uint32_t map_size = 0;  ///< How many mappings its table has room for; see rounded_map_size().
    /// Its table, which the other side writes: `slot_count` slots, then the mappings.
    std::uint64_t table_address = 0;
    std::uint32_t table_key = 0;
    std::uint32_t slot_count = 0;
    RemoteBuffer first_buffer{};

    [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
    /// Padding may follow.
    static Result<Greeting> decode(std::span<const std::byte> bytes);
};

/// A request to an InfiniBand address has this many unused bytes before its greeting.
inline constexpr std::size_t infiniband_request_header = 36;

inline constexpr std::uint32_t largest_map_size = 127 * 256;
/// The next size that a greeting can express, up to largest_map_size.
std::uint32_t rounded_map_size(std::uint32_t wanted) noexcept;

/// A message is 32 bits: one of these in the top three, and a value below.
enum class Type : std::uint8_t { data = 0, update = 4, mapping = 6, control = 7 };
inline constexpr unsigned type_shift = 29;
inline constexpr std::uint32_t largest_value = (1U << type_shift) - 1;
/// The values of Type::control.
inline constexpr std::uint32_t disconnect = 0;
inline constexpr std::uint32_t shutdown = 2;

constexpr std::uint32_t message(Type type, std::uint32_t value) noexcept {
    return static_cast<std::uint32_t>(type) << type_shift | value;
}

/// Names a receive buffer of the other side, in the byte order of the table's owner.
struct Slot {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
    std::uint32_t size = 0;
};

/// Names memory that the other side has opened at an offset, in the same byte order.
struct Mapping {
    std::uint64_t offset = 0;
    Slot memory{};
};

static_assert(sizeof(Slot) == 16 && sizeof(Mapping) == 24);

}  // namespace rdmx::net::wire
