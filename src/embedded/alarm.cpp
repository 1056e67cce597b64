#include "embedded/alarm.hpp"

namespace rdmx::embedded {

void Alarms::ring() {
    const Clock::time_point now = Clock::now();
    while (!schedule_.empty() && schedule_.begin()->first <= now) {
        Alarm& alarm = *schedule_.begin()->second;
        alarm.cancel();
        const std::function<void()> action = alarm.action_;  // It may destroy its own alarm.
        action();
    }
    timer_deadline_ = schedule_.empty() ? Clock::time_point::max() : schedule_.begin()->first;
    timer_.set(timer_deadline_);
}

void Alarm::set(Clock::duration delay) {
    cancel();
    const Clock::time_point deadline = Clock::now() + delay;
    entry_ = alarms_.schedule_.emplace(deadline, this);
    // A timer that is early costs one wake-up; moving it for every alarm would cost a system call each.
    if (deadline < alarms_.timer_deadline_) {
        alarms_.timer_deadline_ = deadline;
        alarms_.timer_.set(deadline);
    }
}

void Alarm::cancel() noexcept {
    if (entry_) alarms_.schedule_.erase(*entry_);
    entry_.reset();
}

}  // namespace rdmx::embedded
