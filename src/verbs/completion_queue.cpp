#include <rdmx/verbs/completion_queue.hpp>

#include <algorithm>
#include <array>
#include <ctime>

#include "verbs/completion_impls.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {
namespace {

Result<> check_queue_options(std::string_view operation, const DeviceImpl& device,
                             const CompletionQueueOptions& options) {
    if (options.capacity == 0) return Error(Errc::invalid_argument, operation, "capacity is 0, and must be at least 1");
    if (options.polled_only && options.channel != nullptr) {
        return Error(Errc::invalid_argument, operation, "polled_only and a channel contradict each other; set one");
    }
    RDMX_TRY(
        check_limit(operation, device, "capacity", options.capacity, device.limits().max_completion_queue_capacity));
    return check_limit(operation, device, "vector", options.vector,
                       std::max(device.limits().completion_vectors, 1U) - 1);
}

Error polled_only_error(std::string_view operation) {
    return {Errc::invalid_state, operation,
            "it was created polled_only, or adopted, or on a device that cannot notify; use poll()"};
}

/// It moves only every few milliseconds, and reading it is never a system call.
std::chrono::nanoseconds coarse_time() noexcept {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

/// Adapters fail a receive that is too small for its datagram. The software devices leave no trace of it.
Error with_datagram_advice(CompletionQueueImpl& queue, const Error& error) {
    const std::uint32_t room = queue.least_datagram_room;
    if (error.code() != Errc::timed_out || room == UINT32_MAX) return error;
    if (queue.device().record().driver == discovery::Driver::other) return error;
    const Result<PortInfo> port = queue.device().port(1);
    if (!port || room >= static_cast<std::uint32_t>(port->active_mtu)) return error;
    return explained(
        error, error.code(), error.operation(),
        concat(error.cause(), "; a datagram receive was posted with room for only ", room, " bytes after its ",
               datagram_header_size, "-byte header, and this device drops a longer datagram unnoticed"));
}

}  // namespace

using detail::Internal;

CompletionQueue CompletionQueueImpl::handle(std::shared_ptr<CompletionQueueImpl> state) {
    auto* const own_lane = &state->lane;
    return Internal::wrap<CompletionQueue>(std::move(state), own_lane);
}

Result<> CompletionQueueImpl::arm(NotifyOn what) {
    constexpr std::string_view operation = "arm a completion queue";
    if (!channel) return polled_only_error(operation);
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    if (const auto done = backing<provider::CompletionQueue>().arm(what); !done)
        return device_error(operation, device(), done.error());
    return {};
}

Result<bool> CompletionQueueImpl::sleep(int other, const Wait& wait, std::string_view operation) {
    constexpr std::size_t first_watch = 4;
    std::array<int, first_watch + 4> fds{};
    fds.fill(-1);
    {
        const DeviceImpl::ControlLock control(device());
        RDMX_TRY(control.check(operation));
        // A revocation may close the first two at any time, but it raises the third before.
        fds[0] = channel->fd;
        fds[1] = control->async_fd();
        fds[2] = device().gone_fd();
    }
    fds[3] = other;
    std::ranges::copy(device().context().platform().watch_fds(), fds.begin() + first_watch);

    RDMX_ASSIGN(const std::uint32_t ready, wait_readable(fds, wait, operation));
    if ((ready >> first_watch) != 0) device().context().check_devices();
    if ((ready & 2U) != 0) device().route_async_events();
    if ((ready & 1U) != 0) {
        RDMX_TRY(channel->read());
        armed = false;
    }
    return (ready & 8U) != 0;
}

bool CompletionQueueImpl::check_health() {
    constexpr std::chrono::milliseconds between_looks{250};
    constexpr int longest_stride = 64;
    // A caller that spins comes here seldom, and one that sleeps between its polls comes every time.
    const std::chrono::nanoseconds now = coarse_time();
    const bool spinning = std::exchange(last_call_, now) == now;
    stride_ = static_cast<std::uint8_t>(spinning ? std::min(2 * stride_, longest_stride) : 1);
    if (now - last_look_ >= between_looks) {
        last_look_ = now;
        device().context().check_devices();
        device().route_async_events();
    }
    const bool healthy = !failed && !device().removed();
    lane.polls_until_check = healthy ? stride_ : 1;
    return healthy;
}

void CompletionQueueImpl::count_drains() noexcept {
    const UseLock use(*this);
    if (uncounted_.call != nullptr) return;
    uncounted_ = {std::exchange(lane.call, &poll_and_count), std::exchange(lane.queue, this)};
}

int CompletionQueueImpl::poll_and_count(void* self, int room, detail::RawCompletion* completions) {
    auto& state = *static_cast<CompletionQueueImpl*>(self);
    const int count = state.uncounted_.call(state.uncounted_.queue, room, completions);
    if (count >= 0 && count < room) state.drains_.store(state.drains() + 1, std::memory_order_release);
    return count;
}

std::uint64_t CompletionQueueImpl::on_event(AsyncEvent& event) noexcept {
    const bool fails_now = event.kind == AsyncEventKind::completion_queue_error && !failed.exchange(true);
    if (fails_now && channel) channel->add_failure(*this);
    return 0;
}

void CompletionQueueImpl::on_backing_lost() noexcept {
    if (channel) channel->drop_failure(*this);
}

Result<CompletionQueue> Device::create_completion_queue(const CompletionQueueOptions& options) const {
    constexpr std::string_view operation = "create a completion queue";
    RDMX_ASSIGN(const auto device, Internal::use<DeviceImpl>(*this, operation));
    RDMX_TRY(check_queue_options(operation, *device, options));
    std::shared_ptr<CompletionChannelImpl> channel;
    if (options.channel != nullptr) {
        RDMX_ASSIGN(channel, use_on<CompletionChannelImpl>(*device, *options.channel, operation, "channel"));
    } else if (!options.polled_only) {
        RDMX_ASSIGN(channel, CompletionChannelImpl::open(*device, nullptr));
    }

    const DeviceImpl::ControlLock control(*device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_completion_queue(
        options.capacity, channel ? &channel->backing<provider::CompletionChannel>() : nullptr, options.vector);
    if (!backing && channel && backing.error().code() == Errc::not_supported) {
        // Some EFA devices cannot notify. The queue's own channel was never asked for, so it does without.
        auto polled = control->create_completion_queue(options.capacity, nullptr, options.vector);
        if (polled && options.channel == nullptr) {
            return CompletionQueueImpl::handle(
                Resource::create<CompletionQueueImpl>(control, *device, {}, std::move(*polled), nullptr));
        }
        if (polled && (*polled)->destroy()) {
            return explained(
                backing.error(), Errc::not_supported, operation,
                concat(quote(device->name()), " cannot notify of completions; leave out the channel, and poll()"));
        }
    }
    if (!backing) return creation_error(operation, *device, backing.error());
    return CompletionQueueImpl::handle(
        Resource::create<CompletionQueueImpl>(control, *device, {channel}, std::move(*backing), channel));
}

Result<CompletionQueue> Device::adopt(ibv_cq* native) const {
    constexpr std::string_view operation = "adopt a completion queue";
    RDMX_ASSIGN(const auto device, Internal::use<DeviceImpl>(*this, operation));
    const DeviceImpl::ControlLock control(*device);
    RDMX_ASSIGN(auto* const library, device->expose_for(control, native, operation));
    RDMX_ASSIGN(auto backing, library->adopt_completion_queue(native));
    return CompletionQueueImpl::handle(
        Resource::create<CompletionQueueImpl>(control, *device, {}, std::move(backing), nullptr));
}

Result<std::span<Completion>> CompletionQueue::wait(std::span<Completion> space, const Wait& wait) {
    return CompletionQueueImpl::wait_beside(*this, -1, space, wait);
}

Result<std::span<Completion>> CompletionQueueImpl::wait_beside(CompletionQueue& queue, int other,
                                                               std::span<Completion> space, const Wait& wait) {
    constexpr std::string_view operation = "wait for a completion";
    RDMX_ASSIGN(const auto state, Internal::use<CompletionQueueImpl>(queue, operation));
    if (space.empty()) return Error(Errc::invalid_argument, operation, "there is no space for one");
    if (!state->channel) return polled_only_error(operation);
    if (state->channel->poller) {
        return Error(Errc::invalid_state, operation,
                     "the queue shares a CompletionChannel; arm() it, and wait with that channel's next()");
    }
    // Under steady traffic the wait never sleeps, and must still notice a removal.
    if (++state->waits == 0) state->device().context().check_devices();

    for (;;) {
        RDMX_ASSIGN(const std::span<Completion> done, queue.poll(space));
        if (!done.empty()) return done;
        if (state->failed) return queue.poll_failure();
        if (state->armed) {
            const Result<bool> other_ready = state->sleep(other, wait, operation);
            if (!other_ready) return with_datagram_advice(*state, other_ready.error());
            if (*other_ready) return done;
        } else {
            RDMX_TRY(state->arm(NotifyOn::any));
            state->armed = true;
        }
    }
}

Result<> CompletionQueue::arm(NotifyOn what) {
    RDMX_ASSIGN(const auto state, Internal::use<CompletionQueueImpl>(*this, "arm a completion queue"));
    if (state->failed) return poll_failure();
    state->armed = false;
    return state->arm(what);
}

std::uint32_t CompletionQueue::capacity() const noexcept {
    const auto* state = Internal::peek<CompletionQueueImpl>(*this);
    return state != nullptr ? state->capacity.load() : 0;
}

Result<> CompletionQueue::resize(std::uint32_t capacity) {
    constexpr std::string_view operation = "resize a completion queue";
    RDMX_ASSIGN(const auto state, Internal::use<CompletionQueueImpl>(*this, operation));
    const Resource::UseLock use(*state);
    RDMX_TRY(use.check(operation));
    const DeviceImpl& device = state->device();
    if (!device.capabilities().resize_completion_queue)
        return lacks(operation, device, "resizing of completion queues");
    RDMX_TRY(check_queue_options(operation, device, {.capacity = capacity}));
    auto& backing = state->backing<provider::CompletionQueue>();
    if (const auto done = backing.resize(capacity); !done) return resize_error(operation, device, done.error());
    state->capacity = backing.capacity;
    return {};
}

Result<std::optional<AsyncEvent>> CompletionQueue::try_next_event() { return next_event_of(*this); }

Result<> CompletionQueue::destroy() { return destroy_handle(*this, "destroy a completion queue"); }

Result<ibv_cq*> CompletionQueue::native() const { return native_of<ibv_cq>(*this); }

bool CompletionQueue::has_failed() const { return !Internal::peek<CompletionQueueImpl>(*this)->check_health(); }

Error CompletionQueue::poll_failure() const {
    constexpr std::string_view operation = "poll a completion queue";
    RDMX_ASSIGN(const auto state, Internal::use<CompletionQueueImpl>(*this, operation));
    RDMX_TRY(state->device().check(operation));
    if (!state->failed) state->device().route_async_events();
    if (!state->failed) return {Errc::system_error, operation, "the device's provider failed it; see `dmesg`"};
    return {Errc::invalid_state, operation,
            concat("it has failed, most likely by overrunning its capacity of ", state->capacity.load(),
                   "; give it room for every request that can be outstanding")};
}

}  // namespace rdmx
