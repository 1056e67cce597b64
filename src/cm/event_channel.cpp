#include <rdmx/cm/event_channel.hpp>

#include <cerrno>

#include "cm/channel_impl.hpp"
#include "cm/id_impl.hpp"

namespace rdmx::cm {
namespace {

constexpr std::string_view waiting_for_events = "wait for a connection event";

Result<IdKind> kind_of(std::string_view operation, PortSpace space, const IdOptions& options) {
    const bool datagram = space == PortSpace::udp || space == PortSpace::ipoib;
    const QueuePairType usual = datagram ? QueuePairType::datagram : QueuePairType::reliable;
    const QueuePairType type = options.type.value_or(usual);
    if (type == usual || space == PortSpace::ib) return IdKind{space, type, options.manual};
    return Error(Errc::invalid_argument, operation,
                 concat("this port space is for ", to_string(usual), " queue pairs; for ", to_string(type),
                        " use PortSpace::ib"),
                 {.system_errno = EINVAL});
}

Result<Event> deliver_until(ChannelImpl& state, bool pull, const Wait& wait) {
    return wait_for(state.poller->epoll().fd(), wait, waiting_for_events, [&] {
        std::size_t count = 0;
        auto event = state.deliver(pull, count);
        if (event && !*event && check_wait(wait, {})) state.expect_wait();
        return event;
    });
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
    auto kernel = KernelId::create(state->file, kind, static_cast<std::uint64_t>(key));
    if (!kernel) return during(operation, kernel.error());
    auto id = std::make_shared<IdImpl>(state, key, kind, std::move(*kernel));
    const ChannelImpl::Lock lock(state);
    state->add(id);
    return Internal::wrap<Id>(std::move(id));
}

int EventChannel::fd() const noexcept {
    auto* const state = Internal::peek<ChannelImpl>(*this);
    return state != nullptr ? state->watch_fd() : -1;
}

Result<std::size_t> EventChannel::dispatch() {
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, "dispatch connection events"));
    std::size_t count = 0;
    RDMX_TRY(state->deliver(false, count));
    return count;
}

// A handler may destroy this handle, so the loops below use only their own reference.

Result<> EventChannel::run(const Wait& wait) {
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, waiting_for_events));
    const auto ended = deliver_until(*state, false, wait);
    if (ended.error().code() == Errc::cancelled) return {};
    return ended.error();
}

Result<Event> EventChannel::next(const Wait& wait) {
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, waiting_for_events));
    return deliver_until(*state, true, wait);
}

Result<std::optional<Event>> EventChannel::try_next() {
    RDMX_ASSIGN(const auto state, Internal::use<ChannelImpl>(*this, "take a connection event"));
    std::size_t count = 0;
    return state->deliver(true, count);
}

}  // namespace rdmx::cm
