#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include <rdmx/cm/events.hpp>

#include "abi/cm_commands.hpp"
#include "base/no_cancel.hpp"
#include "cm/look_ahead.hpp"
#include "verbs/channel_poller.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::cm {

class IdImpl;

/// One open `rdma_cm` file with its ids, their deadlines and their undelivered events. Its lock guards all of that, and
/// the ids' state too. Kernel events change that state as they are read; the application sees them later, unlocked.
class ChannelImpl final : public detail::Object, public std::enable_shared_from_this<ChannelImpl> {
public:
    /// Holds the lock. When it ends, it brings the descriptor up to date and runs what was deferred.
    class Lock {
    public:
        explicit Lock(std::shared_ptr<ChannelImpl> channel);
        /// Locks whichever channel `id` is on, even if it is migrating.
        explicit Lock(IdImpl& id);
        Lock(const Lock&) = delete;
        Lock& operator=(const Lock&) = delete;
        ~Lock();

    private:
        NoCancel no_cancel_;
        std::shared_ptr<ChannelImpl> channel_;
        std::unique_lock<std::mutex> lock_;
    };

    struct Queued {
        Event event;
        IdKey request{};  ///< For a connect request: the new id.
    };

    static Result<std::shared_ptr<ChannelImpl>> create(std::shared_ptr<ContextImpl> context);
    ChannelImpl(std::shared_ptr<ContextImpl> own_context, std::shared_ptr<abi::DeviceFile> own_file,
                std::shared_ptr<ChannelPoller> own_poller, Timer timer);

    [[nodiscard]] bool inherited() const noexcept override { return context->inherited(); }
    void on_handle_released() noexcept override;

    // These take the lock themselves.

    /// Reads the kernel's events, the devices' notices and the clock, and queues what follows from them.
    Result<> gather();
    /// Gathers, then delivers the events that are queued. With `pull`, it stops at the first that has
    /// no handler and returns it. `count` grows by one for each event.
    Result<std::optional<Event>> deliver(bool pull, std::size_t& count);
    /// Call before sleeping on the descriptor.
    void expect_wait();
    /// Moves `id` to this channel.
    Result<> receive(IdImpl& id);

    // These need the lock.

    void add(std::shared_ptr<IdImpl> id);
    /// Forgets the id, its deadline and its events.
    void remove(IdImpl& id);
    void enqueue(IdImpl& id, Queued queued);
    /// Clock::time_point::max() for none.
    void set_deadline(IdImpl& id, Clock::time_point deadline);
    /// The descriptor, for the application to wait on.
    int watch_fd() noexcept;

    /// Runs `action` after the lock has been released.
    void defer(std::function<void()> action) { deferred_.push_back(std::move(action)); }
    /// Destroys `value` after the lock has been released, since that may call the application or destroy ids.
    template <class T>
    void discard(T value) {
        defer([held = std::make_shared<T>(std::move(value))] {});
    }

    const std::shared_ptr<ContextImpl> context;
    const std::shared_ptr<abi::DeviceFile> file;
    const std::shared_ptr<ChannelPoller> poller;

private:
    struct Delivery;

    /// `moved` is a listener that has just come from the file `origin`, whose unread requests are still that file's.
    Result<> read_events(const IdImpl* moved = nullptr, const std::shared_ptr<abi::DeviceFile>& origin = {});
    void route_event(const rdma_ucm_event_resp& raw, Answers answers, const IdImpl* moved,
                     const std::shared_ptr<abi::DeviceFile>& origin);
    void announce();
    void read_notices();
    void expire_deadlines();
    std::optional<Delivery> take_next();
    std::vector<Queued> extract_events(IdImpl& id);
    Result<> take_over(ChannelImpl& from, IdImpl& id);
    [[nodiscard]] std::shared_ptr<IdImpl> find(IdKey key) const;

    Timer timer_;

    std::mutex mutex_;
    std::unordered_map<IdKey, std::shared_ptr<IdImpl>> ids_;
    std::deque<Queued> queue_;
    std::set<std::pair<Clock::time_point, IdKey>> deadlines_;
    Clock::time_point timer_deadline_ = Clock::time_point::max();
    std::vector<std::function<void()>> deferred_;
    // While it is set, updating the descriptor can wait, which saves two system calls. A handler that takes events
    // itself clears it, since it may sleep.
    bool delivering_ = false;
    // Nor does it need updating for a caller that has just pulled an event and has never asked for the descriptor:
    // that one looks at the queue before it next sleeps.
    bool pulled_ = false;
    std::atomic<bool> watched_ = false;
    bool announced_ = false;
    bool closed_ = false;
};

}  // namespace rdmx::cm
