#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <rdmx/cm/events.hpp>

#include "abi/cm_batches.hpp"
#include "base/closed_on_fork.hpp"
#include "base/deadlines.hpp"
#include "base/index.hpp"
#include "base/list.hpp"
#include "base/no_cancel.hpp"
#include "cm/location.hpp"
#include "verbs/channel_poller.hpp"

namespace rdmx::cm {

using abi::cm::KernelEvent;
using abi::cm::RawId;
class IdImpl;

/// One open `rdma_cm` file with its ids, their deadlines and their undelivered events. Its lock guards all of that, and
/// the ids' state too. Kernel events change that state as they are read; the application sees them later, unlocked.
class ChannelImpl final : public detail::Object, public std::enable_shared_from_this<ChannelImpl> {
public:
    /// Holds the lock. When it ends, it brings the descriptor up to date, unlocks, and runs what was deferred.
    class Lock {
    public:
        explicit Lock(ChannelImpl& channel) : channel_(&channel), lock_(*channel.mutex) {}
        /// Locks whichever channel `id` is on, even if it is migrating.
        explicit Lock(IdImpl& id);
        Lock(const Lock&) = delete;
        Lock& operator=(const Lock&) = delete;
        ~Lock() {
            const ChannelImpl& own = *channel_;
            const bool shown = own.watched_ || own.sleeping_ || own.announced_ || own.closed_;
            if (shown || !own.deferred_.empty() || (!own.commands.empty() && own.queue_.empty())) settle();
        }

    private:
        void settle() noexcept;

        ChannelImpl* channel_ = nullptr;
        std::unique_lock<std::mutex> lock_;
    };

    /// An undelivered event. Each id chains its own, so that taking those out does not search the channel's.
    struct Queued : ListNode {
        std::optional<Event> event;
        IdImpl* id = nullptr;
        IdImpl* request = nullptr;  ///< For a connect request: the new id, which `event` owns.
        Queued* next_of_id = nullptr;
    };
    struct QueuedChain {
        Queued* oldest = nullptr;
        Queued* newest = nullptr;
    };
    /// Events that have left the queue undelivered, each with the id of its request.
    using Extracted = std::vector<std::pair<Event, IdImpl*>>;

    struct Delivery {
        bool pull = false;  ///< It stops at the first event that has no handler, and leaves that in `event`.
        std::optional<Event> event{};
        std::size_t count = 0;
        bool forked = false;  ///< A handler has returned in a child process.
    };

    static Result<std::shared_ptr<ChannelImpl>> create(std::shared_ptr<ContextImpl> context);
    ChannelImpl(std::shared_ptr<ContextImpl> own_context, std::shared_ptr<abi::DeviceFile> own_file,
                std::shared_ptr<ChannelPoller> own_poller, Timer timer);

    // These take the lock themselves.
    [[nodiscard]] bool inherited() const noexcept override { return context->inherited(); }
    void on_handle_released() noexcept override;
    /// Reads what is new and delivers the events, after sleeping for some if there is a `wait`.
    Result<> deliver(Delivery& delivery, const Wait* wait = nullptr);
    /// Delivers until the wait ends, or with `pull` until there is an event to return.
    Result<Event> deliver_until(bool pull, const Wait& wait);
    /// The two halves of a delivery that pulls: reading what is new, and delivering only what has been read.
    Result<> read() { return gather(poller->epoll().ready()); }
    Result<std::optional<Event>> pull_read();
    /// Moves `id` to this channel.
    Result<> receive(IdImpl& id);
    /// The descriptor, for the application to wait on.
    int watch_fd() noexcept;

    // These need the lock.
    void add(IdImpl& id);
    /// Forgets the id and its deadline. Returns its events, to be destroyed after unlocking.
    Extracted remove(IdImpl& id);
    void enqueue(IdImpl& id, Event&& event, IdImpl* request = nullptr);
    void set_deadline(IdImpl& id, Clock::time_point deadline);
    Result<std::shared_ptr<DeviceImpl>> open_device(const ContextImpl::Record& record);
    /// Whether somebody has yet to come for events. `commands` are written at the latest when that one takes the last.
    [[nodiscard]] bool has_undelivered() const noexcept { return !queue_.empty() && !closed_; }

    /// Runs `action` after the lock has been released.
    void defer(std::function<void()> action) { deferred_.push_back(std::move(action)); }
    /// The same on a worker, which is then also the thread that destroys it.
    void defer_to_worker(std::function<void()> job);
    /// Destroys `value` after the lock has been released, since that may call the application or destroy ids.
    template <class T>
    void discard(T value) {
        defer([held = std::make_shared<T>(std::move(value))] {});
    }

    const std::shared_ptr<ContextImpl> context;
    const std::shared_ptr<abi::DeviceFile> file;
    const std::shared_ptr<ChannelPoller> poller;
    /// It can outlive the channel, for a thread that is about to lock an id which has just migrated.
    const std::shared_ptr<std::mutex> mutex = std::make_shared<std::mutex>();
    /// For commands whose outcome the application learns only from an event.
    abi::cm::CommandQueue commands;

private:
    class Round;

    Result<std::uint32_t> sleep(const Wait& wait);
    Result<> gather(std::uint32_t ready);
    /// Delivers what is queued, and returns whether the delivery can go on.
    bool hand_over(Delivery& delivery);
    /// `moved` is a listener that has just come from the file `origin`, whose unread requests are still that file's.
    Result<> read_events(const IdImpl* moved = nullptr, abi::DeviceFile* origin = nullptr);
    void read_notices();
    Event&& pop(IdImpl& id) noexcept;
    Extracted extract_events(IdImpl& id);
    Result<> take_over(ChannelImpl& from, IdImpl& id);

    // A child's copy would keep the parent's ports.
    const ClosedOnFork closed_on_fork_{context->backend() == Backend::kernel ? file->fd() : -1};
    Index<IdImpl> ids_;
    List<Queued> queue_;
    List<Queued> spare_;
    std::deque<Queued> nodes_;  // Each is in one of those two lists.
    std::size_t queued_ = 0;
    Deadlines deadlines_;
    abi::cm::EventReader reader_;
    std::weak_ptr<DeviceImpl> last_device_;
    std::vector<std::function<void()>> deferred_;
    // The descriptor has to show the queue only to one who may sleep on it: the application, once it has asked for the
    // descriptor, or a wait of the library's. For the former, it is brought up to date only after a round of delivery.
    std::atomic<bool> watched_ = false;
    bool sleeping_ = false;
    bool delivering_ = false;
    bool announced_ = false;
    bool closed_ = false;
};

}  // namespace rdmx::cm
