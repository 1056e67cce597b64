#pragma once

#include <rdmx/verbs/context.hpp>

namespace rdmx::net {

/// As Context::open(), but callers share one context for as long as anything that was made from it lives, it has
/// room for another loop, and the process's settings and user stay the same.
Result<Context> process_context();

}  // namespace rdmx::net
