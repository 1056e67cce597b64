#pragma once

#include <chrono>
#include <stop_token>
#include <utility>

namespace rdmx {

using Clock = std::chrono::steady_clock;

/// Says when a blocking call gives up: at a deadline, with Errc::timed_out, or on a stop request, with Errc::cancelled.
/// Pass `1s`, `token`, `{1s, token}` or nothing. A result that is already there is returned even if the deadline has
/// passed. Giving up on an operation that a Connection has posted, or on its close(), ends that connection.
class Wait {
public:
    /// Waits for ever.
    Wait() noexcept = default;
    Wait(std::stop_token stop) noexcept : stop_(std::move(stop)) {}
    Wait(Clock::time_point deadline, std::stop_token stop = {}) noexcept
        : deadline_(deadline), stop_(std::move(stop)) {}
    /// Waits for `timeout`, counted from now. A century or more means for ever.
    template <class Rep, class Period>
    Wait(std::chrono::duration<Rep, Period> timeout, std::stop_token stop = {}) noexcept : stop_(std::move(stop)) {
        using Seconds = std::chrono::duration<double>;
        if (Seconds(timeout) <= Seconds::zero()) {
            deadline_ = Clock::now();
        } else if (Seconds(timeout) < Seconds(std::chrono::years(100))) {
            deadline_ = Clock::now() + std::chrono::ceil<Clock::duration>(timeout);
        }
    }

    /// The deadline, or Clock::time_point::max() if there is none.
    [[nodiscard]] Clock::time_point deadline() const noexcept { return deadline_; }
    [[nodiscard]] const std::stop_token& stop_token() const noexcept { return stop_; }

private:
    Clock::time_point deadline_ = Clock::time_point::max();
    std::stop_token stop_;
};

}  // namespace rdmx
