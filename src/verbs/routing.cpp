#include "verbs/routing.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <tuple>
#include <vector>

#include "base/byte_order.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "verbs/device_impl.hpp"

namespace rdmx {
namespace {

using DatagramHeader = std::span<const std::byte, datagram_header_size>;

struct HeaderFields {
    Gid source;
    Gid destination;
    std::uint8_t traffic_class = 0;
    std::uint32_t flow_label = 0;
    bool over_udp = false;
};

constexpr std::size_t ipv4_header_offset = 20;

/// An IPv4 header fills the last 20 bytes and leaves the first 20 undefined, so they can look like IPv6. Then only the
/// checksum tells.
bool holds_ipv4(DatagramHeader header) {
    if (header[ipv4_header_offset] != std::byte{0x45}) return false;
    if ((header[0] >> 4U) != std::byte{6}) return true;
    std::uint32_t sum = 0;
    for (std::size_t offset = ipv4_header_offset; offset < header.size(); offset += 2) {
        sum += load_big_endian<std::uint16_t>(header, offset);
    }
    return sum % 0xffff == 0;
}

Gid gid_from(std::span<const std::byte> address) {
    Gid gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
    std::memcpy(std::span(gid.bytes).last(address.size()).data(), address.data(), address.size());
    return gid;
}

HeaderFields parse_header(DatagramHeader header, Transport transport) {
    if (transport == Transport::roce && holds_ipv4(header)) {
        return {.source = gid_from(header.subspan(32, 4)),
                .destination = gid_from(header.subspan(36, 4)),
                .traffic_class = load_big_endian<std::uint8_t>(header, 21),
                .over_udp = true};
    }
    constexpr std::byte udp{17};
    const auto first_word = load_big_endian<std::uint32_t>(header, 0);
    return {.source = gid_from(header.subspan(8, 16)),
            .destination = gid_from(header.subspan(24, 16)),
            .traffic_class = static_cast<std::uint8_t>(first_word >> 20U),
            .flow_label = first_word & 0xfffffU,
            .over_udp = header[6] == udp};
}

bool same_subnet(const Gid& left, const Gid& right) {
    return std::ranges::equal(std::span(left.bytes).first<8>(), std::span(right.bytes).first<8>());
}

/// In fe80::/10 or 169.254.0.0/16.
bool is_unroutable(const Gid& gid) {
    return gid.is_ipv4() ? gid.bytes[12] == 169 && gid.bytes[13] == 254 : gid.is_link_local();
}

}  // namespace

Result<GidEntry> choose_gid(std::string_view operation, const DeviceImpl* device, std::span<const GidEntry> table,
                            const std::optional<Gid>& wanted, const std::optional<Gid>& peer) {
    std::vector<Address> own;
    std::optional<Address> routed;
    if (device != nullptr && !wanted && table.size() > 1 && table.front().type != GidType::infiniband) {
        discovery::Platform& platform = device->context().platform();
        own = platform.addresses(device->record(), table);
        if (peer) routed = platform.source_towards(Address::from_gid(*peer));
    }
    const auto rank = [&](const GidEntry& entry) {
        return std::tuple(std::ranges::find(own, entry.gid, &Address::gid) == own.end(),
                          is_unroutable(entry.gid) != (peer && is_unroutable(*peer)),
                          !routed || routed->gid() != entry.gid, entry.type != GidType::roce_v2, !entry.gid.is_ipv4(),
                          entry.index);
    };
    std::optional<GidEntry> best;
    std::string listed;
    for (const GidEntry& entry : table) {
        // A route has only eight bits for the index.
        if (entry.index > UINT8_MAX) continue;
        listed += concat(listed.empty() ? "" : ", ", entry.gid.to_string());
        if ((wanted && entry.gid != *wanted) || (peer && entry.gid.is_ipv4() != peer->is_ipv4())) continue;
        if (!best || rank(entry) < rank(*best)) best = entry;
    }
    if (best) return *best;
    if (listed.empty()) {
        return Error(Errc::address_unavailable, operation,
                     "the port has no GID; bring its network interface up and give it an IP address");
    }
    return Error(Errc::address_unavailable, operation,
                 concat("the port has no GID", wanted ? concat(' ', wanted->to_string()) : "",
                        peer ? concat(" that can reach ", peer->to_string()) : "", "; it has ", listed));
}

Route route_to(const PortInfo& port, const GidEntry& source, const Endpoint& peer) {
    Route route{.port = port.number, .lid = peer.lid};
    if (port.global_route_required || port.transport != Transport::infiniband || !same_subnet(source.gid, peer.gid)) {
        route.global = {.gid = peer.gid, .source_gid_index = static_cast<std::uint8_t>(source.index)};
    }
    return route;
}

Result<Route> route_back(std::string_view operation, const PortInfo& port, std::span<const GidEntry> table,
                         const detail::RawCompletion& completion, DatagramHeader header, const DeviceImpl* device) {
    Route route{.port = port.number};
    if (port.transport == Transport::infiniband) {
        route.lid = completion.source_lid;
        route.service_level = completion.service_level;
        route.source_path_bits = completion.path_bits;
        if ((completion.flags & detail::RawCompletion::with_header) == 0) return route;
    }
    const HeaderFields fields = parse_header(header, port.transport);
    std::vector<GidEntry> same_protocol(table.begin(), table.end());
    std::erase_if(same_protocol,
                  [&](const GidEntry& entry) { return (entry.type == GidType::roce_v2) != fields.over_udp; });
    // A datagram to a multicast group names no local address, so any of its family will do.
    const bool unicast = std::ranges::find(same_protocol, fields.destination, &GidEntry::gid) != same_protocol.end();
    RDMX_ASSIGN(const GidEntry source,
                choose_gid(operation, device, same_protocol, unicast ? std::optional(fields.destination) : std::nullopt,
                           fields.source));
    route.global = {.gid = fields.source,
                    .source_gid_index = static_cast<std::uint8_t>(source.index),
                    .traffic_class = fields.traffic_class,
                    .flow_label = fields.flow_label};
    return route;
}

Error route_error(std::string_view operation, const Route& route, const Error& error) {
    const int number = error.system_errno();
    if (!route.global || (number != ETIMEDOUT && number != ENETUNREACH && number != EHOSTUNREACH)) {
        return during(operation, error);
    }
    const std::string path =
        concat("GID ", route.global->gid.to_string(), " from GID index ", route.global->source_gid_index);
    return explained(error, Errc::unreachable, operation,
                     number == ETIMEDOUT
                         ? concat("no neighbour answers for ", path,
                                  "; check that the peer can be pinged from that address, or choose another")
                         : concat("there is no route to ", path, ": ", error.cause()));
}

}  // namespace rdmx
