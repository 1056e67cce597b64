#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/testing/mock_device.hpp>
#include <rdmx/verbs/route.hpp>

#include "discovery/platform.hpp"

namespace rdmx::testing::mock {

/// A MockDevice that has been checked and plugged in.
struct Adapter {
    /// `serial` counts the devices that came before.
    Adapter(MockDevice device, std::uint32_t serial, bool indexed);

    [[nodiscard]] bool is(Transport transport) const noexcept { return description.transport == transport; }
    /// Null if there is no such port.
    [[nodiscard]] const MockPort* port(std::uint8_t number) const noexcept;
    /// Whether the kernel would take this address vector.
    [[nodiscard]] bool can_use(const Route& route) const;

    MockDevice description;  ///< With the GID tables filled in.
    discovery::DeviceRecord record;
};

/// A local address, and the port that it leads to.
struct Attachment {
    std::shared_ptr<const Adapter> adapter;
    std::uint8_t port = 0;
    Address address;

    [[nodiscard]] const MockPort& port_description() const noexcept { return *adapter->port(port); }
    [[nodiscard]] GidEntry source_gid() const;
    [[nodiscard]] Route route_to(const Address& peer) const;
};

/// The LID of every InfiniBand peer.
inline constexpr std::uint16_t peer_lid = 0x42;

/// Every address of the adapters, in order.
std::vector<Attachment> attachments(const std::vector<std::shared_ptr<Adapter>>& adapters);

/// The address that a test wrote; a malformed one throws.
Address address_of_test(const std::string& text);

}  // namespace rdmx::testing::mock
