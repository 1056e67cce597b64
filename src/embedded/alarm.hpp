#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/polling.hpp"

namespace rdmx::embedded {

class Alarm;

/// All the alarms of a node, behind one descriptor.
class Alarms {
public:
    explicit Alarms(Timer timer) noexcept : timer_(std::move(timer)) {}

    [[nodiscard]] int fd() const noexcept { return timer_.fd(); }
    /// Call when the descriptor is readable.
    void ring();

private:
    friend class Alarm;
    using Schedule = std::multimap<Clock::time_point, Alarm*>;

    Timer timer_;
    Schedule schedule_;
    Clock::time_point timer_deadline_ = Clock::time_point::max();
};

/// Calls its action once, some time after it is set, unless it is cancelled or destroyed first.
class Alarm {
public:
    Alarm(Alarms& alarms, std::function<void()> action) noexcept : alarms_(alarms), action_(std::move(action)) {}
    Alarm(const Alarm&) = delete;
    Alarm& operator=(const Alarm&) = delete;
    ~Alarm() { cancel(); }

    void set(Clock::duration delay);
    void cancel() noexcept;

private:
    friend class Alarms;

    Alarms& alarms_;
    std::function<void()> action_;
    std::optional<Alarms::Schedule::iterator> entry_;
};

}  // namespace rdmx::embedded
