#pragma once

#include "verbs/provider_chooser.hpp"

namespace rdmx::provider {

/// Native where there is a provider for the driver, and libibverbs otherwise, unless one of the two is asked for.
const Chooser& default_chooser();

}  // namespace rdmx::provider
