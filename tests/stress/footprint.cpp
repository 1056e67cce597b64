#include "stress/footprint.hpp"

#include <malloc.h>

#include <fstream>

#include "stress/run.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

std::size_t thread_count() {
    std::ifstream status("/proc/self/status");
    constexpr std::string_view label = "Threads:";
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(label)) return std::stoul(line.substr(label.size()));
    }
    throw std::runtime_error("/proc/self/status does not count the threads");
}

std::size_t shared_mappings() {
    std::ifstream maps("/proc/self/maps");
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) count += line.at(line.find(' ') + 4) == 's' ? 1U : 0U;
    return count;
}

void add_kernel_resources(Footprint& held) {
    for (const DeviceInfo& device : discovery::list_devices().value()) {
        held["kernel ids"] += discovery::list_ids(device.name)->size();
        held["kernel queue pairs"] += discovery::list_queue_pairs(device.name)->size();
        held["kernel completion queues"] += discovery::list_completion_queues(device.name)->size();
        held["kernel regions"] += discovery::list_regions(device.name)->size();
        held["kernel domains"] += discovery::list_protection_domains(device.name)->size();
        held["kernel shared receive queues"] += discovery::list_shared_receive_queues(device.name)->size();
        held["kernel device users"] += discovery::list_users(device.name)->size();
    }
}

}  // namespace

Footprint footprint() {
    Footprint held;
    if (on_kernel()) add_kernel_resources(held);
    held["descriptors"] = open_descriptors();
    held["threads"] = thread_count();
    held["shared mappings"] = shared_mappings();
#ifndef RDMX_TEST_SANITIZED  // A sanitizer maps memory of its own as it goes.
    held["mapped bytes"] = mapped_bytes();
#endif
    return held;
}

::testing::AssertionResult returns_to(const Footprint& before) {
    note_progress();
    Footprint now;
    if (eventually([&] { return (now = footprint()) == before; })) return ::testing::AssertionSuccess();
    ::testing::AssertionResult failure = ::testing::AssertionFailure();
    for (const auto& [name, count] : before) {
        if (now[name] != count) failure << name << " went from " << count << " to " << now[name] << "; ";
    }
    return failure;
}

std::size_t heap_in_use() {
#ifdef RDMX_TEST_SANITIZED
    return 0;
#else
    return mallinfo2().uordblks;
#endif
}

void StressTest::TearDown() {
    EXPECT_TRUE(returns_to(before_));
    // Freed blocks that wait in this thread's cache count as used, and come to at most this.
    constexpr std::size_t thread_cache = 240U << 10U;
    EXPECT_LE(heap_in_use(), heap_before_ + thread_cache);
}

}  // namespace rdmx::test
