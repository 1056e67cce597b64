#include "embedded/lock.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace rdmx::embedded {

void Lock::contend() noexcept {
    constexpr int most_yields = 64;
    constexpr int most_spins = 2000;
    for (int i = 0; i < most_yields && sleepers_.load(std::memory_order_relaxed) != 0; ++i) sched_yield();
    for (int i = 0; i < most_spins; ++i) {
        if (held_.load(std::memory_order_relaxed) == 0 && take()) return;
    }
    ++sleepers_;
    // Without a fence, unlock() can miss a sleeper that has only just come, so no sleep is endless.
    const timespec longest{.tv_sec = 0, .tv_nsec = 200'000};
    while (!take()) syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &longest, nullptr, 0);
    --sleepers_;
}

void Lock::wake() noexcept { syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0); }

}  // namespace rdmx::embedded
