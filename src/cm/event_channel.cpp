#include <rdmx/cm/event_channel.hpp>

#include <cerrno>

#include "cm/managed_id.hpp"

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

}  // namespace rdmx::cm
