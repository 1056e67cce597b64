#include "embedded/verbs/usable_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

#include "base/no_cancel.hpp"

namespace rdmx::embedded {

bool make_present(std::uint64_t start, std::uint64_t length, bool written) noexcept {
    constexpr int populate_read = 22;  // Linux 5.14.
    constexpr int populate_write = 23;
    const std::uint64_t end = start + length;
    start -= start % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    auto* first = reinterpret_cast<void*>(start);
    if (length == 0 || madvise(first, end - start, written ? populate_write : populate_read) == 0) return true;
    const NoCancel no_cancel;
    return madvise(first, 0, populate_read) != 0 && msync(first, end - start, MS_ASYNC) == 0;
}

bool usable_memory(std::uint64_t start, std::uint64_t length, bool written) {
    constexpr std::uint64_t most_populated = 256U << 10U;
    const NoCancel no_cancel;
    const std::uint64_t end = start + length;
    std::ifstream mappings;
    if (length > most_populated) mappings.open("/proc/thread-self/maps");
    // Within one mapping, the last page speaks for all.
    for (std::string line; start < end && std::getline(mappings, line);) {
        char* rest = nullptr;
        const std::uint64_t from = std::strtoull(line.c_str(), &rest, 16);
        const std::uint64_t to = std::min<std::uint64_t>(std::strtoull(rest + 1, nullptr, 16), end);
        if (to <= start) continue;
        if (from > start || !make_present(to - 1, 1, written)) return false;
        start = to;
    }
    return make_present(start, end - start, written);
}

}  // namespace rdmx::embedded
