#include "cm/channel_impl.hpp"

#include <algorithm>
#include <cerrno>

#include "cm/address_diagnosis.hpp"
#include "cm/id_impl.hpp"
#include "verbs/device_impl.hpp"

namespace rdmx::cm {
namespace {

constexpr std::uint32_t event_bit = ChannelPoller::first_own_bit;
constexpr std::uint32_t timer_bit = ChannelPoller::first_own_bit << 1U;
// Keeps a flood of events from starving the deadlines and the caller's other work.
constexpr std::size_t events_per_gather = 128;
constexpr std::string_view taking_events = "take connection events";

}  // namespace

ChannelImpl::Lock::Lock(IdImpl& id) {
    for (std::mutex* wanted = nullptr; wanted != id.mutex.load(std::memory_order_acquire);) {
        if (lock_) lock_.unlock();
        wanted = id.mutex.load(std::memory_order_acquire);
        lock_ = std::unique_lock(*wanted);
    }
    channel_ = &id.channel();
}

void ChannelImpl::Lock::settle() noexcept {
    ChannelImpl& own = *channel_;
    if (!own.commands.empty() && !own.has_undelivered()) own.commands.flush(*own.file);
    if (!own.delivering_ || own.sleeping_) {
        // A closed channel stays readable, which ends a wait on it.
        const bool pending = own.closed_ || (!own.queue_.empty() && (own.sleeping_ || own.watched_));
        if (std::exchange(own.announced_, pending) != pending) own.poller->set_pending(pending);
    }
    if (own.deferred_.empty()) return;
    const NoCancel no_cancel;
    const auto deferred = std::exchange(own.deferred_, {});
    lock_.unlock();
    for (const auto& action : deferred) action();
}

/// Saves a watched channel the two system calls of announcing events that are about to be delivered anyway.
class ChannelImpl::Round {
public:
    explicit Round(ChannelImpl& channel) : channel_(channel), watched_(channel.watched_) { mark(true); }
    Round(const Round&) = delete;
    Round& operator=(const Round&) = delete;
    ~Round() { mark(false); }

private:
    void mark(bool delivering) {
        if (!watched_ || channel_.inherited()) return;
        const Lock lock(channel_);
        channel_.delivering_ = delivering;
    }

