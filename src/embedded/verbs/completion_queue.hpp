#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include <rdmx/verbs/completion.hpp>

#include "embedded/lock.hpp"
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
        if (size() == capacity_ && !purge()) [[unlikely]] {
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

    /// Voids the entries of a queue pair that has been reset or destroyed. They go as they come up, since a search for
    /// each queue pair would make a teardown quadratic.
    void discard(std::uint32_t queue_pair) {
        if (size() != 0) discarded_[queue_pair] = last_discard_ = pushed_;
    }
    [[nodiscard]] bool has_void_entries() const noexcept { return !discarded_.empty(); }
    /// Drops those at the front.
    void skip_void_entries() noexcept {
        while (size() != 0 && is_void(popped_)) ++popped_;
        if (!precedes(popped_, last_discard_)) discarded_.clear();
    }
    /// Drops them all; true if there were any.
    [[gnu::noinline]] bool purge() noexcept {
        if (!has_void_entries()) return false;
        std::uint32_t kept = popped_;
        for (std::uint32_t index = popped_; index != pushed_; ++index) {
            if (!is_void(index)) entries_[kept++ & mask_] = entries_[index & mask_];
        }
        discarded_.clear();
        return std::exchange(pushed_, kept) != kept;
    }

    /// Whether two more entries would neither overrun nor notify.
    [[nodiscard]] bool takes_two_quietly() const noexcept { return capacity_ - size() >= 2 && armed_ == Armed::no; }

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
        if (channel_) notifications_ -= channel_->withdraw(last_notification_);
        return notifications_;
    }

    std::atomic<Lock*> shard{nullptr};  ///< See Shards.
    std::uint32_t empty_polls_in_shard = 0;

private:
    enum class Armed : std::uint8_t { no, solicited, any };

    static bool precedes(std::uint32_t index, std::uint32_t other) noexcept {
        return static_cast<std::int32_t>(other - index) > 0;
    }
    [[nodiscard]] bool is_void(std::uint32_t index) const noexcept {
        const auto found = discarded_.find(entries_[index & mask_].completion.queue_pair);
        return found != discarded_.end() && precedes(index, found->second);
    }

    [[gnu::noinline]] void notify() {
        armed_ = Armed::no;
        counted_.reset();
        if (!channel_) return;
        ++notifications_;
        last_notification_ = channel_->push({.cq_handle = token}, last_notification_);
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
    CompletionEvents::Ticket last_notification_ = 0;
    std::shared_ptr<CompletionEvents> channel_;
    std::map<std::uint32_t, std::uint32_t> discarded_;  // By queue pair: where its void entries end.
    std::uint32_t last_discard_ = 0;
    Entry lost_{};
};

}  // namespace rdmx::embedded
