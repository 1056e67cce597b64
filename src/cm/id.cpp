#include <rdmx/cm/id.hpp>

#include <rdmx/cm/connect_request.hpp>
#include <rdmx/cm/event_channel.hpp>

#include "base/resolver.hpp"
#include "cm/id_impl.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {
namespace {

using detail::Internal;

/// Calls `action` on the id, under its channel's lock. The handle keeps the id alive until that is released.
template <class Action>
auto with_id(const Id& id, std::string_view operation, Action action) -> decltype(action(std::declval<IdImpl&>())) {
    IdImpl* const state = Internal::usable<IdImpl>(id);
    if (state == nullptr) return Internal::unusable(id, operation);
    const ChannelImpl::Lock lock(*state);
    return action(*state);
}

template <class Method, class... Arguments>
auto call(const Id& id, std::string_view operation, Method method, const Arguments&... arguments) {
    return with_id(id, operation, [&](IdImpl& state) { return (state.*method)(arguments...); });
}

/// For a command that has no bearing on the id's state.
template <class Command>
Result<> on_raw(const Id& id, std::string_view operation, Command command) {
    return with_id(id, operation, [&](IdImpl& state) -> Result<> {
        if (!state.raw) return Error(Errc::invalid_state, operation, "the id's connection has been abandoned");
        state.uses_newest_commands = true;
        const Result<> sent = command(*state.raw);
        return sent ? sent : during(operation, sent.error());
    });
}

Result<> set_id_option(const Id& id, std::string_view operation, IdOption name, std::uint8_t value) {
    return call(id, operation, &IdImpl::set_option, operation, name, value);
}

Result<Location> device_location(const Id& id) {
    constexpr std::string_view operation = "find an id's device";
    return with_id(id, operation, [&](IdImpl& state) -> Result<Location> {
        RDMX_TRY(state.locate_device(operation));
        return *state.location;
    });
}

Result<Address> address_of(const Id& id, std::string_view operation, Address Location::* which) {
    return with_id(id, operation, [&](IdImpl& state) -> Result<Address> {
        RDMX_TRY(state.locate(operation));
        if (const Address& address = *state.location.*which; address.family() != AddressFamily::none) return address;
        return Error(Errc::invalid_state, operation, "the id has none yet; bind or resolve it first");
    });
}

Result<> check_unanswered(const Id& id, std::string_view operation) {
    if (id) return {};
    return Error(Errc::invalid_state, operation, "the request has been answered already, or moved from");
}

}  // namespace

void Id::set_handler(EventKind kind, std::unique_ptr<detail::EventHandler> handler) {
    static_cast<void>(with_id(*this, "set a handler", [&](IdImpl& state) {
        state.set_handler(kind, std::move(handler));
        return Result<>();
    }));
}

Result<> Id::set_type_of_service(std::uint8_t value) {
    return set_id_option(*this, "set the type of service", IdOption::type_of_service, value);
}

Result<> Id::set_reuse_address(bool enable) {
    return set_id_option(*this, "set address reuse", IdOption::reuse_address, enable ? 1 : 0);
}

Result<> Id::set_ipv6_only(bool enable) {
    return set_id_option(*this, "restrict the address family", IdOption::ipv6_only, enable ? 1 : 0);
}

Result<> Id::set_ack_timeout(std::chrono::nanoseconds timeout) {
    return set_id_option(*this, "set the acknowledgement timeout", IdOption::ack_timeout,
                         wire::encode_ack_timeout(timeout));
}

Result<> Id::bind(const Address& address) { return call(*this, "bind", &IdImpl::bind, address); }

Result<> Id::listen(const ListenOptions& options) {
    return call(*this, "listen", &IdImpl::listen, std::nullopt, options);
}

Result<> Id::listen(const Address& address, const ListenOptions& options) {
    return call(*this, "listen", &IdImpl::listen, address, options);
}

Result<> Id::resolve_address(const Address& peer, const ResolveOptions& options) {
    return call(*this, "resolve an address", &IdImpl::resolve_address, peer, options);
}

Result<> Id::resolve_address(std::string_view peer, const ResolveOptions& options) {
    RDMX_ASSIGN(const auto numeric, numeric_address(peer));
    if (numeric) return resolve_address(*numeric, options);
    return call(*this, "resolve an address", &IdImpl::resolve_name, peer, options);
}

Result<> Id::resolve_route(std::chrono::milliseconds timeout) {
    return call(*this, "resolve a route", &IdImpl::resolve_route, timeout);
}

Result<> Id::post_event(std::uint64_t value, std::int32_t status) {
    return on_raw(*this, "post an event", [&](const RawId& raw) {
        return raw.write_event(static_cast<std::uint32_t>(abi::cm::EventNumber::user), status, value);
    });
}

Result<> Id::query_services(const ServiceQuery& query) {
    return on_raw(*this, "find a service", [&](const RawId& raw) { return raw.resolve_service(query.id, query.name); });
}

