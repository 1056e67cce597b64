// A view of a view does not dangle, though the outer one is a temporary. This compiles only if GCC 13 and later, which
// guess from the types, do not warn of that.

#include <array>

#include <rdmx/net/domain.hpp>
#include <rdmx/verbs/completion_queue.hpp>

#if __GNUC__ >= 13
#pragma GCC diagnostic error "-Wdangling-reference"
#endif

int count_all(rdmx::CompletionQueue& completions, const rdmx::MemoryRegion& region, const rdmx::Buffer& buffer) {
    std::array<rdmx::Completion, 4> space;
    int count = 0;
    for ([[maybe_unused]] const auto& done : completions.wait(space).value()) ++count;
    for ([[maybe_unused]] const auto& done : *completions.poll(space)) ++count;
    for ([[maybe_unused]] const auto& done : completions.poll(space).value_or(space)) ++count;
    for ([[maybe_unused]] const auto& byte : region.slice(0, 1).bytes()) ++count;
    for ([[maybe_unused]] const auto& byte : buffer.slice(0, 1).bytes()) ++count;
    return count;
}
