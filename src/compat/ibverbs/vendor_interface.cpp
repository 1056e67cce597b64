// The interface between libibverbs and vendors' libraries, as the system's has it. Such a library registers itself as
// it loads, which is ignored, and calls the rest only for a device of its own.

#include <cerrno>
#include <cstdint>

// Each stub gets its symbol by a label, so that no declaration in rdma-core's headers can clash with it.
// NOLINTBEGIN(bugprone-macro-parentheses): these are definitions.
#define RDMX_PRIVATE_STUB(name, result)          \
    std::uintptr_t stub_##name() __asm__(#name); \
    std::uintptr_t stub_##name() { return errno = EOPNOTSUPP, result; }
#define RDMX_PRIVATE_FUNCTION(name) RDMX_PRIVATE_STUB(name, EOPNOTSUPP)
#define RDMX_PRIVATE_FACTORY(name) RDMX_PRIVATE_STUB(name, 0)
#define RDMX_PRIVATE_VARIABLE(name) std::uint64_t stub_##name __asm__(#name) = 0;
// NOLINTEND(bugprone-macro-parentheses)
#include "private_symbols.inc"
