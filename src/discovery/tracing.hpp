#pragma once

#include <memory>

#include "base/logger.hpp"
#include "discovery/platform.hpp"

namespace rdmx::discovery {

/// `platform` itself, or at LogLevel::trace one whose files log every command, reply and event. Only a look for an
/// event that finds none is left out.
std::shared_ptr<Platform> with_tracing(std::shared_ptr<Platform> platform, const Logger& logger);

}  // namespace rdmx::discovery
