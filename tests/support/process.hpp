#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <utility>

namespace rdmx::test {

[[nodiscard]] std::size_t open_descriptors();
/// That of the running kernel, as {6, 12}.
[[nodiscard]] std::pair<int, int> linux_version();
/// The size of all mappings but the heap and the main stack.
[[nodiscard]] std::size_t mapped_bytes();

/// For EXPECT_TRUE: runs `body` in a forked child, whose failed expectations and exceptions are printed and fail this.
::testing::AssertionResult passes_in_child(const std::function<void()>& body);

/// For EXPECT_TRUE: runs `wait` on a thread until that sleeps, then calls pthread_cancel(), which must unwind it.
/// `meanwhile` runs before the cancellation, and must not end the wait.
::testing::AssertionResult unwinds_when_cancelled(const std::function<void()>& wait,
                                                  const std::function<void()>& meanwhile = {});

/// Runs `wait` on this thread, and `wake` on another once this one sleeps.
void while_asleep(const std::function<void()>& wait, const std::function<void()>& wake);

}  // namespace rdmx::test
