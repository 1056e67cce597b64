#include "cm/address_diagnosis.hpp"

#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>
#include <cerrno>

#include "abi/submit.hpp"
#include "base/host_port.hpp"
#include "base/no_cancel.hpp"
#include "base/try.hpp"
#include "discovery/interfaces.hpp"

namespace rdmx::cm {
namespace {

std::vector<GidEntry> gids_of(ContextImpl& context, const discovery::DeviceRecord& device) {
    const NoCancel no_cancel;
    std::vector<GidEntry> all;
    for (unsigned port = 1; port <= device.info.port_count; ++port) {
        const auto table = context.platform().gids(device, static_cast<std::uint8_t>(port));
        if (table) all.insert(all.end(), table->begin(), table->end());
    }
    return all;
}

bool has_connection_manager(const ContextImpl::Record& device) { return device->info.transport != Transport::unknown; }

std::string describe_unmanaged(const discovery::DeviceRecord& device) {
    return concat(quote(device.info.name),
                  device.driver_id == RDMA_DRIVER_EFA ? " is an EFA device" : " is neither InfiniBand, RoCE nor iWARP",
                  ", so it has no connection manager and no reliable queue pairs; use datagram queue pairs on it, with "
                  "endpoint() and destination()");
}

class UsableAddresses {
public:
    explicit UsableAddresses(ContextImpl& context)
        : embedded_(context.backend() == Backend::embedded),
          devices_(context.list_devices().value_or(std::vector<ContextImpl::Record>())) {
        std::vector<Entry> link_local;
        for (const auto& device : devices_) {
            if (!has_connection_manager(device)) continue;
            const std::vector<GidEntry> gids = gids_of(context, *device);
            const std::vector<Address> own = context.platform().addresses(*device, gids);
            for (const Address& address : own) {
                std::vector<Entry>& list = address.is_link_local() ? link_local : entries_;
                if (find(list, address) == nullptr) list.push_back({address, device->info.name});
            }
            for (const GidEntry& entry : gids) {
                if (entry.type != GidType::infiniband && std::ranges::count(own, entry.gid, &Address::gid) == 0) {
                    foreign_.push_back({Address::from_gid(entry.gid), device->info.name});
                }
            }
        }
        entries_.insert(entries_.end(), link_local.begin(), link_local.end());
    }

    [[nodiscard]] bool contains(const Address& address) const { return find(entries_, address) != nullptr; }

    /// It takes a device on the loopback interface. InfiniBand resolves such an address, and then rejects the request.
    [[nodiscard]] bool serve_loopback() const {
        return std::ranges::any_of(entries_, [](const auto& entry) { return entry.address.is_loopback(); });
    }

    /// Linux looks for the GID of an AF_IB address only on InfiniBand ports, or cannot route from it elsewhere.
    [[nodiscard]] bool serve_infiniband() const {
        const auto serves = [this](const ContextImpl::Record& device) {
            return device->info.transport == Transport::infiniband ||
                   (embedded_ && device->info.transport == Transport::roce);
        };
        return std::ranges::any_of(devices_, serves);
    }

    /// Why a local address does not work.
    [[nodiscard]] std::string absence_of(const Address& address) const {
        const Entry* const other = find(foreign_, address);
        if (other == nullptr) return "is on no RDMA device";
        return concat("is on ", printable(other->device), ", but in another network namespace");
    }

    /// `finding`, and then what would work. If no device could, the address is not to blame.
    [[nodiscard]] Error refusal(Errc code, std::string_view operation, std::string_view finding,
                                const ErrorDetails& details) const {
        if (devices_.empty()) {
            return {code, operation,
                    embedded_ ? "the embedded device has been removed; try again once it has been restored"
                              : "there is no RDMA device now; try again when it has returned, or see `rdmx doctor`",
                    details};
        }
        if (std::ranges::none_of(devices_, has_connection_manager)) {
            return {Errc::not_supported, operation, describe_unmanaged(*devices_.front()), details};
        }
        const auto unmanaged = std::ranges::find_if_not(devices_, has_connection_manager);
        return {
            code, operation,
            concat(finding, "; ", advice(), unmanaged != devices_.end() ? "; " + describe_unmanaged(**unmanaged) : ""),
            details};
    }

private:
    struct Entry {
        Address address;
        std::string device;
    };

