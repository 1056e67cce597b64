#include "discovery/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/socket.h>

#include <cerrno>
#include <fstream>
#include <map>
#include <memory>
#include <string>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/unique_fd.hpp"

namespace rdmx::discovery {
namespace {

Interface interface_of(const sockaddr_ll& link) {
    Interface interface{.index = static_cast<std::uint32_t>(link.sll_ifindex),
                        .ipoib = link.sll_hatype == ARPHRD_INFINIBAND};
    if (const auto& mac = link.sll_addr; link.sll_halen == 6) {
        interface.default_gid = Gid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, static_cast<std::uint8_t>(mac[0] ^ 2U), mac[1],
                                     mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}};
    }
    return interface;
}

}  // namespace

Result<std::vector<Interface>> list_interfaces() {
    const NoCancel no_cancel;
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return errno_error("list the network interfaces", errno);
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
    std::vector<Interface> interfaces;
    std::map<std::string_view, std::size_t> places;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr) continue;
        // An IPv4 address can have a label, such as eth0:1.
        const std::string_view label = entry->ifa_name;
        const auto [place, is_new] = places.emplace(label.substr(0, label.find(':')), interfaces.size());
        // The link-layer entries come first, but a tunnel has none.
        if (is_new) {
            interfaces.push_back(entry->ifa_addr->sa_family == AF_PACKET
                                     ? interface_of(*reinterpret_cast<const sockaddr_ll*>(entry->ifa_addr))
                                     : Interface{.index = if_nametoindex(entry->ifa_name)});
        }
        if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
        if (const auto address = Address::from_sockaddr(entry->ifa_addr, sizeof(sockaddr_storage))) {
            interfaces[place->second].addresses.push_back(*address);
        }
    }
    return interfaces;
}

std::optional<Address> route_source(const Address& peer) {
    constexpr std::uint16_t any_port = 9;
    const NoCancel no_cancel;
    const Address target = peer.with_port(any_port);
    const UniqueFd probe(socket(target.as_sockaddr()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage storage{};
    auto* const own = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    if (!probe || connect(probe.get(), target.as_sockaddr(), static_cast<socklen_t>(target.sockaddr_size())) != 0 ||
        getsockname(probe.get(), own, &size) != 0) {
        return std::nullopt;
    }
    const Result<Address> source = Address::from_sockaddr(own, size);
    return source ? std::optional(source->with_port(0)) : std::nullopt;
}

bool soft_roce_listens_here() {
    const NoCancel no_cancel;
    std::ifstream sockets("/proc/thread-self/net/udp");
    if (!sockets) return true;
    // Port 4791 on every address.
    for (std::string line; std::getline(sockets, line);) {
        if (line.find(": 00000000:12B7 ") != std::string::npos) return true;
    }
    return false;
}

}  // namespace rdmx::discovery
