#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>

/// What the calling thread's network namespace has.
namespace rdmx::discovery {

struct Interface {
    std::uint32_t index = 0;
    bool ipoib = false;
    std::optional<Gid> default_gid{};  ///< What RoCE makes of its Ethernet address, whether or not IPv6 is on.
    std::vector<Address> addresses{};
};

Result<std::vector<Interface>> list_interfaces();

/// The source address of the route to `peer`, if there is one. Nothing is sent.
std::optional<Address> route_source(const Address& peer);

/// False if the kernel's Soft-RoCE, which must have a device, has no UDP socket here. Most kernels open one only in the
/// initial namespace, and yet let any namespace add a device.
bool soft_roce_listens_here();
inline constexpr std::string_view soft_roce_is_elsewhere =
    "this kernel's Soft-RoCE carries packets only in the initial network namespace, and this is another; run there, as "
    "with `docker run --network host`";

}  // namespace rdmx::discovery
