#include "cm/address_diagnosis.hpp"

#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/no_cancel.hpp"
#include "base/try.hpp"

namespace rdmx::cm {
namespace {

struct UsableAddress {
    Address address;
    std::string device;
};

/// The IP addresses of the interfaces with these indices, and of all IPoIB interfaces if `ipoib`.
std::vector<Address> interface_addresses(std::set<std::uint32_t> indices, bool ipoib) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return {};
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
    std::vector<Address> addresses;
    // The link-layer entries come first.
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr) continue;
        const std::uint32_t index = if_nametoindex(entry->ifa_name);
        if (entry->ifa_addr->sa_family == AF_PACKET) {
            const auto* link = reinterpret_cast<const sockaddr_ll*>(entry->ifa_addr);
            if (ipoib && link->sll_hatype == ARPHRD_INFINIBAND) indices.insert(index);
        } else if (const auto address = Address::from_sockaddr(entry->ifa_addr, sizeof(sockaddr_storage));
                   address && indices.contains(index)) {
            addresses.push_back(*address);
        }
    }
    return addresses;
}

/// RoCE lists its addresses as GIDs; the other transports have those of their network interfaces.
std::vector<Address> addresses_of(ContextImpl& context, const discovery::DeviceRecord& device) {
    const NoCancel no_cancel;
    std::vector<Address> addresses;
    std::set<std::uint32_t> interfaces;
    for (unsigned port = 1; port <= device.info.port_count; ++port) {
        const auto table = context.platform().gids(device, static_cast<std::uint8_t>(port));
        if (!table) continue;
        for (const GidEntry& entry : *table) {
            addresses.push_back(Address::from_gid(entry.gid, entry.interface_index));
            interfaces.insert(entry.interface_index);
        }
    }
    if (device.info.transport == Transport::roce) return addresses;
    return interface_addresses(std::move(interfaces), device.info.transport == Transport::infiniband);
}

class UsableAddresses {
public:
    explicit UsableAddresses(ContextImpl& context) : embedded_(context.backend() == Backend::embedded) {
        for (const auto& device : context.list_devices().value_or(std::vector<ContextImpl::Record>())) {
            infiniband_ = infiniband_ || device->info.transport == Transport::infiniband;
            for (const Address& address : addresses_of(context, *device)) {
                if (!contains(address)) entries_.push_back({address, device->info.name});
            }
        }
        std::vector<UsableAddress> link_local;
        std::erase_if(entries_, [&](const UsableAddress& entry) {
            if (entry.address.is_link_local()) link_local.push_back(entry);
            return entry.address.is_link_local();
        });
        entries_.insert(entries_.end(), link_local.begin(), link_local.end());
    }

    [[nodiscard]] bool contains(const Address& address) const {
        return std::ranges::any_of(entries_, [&](const auto& entry) { return entry.address.gid() == address.gid(); });
    }

    /// InfiniBand loops back by itself; RoCE and iWARP need a device on the loopback interface.
    [[nodiscard]] bool serve_loopback() const {
        return infiniband_ ||
               std::ranges::any_of(entries_, [](const auto& entry) { return entry.address.is_loopback(); });
    }

    /// Linux looks for the GID of an AF_IB address only on InfiniBand ports, or cannot route from it elsewhere.
    [[nodiscard]] bool serve_infiniband() const { return embedded_ || infiniband_; }

    [[nodiscard]] std::string advice() const {
        constexpr std::size_t most_listed = 12;
        constexpr std::string_view add_rxe = "`modprobe rdma_rxe` and `rdma link add rxe0 type rxe netdev INTERFACE`";
        if (entries_.empty()) {
            return concat("no RDMA device has an IP address; give its interface one, or add a device with ", add_rxe);
        }
        std::string text = "this host's RDMA addresses are ";
        for (std::size_t i = 0; i < std::min(entries_.size(), most_listed); ++i) {
            text +=
                concat(i == 0 ? "" : ", ", entries_[i].address.to_string(), " (", printable(entries_[i].device), ')');
        }
        if (entries_.size() > most_listed) text += " and more";
        if (!embedded_) return text;
        return concat(text,
                      "; the embedded device reaches only this host, so between hosts set up Soft-RoCE on both with ",
                      add_rxe);
    }

private:
    std::vector<UsableAddress> entries_;
    bool infiniband_ = false;
    bool embedded_;
};

}  // namespace

Result<> check_address(ContextImpl& context, std::string_view operation, const Address& address, Stage stage) {
    if (address.family() == AddressFamily::none) {
        return Error(Errc::invalid_argument, operation, "the Address is empty", {.stage = stage});
    }
    if (address.is_link_local() && address.scope() == 0) {
        return Error(
            Errc::invalid_argument, operation,
            concat("a link-local address needs a scope, as in [fe80::1%eth0]; ", UsableAddresses(context).advice()),
            {.system_errno = EINVAL, .stage = stage});
    }
    if (address.family() == AddressFamily::infiniband) {
        const UsableAddresses usable(context);
        if (usable.serve_infiniband()) return {};
        return Error(Errc::not_supported, operation,
                     concat("AF_IB addresses need an InfiniBand port, so use an IP address; ", usable.advice()),
                     {.system_errno = ENODEV, .stage = stage});
    }
    // The embedded device owns the loopback addresses, so connecting to it need not pay for this look.
    if (!address.is_loopback() || context.backend() == Backend::embedded) return {};
    const UsableAddresses usable(context);
    if (usable.serve_loopback()) return {};
    return Error(Errc::address_unavailable, operation,
                 concat("a loopback address is on no RDMA device, so use a device's own even within one host; ",
                        usable.advice()),
                 {.system_errno = ENODEV, .stage = stage});
}

