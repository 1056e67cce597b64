#include "embedded/verbs/datagram_header.hpp"

#include <netinet/in.h>

#include <cstring>

#include "base/byte_order.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::size_t ipv4_start = 20;
constexpr std::size_t ipv4_in_gid = 12;

}  // namespace

DatagramHeader make_datagram_header(const Gid& source, const ib_uverbs_global_route& route, bool infiniband) noexcept {
    constexpr std::byte infiniband_transport{0x1B};
    DatagramHeader header{};
    const Gid destination{std::to_array(route.dgid)};
    if (infiniband || !destination.is_ipv4()) {
        store_big_endian(header, 0,
                         6U << 28U | std::uint32_t{route.traffic_class} << 20U | (route.flow_label & 0xFFFFFU));
        header[6] = infiniband ? infiniband_transport : std::byte{IPPROTO_UDP};
        header[7] = std::byte{route.hop_limit};
        std::memcpy(&header[8], source.bytes.data(), source.bytes.size());
        std::memcpy(&header[24], destination.bytes.data(), destination.bytes.size());
        return header;
    }
    const std::span ipv4 = std::span(header).subspan(ipv4_start);
    ipv4[0] = std::byte{0x45};  // Version 4, five words.
    ipv4[1] = std::byte{route.traffic_class};
    ipv4[6] = std::byte{0x40};  // Do not fragment.
    ipv4[8] = std::byte{route.hop_limit};
    ipv4[9] = std::byte{IPPROTO_UDP};
    // Any address of this host can stand for the sender, and one of the other family would not fit.
    std::memcpy(&ipv4[12], &(source.is_ipv4() ? source : destination).bytes[ipv4_in_gid], 4);
    std::memcpy(&ipv4[16], &destination.bytes[ipv4_in_gid], 4);
    return header;
}

Gid destination_in(const DatagramHeader& header) noexcept {
    Gid gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}};
    // In both versions the destination comes last.
    const std::size_t size = header[0] != std::byte{} ? gid.bytes.size() : gid.bytes.size() - ipv4_in_gid;
    std::memcpy(&gid.bytes[gid.bytes.size() - size], &header[header.size() - size], size);
    return gid;
}

void finish_datagram_header(DatagramHeader& header, std::uint32_t size, bool with_immediate) noexcept {
    // UDP on RoCE, the base and datagram transport headers, and the CRC.
    const bool over_udp = header[0] == std::byte{} || header[6] == std::byte{IPPROTO_UDP};
    const std::uint32_t overhead = (over_udp ? 8 : 0) + 12 + 8 + 4;
    const auto length = static_cast<std::uint16_t>(overhead + (with_immediate ? 4 : 0) + (size + 3) / 4 * 4);
    if (header[0] != std::byte{}) {
        store_big_endian(header, 4, length);
        return;
    }
    const std::span ipv4 = std::span(header).subspan(ipv4_start);
    store_big_endian(ipv4, 2, static_cast<std::uint16_t>(length + ipv4.size()));
    std::uint32_t sum = 0;
    for (std::size_t i = 0; i < ipv4.size(); i += 2) sum += load_big_endian<std::uint16_t>(ipv4, i);
    while (sum > UINT16_MAX) sum = (sum & UINT16_MAX) + (sum >> 16U);
    store_big_endian(ipv4, 10, static_cast<std::uint16_t>(~sum));
}

}  // namespace rdmx::embedded
