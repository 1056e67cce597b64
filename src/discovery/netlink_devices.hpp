#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <rdmx/discovery/devices.hpp>

#include "base/try.hpp"
#include "discovery/netlink_socket.hpp"
#include "discovery/platform.hpp"

namespace rdmx::discovery {

/// A character device, as the kernel describes it.
struct NodeRecord {
    std::string name{};
    std::uint64_t device_number = 0;
    std::uint32_t abi = 0;
    std::optional<std::uint32_t> driver_id{};
};

Result<DeviceInfo> decode_device(std::span<const std::byte> payload);
Result<PortStatus> decode_port(std::span<const std::byte> payload);
Result<NodeRecord> decode_node(std::span<const std::byte> payload);

template <class T>
Result<std::vector<T>> decode_each(const std::vector<Payload>& replies,
                                   Result<T> (*decode)(std::span<const std::byte>)) {
    std::vector<T> result;
    for (const Payload& reply : replies) {
        RDMX_ASSIGN(T one, decode(reply));
        result.push_back(std::move(one));
    }
    return result;
}

/// Sends a request about the device of that name. Errors are those of `operation`.
Result<std::vector<Payload>> ask_about(std::string_view device, NetlinkRequest request, std::string_view operation);

/// In the order of their names. A device leaves this list as soon as its removal begins.
Result<std::vector<DeviceInfo>> ask_devices(NetlinkSocket& socket);

/// The "rdma_cm" node, or a device's "uverbs" node. Asking makes the kernel load the module behind it.
Result<NodeRecord> ask_node(NetlinkSocket& socket, const std::string& type, std::optional<std::uint32_t> device = {});

}  // namespace rdmx::discovery
