#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "base/polling.hpp"

namespace rdmx {

/// Events in order, with a descriptor that is readable exactly while there are some.
template <class Event>
class EventQueue {
public:
    explicit EventQueue(Signal signal) noexcept : signal_(std::move(signal)) {}

    [[nodiscard]] int fd() const noexcept { return signal_.fd(); }
    [[nodiscard]] bool empty() const noexcept { return events_.empty(); }

    [[nodiscard]] const Event& front() const noexcept { return events_.front(); }

    void push(const Event& event) {
        events_.push_back(event);
        if (events_.size() == 1) signal_.raise();
    }

    std::optional<Event> pop() {
        if (events_.empty()) return std::nullopt;
        std::optional<Event> event = events_.front();
        events_.pop_front();
        if (events_.empty()) signal_.clear();
        return event;
    }

    /// Takes out the events that `chosen` is true of. It sees each event once, in order.
    template <class Predicate>
    std::vector<Event> extract(Predicate chosen) {
        std::vector<Event> taken;
        std::erase_if(events_, [&](const Event& event) { return chosen(event) && (taken.push_back(event), true); });
        if (!taken.empty() && events_.empty()) signal_.clear();
        return taken;
    }
    /// The same, and returns how many went.
    template <class Predicate>
    std::uint32_t discard(Predicate unwanted) {
        return static_cast<std::uint32_t>(extract(unwanted).size());
    }

private:
    Signal signal_;
    std::deque<Event> events_;
};

}  // namespace rdmx
