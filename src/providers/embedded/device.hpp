#pragma once

#include <memory>

#include "abi/device_file.hpp"
#include "verbs/provider.hpp"

namespace rdmx::provider::embedded {

/// The provider of the embedded device, on one of its verbs files.
Created<Device> open(std::unique_ptr<abi::DeviceFile> file, Transport transport);

}  // namespace rdmx::provider::embedded
