#include "net/stream_wire.hpp"

#include <algorithm>

#include "base/byte_order.hpp"
#include "base/text.hpp"

namespace rdmx::net::wire {
namespace {

constexpr std::uint8_t protocol_version = 1;
constexpr unsigned host_is_big_endian = 1;
constexpr unsigned understands_mappings = 2;
/// Larger map sizes are told in steps.
constexpr std::uint32_t exact_map_sizes = 128;
constexpr std::uint32_t map_size_step = 256;

}  // namespace

std::uint32_t rounded_map_size(std::uint32_t wanted) noexcept {
    if (wanted <= exact_map_sizes) return wanted;
    return (std::min(wanted, largest_map_size) + map_size_step - 1) / map_size_step * map_size_step;
}

std::array<std::byte, Greeting::encoded_size> Greeting::encode() const noexcept {
    std::array<std::byte, encoded_size> bytes{};
    bytes[0] = std::byte{protocol_version};
    bytes[1] = static_cast<std::byte>(understands_mappings | (big_endian ? host_is_big_endian : 0));
    store_big_endian(bytes, 2, credits);
    bytes[7] =
        static_cast<std::byte>(map_size <= exact_map_sizes ? map_size : exact_map_sizes + (map_size / map_size_step));
    store_big_endian(bytes, 8, table_address);
    store_big_endian(bytes, 16, table_key);
    store_big_endian(bytes, 20, slot_count);
    std::ranges::copy(first_buffer.encode(), bytes.begin() + 24);
    return bytes;
}

Result<Greeting> Greeting::decode(std::span<const std::byte> bytes) {
    const auto malformed = [](const auto&... parts) {
        return Error(Errc::protocol_error, "read a stream's greeting",
                     concat("the peer does not speak the rsockets protocol: ", parts...));
    };
    if (bytes.size() < encoded_size) {
        return malformed("its private data has ", bytes.size(), " bytes, and a greeting has ", encoded_size);
    }
    if (const auto version = std::to_integer<std::uint8_t>(bytes[0]); version != protocol_version) {
        return malformed("its private data begins with ", version, ", and not with version 1");
    }
    const auto flags = std::to_integer<unsigned>(bytes[1]);
    const std::uint32_t sizes = (flags & understands_mappings) != 0 ? std::to_integer<std::uint32_t>(bytes[7]) : 0;
    const Greeting greeting{.big_endian = (flags & host_is_big_endian) != 0,
                            .credits = load_big_endian<std::uint16_t>(bytes, 2),
                            .map_size = sizes <= exact_map_sizes ? sizes : (sizes - exact_map_sizes) * map_size_step,
                            .table_address = load_big_endian<std::uint64_t>(bytes, 8),
                            .table_key = load_big_endian<std::uint32_t>(bytes, 16),
                            .slot_count = load_big_endian<std::uint32_t>(bytes, 20),
                            .first_buffer = *RemoteBuffer::decode(bytes.subspan(24, RemoteBuffer::encoded_size))};
    if (greeting.credits == 0) return malformed("it grants no credits");
    if (greeting.slot_count < 2) return malformed("it has ", greeting.slot_count, " slots, and needs at least 2");
    const std::uint64_t table_size = (greeting.slot_count * sizeof(Slot)) + (greeting.map_size * sizeof(Mapping));
    if (greeting.table_address > UINT64_MAX - table_size ||
        greeting.first_buffer.address > UINT64_MAX - greeting.first_buffer.size) {
        return malformed("its memory reaches beyond the last address");
    }
    return greeting;
}

}  // namespace rdmx::net::wire
