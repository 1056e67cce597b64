#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/completion.hpp>

struct ibv_cq;

namespace rdmx {

class CompletionChannel;

/// For Device::create_completion_queue().
struct CompletionQueueOptions {
    /// The number of entries (`cqe`). Allow for every completion that can be outstanding: a queue that overruns loses
    /// completions and fails.
    std::uint32_t capacity = 256;
    /// A channel to share with other queues. With none, the queue takes one descriptor of its own for wait().
    const CompletionChannel* channel = nullptr;
    /// The completion vector, which selects the interrupt. It must be less than DeviceLimits::completion_vectors.
    std::uint32_t vector = 0;
    /// If set, the queue takes no file descriptor, and cannot be armed or waited for.
    bool polled_only = false;
};

/// Which completions notify an armed queue. With `solicited`, only a failure or a receive that its sender marked as
/// solicited does.
enum class NotifyOn : std::uint8_t { any, solicited };

/// A completion queue (CQ, `ibv_cq`). Only one thread at a time may use it. Its queue pairs keep it alive.
class RDMX_API CompletionQueue : public Handle {
public:
    CompletionQueue() noexcept = default;

    /// Fills the front of `space` with the available completions and returns that part, which may be empty
    /// (`ibv_poll_cq`). Once the queue is empty, the call fails if the queue has overrun or the device has been
    /// removed. Only an asynchronous event reports those, so empty polls read the device's events, at most four times a
    /// second.
    ///
    /// Apart from that, on a kernel device rdmx takes no lock and makes no system call here until a queue pair fails; a
    /// libibverbs provider may lock. The embedded device takes a lock and does its work here, which can mean system
    /// calls, sched_yield() among them. When several threads send between queue pairs of one context, their CQs are
    /// spread over up to 8 shard locks, so threads on different CQs mostly do not contend. Other traffic takes one lock
    /// for the whole context.
    Result<std::span<Completion>> poll(std::span<Completion> space) {
        constexpr std::size_t most = 1U << 20U;
        int count = -1;
        detail::Lane<detail::Poll>& lane = *lane_.value.lane;
        if (const detail::Passage passage(lane); passage.open()) [[likely]] {
            count = lane.call(lane.queue, static_cast<int>(space.size() < most ? space.size() : most),
                              reinterpret_cast<detail::RawCompletion*>(space.data()));
        }
        if (count <= 0) [[unlikely]] {
            if (count < 0 || (--lane.polls_until_check == 0 && has_failed())) return poll_failure();
            return std::span<Completion>(space.data(), 0);
        }
        return std::span<Completion>(space.data(), static_cast<unsigned>(count));
    }

    /// Like poll(), but sleeps until there is at least one completion. A queue on a shared channel is waited for
    /// through that channel instead.
    Result<std::span<Completion>> wait(std::span<Completion> space, const Wait& wait = {});

    /// Requests one Notification for the next completion (`ibv_req_notify_cq`). Poll afterwards, because completions
    /// that arrived earlier do not notify.
    Result<> arm(NotifyOn what = NotifyOn::any);

    /// The capacity that the device granted, which is at least what was requested.
    [[nodiscard]] std::uint32_t capacity() const noexcept;
    /// Changes the capacity (`ibv_resize_cq`). Unpolled completions are kept, and must fit. The queue pairs that use
    /// the queue may stay active meanwhile.
    Result<> resize(std::uint32_t capacity);
    /// Takes this queue's oldest unread asynchronous event, if there is one.
    Result<std::optional<AsyncEvent>> try_next_event();

    /// Destroys the queue now, or fails with Errc::busy while a queue pair uses it.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_cq*> native() const;

private:
    friend struct detail::Internal;
    friend class CompletionQueueImpl;

    explicit CompletionQueue(detail::Lane<detail::Poll>* lane) noexcept
        : lane_(detail::LanePointer<detail::Poll>{lane}) {}
    [[nodiscard]] bool has_failed() const;
    [[nodiscard, gnu::cold]] Error poll_failure() const;

    detail::Cached<detail::LanePointer<detail::Poll>> lane_;
};

}  // namespace rdmx
