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

/// Asks the kernel about RDMA on this machine. None of it needs a Context or opens a device for use, all of it is
/// thread-safe, and none of it sees the embedded device.
namespace rdmx::discovery {

/// A port as list_ports() sees it.
struct PortStatus {
    std::uint8_t number = 0;
    PortState state{};
    std::uint16_t lid = 0;              ///< On InfiniBand only.
    std::string interface{};            ///< The network interface behind it, if that is in the caller's namespace.
    std::uint32_t interface_index = 0;  ///< Or 0.
};

/// A software driver: Soft-RoCE or software iWARP.
enum class LinkType : std::uint8_t { rxe, siw };

/// In the order of their names; none if the kernel has no RDMA support.
RDMX_API Result<std::vector<DeviceInfo>> list_devices();
RDMX_API Result<std::vector<PortStatus>> list_ports(std::string_view device);

/// Makes a software device on a network interface, loading its driver if need be. Needs CAP_NET_ADMIN. Fails in a
/// network namespace where the kernel's Soft-RoCE could carry no packet.
RDMX_API Result<> add_link(std::string_view device, LinkType type, std::string_view interface);
/// Removes a software device. Needs CAP_NET_ADMIN. The kernel blocks this call, uninterruptibly, until every process
/// has closed the device: if this one has it open, another thread must be waiting on a channel, which lets it go.
RDMX_API Result<> delete_link(std::string_view device);

}  // namespace rdmx::discovery
