#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <rdmx/verbs/completion.hpp>

#include "embedded/verbs/objects.hpp"

namespace rdmx::embedded {

struct ArmedQueues {
    std::uint32_t users = 0;
};

class CompletionQueue : public EventSource {
public:
    struct Entry {
        detail::RawCompletion completion;
        /// For a send: the life of its queue, and the count of slots that polling this frees. Else the life is 0.
        std::uint32_t life;
        std::uint32_t frees_up_to;
    };

    CompletionQueue(std::uint32_t capacity, std::shared_ptr<CompletionEvents> channel)
        : capacity_(capacity),
          mask_(std::bit_ceil(capacity) - 1),
          entries_(std::make_unique_for_overwrite<Entry[]>(std::size_t{mask_} + 1)),
          channel_(std::move(channel)) {}

    [[nodiscard]] std::uint32_t size() const noexcept { return pushed_ - popped_; }

    /// Adds an entry for the caller to fill in. A full queue loses it, and says so once.
    Entry& push(CompletionStatus status, bool solicited) {
        if (size() == capacity_) [[unlikely]] {
            if (!std::exchange(overrun_, true)) raise(AsyncEventKind::completion_queue_error);
            return lost_;
        }
        if (armed_ != Armed::no && (armed_ == Armed::any || solicited || status != CompletionStatus::success)) notify();
        Entry& entry = entries_[pushed_++ & mask_];
        entry = {};
        entry.completion.status = static_cast<std::uint32_t>(status);
        return entry;
    }
    const Entry& pop() noexcept { return entries_[popped_++ & mask_]; }

    /// Removes the entries of a queue pair that has been reset or destroyed.
    void discard(std::uint32_t queue_pair) noexcept {
        std::uint32_t kept = popped_;
        for (std::uint32_t index = popped_; index != pushed_; ++index) {
            const Entry& entry = entries_[index & mask_];
            if (entry.completion.queue_pair != queue_pair) entries_[kept++ & mask_] = entry;
        }
        pushed_ = kept;
    }

    /// `capacity` is at least size().
    void resize(std::uint32_t capacity) {
        const std::uint32_t mask = std::bit_ceil(capacity) - 1;
        auto entries = std::make_unique_for_overwrite<Entry[]>(std::size_t{mask} + 1);
        for (std::uint32_t index = popped_; index != pushed_; ++index) entries[index & mask] = entries_[index & mask_];
        entries_ = std::move(entries);
        mask_ = mask;
        capacity_ = capacity;
    }

    void arm(bool solicited_only, ArmedQueues& tally) noexcept {
        counted_.emplace(tally);
        if (armed_ != Armed::any) armed_ = solicited_only ? Armed::solicited : Armed::any;
    }

    /// Takes back the notifications that are unread, and returns how many have been read.
    std::uint32_t withdraw_notifications() {
        if (channel_) {
            notifications_ -= channel_->discard([this](const auto& event) { return event.cq_handle == token; });
        }
        return notifications_;
    }

private:
    enum class Armed : std::uint8_t { no, solicited, any };

    [[gnu::noinline]] void notify() {
        armed_ = Armed::no;
        counted_.reset();
        if (!channel_) return;
        ++notifications_;
        channel_->push({.cq_handle = token});
    }

    std::uint32_t capacity_;
    std::uint32_t mask_;
    std::uint32_t pushed_ = 0;
    std::uint32_t popped_ = 0;
    std::unique_ptr<Entry[]> entries_;
    Armed armed_ = Armed::no;
    std::optional<Use<ArmedQueues>> counted_;
    bool overrun_ = false;
    std::uint32_t notifications_ = 0;
    std::shared_ptr<CompletionEvents> channel_;
    Entry lost_{};
};

}  // namespace rdmx::embedded
