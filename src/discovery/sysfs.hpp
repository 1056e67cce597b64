#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "discovery/netlink_devices.hpp"

namespace rdmx::discovery {

/// What /sys/class says of RDMA devices. Call it with cancellation held off.
class Sysfs {
public:
    /// `root` is put before "/sys".
    explicit Sysfs(const std::string& root) : classes_(root + "/sys/class/") {}

    /// Without their indices, which sysfs does not have.
    [[nodiscard]] Result<std::vector<DeviceInfo>> devices() const;
    /// Nothing if the module is not loaded, or does not serve the device.
    [[nodiscard]] Result<std::optional<NodeRecord>> verbs_node(std::string_view device) const;
    [[nodiscard]] Result<std::optional<NodeRecord>> cm_node() const;
    [[nodiscard]] Result<std::optional<NodeRecord>> mad_node(std::string_view device, std::uint8_t port) const;
    /// By the node description, which the administrator can change: a last resort.
    [[nodiscard]] Driver described_driver(std::string_view device) const;

    [[nodiscard]] Result<std::vector<GidEntry>> gids(const DeviceRecord& device, std::uint8_t port) const;
    [[nodiscard]] Result<std::vector<std::uint16_t>> pkeys(const DeviceRecord& device, std::uint8_t port) const;

    /// The inode of the device's uverbs entry, or of its own if it has none. sysfs does not reuse inodes, and removes
    /// that entry before the kernel waits for open files to close.
    [[nodiscard]] std::optional<std::uint64_t> inode(const DeviceRecord& device) const;

private:
    [[nodiscard]] Result<DeviceInfo> describe(const std::string& name) const;
    [[nodiscard]] Result<std::string> port_folder(const DeviceRecord& device, std::uint8_t port) const;

    std::string classes_;
};

}  // namespace rdmx::discovery
