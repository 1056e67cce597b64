#pragma once

#include <functional>
#include <utility>

#include "base/deadlines.hpp"

namespace rdmx::embedded {

/// Calls its action once, some time after it is set, unless it is cancelled or destroyed first.
class Alarm final : private Timed {
public:
    Alarm(Deadlines& alarms, std::function<void()> action) noexcept : alarms_(alarms), action_(std::move(action)) {}
    ~Alarm() { cancel(); }

    void set(Clock::duration delay) {
        alarms_.set(*this, Clock::now() + delay);
        alarms_.arm();
    }
    void cancel() noexcept { alarms_.remove(*this); }

private:
    /// It calls a copy, since the action may destroy its own alarm.
    void on_deadline() override { std::function<void()>{action_}(); }

    Deadlines& alarms_;
    std::function<void()> action_;
};

}  // namespace rdmx::embedded
