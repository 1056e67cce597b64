#include <rdmx/mad/agent.hpp>

#include "mad/agent_impl.hpp"
#include "verbs/refusals.hpp"
#include "verbs/routing.hpp"

namespace rdmx::mad {
namespace {

void log_datagram(const AgentImpl& agent, std::string_view verb, const Header& header, std::size_t size) {
    const Logger& logger = agent.device->context().logger();
    if (!logger.enabled(LogLevel::trace)) return;
    logger.log(LogLevel::trace, agent.device->name(), ": agent ", agent.registration.plain, ' ', verb,
               " class=", hex(static_cast<std::uint8_t>(header.management_class)),
               " method=", hex(static_cast<std::uint8_t>(header.method)), " attribute=", hex(header.attribute_id),
               " status=", hex(header.status), " transaction=", hex(header.transaction_id), " bytes=", size);
}

}  // namespace

using detail::Internal;

Result<Agent> Agent::create(const Device& device, const AgentOptions& options) {
    constexpr std::string_view operation = "create a management agent";
    auto state = std::make_shared<AgentImpl>();
    RDMX_ASSIGN(state->device, Internal::use<DeviceImpl>(device, operation));
    RDMX_TRY(state->device->check(operation));
    RDMX_TRY(state->device->check_port(operation, options.port));
    if (state->device->is_iwarp()) return Error(Errc::not_supported, operation, "iWARP has no management datagrams");
    ContextImpl& context = state->device->context();
    state->port = options.port;
    RDMX_ASSIGN(state->file, context.platform().open_mad(state->device->record(), options.port));
    const Result<Registration> registration = register_agent(*state->file, options);
    if (!registration) return attributed(*state->device, registration.error());
    state->registration = *registration;
    RDMX_ASSIGN(state->poller, ChannelPoller::create(context, ChannelPoller::Interest::none));
    RDMX_TRY(state->poller->epoll().add(state->file->fd(), ChannelPoller::first_own_bit));
    RDMX_TRY(state->device->attach(state->poller));
    return Internal::wrap<Agent>(std::move(state));
}

Result<Peer> Agent::peer(const Gid& gid, std::uint16_t lid) const {
    const std::string operation = concat("find the route to ", gid.to_string());
    RDMX_ASSIGN(const auto state, Internal::use<AgentImpl>(*this, operation));
    RDMX_ASSIGN(const PortInfo port, state->device->port(state->port));
    if (port.transport == Transport::infiniband && lid == 0) {
        return Error(Errc::invalid_argument, operation, "InfiniBand needs the peer's LID; query_paths() finds it");
    }
    RDMX_ASSIGN(const auto gids, state->device->gids(state->port));
    RDMX_ASSIGN(const GidEntry source, choose_gid(operation, state->device.get(), gids, std::nullopt, gid));
    return Peer{.route = route_to(port, source, {.gid = gid, .lid = lid})};
}

Result<> Agent::send(const Peer& peer, const Header& header, std::span<const std::byte> data,
                     const SendOptions& options) {
    constexpr std::string_view operation = "send a management datagram";
    RDMX_ASSIGN(const auto state, Internal::use<AgentImpl>(*this, operation));
    RDMX_TRY(state->device->check(operation));
    log_datagram(*state, "sends", header, data.size());
    const Result<> sent = write_datagram(*state->file, state->registration, peer, header, data, options);
    return sent ? sent : attributed(*state->device, sent.error());
}

int Agent::fd() const noexcept {
    const auto* state = Internal::peek<AgentImpl>(*this);
    return state != nullptr ? state->poller->epoll().fd() : -1;
}

Result<Message> Agent::next(const Wait& wait) {
    return wait_for(fd(), wait, "wait for a management datagram", [this] { return try_next(); });
}

Result<std::optional<Message>> Agent::try_next() {
    constexpr std::string_view operation = "receive a management datagram";
    RDMX_ASSIGN(const auto state, Internal::use<AgentImpl>(*this, operation));
    state->poller->service(state->device->context());
    RDMX_TRY(state->device->check(operation));
    auto message = read_datagram(*state->file, state->port);
    // This file can hear of a removal before the device's node goes, and the caller may never wait again.
    if (!message && message.error().code() == Errc::device_removed) state->device->revoke();
    if (message && *message)
        log_datagram(*state, (*message)->timed_out ? "got no answer to" : "received", (*message)->header,
                     (*message)->data.size());
    return message;
}

}  // namespace rdmx::mad
