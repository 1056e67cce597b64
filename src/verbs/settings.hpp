#pragma once

#include <rdmx/verbs/context.hpp>

#include "verbs/context_state.hpp"

namespace rdmx {

/// Each setting from its option, else from its environment variable, else its default. An empty variable counts as
/// unset, and so do all in a set-user-ID program. A mistyped one is an error that lists the valid values.
Result<ContextSettings> resolve_settings(const ContextOptions& options);

}  // namespace rdmx
