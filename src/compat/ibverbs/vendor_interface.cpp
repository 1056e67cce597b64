// The interface between libibverbs and vendors' libraries, of any release. Such a library registers itself as it loads,
// which is ignored, and calls the rest only for a device of its own.

#include <cerrno>
#include <cstdint>

#include "private_versions.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): these are definitions.
#define RDMX_PRIVATE_STUB(name, result) \
    RDMX_EXPORT_PRIVATELY(name)         \
    extern "C" std::uintptr_t rdmx_##name() { return errno = EOPNOTSUPP, result; }
#define RDMX_PRIVATE_FUNCTION(name) RDMX_PRIVATE_STUB(name, EOPNOTSUPP)
#define RDMX_PRIVATE_FACTORY(name) RDMX_PRIVATE_STUB(name, 0)
#define RDMX_PRIVATE_VARIABLE(name) \
    RDMX_EXPORT_PRIVATELY(name)     \
    std::uint64_t rdmx_##name = 0;
// NOLINTEND(bugprone-macro-parentheses)
#include "private_symbols.inc"
