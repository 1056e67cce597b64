#pragma once

#include <mutex>
#include <thread>

#include "base/no_cancel.hpp"
#include "compat/common/c_call.hpp"

namespace rdmx::compat {

/// poll() is interrupted whatever the handler's flags, and does not say by which signal. So a wait goes on only if
/// every signal that can have come asks for that.
bool handlers_restart() noexcept;

/// Takes events as a read of a kernel file does: it blocks unless the program has made the descriptor non-blocking, a
/// signal interrupts it unless its handler restarts calls, it is a cancellation point, and closing does not end it.
class BlockingReader {
public:
    /// The program holds `shown`, and `source` is readable while there is an event. They may be the same.
    void open(int shown, int source) noexcept;
    /// Call before the descriptors close.
    void close();

    /// Repeats `attempt`, under the lock, until it returns true or fails.
    template <class Attempt>
    Result<> take(Attempt attempt) {
        for (;;) {
            std::unique_lock held(mutex_);
            if (!closed_) {
                const NoCancel no_cancel;
                RDMX_ASSIGN(const bool taken, attempt());
                if (taken) return {};
            }
            RDMX_TRY(sleep(held));
        }
    }

    /// Holds off every attempt.
    [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

private:
    Result<> sleep(std::unique_lock<std::mutex>& held);
    [[nodiscard]] bool blocks() const noexcept;

    std::mutex mutex_;
    int shown_ = -1;
    int source_ = -1;
    bool closed_ = false;
    bool blocked_when_closed_ = false;
    std::thread::id closer_;
};

}  // namespace rdmx::compat