    static const Entry* find(const std::vector<Entry>& list, const Address& address) {
        const auto found =
            std::ranges::find(list, address.gid(), [](const Entry& entry) { return entry.address.gid(); });
        return found != list.end() ? &*found : nullptr;
    }

    [[nodiscard]] std::string advice() const {
        constexpr std::size_t most_listed = 12;
        constexpr std::string_view add_rxe = "`modprobe rdma_rxe` and `rdma link add rxe0 type rxe netdev INTERFACE`";
        if (entries_.empty()) {
            constexpr std::string_view none = "no RDMA device has an IP address in this network namespace; ";
            if (!foreign_.empty()) {
                return concat(none, "the GIDs of ", printable(foreign_.front().device),
                              " belong to another, so run there, as with `docker run --network host`");
            }
            return concat(none, serve_infiniband() && !embedded_ ? "load ib_ipoib and give its interface one"
                                                                 : "`rdmx doctor` says what each lacks");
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

    bool embedded_;
    std::vector<ContextImpl::Record> devices_;
    std::vector<Entry> entries_;
    std::vector<Entry> foreign_;
};

/// What the kernel's client of the subnet administrator means by an errno, for a path or a group alike.
std::optional<std::string_view> administration_failure(int number) {
    switch (number) {
        case EAGAIN: return "the port knows of no subnet manager; check its link, and start one, such as opensm";
        case ETIMEDOUT:
            return "the subnet administrator did not answer in time; check that a subnet manager is running";
        case EIO: return "the query could not be sent to the subnet administrator; check the port with `rdmx devices`";
        default: return std::nullopt;
    }
}

}  // namespace

Result<> check_address(ContextImpl& context, std::string_view operation, const Address& address, Stage stage) {
    if (address.family() == AddressFamily::none) {
        return Error(Errc::invalid_argument, operation, "the Address is empty", {.stage = stage});
    }
    if (address.is_link_local() && address.scope() == 0) {
        return UsableAddresses(context).refusal(Errc::invalid_argument, operation,
                                                "a link-local address needs a scope, as in [fe80::1%eth0]",
                                                {.system_errno = EINVAL, .stage = stage});
    }
    if (address.family() == AddressFamily::infiniband) {
        const UsableAddresses usable(context);
        if (usable.serve_infiniband()) return {};
        return usable.refusal(Errc::not_supported, operation,
                              "AF_IB addresses need an InfiniBand port, so use an IP address",
                              {.system_errno = ENODEV, .stage = stage});
    }
    // The embedded device owns the loopback addresses, so connecting to it need not pay for this look.
    if (!address.is_loopback() || context.backend() == Backend::embedded) return {};
    const UsableAddresses usable(context);
    if (usable.serve_loopback()) return {};
    return usable.refusal(Errc::address_unavailable, operation,
                          "a loopback address is on no RDMA device, so use a device's own even within one host, or set "
                          "RDMX_BACKEND=embedded",
                          {.system_errno = ENODEV, .stage = stage});
}

Result<> check_managed_device(ContextImpl& context, std::string_view operation) {
    if (context.backend() == Backend::embedded) return {};
    const auto devices = context.list_devices();
    if (!devices || devices->empty() || std::ranges::any_of(*devices, has_connection_manager)) return {};
    return Error(Errc::not_supported, operation, describe_unmanaged(*devices->front()), {.system_errno = ENODEV});
}

std::string_view silence_advice(const ContextImpl& context, const discovery::DeviceRecord& device) {
    if (context.backend() != Backend::kernel) return "check that the peer runs and handles its events";
    if (device.driver == discovery::Driver::rxe && !discovery::soft_roce_listens_here()) {
        return discovery::soft_roce_is_elsewhere;
    }
    return "check that the peer runs and handles its events, and run `rdmx doctor` at both ends";
}

void restore_scopes(ContextImpl& context, const discovery::DeviceRecord& device, Address& local, Address& peer) {
    const auto unscoped = [](const Address& address) { return address.is_link_local() && address.scope() == 0; };
    if (!unscoped(local) && !unscoped(peer)) return;
    std::uint32_t scope = 0;
    for (const Address& own : context.platform().addresses(device, gids_of(context, device))) {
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
    if (const Address plain = unmapped(address); plain != address && number != EADDRINUSE) {
        return explained(error, Errc::address_unavailable, operation,
                         concat("a manual id takes no IPv4-mapped address; use ", plain.to_string()));
    }

    // The kernel says EADDRNOTAVAIL both for a foreign address and for a clash that involves a wildcard.
    const UsableAddresses usable(context);
    const bool local = address.is_wildcard() || address.is_loopback() || usable.contains(address);
    if (number == EADDRINUSE || (number == EADDRNOTAVAIL && local)) {
        if (address.port() == 0) {
            return explained(error, Errc::address_in_use, operation,
                             "every port in net.ipv4.ip_local_port_range is in use; destroy ids, or widen it");
        }
        return explained(error, Errc::address_in_use, operation,
                         context.backend() == Backend::embedded
                             ? "the port is in use; choose another, or another RDMX_FABRIC"
                             : "the port is in use; choose another, or find its owner with `rdma resource show cm_id`");
    }
    return usable.refusal(Errc::address_unavailable, operation, concat("the address ", usable.absence_of(address)),
                          {.system_errno = number});
}

Error resolve_error(ContextImpl& context, std::string_view operation, const Address& source, int number, Stage stage) {
    const ErrorDetails details{.system_errno = number, .stage = stage};
    if (stage == Stage::resolve_route) {
        if (const auto cause = administration_failure(number)) return {Errc::unreachable, operation, *cause, details};
        if (number == EACCES) return during(operation, abi::command_error("RESOLVE_ROUTE", number), stage);
    }
    if (number == ETIMEDOUT || (number == EHOSTUNREACH && context.backend() != Backend::embedded)) {
        return {Errc::unreachable, operation, "the host does not answer; check that it can be pinged", details};
    }
    if (number != ENODEV && number != EADDRNOTAVAIL && number != ENETUNREACH && number != EHOSTUNREACH) {
        return errno_error(operation, number, stage);
    }
    const UsableAddresses usable(context);
    if (source.family() != AddressFamily::none && !source.is_wildcard() && !usable.contains(source)) {
        return usable.refusal(Errc::address_unavailable, operation,
                              concat("the source address ", source.to_string(), ' ', usable.absence_of(source)),
                              details);
    }
    if (number == ENETUNREACH || number == EHOSTUNREACH) {
        return usable.refusal(Errc::unreachable, operation, "there is no route to it", details);
    }
    return usable.refusal(Errc::address_unavailable, operation,
                          "it is reached through an interface that is on no RDMA device", details);
}

Error route_command_error(ContextImpl& context, std::string_view operation, const Address& peer, int number) {
    if (!peer.is_wildcard() || (number != ENODEV && number != EINVAL)) {
        return resolve_error(context, operation, {}, number, Stage::resolve_route);
    }
    return UsableAddresses(context).refusal(
        Errc::invalid_argument, operation,
        "a wildcard is for listening, so connect to one of the listener's own addresses",
        {.system_errno = number, .stage = Stage::resolve_route});
}

Error route_event_error(ContextImpl& context, std::string_view operation, int number) {
    if (number != EINVAL) return resolve_error(context, operation, {}, number, Stage::resolve_route);
    // The command was taken, so this is the kernel's word for any status of the subnet administrator's, even "busy".
    return {Errc::unreachable,
            operation,
            "the subnet administrator is busy or has no path, and Linux does not say which; try again, and if it "
            "lasts, check that both ports are active and in the partition",
            {.system_errno = EINVAL, .stage = Stage::resolve_route}};
}

Error group_error(std::string_view operation, int number) {
    const ErrorDetails details{.system_errno = number};
    if (const auto cause = administration_failure(number)) return {Errc::unreachable, operation, *cause, details};
    if (number != ENETRESET) return errno_error(operation, number);
    return {Errc::unreachable, operation,
            "a change of the port or of its subnet manager has ended the membership; join again", details};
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
