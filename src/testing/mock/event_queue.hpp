#pragma once

#include <deque>
#include <optional>
#include <utility>

#include "base/polling.hpp"

namespace rdmx::testing::mock {

/// Unread events, with a descriptor that is readable while there are any.
template <class Event>
class EventQueue {
public:
    explicit EventQueue(Signal signal) noexcept : signal_(std::move(signal)) {}

    [[nodiscard]] int fd() const noexcept { return signal_.fd(); }
    [[nodiscard]] const std::deque<Event>& events() const noexcept { return events_; }

    void push(Event event) {
        events_.push_back(std::move(event));
        signal_.raise();
    }

    std::optional<Event> pop() {
        if (events_.empty()) return std::nullopt;
        std::optional<Event> event = std::move(events_.front());
        events_.pop_front();
        if (events_.empty()) signal_.clear();
        return event;
    }

    /// Takes out the events that `chosen` is true of.
    template <class Predicate>
    std::deque<Event> extract(Predicate chosen) {
        std::deque<Event> taken;
        for (Event& event : std::exchange(events_, {})) (chosen(event) ? taken : events_).push_back(std::move(event));
        if (events_.empty()) signal_.clear();
        return taken;
    }

    void append(const std::deque<Event>& more) {
        for (const Event& event : more) push(event);
    }

private:
    Signal signal_;
    std::deque<Event> events_;
};

}  // namespace rdmx::testing::mock