Result<> Id::set_path(const PathRecord& path) { return call(*this, "set a path", &IdImpl::set_path, path); }

Result<std::vector<PathRecord>> Id::paths() const { return call(*this, "get paths", &IdImpl::paths); }

Result<> Id::join(const Address& group, QueuePair& queue_pair, const JoinOptions& options) {
    RDMX_ASSIGN(const auto own, Internal::use<QueuePairImpl>(queue_pair, "join a group"));
    return call(*this, "join a group", &IdImpl::join, group, own, options);
}

Result<> Id::join(const Address& group, const JoinOptions& options) {
    return call(*this, "join a group", &IdImpl::join, group, nullptr, options);
}

Result<> Id::leave(const Address& group) { return call(*this, "leave a group", &IdImpl::leave, group); }

Result<> Id::connect(QueuePair& queue_pair, const HandshakeOptions& options) {
    RDMX_ASSIGN(const auto own, Internal::use<QueuePairImpl>(queue_pair, "connect"));
    return call(*this, "connect", &IdImpl::connect, own, ExternalQueuePair{}, options);
}

Result<> Id::connect(ExternalQueuePair queue_pair, const HandshakeOptions& options) {
    return call(*this, "connect", &IdImpl::connect, nullptr, queue_pair, options);
}

Result<QueuePairAttributes> Id::queue_pair_attributes(QueuePairState state) const {
    return call(*this, "get queue pair attributes", &IdImpl::queue_pair_attributes, state);
}

Result<> Id::establish() { return call(*this, "establish", &IdImpl::establish); }

Result<> Id::notify_established() { return call(*this, "notify of establishment", &IdImpl::notify_established); }

Result<> Id::disconnect(std::chrono::milliseconds timeout) {
    return call(*this, "disconnect", &IdImpl::disconnect, timeout);
}

Result<> Id::accept(ExternalQueuePair queue_pair, const HandshakeOptions& options) {
    return call(*this, "accept", &IdImpl::accept, nullptr, queue_pair, options);
}

Result<> Id::reject(std::span<const std::byte> private_data, RejectReason reason) {
    return call(*this, "reject", &IdImpl::reject, private_data, reason);
}

Result<> Id::migrate(EventChannel& channel) {
    constexpr std::string_view operation = "migrate an id";
    RDMX_ASSIGN(const auto state, Internal::use<IdImpl>(*this, operation));
    RDMX_ASSIGN(const auto target, Internal::use<ChannelImpl>(channel, operation));
    if (target->context.get() != &state->context) {
        return Error(Errc::invalid_argument, operation, "the channel belongs to another Context");
    }
    return target->receive(*state);
}

IdKey Id::key() const noexcept {
    const auto* state = Internal::peek<IdImpl>(*this);
    return state != nullptr ? state->key : IdKey{};
}

Result<Address> Id::local_address() const { return address_of(*this, "get an id's local address", &Location::local); }

Result<Address> Id::peer_address() const { return address_of(*this, "get an id's peer address", &Location::peer); }

Result<Device> Id::device() const {
    constexpr std::string_view operation = "open an id's device";
    return with_id(*this, operation, [&](IdImpl& state) -> Result<Device> {
        RDMX_TRY(state.open_device(operation));
        return Internal::wrap<Device>(state.device);
    });
}

Result<DeviceInfo> Id::device_info() const {
    RDMX_ASSIGN(const Location location, device_location(*this));
    return location.device->info;
}

Result<std::uint8_t> Id::device_port() const {
    RDMX_ASSIGN(const Location location, device_location(*this));
    return location.port;
}

Result<PrivateDataLimits> Id::private_data_limits() const {
    constexpr std::string_view operation = "get the private data limits";
    return call(*this, operation, &IdImpl::private_data_limits, operation);
}

Result<Id> ConnectRequest::accept(QueuePair& queue_pair, const HandshakeOptions& options) {
    RDMX_TRY(check_unanswered(id_, "accept"));
    RDMX_ASSIGN(const auto own, Internal::use<QueuePairImpl>(queue_pair, "accept"));
    RDMX_TRY(call(id_, "accept", &IdImpl::accept, own, ExternalQueuePair{}, options));
    return std::move(id_);
}

Result<Id> ConnectRequest::accept(ExternalQueuePair queue_pair, const HandshakeOptions& options) {
    RDMX_TRY(check_unanswered(id_, "accept"));
    RDMX_TRY(id_.accept(queue_pair, options));
    return std::move(id_);
}

Result<> ConnectRequest::reject(std::span<const std::byte> private_data, RejectReason reason) {
    RDMX_TRY(check_unanswered(id_, "reject"));
    RDMX_TRY(id_.reject(private_data, reason));
    id_ = {};
    return {};
}

}  // namespace rdmx::cm
