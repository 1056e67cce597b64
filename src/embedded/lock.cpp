#include "embedded/lock.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <utility>

namespace rdmx::embedded {

// NOLINTNEXTLINE(misc-no-recursion): an inner lock encloses none.
void Lock::lock_with_care(bool taken) noexcept {
    if (taken && has_sleepers()) {
        release();
        taken = false;
    }
    if (!taken) contend();
    learn_from_sanitizer(this);
    for (Lock* inner = inner_; inner != nullptr; inner = inner->sibling_) inner->lock_with_care(inner->take());
}

// NOLINTNEXTLINE(misc-no-recursion)
void Lock::unlock_with_care() noexcept {
    for (Lock* inner = inner_; inner != nullptr; inner = inner->sibling_) inner->unlock_with_care();
    publish_to_sanitizer(this);
    release();
}

void Lock::enclose(Lock& inner) noexcept {
    inner.lock();
    inner.sibling_ = std::exchange(inner_, &inner);
    concerns_ |= encloses;
}

void Lock::contend() noexcept {
    constexpr int most_yields = 64;
    constexpr int most_spins = 2000;
    for (int i = 0; i < most_yields && has_sleepers(); ++i) sched_yield();
    for (int i = 0; i < most_spins; ++i) {
        if (held_.load(std::memory_order_relaxed) == 0 && take()) return;
    }
    ++concerns_;
    // Without a fence, unlock() can miss a sleeper that has only just come, so no sleep is endless.
    const timespec longest{.tv_sec = 0, .tv_nsec = 200'000};
    while (!take()) syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &longest, nullptr, 0);
    --concerns_;
}

void Lock::release() noexcept {
    held_.store(0, std::memory_order_release);
    if (has_sleepers()) syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

}  // namespace rdmx::embedded
