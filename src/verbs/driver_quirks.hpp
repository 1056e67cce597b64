#pragma once

#include <rdmx/verbs/device_attributes.hpp>

#include "discovery/platform.hpp"

namespace rdmx {

/// What a device claims, less what its driver is known not to do.
DeviceCapabilities proven_capabilities(const discovery::DeviceRecord& device, DeviceCapabilities claimed);

}  // namespace rdmx
