#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>

namespace rdmx::net {

/// What an operation of the send queue does, as far as counters and fences care.
enum class SendKind : std::uint8_t { other, message, write, read, atomic, flush, fence };
inline constexpr std::size_t send_kinds = static_cast<std::size_t>(SendKind::fence) + 1;

/// How far a batch has got. It goes in runs, of which only the last request is signalled. A batch that fits the send
/// queue is one run. A longer one has runs of half the queue, so that one is posted while the other is in flight.
class BatchProgress {
public:
    BatchProgress() noexcept = default;
    BatchProgress(std::size_t count, std::uint32_t depth) noexcept
        : count_(count), run_(count <= depth ? static_cast<std::uint32_t>(count) : std::max(depth / 2, 1U)) {}

    [[nodiscard]] std::size_t posted() const noexcept { return posted_; }
    [[nodiscard]] bool all_posted() const noexcept { return posted_ == count_; }
    [[nodiscard]] bool all_completed() const noexcept { return completed_ == count_; }
    /// Whether a signalled request is in flight.
    [[nodiscard]] bool expects_completion() const noexcept { return posted_ >= end_of_run(completed_); }

    /// Where the run that has this request ends.
    [[nodiscard]] std::size_t end_of_run(std::size_t index) const noexcept {
        return std::min(count_, index - (index % run_) + run_);
    }
    /// Up to where whole runs fit into `room` more slots.
    [[nodiscard]] std::size_t reach(std::uint32_t room) const noexcept {
        const std::size_t limit = posted_ + room;
        return limit >= count_ ? count_ : std::max(posted_, limit - (limit % run_));
    }

    void note_posted(std::size_t count) noexcept { posted_ += count; }
    /// Returns how many slots that frees.
    std::uint32_t complete_run() noexcept {
        const std::size_t length = end_of_run(completed_) - completed_;
        completed_ += length;
        return static_cast<std::uint32_t>(length);
    }

private:
    std::size_t count_ = 0;
    std::size_t posted_ = 0;
    std::size_t completed_ = 0;
    std::uint32_t run_ = 1;
};

/// What a MessageQueuePair knows of one of its send queue's operations.
struct Sending {
    SendKind kind = SendKind::other;
    bool batched = false;
    bool queued = false;  ///< It is counted among those that wait for room.
    std::uint64_t bytes = 0;
    timespec began{};     ///< On CLOCK_MONOTONIC_COARSE, which costs a message next to nothing.
    BatchProgress batch;  ///< If it is `batched`.
};

}  // namespace rdmx::net
