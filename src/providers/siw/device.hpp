#pragma once

#include <memory>

#include "abi/device_file.hpp"
#include "verbs/provider.hpp"

namespace rdmx::provider::siw {

/// Drives Soft-iWARP on an open uverbs file.
Created<Device> open(std::unique_ptr<abi::DeviceFile> file);

}  // namespace rdmx::provider::siw
