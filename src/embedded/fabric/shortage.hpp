#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include <rdmx/base/result.hpp>

#include "base/logger.hpp"
#include "base/polling.hpp"

namespace rdmx::embedded {

/// A want of descriptors or memory that is being waited out. No call fails for it, so the log has to tell.
class Shortage {
public:
    static constexpr std::chrono::milliseconds pause{20};

    explicit Shortage(Logger logger) noexcept : logger_(logger) {}

    /// An attempt has failed, and will be made again after `pause`.
    void note(const Error& cause) {
        const Clock::time_point now = Clock::now();
        const bool is_new = !latest_ || now - *latest_ > patience;
        latest_ = now;
        if (is_new) warned_ = false;
        if (is_new || !since_) since_ = now;
        if (is_new || (lasts() && !std::exchange(warned_, true))) {
            logger_.log(is_new ? LogLevel::info : LogLevel::warn, "rdmx0 is waiting to ", cause.message());
        }
    }
    void note_progress() noexcept { since_.reset(); }
    /// Whether every attempt has failed for a long time.
    [[nodiscard]] bool lasts() const noexcept { return since_ && latest_ && *latest_ - *since_ > patience; }

private:
    static constexpr std::chrono::seconds patience{2};

    Logger logger_;
    std::optional<Clock::time_point> since_;
    std::optional<Clock::time_point> latest_;
    bool warned_ = false;
};

}  // namespace rdmx::embedded
