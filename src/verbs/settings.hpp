#pragma once

#include <string>

#include <rdmx/verbs/context.hpp>

#include "verbs/context_impl.hpp"

namespace rdmx {

/// Each setting from its option, else from its environment variable, else its default. An empty variable counts as
/// unset, and so do all in a set-user-ID program. A mistyped one is an error that lists the valid values.
Result<ContextSettings> resolve_settings(const ContextOptions& options);

/// The same for the embedded device's fabric.
Result<std::string> resolve_fabric(const ContextOptions& options);

}  // namespace rdmx
