#include "cm/channel_impl.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include "cm/id_impl.hpp"

namespace rdmx::cm {
namespace {

constexpr std::uint32_t event_bit = ChannelPoller::first_own_bit;
constexpr std::uint32_t timer_bit = ChannelPoller::first_own_bit << 1U;
constexpr std::size_t events_per_read = 16;
// Keeps a flood of events from starving the deadlines and the caller's other work.
constexpr std::size_t reads_per_gather = 8;

}  // namespace

ChannelImpl::Lock::Lock(std::shared_ptr<ChannelImpl> channel) : channel_(std::move(channel)), lock_(channel_->mutex_) {}

ChannelImpl::Lock::Lock(IdImpl& id) : channel_(id.current_channel()), lock_(channel_->mutex_) {
    for (auto now = id.current_channel(); now != channel_; now = id.current_channel()) {
        lock_.unlock();
        channel_ = std::move(now);
        lock_ = std::unique_lock(channel_->mutex_);
    }
}

ChannelImpl::Lock::~Lock() {
    if (!channel_->delivering_) channel_->announce();
    if (channel_->deferred_.empty()) return;
    const auto deferred = std::exchange(channel_->deferred_, {});
    lock_.unlock();
    for (const auto& action : deferred) action();
}

Result<std::shared_ptr<ChannelImpl>> ChannelImpl::create(std::shared_ptr<ContextImpl> context) {
    const NoCancel no_cancel;
    RDMX_ASSIGN(std::shared_ptr<abi::DeviceFile> file, context->platform().open_cm());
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
      timer_(std::move(timer)) {}

void ChannelImpl::on_handle_released() noexcept {
    const Lock lock(shared_from_this());
    closed_ = true;
    for (const auto& [key, id] : ids_) id->queued_events = 0;
    for (Queued& queued : std::exchange(queue_, {})) {
        const auto id = find(queued.event.key());
        enqueue(*id, std::move(queued));
    }
}

void ChannelImpl::announce() {
    // A closed channel stays readable, which ends a wait on it.
    const bool pending = closed_ || (!queue_.empty() && (watched_ || !pulled_));
    if (std::exchange(announced_, pending) != pending) poller->set_pending(pending);
}

int ChannelImpl::watch_fd() noexcept {
    if (!inherited() && !watched_.exchange(true)) const Lock announces(shared_from_this());
    return poller->epoll().fd();
}

void ChannelImpl::add(std::shared_ptr<IdImpl> id) {
    const IdKey key = id->key;
    ids_.emplace(key, std::move(id));
}

void ChannelImpl::remove(IdImpl& id) {
    set_deadline(id, Clock::time_point::max());
    if (id.queued_events != 0) discard(extract_events(id));
    ids_.erase(id.key);
}

std::shared_ptr<IdImpl> ChannelImpl::find(IdKey key) const {
    const auto found = ids_.find(key);
    return found != ids_.end() ? found->second : nullptr;
}

void ChannelImpl::enqueue(IdImpl& id, Queued queued) {
    // An id can still migrate from a closed channel and take its events along, but a peer should not be kept waiting.
    if (closed_ && queued.request != IdKey{}) {
        discard(std::move(queued));
        return;
    }
    queue_.push_back(std::move(queued));
    ++id.queued_events;
}

std::vector<ChannelImpl::Queued> ChannelImpl::extract_events(IdImpl& id) {
    std::vector<Queued> own;
    for (Queued& queued : std::exchange(queue_, {})) {
        if (queued.event.key() == id.key) {
            own.push_back(std::move(queued));
        } else {
            queue_.push_back(std::move(queued));
        }
    }
    id.queued_events = 0;
    return own;
}

void ChannelImpl::set_deadline(IdImpl& id, Clock::time_point deadline) {
    deadlines_.erase({id.deadline, id.key});
    id.deadline = deadline;
    if (deadline == Clock::time_point::max()) return;
    deadlines_.emplace(deadline, id.key);
    // The timer is never put back when a deadline goes: one idle wake-up is cheaper than a system call for each.
    if (deadline < timer_deadline_) {
        timer_deadline_ = deadline;
        timer_.set(deadline);
    }
}

void ChannelImpl::expire_deadlines() {
    const Clock::time_point now = Clock::now();
    while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
        const auto id = find(deadlines_.begin()->second);
        set_deadline(*id, Clock::time_point::max());
        id->on_deadline();
    }
    timer_deadline_ = deadlines_.empty() ? Clock::time_point::max() : deadlines_.begin()->first;
    timer_.set(timer_deadline_);
}

Result<> ChannelImpl::gather() {
    const std::uint32_t ready = poller->service(*context);
    const Lock lock(shared_from_this());
    // Events go first, so that an answer which has arrived beats its deadline.
    if ((ready & event_bit) != 0) RDMX_TRY(read_events());
    read_notices();
    if ((ready & timer_bit) != 0) expire_deadlines();
    return {};
}

Result<> ChannelImpl::read_events(const IdImpl* moved, const std::shared_ptr<abi::DeviceFile>& origin) {
    for (std::size_t round = 0; moved != nullptr || round < reads_per_gather; ++round) {
        std::array<abi::cm::Frame<abi::cm::GetEvent>, events_per_read> frames;
        std::array<std::span<const std::byte>, events_per_read> commands;
        std::ranges::transform(frames, commands.begin(), [](auto& frame) { return frame.bytes(); });
        const abi::BatchOutcome outcome = abi::submit_batch(*file, commands, abi::OnLostErrno::leave);
        std::array<Questions, events_per_read> questions;
        for (std::size_t i = 0; i < outcome.done; ++i) {
            if (const auto id = find(IdKey{frames[i].reply().uid}))
                questions[i] = id->questions_after(frames[i].reply());
        }
        std::vector<Answers> answers = look_ahead(*file, std::span(questions).first(outcome.done));
        for (std::size_t i = 0; i < outcome.done; ++i)
            route_event(frames[i].reply(), std::move(answers[i]), moved, origin);
        if (outcome.error != 0 && outcome.error != EAGAIN) {
            return during("read connection events", abi::command_error("GET_EVENT", outcome.error));
        }
        if (outcome.done < frames.size()) break;
    }
    return {};
}

void ChannelImpl::route_event(const rdma_ucm_event_resp& raw, Answers answers, const IdImpl* moved,
                              const std::shared_ptr<abi::DeviceFile>& origin) {
    const auto id = find(IdKey{raw.uid});
    if (abi::cm::EventNumber{raw.event} != abi::cm::EventNumber::connect_request) {
        if (id) id->on_kernel_event(raw, std::move(answers));
        return;
    }
    // The kernel does not say whether a request came before or after the move; only the former can be migrated.
    if (id && id.get() == moved) {
        static_cast<void>(abi::cm::execute<abi::cm::MigrateId>(
            *file, {.response = 0, .id = raw.id, .fd = static_cast<std::uint32_t>(origin->fd())}));
    }
    // If nobody takes the new id, destroying it rejects the peer.
    auto child = std::make_shared<KernelId>(file, raw.id);
    if (id) id->on_request(raw, std::move(child), std::move(answers));
}

void ChannelImpl::read_notices() {
    while (const auto notice = poller->take()) {
        if (notice->event) {
            if (const auto id = find(IdKey{notice->owner})) id->on_async_event(*notice->event);
            continue;
        }
        for (const auto& [key, id] : ids_) {
            if (id->uses_device(notice->incarnation)) id->on_device_removed();
        }
    }
}

Result<> ChannelImpl::receive(IdImpl& id) {
    for (;;) {
        const auto from = id.current_channel();
        if (from.get() == this) return {};
        // Both locks in the order of their addresses; the deferred work of both waits until neither is held.
        const bool mine_first = std::less<>()(this, from.get());
        const Lock first(mine_first ? shared_from_this() : from);
        const Lock second(mine_first ? from : shared_from_this());
        if (id.current_channel() != from) continue;

        // What the id's queue pair has reported so far is with the old channel only.
        from->read_notices();
        Result<> outcome = take_over(*from, id);
        // The kernel wakes nobody for the events that it has moved.
        if (outcome) outcome = read_events(&id, from->file);
        auto& inner = mine_first ? from->deferred_ : deferred_;
        auto& outer = mine_first ? deferred_ : from->deferred_;
        std::ranges::move(std::exchange(inner, {}), std::back_inserter(outer));
        return outcome;
    }
}

Result<> ChannelImpl::take_over(ChannelImpl& from, IdImpl& id) {
    const auto owned = from.find(id.key);
    const Clock::time_point deadline = id.deadline;
    RDMX_TRY(id.move_to(shared_from_this()));
    std::vector<Queued> events = from.extract_events(id);
    from.remove(id);
    add(owned);
    set_deadline(id, deadline);
    for (Queued& queued : events) {
        const auto request = from.find(queued.request);
        if (request && !take_over(from, *request)) {
            from.discard(std::move(queued));
        } else {
            enqueue(id, std::move(queued));
        }
    }
    return {};
}

}  // namespace rdmx::cm
