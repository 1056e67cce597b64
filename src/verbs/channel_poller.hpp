#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include <rdmx/verbs/async_event.hpp>

#include "base/polling.hpp"

namespace rdmx {

class ContextImpl;

/// News from a device, passed on by whichever thread found it out.
struct Notice {
    std::uint64_t incarnation = 0;      ///< The device's.
    std::optional<AsyncEvent> event{};  ///< Unset: the device has been revoked, or has failed.
    std::uint64_t owner = 0;            ///< The key of the id that the event's queue pair is connected through.
    bool failed = false;                ///< It has reported a fatal error, and is still open.
};

/// The one descriptor of a channel. Beside the channel's own sources it watches for devices going and for their
/// asynchronous events, so that every channel does its share of that work. No other lock is taken under its own.
class ChannelPoller {
public:
    /// Which asynchronous events it keeps. All kinds are told of a removal.
    enum class Interest : std::uint8_t { none, owned_queue_pairs, everything };
    /// The lowest bit that a channel may give its own members of epoll().
    static constexpr std::uint32_t first_own_bit = 1U << 3U;

    static Result<std::shared_ptr<ChannelPoller>> create(ContextImpl& context, Interest interest);
    ChannelPoller(Epoll epoll, std::shared_ptr<const Signal> always_ready, Interest interest) noexcept;

    [[nodiscard]] const Epoll& epoll() const noexcept { return epoll_; }
    Result<> add_async_source(int fd) const;

    /// Does the shared work that is due, given the bits of the members that are readable. Call it unlocked.
    static void service(ContextImpl& context, std::uint32_t ready);
    void service(ContextImpl& context) const { service(context, epoll_.ready()); }

    void post(const Notice& notice);
    /// Only a channel with connections takes notice.
    void post_failure(std::uint64_t incarnation);
    std::optional<Notice> take();
    /// Keeps the descriptor readable for what the channel has queued itself.
    void set_pending(bool pending);

private:
    void update_signal();

    Epoll epoll_;
    // The channel is made readable by enabling this member of its set, which saves it an eventfd of its own.
    std::shared_ptr<const Signal> always_ready_;
    Interest interest_;

    std::mutex mutex_;
    std::deque<Notice> notices_;
    bool pending_ = false;
    bool raised_ = false;
};

}  // namespace rdmx
