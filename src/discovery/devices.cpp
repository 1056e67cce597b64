#include <rdmx/discovery/devices.hpp>

#include <net/if.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_netlink.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "discovery/interfaces.hpp"
#include "discovery/netlink_devices.hpp"
#include "discovery/sysfs.hpp"

namespace rdmx::discovery {
namespace {

constexpr std::string_view needs_administrator = "it needs CAP_NET_ADMIN on the host; run it with `sudo`";

// The kernel would cut a long name short, or end it at a zero, and so act on another.
Result<> check_link_name(std::string_view operation, std::string_view what, std::string_view name, std::size_t room) {
    const bool usable = !name.empty() && name.size() < room && name != "." && name != ".." &&
                        name.find_first_of(std::string_view("%/\0", 3)) == std::string_view::npos;
    if (usable) return {};
    return Error(Errc::invalid_argument, operation,
                 concat("the name of ", what, " has 1 to ", room - 1, " bytes, no % or /, and is not . or .."));
}

Error explain_refused_link(const Error& error, std::string_view operation, LinkType type) {
    const auto with = [&](Errc code, std::string_view cause) { return explained(error, code, operation, cause); };
    switch (error.system_errno()) {
        case EPERM:
            return with(Errc::permission_denied,
                        concat(needs_administrator, type == LinkType::rxe ? " (and rxe refuses VLAN interfaces)" : ""));
        case ENODEV: return with(Errc::invalid_argument, "there is no such network interface; `ip link` lists them");
        case EEXIST: return with(Errc::invalid_state, "the interface has a device of that type already");
        case ENFILE: return with(Errc::invalid_state, "a device has that name already");
        case EINVAL:
            return with(Errc::not_supported,
                        concat("the kernel lacks the driver, or it refuses this kind of interface; try `sudo modprobe ",
                               type == LinkType::rxe ? "rdma_rxe`" : "siw`"));
        default: return during(operation, error);
    }
}

}  // namespace

Result<std::vector<DeviceInfo>> list_devices() {
    const NoCancel no_cancel;
    Result<NetlinkSocket> socket = NetlinkSocket::open();
    if (socket) {
        if (auto listed = ask_devices(*socket)) return listed;
    }
    return Sysfs("").devices();
}

Result<std::vector<PortStatus>> list_ports(std::string_view device) {
    RDMX_ASSIGN(const auto replies, ask_about(device, {.command = RDMA_NLDEV_CMD_PORT_GET, .dump = true},
                                              concat("list the ports of ", quote(device))));
    return decode_each(replies, decode_port);
}

Result<> add_link(std::string_view device, LinkType type, std::string_view interface) {
    const std::string driver = type == LinkType::rxe ? "rxe" : "siw";
    const std::string operation = concat("add ", driver, " device ", quote(device), " on ", quote(interface));
    RDMX_TRY(check_link_name(operation, "a device", device, IB_DEVICE_NAME_MAX));
    RDMX_TRY(check_link_name(operation, "an interface", interface, IF_NAMESIZE));
    Result<NetlinkSocket> socket = NetlinkSocket::open();
    if (!socket) return during(operation, socket.error());
    const auto answer = socket->ask({.command = RDMA_NLDEV_CMD_NEWLINK,
                                     .attributes = {{RDMA_NLDEV_ATTR_DEV_NAME, std::string(device)},
                                                    {RDMA_NLDEV_ATTR_LINK_TYPE, driver},
                                                    {RDMA_NLDEV_ATTR_NDEV_NAME, std::string(interface)}}});
    if (!answer) return explain_refused_link(answer.error(), operation, type);
    if (type != LinkType::rxe || soft_roce_listens_here()) return {};
    RDMX_TRY(delete_link(device));
    return Error(Errc::not_supported, operation, soft_roce_is_elsewhere);
}

Result<> delete_link(std::string_view device) {
    const std::string operation = concat("delete ", quote(device));
    const auto answer = ask_about(device, {.command = RDMA_NLDEV_CMD_DELLINK}, operation);
    if (answer) return {};
    const Error& error = answer.error();
    if (error.system_errno() == EPERM) return explained(error, error.code(), operation, needs_administrator);
    if (error.system_errno() == EINVAL) {
        return explained(error, Errc::not_supported, operation, "only rxe and siw devices can be deleted");
    }
    return error;
}

}  // namespace rdmx::discovery
