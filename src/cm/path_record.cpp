#include <rdmx/cm/path_record.hpp>

#include <algorithm>
#include <cstring>

#include "base/byte_order.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "verbs/wire.hpp"

namespace rdmx {
namespace {

constexpr unsigned selector_exactly = 2U << 6U;
constexpr unsigned six_bits = 0x3f;
// Longer lifetimes have codes too, but not a count of nanoseconds that fits.
constexpr unsigned longest_lifetime_code = 50;

constexpr std::chrono::nanoseconds lifetime_of(unsigned code) noexcept {
    return std::chrono::nanoseconds(std::int64_t{4096} << std::min(code, longest_lifetime_code));
}

Result<> check_width(std::string_view field, std::uint32_t value, unsigned bits) {
    if (value >> bits == 0) return {};
    return Error(Errc::invalid_argument, "encode a path record",
                 concat(field, " is ", value, ", but has only ", bits, " bits"));
}

}  // namespace

Result<std::array<std::byte, PathRecord::encoded_size>> PathRecord::encode() const {
    RDMX_TRY(check_width("flow_label", flow_label, 20));
    RDMX_TRY(check_width("qos_class", qos_class, 12));
    RDMX_TRY(check_width("service_level", service_level, 4));
    RDMX_TRY(check_width("rate_code", rate_code, 6));
    unsigned lifetime_code = 0;
    while (lifetime_code < longest_lifetime_code && lifetime_of(lifetime_code) < packet_lifetime) ++lifetime_code;

    std::array<std::byte, encoded_size> bytes{};
    store_big_endian(bytes, 0, service_id);
    std::memcpy(&bytes[8], destination_gid.bytes.data(), destination_gid.bytes.size());
    std::memcpy(&bytes[24], source_gid.bytes.data(), source_gid.bytes.size());
    store_big_endian(bytes, 40, destination_lid);
    store_big_endian(bytes, 42, source_lid);
    store_big_endian<std::uint32_t>(bytes, 44, flow_label << 8U | hop_limit);
    store_big_endian(bytes, 48, traffic_class);
    bytes[49] = reversible ? std::byte{0x80} : std::byte{0};
    store_big_endian(bytes, 50, pkey);
    store_big_endian(bytes, 52, static_cast<std::uint16_t>(unsigned{qos_class} << 4U | service_level));
    bytes[54] = static_cast<std::byte>(selector_exactly | wire::encode(mtu));
    bytes[55] = static_cast<std::byte>(selector_exactly | rate_code);
    bytes[56] = static_cast<std::byte>(selector_exactly | lifetime_code);
    store_big_endian(bytes, 57, preference);
    return bytes;
}

Result<PathRecord> PathRecord::decode(std::span<const std::byte> bytes) {
    constexpr std::string_view operation = "decode a path record";
    if (bytes.size() != encoded_size) {
        return Error(Errc::invalid_argument, operation,
                     concat("there are ", bytes.size(), " bytes, and it takes exactly ", encoded_size));
    }
    const auto octet = [bytes](std::size_t offset) { return load_big_endian<std::uint8_t>(bytes, offset); };
    const unsigned mtu_code = octet(54) & six_bits;
    if (wire::encode(wire::decode_mtu(mtu_code)) != mtu_code) {
        return Error(Errc::protocol_error, operation, concat("its MTU code is ", mtu_code, ", not one of 1 to 5"));
    }
    const auto quality = load_big_endian<std::uint16_t>(bytes, 52);
    PathRecord path{.service_id = load_big_endian<std::uint64_t>(bytes, 0),
                    .destination_lid = load_big_endian<std::uint16_t>(bytes, 40),
                    .source_lid = load_big_endian<std::uint16_t>(bytes, 42),
                    .flow_label = load_big_endian<std::uint32_t>(bytes, 44) >> 8U & 0xfffffU,
                    .hop_limit = octet(47),
                    .traffic_class = octet(48),
                    .reversible = (octet(49) & 0x80U) != 0,
                    .pkey = load_big_endian<std::uint16_t>(bytes, 50),
                    .qos_class = static_cast<std::uint16_t>(quality >> 4U),
                    .service_level = static_cast<std::uint8_t>(quality & 0xfU),
                    .mtu = wire::decode_mtu(mtu_code),
                    .rate_code = static_cast<std::uint8_t>(octet(55) & six_bits),
                    .packet_lifetime = lifetime_of(octet(56) & six_bits),
                    .preference = octet(57)};
    std::memcpy(path.destination_gid.bytes.data(), &bytes[8], path.destination_gid.bytes.size());
    std::memcpy(path.source_gid.bytes.data(), &bytes[24], path.source_gid.bytes.size());
    return path;
}

}  // namespace rdmx
