#pragma once

#include "mad/umad.hpp"
#include "verbs/device_state.hpp"

namespace rdmx::mad {

/// Each agent has a file of its own. A removal does not wait for that, but it does for the device.
struct AgentState final : detail::Object {
    [[nodiscard]] bool inherited() const noexcept override { return device->inherited(); }

    std::shared_ptr<DeviceState> device;
    std::shared_ptr<Inbox> inbox;
    std::unique_ptr<abi::DeviceFile> file;
    Registration registration;
    std::uint8_t port = 1;
};

}  // namespace rdmx::mad