void restore_scopes(ContextImpl& context, const discovery::DeviceRecord& device, Address& local, Address& peer) {
    const auto unscoped = [](const Address& address) { return address.is_link_local() && address.scope() == 0; };
    if (!unscoped(local) && !unscoped(peer)) return;
    std::uint32_t scope = 0;
    for (const Address& own : addresses_of(context, device)) {
        if (scope == 0 || (own.is_link_local() && own.gid() == local.gid())) scope = own.scope();
    }
    for (Address* address : {&local, &peer}) {
        if (unscoped(*address)) *address = Address::from_gid(address->gid(), scope).with_port(address->port());
    }
}

Result<> check_ipoib(ContextImpl& context, std::string_view operation, Stage stage) {
    RDMX_ASSIGN(const auto devices, context.list_devices());
    if (std::ranges::any_of(devices,
                            [](const auto& device) { return device->info.transport == Transport::infiniband; }))
        return {};
    return Error(Errc::not_supported, operation, "the IPoIB port space needs an InfiniBand port; use PortSpace::udp",
                 {.system_errno = EINVAL, .stage = stage});
}

Error bind_error(ContextImpl& context, std::string_view operation, const Address& address, const Error& error) {
    const int number = error.system_errno();
    if (number == EACCES && address.port() != 0 && address.port() < 1024) {
        return explained(error, Errc::permission_denied, operation,
                         "ports below 1024 need CAP_NET_BIND_SERVICE; use a higher one");
    }
    if (number == EPROTONOSUPPORT && address.family() == AddressFamily::infiniband) {
        return explained(error, Errc::invalid_argument, operation,
                         "above its low 16 bits, a service id must be 0 or the number of the id's port space");
    }
    if (number != EADDRINUSE && number != EADDRNOTAVAIL && number != ENODEV) return during(operation, error);

    // The kernel says EADDRNOTAVAIL both for a foreign address and for a clash that involves a wildcard.
    const UsableAddresses usable(context);
    const bool local = address.is_wildcard() || address.is_loopback() || usable.contains(address);
    if (number == EADDRINUSE || (number == EADDRNOTAVAIL && local)) {
        return explained(error, Errc::address_in_use, operation,
                         context.backend() == Backend::embedded
                             ? "the port is in use; choose another, or another RDMX_FABRIC"
                             : "the port is in use; choose another, or find its owner with `rdma resource show cm_id`");
    }
    return explained(error, Errc::address_unavailable, operation,
                     concat("the address is on no RDMA device; ", usable.advice()));
}

Error resolve_error(ContextImpl& context, std::string_view operation, const Address& source, int number, Stage stage) {
    const ErrorDetails details{.system_errno = number, .stage = stage};
    if (number == ETIMEDOUT || (number == EHOSTUNREACH && context.backend() != Backend::embedded)) {
        return {Errc::unreachable, operation,
                stage == Stage::resolve_route ? "no path was found in time; check that a subnet manager is running"
                                              : "the host does not answer; check that it can be pinged",
                details};
    }
    if (number != ENODEV && number != EADDRNOTAVAIL && number != ENETUNREACH && number != EHOSTUNREACH) {
        return errno_error(operation, number, stage);
    }
    const UsableAddresses usable(context);
    if (source.family() != AddressFamily::none && !source.is_wildcard() && !usable.contains(source)) {
        return {Errc::address_unavailable, operation,
                concat("the source address ", source.to_string(), " is on no RDMA device; ", usable.advice()), details};
    }
    if (number == ENETUNREACH || number == EHOSTUNREACH) {
        return {Errc::unreachable, operation, concat("there is no route to it; ", usable.advice()), details};
    }
    return {Errc::address_unavailable, operation,
            concat("it is reached through an interface that is on no RDMA device; ", usable.advice()), details};
}

Error route_event_error(ContextImpl& context, std::string_view operation, int number) {
    if (number != EINVAL) return resolve_error(context, operation, {}, number, Stage::resolve_route);
    // The command was taken, so this is the kernel's word for any refusal by the subnet administrator.
    return {Errc::unreachable,
            operation,
            "the subnet administrator has no path; check that both ports are in the partition",
            {.system_errno = EINVAL, .stage = Stage::resolve_route}};
}

Result<> check_multicast_id(std::string_view operation, bool datagram) {
    if (datagram) return {};
    return Error(Errc::invalid_argument, operation, "multicast needs a datagram id, such as one of PortSpace::udp",
                 {.system_errno = EINVAL});
}

Error join_error(std::string_view operation, const Address& group, const Error& error) {
    if (error.code() != Errc::not_supported || group.family() != AddressFamily::ipv6) return during(operation, error);
    return explained(error, Errc::not_supported, operation,
                     "Linux cannot join IPv6 groups on RoCE v2; use an IPv4 group");
}

}  // namespace rdmx::cm
