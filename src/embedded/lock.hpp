#pragma once

#include <atomic>
#include <cstdint>

namespace rdmx::embedded {

/// A mutex for the data path. Unlocking is a plain store, which unlike std::mutex does not wait until the peer's cache
/// has seen the packet just written; and a thread that polls in a loop cannot starve another.
class Lock {
public:
    void lock() noexcept {
        if (sleepers_.load(std::memory_order_relaxed) != 0 || !take()) [[unlikely]] {
            contend();
        }
    }
    void unlock() noexcept {
        held_.store(0, std::memory_order_release);
        if (sleepers_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
            wake();
        }
    }

private:
    bool take() noexcept { return held_.exchange(1, std::memory_order_acquire) == 0; }
    void contend() noexcept;
    void wake() noexcept;

    std::atomic<std::uint32_t> held_{0};
    std::atomic<std::uint32_t> sleepers_{0};
};

}  // namespace rdmx::embedded
