#pragma once

#include <mutex>
#include <vector>

#include "verbs/resource.hpp"

namespace rdmx {

class CompletionChannelImpl final : public Resource {
public:
    static constexpr std::uint32_t notification_bit = ChannelPoller::first_own_bit;

    /// With no poller, the channel is one queue's own, and only that queue's wait() reads it.
    static Result<std::shared_ptr<CompletionChannelImpl>> open(DeviceImpl& device,
                                                               std::shared_ptr<ChannelPoller> poller);
    CompletionChannelImpl(DeviceImpl& device, provider::CompletionChannel& backing,
                          std::shared_ptr<ChannelPoller> own_poller)
        : Resource(device), fd(backing.fd()), poller(std::move(own_poller)) {}

    Result<std::optional<Notification>> read();
    /// A queue's failure is an asynchronous event, so the device's own channel says nothing of it.
    void add_failure(const Resource& queue);
    void drop_failure(const Resource& queue) noexcept;

    const int fd;
    const std::shared_ptr<ChannelPoller> poller;

private:
    void on_backing_lost() noexcept override;
    std::optional<Notification> take_failure();

    std::mutex failures_mutex_;  // Only the poller's lock is taken under it.
    std::vector<const Resource*> failures_;
};

class CompletionQueueImpl final : public Resource {
public:
    CompletionQueueImpl(DeviceImpl& device, provider::CompletionQueue& backing,
                        std::shared_ptr<CompletionChannelImpl> own_channel)
        : Resource(device),
          lane{.call = backing.poll.call, .queue = backing.poll.queue, .gate = &device.gate()},
          capacity(backing.capacity),
          channel(std::move(own_channel)) {}

    static CompletionQueue handle(std::shared_ptr<CompletionQueueImpl> state);

    Result<> arm(NotifyOn what);
    /// CompletionQueue::wait(), but it gives no completion once the descriptor `other` is readable.
    static Result<std::span<Completion>> wait_beside(CompletionQueue& queue, int other, std::span<Completion> space,
                                                     const Wait& wait);
    /// Until a notification, a removal or an asynchronous event, or until `other` is readable, which it returns.
    Result<bool> sleep(int other, const Wait& wait, std::string_view operation);

    /// For a poll that found nothing: looks for an overrun and a removal if that is due, and sets the lane's countdown.
    bool check_health();

    /// From now on, drains() counts the polls that leave the queue empty. The first call belongs to the polling thread.
    void count_drains() noexcept;
    [[nodiscard]] std::uint64_t drains() const noexcept { return drains_.load(std::memory_order_acquire); }

    detail::Lane<detail::Poll> lane;
    std::atomic<std::uint32_t> capacity;
    const std::shared_ptr<CompletionChannelImpl> channel;
    std::atomic<bool> failed{false};
    /// The least room for a message in any datagram receive that was to complete here.
    std::atomic<std::uint32_t> least_datagram_room{UINT32_MAX};

    // For wait(), which one thread at a time calls.
    bool armed = false;
    std::uint8_t waits = 0;

private:
    [[nodiscard]] bool occupied() const noexcept override { return lane.occupied.load(std::memory_order_acquire); }
    std::uint64_t on_event(AsyncEvent& event) noexcept override;
    void on_backing_lost() noexcept override;
    static int poll_and_count(void* self, int room, detail::RawCompletion* completions);

    provider::Entry<detail::Poll> uncounted_;
    std::atomic<std::uint64_t> drains_{0};

    // For check_health(). The times are those of the coarse clock.
    std::chrono::nanoseconds last_call_{};
    std::chrono::nanoseconds last_look_{};
    std::uint8_t stride_ = 1;
};

}  // namespace rdmx
