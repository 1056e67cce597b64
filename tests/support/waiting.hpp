#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include <rdmx/rdmx.hpp>

/// Waits for what must happen. Whatever returns a value throws if it does not come, which fails the test.
namespace rdmx::test {

/// How long anything may take on a loaded, emulated machine. Only a test that fails waits this long.
inline constexpr std::chrono::seconds patience{20};
/// A deadline that is meant to pass.
inline constexpr std::chrono::milliseconds moment{20};

[[nodiscard]] bool readable_now(int fd);
[[nodiscard]] bool becomes_readable(int fd);
/// For a condition that has no descriptor to sleep on.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);
/// Runs the handlers of all the channels, as an application's own loop would, until the condition holds.
[[nodiscard]] bool dispatch_until(const std::vector<cm::EventChannel*>& channels,
                                  const std::function<bool()>& condition);

/// The channel's next event, which must be of this kind. A TimewaitExit that nobody asked for is passed over.
cm::Event next_event(cm::EventChannel& channel, cm::EventKind kind);

template <cm::EventType T>
T next(cm::EventChannel& channel) {
    cm::Event event = next_event(channel, T::kind);
    return std::move(*event.get_if<T>());
}

/// Passes over the events that announce the end of a connection, and returns the reason in its Closed.
Result<> close_reason(cm::EventChannel& channel);
/// For EXPECT_TRUE: nothing is waiting, except perhaps TimewaitExit.
::testing::AssertionResult no_event(cm::EventChannel& channel);

/// The queue's next completion, whatever its status.
Completion next_completion(CompletionQueue& queue);
/// The same, but it must have succeeded.
Completion next_success(CompletionQueue& queue);
::testing::AssertionResult no_completion(CompletionQueue& queue);

}  // namespace rdmx::test
