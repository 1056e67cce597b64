#pragma once

#include "discovery/platform.hpp"
#include "verbs/provider.hpp"

namespace rdmx::provider {

/// Corrects what an opened device claims, and notes its driver's habits, whichever provider drives it.
void apply_driver_quirks(const discovery::DeviceRecord& record, Device& device);

}  // namespace rdmx::provider
