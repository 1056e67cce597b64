#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <map>
#include <string>

namespace rdmx::test {

/// How much this process holds of each thing: descriptors, threads and mappings, and on a kernel device what all
/// processes hold there.
using Footprint = std::map<std::string, std::size_t>;

[[nodiscard]] Footprint footprint();
/// For EXPECT_TRUE: it waits, since the kernel and the peers' threads let go in their own time.
::testing::AssertionResult returns_to(const Footprint& before);

/// What malloc has handed out; 0 under a sanitizer, which looks for leaks itself.
[[nodiscard]] std::size_t heap_in_use();

/// Fails a test that leaves anything behind.
class StressTest : public ::testing::Test {
protected:
    void TearDown() override;

private:
    Footprint before_ = footprint();
    std::size_t heap_before_ = heap_in_use();
};

}  // namespace rdmx::test
