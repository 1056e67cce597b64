#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/verbs/device.hpp>

namespace rdmx::tool {

struct PortReport {
    PortInfo info{};
    std::vector<GidEntry> gids{};
    std::vector<std::uint32_t> foreign_gids{};  ///< The indices of those that belong to other network namespaces.
    std::string interface{};                    ///< Empty if this namespace has none.
    /// Where the connection manager can reach the port: IPv4 first and link-local last.
    std::vector<Address> addresses{};
};

/// Throws if the device cannot be queried.
std::vector<PortReport> report_ports(const Device& device);

/// Empty if there is none.
std::string interface_name(std::uint32_t index);

}  // namespace rdmx::tool
