#include "providers/libibverbs/lending.hpp"

namespace rdmx::provider::libibverbs {

const char* release() noexcept { return RDMX_VERSION; }

}  // namespace rdmx::provider::libibverbs
