#include "embedded/subnet.hpp"

#include <algorithm>
#include <cstring>

#include "base/byte_order.hpp"
#include "embedded/settings.hpp"

namespace rdmx::embedded::subnet {
namespace {

constexpr std::uint16_t full_member = 0x8000;

std::uint16_t pkey_at(std::uint8_t port, std::uint8_t index) noexcept {
    // An XRC target's attributes come from memory that other processes write.
    return pkey_tables[(port - 1U) % ports][index % PkeyTable().size()];
}

}  // namespace

Gid gid_of(std::uint8_t port) noexcept {
    Gid gid{{0xFE, 0x80}};
    store_big_endian(std::as_writable_bytes(std::span(gid.bytes)), 8, device_guid + port - 1);
    return gid;
}

std::uint8_t port_with(const Gid& gid) noexcept { return gid == gid_of(1) ? 1 : gid == gid_of(2) ? 2 : 0; }

std::uint8_t port_behind(const Gid& address) noexcept {
    const bool second = address.is_ipv4() && address.bytes[12] == 127 && address.bytes[13] == 2;
    return second || port_with(address) == 2 ? 2 : 1;
}

Gid group_of(const Gid& address) noexcept {
    const bool ipv4 = address.is_ipv4();
    const auto signature = static_cast<std::uint8_t>(ipv4 ? 0x40 : 0x60);
    Gid group{{0xFF, 0x12, signature, 0x1B, 0xFF, 0xFF}};
    const std::size_t kept = ipv4 ? 4 : 10;
    std::ranges::copy(std::span(address.bytes).last(kept), std::span(group.bytes).last(kept).begin());
    if (ipv4) group.bytes[12] &= 0x0FU;
    return group;
}

Header Header::toward(std::uint16_t lid, const Gid* gid) noexcept {
    Header header{};
    header.global = gid != nullptr;
    if (is_multicast_lid(lid) && gid != nullptr) header.to = group;
    for (std::uint8_t port = 1; port <= ports; ++port) {
        if (lid == lid_of(port) && (gid == nullptr || *gid == gid_of(port))) header.to = port & 3U;
    }
    return header;
}

Header Header::sent(std::uint8_t port, std::uint8_t pkey_index, std::uint32_t size) const noexcept {
    const std::uint16_t pkey = pkey_at(port, pkey_index);
    Header header = *this;
    header.from = port & 3U;
    header.partition = pkey & 3U;
    header.limited = (pkey & full_member) == 0;
    if (to != port && size > path_mtu_bytes) header.to = nowhere;
    return header;
}

bool Header::reaches(std::uint8_t port, std::uint8_t pkey_index) const noexcept {
    const std::uint16_t pkey = pkey_at(port, pkey_index);
    return (to == port || to == group) && partition == (pkey & 3U) && (limited == 0 || (pkey & full_member) != 0);
}

void Path::store(std::span<std::byte> record) const noexcept {
    constexpr std::uint8_t one_reversible_path = 0x81;
    store_big_endian(record, 0, service_id);
    std::memcpy(&record[8], destination.bytes.data(), sizeof(Gid));
    std::memcpy(&record[24], source.bytes.data(), sizeof(Gid));
    store_big_endian(record, 40, destination_lid);
    store_big_endian(record, 42, source_lid);
    record[47] = std::byte{hop_limit};
    record[48] = std::byte{traffic_class};
    record[49] = std::byte{one_reversible_path};
    store_big_endian(record, 50, pkey);
    record[54] = std::byte{exactly << 6U} | std::byte{mtu};
    record[55] = std::byte{exactly << 6U | rate};
    record[56] = std::byte{exactly << 6U | life_time};
}

}  // namespace rdmx::embedded::subnet
