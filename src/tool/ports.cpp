#include "ports.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

namespace rdmx::tool {
namespace {

using InterfaceList = std::unique_ptr<ifaddrs, void (*)(ifaddrs*)>;

InterfaceList list_interfaces() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw std::system_error(errno, std::generic_category(), "list network interfaces");
    return {first, freeifaddrs};
}

// The hardware address of an IP-over-InfiniBand interface is four bytes, then its port's GID.
std::string interface_with_gid(const Gid& gid) {
    constexpr std::size_t before_gid = 4;
    const InterfaceList list = list_interfaces();
    for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_PACKET) continue;
        const auto* link = reinterpret_cast<const sockaddr_ll*>(entry->ifa_addr);
        // It is longer than sll_addr; getifaddrs() makes room for that.
        const auto* hardware = reinterpret_cast<const std::byte*>(link) + offsetof(sockaddr_ll, sll_addr);
        if (link->sll_halen == before_gid + gid.bytes.size() &&
            std::memcmp(hardware + before_gid, gid.bytes.data(), gid.bytes.size()) == 0) {
            return entry->ifa_name;
        }
    }
    return {};
}

std::vector<Address> addresses_of_interface(const std::string& name) {
    std::vector<Address> addresses;
    const InterfaceList list = list_interfaces();
    for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
        const std::string_view label = entry->ifa_name;
        if (entry->ifa_addr == nullptr || label.substr(0, label.find(':')) != name) continue;
        const std::size_t size = entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        if (const auto address = Address::from_sockaddr(entry->ifa_addr, size)) addresses.push_back(*address);
    }
    return addresses;
}

int preference(const Address& address) {
    if (address.is_link_local()) return 2;
    return address.family() == AddressFamily::ipv4 ? 0 : 1;
}

// Not std::stable_sort, which Clang 19 finds to use a deprecated part of GCC 12's library.
std::vector<Address> by_preference(const std::vector<Address>& addresses) {
    std::vector<Address> sorted;
    for (const int rank : {0, 1, 2}) {
        for (const Address& address : addresses) {
            if (preference(address) == rank) sorted.push_back(address);
        }
    }
    return sorted;
}

PortReport report_port(const Device& device, std::uint8_t number) {
    PortReport port{.info = device.port(number).value(), .gids = device.gids(number).value()};
    if (port.gids.empty()) return port;
    const GidEntry& first = port.gids.front();
    port.interface = port.info.transport == Transport::infiniband ? interface_with_gid(first.gid)
                                                                  : interface_name(first.interface_index);
    if (port.info.transport == Transport::roce) {
        for (const GidEntry& entry : port.gids) {
            const Address address = Address::from_gid(entry.gid, entry.interface_index);
            if (std::count(port.addresses.begin(), port.addresses.end(), address) == 0)
                port.addresses.push_back(address);
        }
    } else {
        port.addresses = addresses_of_interface(port.interface);
    }
    port.addresses = by_preference(port.addresses);
    return port;
}

}  // namespace

std::vector<PortReport> report_ports(const Device& device) {
    std::vector<PortReport> ports;
    for (unsigned number = 1; number <= device.info().port_count; ++number) {
        ports.push_back(report_port(device, static_cast<std::uint8_t>(number)));
    }
    return ports;
}

std::string interface_name(std::uint32_t index) {
    std::array<char, IF_NAMESIZE> name{};
    return if_indextoname(index, name.data()) != nullptr ? name.data() : "";
}

}  // namespace rdmx::tool
