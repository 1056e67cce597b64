#pragma once

#include "mad/umad.hpp"
#include "verbs/device_impl.hpp"

namespace rdmx::mad {

/// Each agent has a file of its own. A removal does not wait for that, but it does for the device.
struct AgentImpl final : detail::Object {
    [[nodiscard]] bool inherited() const noexcept override { return device->inherited(); }

    std::shared_ptr<DeviceImpl> device;
    std::shared_ptr<ChannelPoller> poller;
    std::unique_ptr<abi::DeviceFile> file;
    Registration registration;
    std::uint8_t port = 1;
};

}  // namespace rdmx::mad
