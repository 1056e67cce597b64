#pragma once

#include <memory>
#include <string>

#include "discovery/platform.hpp"

namespace rdmx::discovery {

struct KernelOptions {
    std::string root{};   ///< Put before /sys, /dev and /run.
    bool netlink = true;  ///< If false, or if it fails, everything comes from sysfs.
};

/// The running kernel's devices, in the order of their names. A kernel without RDMA has none.
std::shared_ptr<Platform> make_kernel_platform(const KernelOptions& options = {});

}  // namespace rdmx::discovery
