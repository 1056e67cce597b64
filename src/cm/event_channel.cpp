#include <rdmx/cm/event_channel.hpp>

#include <array>
#include <cerrno>

#include "cm/managed_id.hpp"
#include "verbs/completion_impls.hpp"

namespace rdmx::cm {
namespace {

constexpr std::string_view waiting_for_events = "wait for a connection event";

Result<IdKind> kind_of(std::string_view operation, PortSpace space, const IdOptions& options) {
    const bool datagram = space == PortSpace::udp || space == PortSpace::ipoib;
    const QueuePairType usual = datagram ? QueuePairType::datagram : QueuePairType::reliable;
    const QueuePairType type = options.type.value_or(usual);
    if (type == usual || space == PortSpace::ib) return IdKind{space, type};
    return Error(Errc::invalid_argument, operation,
                 concat("this port space is for ", to_string(usual), " queue pairs; for ", to_string(type),
                        " use PortSpace::ib"),
                 {.system_errno = EINVAL});
}

/// Fails if the event means that its id has failed or closed.
Result<> check_not_final(const Event& event, std::string_view operation) {
    if (const auto* failed = event.get_if<AddressError>()) return failed->error;
    if (const auto* failed = event.get_if<RouteError>()) return failed->error;
    if (const auto* failed = event.get_if<MulticastError>()) return failed->error;
    if (const auto* failed = event.get_if<ServiceError>()) return failed->error;
    if (event.is<DeviceRemoved>()) return Error(Errc::device_removed, operation, "an id's device has been removed");
    const auto* closed = event.get_if<Closed>();
    if (closed == nullptr) return {};
    RDMX_TRY(closed->reason);
    return Error(Errc::disconnected, operation, "an id has disconnected, or has finished its look-up");
}

}  // namespace

using detail::Internal;

Result<EventChannel> EventChannel::create(const Context& context) {
    RDMX_ASSIGN(auto shared, Internal::use<ContextImpl>(context, "create an event channel"));
    RDMX_ASSIGN(auto state, ChannelImpl::create(std::move(shared)));
    return Internal::wrap<EventChannel>(std::move(state));
}

Result<Id> EventChannel::create_id(PortSpace space, const IdOptions& options) const {
    constexpr std::string_view operation = "create an id";
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, operation));
    const IdKey key{state->context->next_serial()};
    RDMX_ASSIGN(const IdKind kind, kind_of(operation, space, options));
    const auto raw = kind.create(*state->file, key);
    if (!raw) return during(operation, raw.error());
    const ChannelImpl::Lock lock(*state);
    if (options.manual) return Internal::wrap<Id>(std::make_shared<IdImpl>(*state, key, kind, *raw));
    return Internal::wrap<Id>(std::allocate_shared<ManagedId>(Recycling<ManagedId>(), *state, key, kind, *raw));
}

int EventChannel::fd() const noexcept {
    auto* const state = Internal::peek<ChannelImpl>(*this);
    return state != nullptr ? state->watch_fd() : -1;
}

Result<std::size_t> EventChannel::dispatch() {
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, "dispatch connection events"));
    ChannelImpl::Delivery delivery;
    RDMX_TRY(state->deliver(delivery));
    return delivery.count;
}

Result<> EventChannel::run(const Wait& wait) {
    auto* const channel = Internal::usable<ChannelImpl>(*this);
    const auto ended =
        channel != nullptr ? channel->deliver_until(false, wait) : Internal::unusable(*this, waiting_for_events);
    if (ended.error().code() == Errc::cancelled) return {};
    return ended.error();
}

Result<Event> EventChannel::next(const Wait& wait) {
    auto* const channel = Internal::usable<ChannelImpl>(*this);
    return channel != nullptr ? channel->deliver_until(true, wait) : Internal::unusable(*this, waiting_for_events);
}

Result<std::optional<Event>> EventChannel::try_next() {
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, "take a connection event"));
    ChannelImpl::Delivery delivery{.pull = true};
    RDMX_TRY(state->deliver(delivery));
    return std::move(delivery.event);
}

Result<Event> EventChannel::expect_kind(EventKind kind, const Wait& wait) {
    for (;;) {
        RDMX_ASSIGN(Event event, next(wait));
        if (event.kind() == kind) return event;
        RDMX_TRY(check_not_final(event, waiting_for_events));
    }
}

Result<Completion> EventChannel::expect(CompletionQueue& completions, const Wait& wait) {
    constexpr std::string_view operation = "wait for a completion";
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, operation));
    std::array<Completion, 1> space;
    // The queue is polled between reading events and delivering them, so that no end overtakes a completion.
    for (bool has_read = false;;) {
        RDMX_ASSIGN(const auto done,
                    has_read ? completions.poll(space)
                             : CompletionQueueImpl::wait_beside(completions, state->watch_fd(), space, wait));
        if (!done.empty()) {
            if (done.front().status() == CompletionStatus::flushed) continue;
            RDMX_TRY(done.front().result());
            return done.front();
        }
        if (std::exchange(has_read, !has_read)) {
            RDMX_ASSIGN(const std::optional<Event> event, state->pull_read());
            if (event) RDMX_TRY(check_not_final(*event, operation));
        } else {
            RDMX_TRY(state->read());
        }
    }
}

}  // namespace rdmx::cm