    ChannelImpl& channel_;
    bool watched_;
};

Result<std::shared_ptr<ChannelImpl>> ChannelImpl::create(std::shared_ptr<ContextImpl> context) {
    const NoCancel no_cancel;
    auto opened = context->platform().open_cm();
    // Advice on the module or the node would lead nowhere.
    if (!opened) RDMX_TRY(check_managed_device(*context, opened.error().operation()));
    RDMX_ASSIGN(std::shared_ptr<abi::DeviceFile> file, std::move(opened));
    RDMX_ASSIGN(auto poller, ChannelPoller::create(*context, ChannelPoller::Interest::owned_queue_pairs));
    RDMX_ASSIGN(Timer timer, Timer::create());
    RDMX_TRY(poller->epoll().add(file->fd(), event_bit));
    RDMX_TRY(poller->epoll().add(timer.fd(), timer_bit));
    return std::make_shared<ChannelImpl>(std::move(context), std::move(file), std::move(poller), std::move(timer));
}

ChannelImpl::ChannelImpl(std::shared_ptr<ContextImpl> own_context, std::shared_ptr<abi::DeviceFile> own_file,
                         std::shared_ptr<ChannelPoller> own_poller, Timer timer)
    : context(std::move(own_context)),
      file(std::move(own_file)),
      poller(std::move(own_poller)),
      deadlines_(std::move(timer)) {}

void ChannelImpl::on_handle_released() noexcept {
    const Lock lock(*this);
    closed_ = true;
    for (const auto& [key, id] : ids_) {
        for (auto& [event, request] : extract_events(*id)) enqueue(*id, std::move(event), request);
    }
}

int ChannelImpl::watch_fd() noexcept {
    if (!inherited() && !watched_.exchange(true)) const Lock announces(*this);
    return poller->epoll().fd();
}

void ChannelImpl::add(IdImpl& id) { ids_.emplace(static_cast<std::uint64_t>(id.key), &id); }

ChannelImpl::Extracted ChannelImpl::remove(IdImpl& id) {
    deadlines_.remove(id);
    ids_.erase(static_cast<std::uint64_t>(id.key));
    return extract_events(id);
}

void ChannelImpl::enqueue(IdImpl& id, Event&& event, IdImpl* request) {
    // An id can still migrate from a closed channel and take its events along, but a peer should not be kept waiting.
    if (closed_ && request != nullptr) return discard(std::move(event));
    Queued& queued = spare_.empty() ? nodes_.emplace_back() : spare_.pop_front();
    queued.event.emplace(std::move(event));
    queued.id = &id;
    queued.request = request;
    queued.next_of_id = nullptr;
    queue_.push_back(queued);
    ++queued_;
    (id.queued.oldest == nullptr ? id.queued.oldest : id.queued.newest->next_of_id) = &queued;
    id.queued.newest = &queued;
}

/// Takes the id's oldest event out of the queue. The caller moves it from its node at once.
inline Event&& ChannelImpl::pop(IdImpl& id) noexcept {
    Queued& queued = *std::exchange(id.queued.oldest, id.queued.oldest->next_of_id);
    queued.unlink();
    spare_.push_front(queued);
    --queued_;
    detail::Internal::set_user_data(*queued.event, id.user_data.load(std::memory_order_relaxed));
    return std::move(*queued.event);
}

ChannelImpl::Extracted ChannelImpl::extract_events(IdImpl& id) {
    Extracted own;
    while (const Queued* const oldest = id.queued.oldest) own.emplace_back(pop(id), oldest->request);
    return own;
}

void ChannelImpl::set_deadline(IdImpl& id, Clock::time_point deadline) {
    deadlines_.set(id, deadline);
    deadlines_.arm();
}

Result<std::shared_ptr<DeviceImpl>> ChannelImpl::open_device(const ContextImpl::Record& record) {
    auto device = last_device_.lock();
    if (device && device->record().incarnation == record->incarnation && !device->removed()) return device;
    if (device) discard(std::move(device));
    RDMX_ASSIGN(device, context->open_device(record));
    RDMX_TRY(device->attach(poller));
    last_device_ = device;
    return device;
}

void ChannelImpl::defer_to_worker(std::function<void()> job) {
    defer([own = context, job = std::move(job)]() mutable { own->workers().run(std::exchange(job, nullptr)); });
}

Result<> ChannelImpl::deliver(Delivery& delivery, const Wait* wait) {
    const Round round(*this);
    // For one who pulls, the kernel is asked only if nothing that was read earlier can be returned.
    if (!delivery.pull || hand_over(delivery)) {
        RDMX_ASSIGN(const std::uint32_t ready, wait != nullptr ? sleep(*wait) : poller->epoll().ready());
        RDMX_TRY(gather(ready));
        hand_over(delivery);
    }
    return delivery.forked ? inherited_error(taking_events) : Result<>();
}

Result<Event> ChannelImpl::deliver_until(bool pull, const Wait& wait) {
    if (pull) {
        // Mostly the next event has been read already.
        const Lock lock(*this);
        if (has_undelivered() && !queue_.front().id->has_handlers()) return pop(*queue_.front().id);
    }
    // A handler may destroy the channel's handle.
    const auto kept = shared_from_this();
    for (Delivery delivery{.pull = pull};;) {
        RDMX_TRY(deliver(delivery, &wait));
        if (delivery.event) return std::move(*delivery.event);
        RDMX_TRY(check_wait(wait, "wait for a connection event"));
    }
}

Result<std::optional<Event>> ChannelImpl::pull_read() {
    const Round round(*this);
    Delivery delivery{.pull = true};
    hand_over(delivery);
    if (delivery.forked) return inherited_error(taking_events);
    return std::move(delivery.event);
}

Result<std::uint32_t> ChannelImpl::sleep(const Wait& wait) {
    {
        const Lock lock(*this);
        if (closed_ || !queue_.empty()) return poller->epoll().ready();
        sleeping_ = true;
    }
    if (check_wait(wait, {})) file->expect_wait();
    return poller->epoll().wait(wait, taking_events);
}

Result<> ChannelImpl::gather(std::uint32_t ready) {
    ChannelPoller::service(*context, ready);
    const Lock lock(*this);
    sleeping_ = false;
    if (closed_) return Error(Errc::cancelled, taking_events, "the channel has been destroyed");
    commands.flush(*file);
    // Events go first, so that an answer which has arrived beats its deadline.
    if ((ready & event_bit) != 0) RDMX_TRY(read_events());
    read_notices();
    if ((ready & timer_bit) != 0) deadlines_.service();
    return {};
}

bool ChannelImpl::hand_over(Delivery& delivery) {
    std::optional<Event>& event = delivery.event;
    // What handlers queue meanwhile waits for the next round, so that each round ends.
    for (std::size_t due = SIZE_MAX; due != 0; --due) {
        // Its own reference, so that a handler can destroy its id or replace itself.
        std::shared_ptr<detail::EventHandler> handler;
        {
            const Lock lock(*this);
            due = std::min(due, queued_);
            if (closed_ || due == 0) break;
            IdImpl& id = *queue_.front().id;
            event.emplace(pop(id));
            handler = id.handler(event->kind());
            if (!handler && !delivery.pull && event->is<ConnectResponse>()) {
                static_cast<void>(id.reject({}, RejectReason::by_application));
            }
        }
        ++delivery.count;
        if (!handler && delivery.pull) return false;
        if (handler) handler->handle(*event);
        event.reset();
        delivery.forked = inherited();
        if (delivery.forked) return false;
    }
    return true;
}

Result<> ChannelImpl::read_events(const IdImpl* moved, abi::DeviceFile* origin) {
    for (std::size_t total = 0; moved != nullptr || total < events_per_gather;) {
        std::array<IdImpl*, abi::DeviceFile::max_batch> ids;  // NOLINT(*-member-init): one is set for each event.
        const abi::BatchOutcome outcome = reader_.read(*file);
        for (std::size_t i = 0; i < outcome.done; ++i) {
            const IdImpl* const id = ids[i] = ids_.get(reader_[i].raw().uid);
            reader_[i].fetched = id != nullptr ? id->prefetch_for(reader_[i].number()) : abi::cm::Prefetch{};
        }
        reader_.prefetch(*file);
        for (std::size_t i = 0; i < outcome.done; ++i) {
            const KernelEvent& event = reader_[i];
            if (ids[i] != nullptr && ids[i]->has_queued_command) commands.flush(*file);
            if (event.number() != abi::cm::EventNumber::connect_request) {
                if (ids[i] != nullptr) ids[i]->on_event(event);
                continue;
            }
            // The kernel does not say whether a request came before or after the move; only the former can be migrated.
            if (moved != nullptr && ids[i] == moved) static_cast<void>(RawId(*origin, event.raw().id).migrate(*file));
            // If nobody takes the new id, destroying it rejects the peer.
            const RawId request(*file, event.raw().id);
            if (ids[i] == nullptr || !ids[i]->on_request(event, request)) request.destroy();
        }
        commands.flush(*file);
        if (outcome.error != 0 && outcome.error != EAGAIN) {
            return during("read connection events", abi::command_error("GET_EVENT", outcome.error));
        }
        if (!reader_.filled()) break;
        total += outcome.done;
    }
    return {};
}

void ChannelImpl::read_notices() {
    while (const auto notice = poller->take()) {
        if (notice->event) {
            if (IdImpl* const id = ids_.get(notice->owner)) id->on_async_event(*notice->event);
        } else {
            for (const auto& [key, id] : ids_) id->on_device_lost(*notice);
        }
    }
}

Result<> ChannelImpl::receive(IdImpl& id) {
    for (;;) {
        const auto from = (Lock(id), id.channel().shared_from_this());
        if (from.get() == this) return {};
        // Both locks in the order of their addresses; the deferred work of both waits until neither is held.
        const auto [outer, inner] = std::minmax({this, from.get()}, std::less<>());
        const Lock first(*outer);
        const Lock second(*inner);
        if (id.mutex != from->mutex.get()) continue;

        from->commands.flush(*from->file);
        commands.flush(*file);
        // What the id's queue pair has reported so far is with the old channel only.
        from->read_notices();
        Result<> outcome = take_over(*from, id);
        // The kernel wakes nobody for the events that it has moved.
        if (outcome) outcome = read_events(&id, from->file.get());
        std::ranges::move(std::exchange(inner->deferred_, {}), std::back_inserter(outer->deferred_));
        return outcome;
    }
}

Result<> ChannelImpl::take_over(ChannelImpl& from, IdImpl& id) {
    const Clock::time_point deadline = id.deadline();
    RDMX_TRY(id.move_to(shared_from_this()));
    Extracted events = from.remove(id);
    add(id);
    set_deadline(id, deadline);
    for (auto& [event, request] : events) {
        if (request != nullptr && !take_over(from, *request)) {
            from.discard(std::move(event));
        } else {
            enqueue(id, std::move(event), request);
        }
    }
    return {};
}

}  // namespace rdmx::cm
