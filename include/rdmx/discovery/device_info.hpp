#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <rdmx/base/gid.hpp>

namespace rdmx {

/// The protocol that a device speaks on the wire.
enum class Transport : std::uint8_t { unknown, infiniband, roce, iwarp };

/// What is known of a device without opening it.
struct DeviceInfo {
    std::string name{};
    std::uint64_t guid = 0;                ///< Not unique: software devices on one interface share it.
    std::optional<std::uint32_t> index{};  ///< The kernel's number for it; unknown without netlink.
    Transport transport = Transport::unknown;
    std::uint8_t port_count = 0;  ///< Ports are numbered from 1.
};

/// How packets from a GID travel (`ibv_gid_type`). RoCE v1 is bare Ethernet, and v2 is UDP, which can be routed.
enum class GidType : std::uint8_t { infiniband, roce_v1, roce_v2 };

/// One used slot of a port's GID table.
struct GidEntry {
    Gid gid{};
    std::uint32_t index = 0;
    GidType type = GidType::infiniband;
    std::uint32_t interface_index = 0;  ///< The index of the GID's network interface, or 0.

    friend bool operator==(const GidEntry&, const GidEntry&) = default;
};

}  // namespace rdmx
