#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <rdmx/base/result.hpp>
#include <rdmx/discovery/device_info.hpp>

namespace rdmx {
enum class PortState : std::uint8_t;  // In <rdmx/verbs/device_attributes.hpp>.
}

/// Asks the kernel, over netlink, about RDMA on the whole machine; the `rdmx` tool prints the same facts. No function
/// here needs a Context or opens a device for use, and all are thread-safe. Only list_embedded_resources() sees the
/// embedded device.
///
/// A container may lack some of what the host has:
/// - Without the network namespace of a device's interface, the device is listed and its verbs work, but the connection
///   manager has no address on it. Errors and `rdmx doctor` say so.
/// - Without its node in `/dev/infiniband`, a device is listed, and opening it fails with an error that gives the
///   command to make the node.
/// - Without RDMA netlink, devices come from sysfs and have no DeviceInfo::index. The other lists, add_link() and
///   delete_link() fail.
/// - Without sysfs, devices come from netlink, and P_Keys cannot be read.
namespace rdmx::discovery {

/// A port as list_ports() sees it.
struct PortStatus {
    std::uint8_t number = 0;
    PortState state{};
    std::uint16_t lid = 0;              ///< On InfiniBand only.
    std::string interface{};            ///< The network interface behind it, if that is in the caller's namespace.
    std::uint32_t interface_index = 0;  ///< The index of that interface, or 0.
};

/// A software driver: Soft-RoCE or software iWARP.
enum class LinkType : std::uint8_t { rxe, siw };

/// Lists the devices in the order of their names. The list is empty if the kernel has no RDMA support.
RDMX_API Result<std::vector<DeviceInfo>> list_devices();
RDMX_API Result<std::vector<PortStatus>> list_ports(std::string_view device);

/// Creates a software device on a network interface, like `rdma link add`, and loads its driver if need be. It needs
/// CAP_NET_ADMIN. On most kernels Soft-RoCE has its UDP socket only in the initial network namespace, although any
/// namespace can add a device. Where there is no such socket, the call fails and leaves no device.
RDMX_API Result<> add_link(std::string_view device, LinkType type, std::string_view interface);
/// Removes a software device, like `rdma link delete`. It needs CAP_NET_ADMIN. The kernel blocks this call,
/// uninterruptibly, until every process has closed the device. If the calling process has it open, another of its
/// threads must be waiting on a channel, so that rdmx sees the removal and releases the device.
RDMX_API Result<> delete_link(std::string_view device);

}  // namespace rdmx::discovery
