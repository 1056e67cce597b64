#pragma once

#include <atomic>
#include <cstdint>

#include "base/sanitizer.hpp"

namespace rdmx::embedded {

/// A mutex for the data path. Unlocking is a plain store, which unlike std::mutex does not wait until the peer's cache
/// has seen the packet just written; and a thread that polls in a loop cannot starve another.
class Lock {
public:
    void lock() noexcept {
        const bool taken = take();
        if (!taken || concerns_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
            lock_with_care(taken);
        }
    }
    void unlock() noexcept {
        if (concerns_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
            return unlock_with_care();
        }
        held_.store(0, std::memory_order_release);
    }

    /// Takes it if that needs no care: it is free, nobody waits, and it has no inner lock and no sanitizer to tell.
    bool lock_if_plain() noexcept { return concerns_.load(std::memory_order_relaxed) == 0 && take_plain(); }

    /// From now on whoever takes this lock, as the caller has, takes `inner` too. That one can still be taken alone.
    void enclose(Lock& inner) noexcept;

private:
    // The bits of `concerns_`, above a count of the threads that sleep.
    static constexpr std::uint32_t sanitized = 1U << 31U;
    static constexpr std::uint32_t encloses = 1U << 30U;

    bool take() noexcept { return held_.exchange(1, std::memory_order_acquire) == 0; }
    bool take_plain() noexcept {
        if (!take()) return false;
        // Whoever held it meanwhile may have given it an inner lock.
        if (inner_ == nullptr) [[likely]] {
            return true;
        }
        held_.store(0, std::memory_order_release);
        return false;
    }
    [[nodiscard]] bool has_sleepers() const noexcept {
        return concerns_.load(std::memory_order_relaxed) % encloses != 0;
    }
    void lock_with_care(bool taken) noexcept;
    void unlock_with_care() noexcept;
    void contend() noexcept;
    void release() noexcept;

    std::atomic<std::uint32_t> held_{0};
    std::atomic<std::uint32_t> concerns_{under_thread_sanitizer() ? sanitized : 0};
    Lock* inner_ = nullptr;
    Lock* sibling_ = nullptr;  // The next lock within the same outer one, which guards this field.
};

}  // namespace rdmx::embedded
