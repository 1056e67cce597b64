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
    /// At least as many completions as can be outstanding: a queue that overruns loses them and fails.
    std::uint32_t capacity = 256;
    /// A channel to share with other queues. With none, the queue takes one descriptor of its own for wait().
    const CompletionChannel* channel = nullptr;
    /// Which interrupt notifies; less than DeviceLimits::completion_vectors.
    std::uint32_t vector = 0;
    /// Takes no descriptor, and cannot be armed or waited for.
    bool polled_only = false;
};

/// `solicited` waits for a receive that its sender marked so, or for a failure.
enum class NotifyOn : std::uint8_t { any, solicited };

/// Where work requests report. It belongs to one thread at a time, and is kept alive by its queue pairs.
class RDMX_API CompletionQueue : public Handle {
public:
    CompletionQueue() noexcept = default;

    /// Fills the front of `space` with what has completed, which may be nothing. Once the queue is empty, it fails if
    /// the queue has overrun or the device has gone. Only an event tells of those, so polls that find nothing read the
    /// device's events, at most four times a second. Otherwise, on a kernel device rdmx takes no lock and makes no
    /// system call here until a queue pair fails; a libibverbs provider may lock. The embedded device takes its
    /// context's lock and does its work here, which can mean system calls, sched_yield() among them.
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

    /// Asks for one Notification when the next completion arrives. Poll afterwards, for those that came before.
    Result<> arm(NotifyOn what = NotifyOn::any);

    /// What the device granted, which is at least what was asked.
    [[nodiscard]] std::uint32_t capacity() const noexcept;
    /// Keeps the completions that wait, which must fit. Its queue pairs may be at work meanwhile.
    Result<> resize(std::uint32_t capacity);
    /// The oldest asynchronous event of this queue that has not been taken.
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
