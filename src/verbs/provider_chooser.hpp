#pragma once

#include <string>

#include <rdmx/verbs/device.hpp>

#include "discovery/platform.hpp"
#include "verbs/provider.hpp"

namespace rdmx::provider {

struct Opened {
    std::unique_ptr<Device> device;
    VerbsProvider provider = VerbsProvider::native;
    std::string name;  ///< The device's.
};

/// How a context reaches the providers, which stand above the verbs layer.
struct Chooser {
    Result<Opened> (*open)(discovery::Platform& platform, const discovery::DeviceRecord& device, VerbsProvider wanted);
    Result<Opened> (*borrow)(ibv_context* native);
    void (*apply_quirks)(const discovery::DeviceRecord& record, Device& device);
};

}  // namespace rdmx::provider
