#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "abi/device_file.hpp"
#include "discovery/netlink_devices.hpp"

namespace rdmx::discovery {

/// Opens a node that the kernel has announced, under `root`/dev, and checks that it is that device. While udev has
/// events queued, a node that is missing or forbidden is waited for, for at most two seconds.
Result<std::unique_ptr<abi::DeviceFile>> open_node(const std::string& root, const NodeRecord& node);

/// The RDMA_DRIVER_* number of an open uverbs node, which sysfs does not tell; nothing if the kernel lacks the ioctl.
std::optional<std::uint32_t> probe_driver_id(abi::DeviceFile& file);

}  // namespace rdmx::discovery
