#include <rdmx/cm/id.hpp>

#include <rdmx/cm/connect_request.hpp>
#include <rdmx/cm/event_channel.hpp>

#include "cm/id_impl.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {
namespace {

using detail::Internal;

/// Calls `action` on the id's state, under its channel's lock.
template <class Action>
auto with_id(const Id& id, std::string_view operation, Action action) -> decltype(action(std::declval<IdImpl&>())) {
    RDMX_ASSIGN(const auto state, Internal::use<IdImpl>(id, operation));
    const ChannelImpl::Lock lock(*state);
    return action(*state);
}

Result<> set_id_option(const Id& id, std::string_view operation, std::uint32_t name, std::uint8_t value) {
    return with_id(id, operation, [&](IdImpl& state) { return state.set_option(operation, {name, value}); });
}

Result<Location> device_location(const Id& id) {
    constexpr std::string_view operation = "find an id's device";
    return with_id(id, operation, [&](IdImpl& state) { return state.locate_device(operation); });
}

Result<Address> address_of(const Id& id, std::string_view operation, Address Location::* which) {
    RDMX_ASSIGN(const Location location,
                with_id(id, operation, [&](IdImpl& state) { return state.locate(operation); }));
    if ((location.*which).family() != AddressFamily::none) return location.*which;
    return Error(Errc::invalid_state, operation, "the id has none yet; bind or resolve it first");
}

Result<> check_unanswered(const Id& id, std::string_view operation) {
    if (id) return {};
    return Error(Errc::invalid_state, operation, "the request has been answered already, or moved from");
}

}  // namespace

Result<Location> location_of(const Id& id) {
    constexpr std::string_view operation = "get an id's addresses";
    return with_id(id, operation, [&](IdImpl& state) { return state.locate(operation); });
}

void Id::set_handler(EventKind kind, std::unique_ptr<detail::EventHandler> handler) {
    static_cast<void>(with_id(*this, "set a handler", [&](IdImpl& state) {
        state.set_handler(kind, std::move(handler));
        return Result<>();
    }));
}

Result<> Id::set_type_of_service(std::uint8_t value) {
    return set_id_option(*this, "set the type of service", RDMA_OPTION_ID_TOS, value);
}

Result<> Id::set_reuse_address(bool enable) {
    return set_id_option(*this, "set address reuse", RDMA_OPTION_ID_REUSEADDR, enable ? 1 : 0);
}

Result<> Id::set_ipv6_only(bool enable) {
    return set_id_option(*this, "restrict the address family", RDMA_OPTION_ID_AFONLY, enable ? 1 : 0);
}

Result<> Id::set_ack_timeout(std::chrono::nanoseconds timeout) {
    return set_id_option(*this, "set the acknowledgement timeout", RDMA_OPTION_ID_ACK_TIMEOUT,
                         wire::encode_ack_timeout(timeout));
}

Result<> Id::bind(const Address& address) {
    return with_id(*this, "bind", [&](IdImpl& state) { return state.bind(address); });
}

Result<> Id::listen(const ListenOptions& options) {
    return with_id(*this, "listen", [&](IdImpl& state) { return state.listen(options); });
}

Result<> Id::listen(const Address& address, const ListenOptions& options) {
    return with_id(*this, "listen", [&](IdImpl& state) { return state.listen_at(address, options); });
}

Result<> Id::resolve_address(const Address& peer, const ResolveOptions& options) {
    return with_id(*this, "resolve an address", [&](IdImpl& state) { return state.resolve_address(peer, options); });
}

Result<> Id::resolve_address(std::string_view peer, const ResolveOptions& options) {
    return with_id(*this, "resolve an address", [&](IdImpl& state) { return state.resolve_name(peer, options); });
}

Result<> Id::resolve_route(std::chrono::milliseconds timeout) {
    return with_id(*this, "resolve a route", [&](IdImpl& state) { return state.resolve_route(timeout); });
}

Result<> Id::set_path(const PathRecord& path) {
    return with_id(*this, "set a path", [&](IdImpl& state) { return state.set_path(path); });
}

Result<std::vector<PathRecord>> Id::paths() const {
    return with_id(*this, "get paths", [](IdImpl& state) { return state.paths(); });
}

Result<> Id::join(const Address& group, QueuePair& queue_pair, const JoinOptions& options) {
    RDMX_ASSIGN(const auto own, Internal::use<QueuePairImpl>(queue_pair, "join a group"));
    return with_id(*this, "join a group", [&](IdImpl& state) { return state.join(group, own, options); });
}

Result<> Id::join(const Address& group, const JoinOptions& options) {
    return with_id(*this, "join a group", [&](IdImpl& state) { return state.join(group, nullptr, options); });
}

Result<> Id::leave(const Address& group) {
    return with_id(*this, "leave a group", [&](IdImpl& state) { return state.leave(group); });
}

Result<> Id::connect(QueuePair& queue_pair, const HandshakeOptions& options) {
    RDMX_ASSIGN(const auto own, Internal::use<QueuePairImpl>(queue_pair, "connect"));
    return with_id(*this, "connect", [&](IdImpl& state) { return state.connect(own, {}, options); });
}

Result<> Id::connect(ExternalQueuePair queue_pair, const HandshakeOptions& options) {
    return with_id(*this, "connect", [&](IdImpl& state) { return state.connect(nullptr, queue_pair, options); });
}

Result<QueuePairAttributes> Id::queue_pair_attributes(QueuePairState state) const {
    return with_id(*this, "get queue pair attributes", [&](IdImpl& id) { return id.queue_pair_attributes(state); });
}

Result<> Id::establish() {
    return with_id(*this, "establish", [](IdImpl& state) { return state.establish(); });
}

Result<> Id::notify_established() {
    return with_id(*this, "notify of establishment", [](IdImpl& state) { return state.notify_established(); });
}

Result<> Id::disconnect(std::chrono::milliseconds timeout) {
    return with_id(*this, "disconnect", [&](IdImpl& state) { return state.disconnect(timeout); });
}

Result<> Id::accept(ExternalQueuePair queue_pair, const HandshakeOptions& options) {
    return with_id(*this, "accept", [&](IdImpl& state) { return state.accept(nullptr, queue_pair, options); });
}

Result<> Id::reject(std::span<const std::byte> private_data, RejectReason reason) {
    return with_id(*this, "reject", [&](IdImpl& state) { return state.reject(private_data, reason); });
}

Result<> Id::migrate(EventChannel& channel) {
    constexpr std::string_view operation = "migrate an id";
    RDMX_ASSIGN(const auto state, Internal::use<IdImpl>(*this, operation));
    RDMX_ASSIGN(const auto target, Internal::use<ChannelImpl>(channel, operation));
    if (target->context.get() != &state->context()) {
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
    RDMX_ASSIGN(auto device, with_id(*this, operation, [&](IdImpl& state) { return state.open_device(operation); }));
    return Internal::wrap<Device>(std::move(device));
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
    return with_id(*this, operation, [&](IdImpl& state) { return state.private_data_limits(operation); });
}

Result<Id> ConnectRequest::accept(QueuePair& queue_pair, const HandshakeOptions& options) {
    RDMX_TRY(check_unanswered(id_, "accept"));
    RDMX_ASSIGN(const auto own, Internal::use<QueuePairImpl>(queue_pair, "accept"));
    RDMX_TRY(with_id(id_, "accept", [&](IdImpl& state) { return state.accept(own, {}, options); }));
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
