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
#include <optional>
#include <system_error>

#include <rdmx/discovery/devices.hpp>
#include <rdmx/verbs/context.hpp>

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

std::optional<Address> address_of(const ifaddrs& entry) {
    if (entry.ifa_addr == nullptr) return std::nullopt;
    const std::size_t size = entry.ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    const Result<Address> address = Address::from_sockaddr(entry.ifa_addr, size);
    return address ? std::optional(*address) : std::nullopt;
}

std::vector<Address> addresses_of_interface(const std::string& name) {
    std::vector<Address> addresses;
    const InterfaceList list = list_interfaces();
    for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
        const std::string_view label = entry->ifa_name;
        if (label.substr(0, label.find(':')) != name) continue;
        if (const auto address = address_of(*entry)) addresses.push_back(*address);
    }
    return addresses;
}

int preference(const Address& address) {
    if (address.is_link_local()) return 3;
    if (address.to_string().starts_with("169.254.")) return 2;
    return address.family() == AddressFamily::ipv4 ? 0 : 1;
}

// Not std::stable_sort, which Clang 19 finds to use a deprecated part of GCC 12's library.
std::vector<Address> by_preference(const std::vector<Address>& addresses) {
    std::vector<Address> sorted;
    for (const int rank : {0, 1, 2, 3}) {
        for (const Address& address : addresses) {
            if (preference(address) == rank) sorted.push_back(address);
        }
    }
    return sorted;
}

// The kernel lists the GIDs of every network namespace, each with its own namespace's number for the interface. A
// link-local one is there even if the interface has no such address, so the hardware address tells whose it is.
bool is_in_this_namespace(const GidEntry& entry) {
    const std::string name = interface_name(entry.interface_index);
    const auto is_it = [&entry](const Address& address) { return address.gid() == entry.gid; };
    if (std::ranges::any_of(addresses_of_interface(name), is_it)) return true;
    const InterfaceList list = list_interfaces();
    for (const ifaddrs* own = list.get(); own != nullptr && entry.gid.is_link_local(); own = own->ifa_next) {
        if (own->ifa_addr == nullptr || own->ifa_addr->sa_family != AF_PACKET || own->ifa_name != name) continue;
        const auto& hardware = reinterpret_cast<const sockaddr_ll*>(own->ifa_addr)->sll_addr;
        return std::memcmp(&hardware[3], &entry.gid.bytes[13], 3) == 0;
    }
    return false;
}

// Netlink names a port's interface only if that is in this namespace.
std::string iwarp_interface(const Device& device, std::uint8_t number, const GidEntry& entry) {
    const auto ports = discovery::list_ports(device.info().name);
    if (!ports) return interface_name(entry.interface_index);
    const auto found = std::ranges::find(*ports, number, &discovery::PortStatus::number);
    return found != ports->end() ? found->interface : "";
}

void add_addresses_of_gids(PortReport& port, bool kernel) {
    for (const GidEntry& entry : port.gids) {
        if (kernel && !is_in_this_namespace(entry)) {
            port.foreign_gids.push_back(entry.index);
            continue;
        }
        if (port.interface.empty()) port.interface = interface_name(entry.interface_index);
        const Address address = Address::from_gid(entry.gid, entry.interface_index);
        if (std::ranges::count(port.addresses, address) == 0) port.addresses.push_back(address);
    }
}

// The embedded device has all of the host's addresses, whatever its transport.
std::vector<Address> host_addresses() {
    std::vector<Address> addresses;
    const InterfaceList list = list_interfaces();
    for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
        if (const auto address = address_of(*entry)) addresses.push_back(*address);
    }
    return addresses;
}

PortReport report_port(const Device& device, std::uint8_t number) {
    PortReport port{.info = device.port(number).value(), .gids = device.gids(number).value()};
    if (port.gids.empty()) return port;
    const GidEntry& first = port.gids.front();
    const bool kernel = device.context().backend() == Backend::kernel;
    if (port.info.transport == Transport::roce) {
        add_addresses_of_gids(port, kernel);
    } else if (!kernel) {
        port.addresses = host_addresses();
    } else {
        const bool iwarp = port.info.transport == Transport::iwarp;
        port.interface = iwarp ? iwarp_interface(device, number, first) : interface_with_gid(first.gid);
        if (iwarp && port.interface.empty()) port.foreign_gids.push_back(first.index);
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
