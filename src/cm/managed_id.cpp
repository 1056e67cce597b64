#include "cm/managed_id.hpp"

#include <cerrno>

#include "base/host_port.hpp"
#include "base/resolver.hpp"
#include "cm/address_diagnosis.hpp"
#include "cm/event_decoding.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx::cm {
namespace {

constexpr std::string_view resolve_once = "resolve a new or a bound id, once";
constexpr std::string_view route_verb = "resolve the route to";

/// By Phase.
constexpr auto phase_descriptions = std::to_array<std::string_view>(
    {"has no address yet", "is only bound", "is listening", "is still resolving its address",
     "has resolved its address", "is still resolving its route", "has resolved its route",
     "holds an unanswered request", "is connecting", "is waiting for establish()",
     "has accepted, and is waiting for the peer", "is connected", "is disconnecting",
     "has closed, and serves only once"});

}  // namespace

Error ManagedId::out_of_phase(std::string_view operation, std::string_view advice) const {
    if (phase == Phase::removed) {
        return Error(Errc::device_removed, operation, "the id's device has been removed; create a new id");
    }
    return Error(Errc::invalid_state, operation,
                 concat("the id ", phase_descriptions.at(static_cast<std::size_t>(phase)), "; ",
                        phase == Phase::closed ? "create a new one" : advice));
}

void ManagedId::set_timeout(std::chrono::milliseconds timeout) {
    timeout_ = timeout;
    channel().set_deadline(*this, Wait(timeout).deadline());
}

Result<> ManagedId::move_to(std::shared_ptr<ChannelImpl> channel) {
    if (handshake_ == nullptr || !handshake_->blocked_in_connect()) return IdImpl::move_to(std::move(channel));
    return Error(Errc::busy, "migrate an id", "its iWARP connect is in progress; migrate before, or after Established");
}

Result<> ManagedId::locate(std::string_view operation) {
    if (location && phase != Phase::resolving_address) return {};
    if (!raw || phase == Phase::removed) return out_of_phase(operation, "create a new one");
    return IdImpl::locate(operation);
}

Result<> ManagedId::prepare_handshake(std::string_view operation) {
    RDMX_TRY(open_device(operation));
    if (!location) RDMX_TRY(locate(operation));
    if (handshake_ != nullptr) return {};
    if (is_datagram()) {
        handshake_ = &handshakes_.emplace<DatagramHandshake>(*this);
    } else if (device->is_iwarp()) {
        handshake_ = &handshakes_.emplace<IwarpHandshake>(*this);
    } else {
        handshake_ = &handshakes_.emplace<InfinibandHandshake>(*this);
    }
    return {};
}

void ManagedId::abandon() {
    if (const auto own = handshake_ != nullptr ? handshake_->queue_pair() : nullptr) own->flush();
    if (in_handshake()) handshake_->drop_raw_id();
    phase = Phase::closed;
}

Address ManagedId::complete(const Address& address) const noexcept {
    const AddressFamily family = address.family();
    if (family == AddressFamily::ipv6) return unmapped(address);
    if (family != AddressFamily::infiniband || address.service_id() != address.port()) return address;
    return Address::infiniband(address.gid(), static_cast<std::uint64_t>(kind.space) << 16U | address.port(),
                               address.pkey());
}

Result<> ManagedId::check(std::string_view operation, const Address& address, Stage stage) {
    RDMX_TRY(check_address(context, operation, address, stage));
    return kind.space == PortSpace::ipoib ? check_ipoib(context, operation, stage) : Result<>();
}

Result<> ManagedId::renew_raw_id() {
    location.reset();
    if (!stale_raw_id_) return {};
    RDMX_ASSIGN(const RawId fresh, kind.create(*channel().file, key));
    std::exchange(*raw, fresh).destroy();
    stale_raw_id_ = false;
    for (std::size_t name = 0; name < options_.size(); ++name) {
        if (options_[name]) RDMX_TRY(raw->set_option(static_cast<IdOption>(name), *options_[name]));
    }
    return {};
}

Result<> ManagedId::set_option(std::string_view operation, IdOption option, std::uint8_t value) {
    using enum Phase;
    RDMX_TRY(option == IdOption::reuse_address || option == IdOption::ipv6_only
                 ? require(operation, {idle}, "set this before bind(), listen() or resolve_address()")
                 : require(operation, {idle, bound, resolving_address, address_resolved},
                           "set this before listen() or resolve_route()"));
    if (phase == idle) RDMX_TRY(renew_raw_id());
    RDMX_TRY(IdImpl::set_option(operation, option, value));
    options_.at(static_cast<std::size_t>(option)) = value;
    return {};
}

Result<> ManagedId::bind(const Address& address) {
    RDMX_TRY(naming(address, require("bind to", {Phase::idle}, "only a new id can be bound")));
    RDMX_TRY(naming(address, check("bind to", address, Stage::none)));
    RDMX_TRY(renew_raw_id());
    RDMX_TRY(IdImpl::bind(complete(address)));
    phase = Phase::bound;
    return {};
}

Result<> ManagedId::listen(const std::optional<Address>& address, const ListenOptions& options) {
    if (address) RDMX_TRY(bind(*address));
    RDMX_TRY(require("listen", {Phase::idle, Phase::bound}, "only a new or a bound id can listen"));
    RDMX_TRY(check_managed_device(context, "listen"));
    RDMX_TRY(renew_raw_id());
    const Result<> listening = IdImpl::listen(std::nullopt, options);
    if (listening) phase = Phase::listening;
    if (listening || !address) return listening;
    // The id is unbound again. It is renewed at once if that can be done, so that the port is not held meanwhile.
    phase = Phase::idle;
    stale_raw_id_ = true;
    static_cast<void>(renew_raw_id());
    return listening;
}

Result<> ManagedId::resolve_address(const Address& to, const ResolveOptions& options) {
    RDMX_TRY(naming(to, require("resolve", {Phase::idle, Phase::bound}, resolve_once)));
    before_resolving_ = phase;
    RDMX_TRY(send_resolve(to, options));
    phase = Phase::resolving_address;
    return {};
}

Result<> ManagedId::send_resolve(const Address& to, const ResolveOptions& options) {
    constexpr Stage stage = Stage::resolve_address;
    RDMX_TRY(naming(to, check("resolve", to, stage)));
    if (options.source.family() != AddressFamily::none) {
        const std::string operation = concat("resolve ", to.to_string(), " from ", options.source.to_string());
        RDMX_TRY(check_address(context, operation, options.source, stage));
        if (unmapped(options.source).family() != unmapped(to).family()) {
            return Error(Errc::invalid_argument, operation, "the source is of another address family",
                         {.stage = stage});
        }
    }
    RDMX_TRY(renew_raw_id());
    // Even a failed attempt binds the id, to this peer's family.
    stale_raw_id_ = before_resolving_ == Phase::idle;
    source_ = options.source;
    RDMX_TRY(IdImpl::resolve_address(complete(to), {complete(options.source), options.timeout}));
    peer = to;
    return {};
}

Result<> ManagedId::resolve_name(std::string_view name, const ResolveOptions& options) {
    const std::string operation = concat("resolve ", quote(name));
    RDMX_TRY(require(operation, {Phase::idle, Phase::bound}, resolve_once));
    RDMX_TRY(kernel_timeout(operation, options.timeout));
    by_name_ = std::make_shared<NameResolution>(NameResolution{.options = options, .name = std::string(name)});
    before_resolving_ = std::exchange(phase, Phase::resolving_address);
    set_timeout(options.timeout);
    const auto done = [this, weak = weak_from_this(), asked = by_name_](const Result<std::vector<Address>>& found) {
        const auto alive = weak.lock();
        if (!alive) return;
        const ChannelImpl::Lock lock(*this);
        if (phase != Phase::resolving_address || by_name_ != asked) return;
        channel().set_deadline(*this, never);
        asked->name.clear();
        if (found) asked->remaining.assign(found->rbegin(), found->rend());
        try_next_address(found ? std::nullopt : std::optional(found.error()));
    };
    channel().defer(
        [shared = channel().context, text = by_name_->name, done] { look_up(shared->workers(), text, done); });
    return {};
}

void ManagedId::try_next_address(const std::optional<Error>& failure) {
    // The error that is reported is that of the resolver's first choice.
    std::optional<Error> first = by_name_ && by_name_->failure ? by_name_->failure : failure;
    while (by_name_ && !by_name_->remaining.empty()) {
        const Result<> sent = send_resolve(by_name_->remaining.back(), by_name_->options);
        by_name_->remaining.pop_back();
        by_name_->failure = first;
        if (sent) return;
        if (!first) first = sent.error();
    }
    phase = before_resolving_;
    location.reset();
    by_name_.reset();
    if (first) emit(AddressError{*first});
}

void ManagedId::on_address_event(const KernelEvent& event) {
    if (phase != Phase::resolving_address || (by_name_ && !by_name_->name.empty())) return;
    if (event.number() == abi::cm::EventNumber::addr_error) {
        return try_next_address(resolve_error(context, concat("resolve ", peer.to_string()), source_, event.failure(),
                                              Stage::resolve_address));
    }
    by_name_.reset();
    stale_raw_id_ = false;
    phase = Phase::address_resolved;
    location.reset();
    // A failure comes again when the location is needed.
    if (event.fetched.address) static_cast<void>(set_location(abi::cm::Addresses::decode(event.address.reply())));
    emit(AddressResolved{});
}

Result<> ManagedId::resolve_route(std::chrono::milliseconds timeout) {
    RDMX_TRY(
        naming(peer, require(route_verb, {Phase::address_resolved}, "resolve the route once, after AddressResolved")));
    timeout_ = timeout;
    // Nothing but the event tells of this command, so it can wait for others while that event could not be next anyway.
    if (const auto milliseconds = kernel_timeout({}, timeout); milliseconds && channel().has_undelivered()) {
        channel().commands.push<abi::cm::ResolveRoute>(*this, {raw->number(), *milliseconds});
    } else {
        RDMX_TRY(IdImpl::resolve_route(timeout));
    }
    phase = Phase::resolving_route;
    return {};
}

void ManagedId::on_command_written(std::optional<int> failure) {
    if (phase != Phase::resolving_route) return handshake_->on_command_written(failure);
    if (!failure) return;
    // A failure changes nothing, so the command can be written again to learn its errno.
    const Result<> again = *failure == 0 ? IdImpl::resolve_route(timeout_)
                                         : naming<void>(peer, route_command_error(context, route_verb, peer, *failure));
    if (!again) on_route_event(again);
}

void ManagedId::on_route_event(const Result<>& outcome) {
    if (phase != Phase::resolving_route) return;
    phase = outcome ? Phase::route_resolved : Phase::address_resolved;
    outcome ? emit(RouteResolved{}) : emit(RouteError{outcome.error()});
}

Result<> ManagedId::set_path(const PathRecord& path) {
    RDMX_TRY(require("set an id's path", {Phase::address_resolved},
                     "set it after AddressResolved, in place of resolve_route()"));
    RDMX_TRY(IdImpl::set_path(path));
    phase = Phase::resolving_route;
    return {};
}

Result<std::vector<PathRecord>> ManagedId::paths() {
    if (!in_connection())
        RDMX_TRY(require("get an id's paths", {Phase::route_resolved, Phase::requested}, "ask after RouteResolved"));
    return IdImpl::paths();
}

Result<> ManagedId::join(const Address& group, const OwnQueuePair& own, const JoinOptions& options) {
    const std::string operation = concat("join ", group.to_string());
    RDMX_TRY(require(operation, {Phase::bound, Phase::address_resolved},
                     "bind it to a device's address or resolve the group's, and join before any resolve_route()"));
    RDMX_TRY(check_multicast_id(operation, is_datagram()));
    if (!group.is_multicast() && !group.is_wildcard()) {
        return Error(Errc::invalid_argument, operation,
                     "it is not a multicast address, as in 224.0.0.0/4 and ff00::/8");
    }
    if (std::ranges::count(groups, group, &Membership::group) != 0) {
        return Error(Errc::invalid_state, operation, "the id has joined it already");
    }
    RDMX_TRY(prepare_handshake(operation));
    if (!device->capabilities().multicast) return lacks(operation, *device, "multicast");
    if (own) RDMX_TRY(handshake_->check_queue_pair(operation, *own));
    if (own) RDMX_TRY(handshake_->prepare_queue_pair(*own));
    RDMX_TRY(IdImpl::join(complete(group), nullptr, options));
    groups.back().group = group;
    if (!options.send_only) groups.back().receiver = own;
    return {};
}

Result<> ManagedId::leave(const Address& group) {
    const std::size_t before = groups.size();
    const Result<> left = IdImpl::leave(group);
    // A device's removal has left every group already.
    return phase == Phase::removed && groups.size() != before ? Result<>() : left;
}

void ManagedId::on_multicast_event(const KernelEvent& event) {
    Membership* const membership = membership_of(event);
    if (membership == nullptr) return;
    const Address group = membership->group;
    const std::string operation = concat("join ", group.to_string());
    const Destination destination = destination_of(event.raw().param.ud);
    Result<> outcome =
        event.number() == abi::cm::EventNumber::multicast_join ? Result<>() : group_error(operation, event.failure());
    if (const auto receiver = membership->receiver.lock(); outcome && receiver && !membership->attached) {
        const Result<> attached =
            receiver->attach(destination.route.global.value_or(GlobalRoute{}).gid, destination.route.lid);
        if (attached) membership->attached = destination.route;
        if (!attached) outcome = during(operation, attached.error());
    }
    if (outcome) return emit(MulticastJoined{group, destination});
    static_cast<void>(leave(group));
    emit(MulticastError{group, outcome.error()});
}

Result<> ManagedId::connect(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    RDMX_TRY(require("connect", {Phase::route_resolved},
                     "connect once, after resolve_address() and resolve_route() have given RouteResolved"));
    if (peer.port() == 0 && peer.family() != AddressFamily::infiniband) {
        return Error(Errc::invalid_argument, concat("connect to ", peer.to_string()),
                     "the address has no port; write it as HOST:PORT", {.stage = Stage::connect});
    }
    RDMX_TRY(prepare_handshake("connect"));
    return handshake_->connect(own, named, options);
}

Result<> ManagedId::accept(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    RDMX_TRY(require("accept", {Phase::requested}, "only a ConnectRequest can be accepted"));
    RDMX_TRY(prepare_handshake("accept"));
    return handshake_->accept(own, named, options);
}

Result<> ManagedId::reject(std::span<const std::byte> private_data, RejectReason reason) {
    RDMX_TRY(require("reject", {Phase::requested, Phase::responded}, "only a request or a response can be rejected"));
    RDMX_ASSIGN(const PrivateDataLimits room, private_data_limits("reject"));
    RDMX_TRY(naming(peer, check_private_data("reject", private_data, room.reject)));
    // If this fails, the peer has given up already, which comes to the same.
    static_cast<void>(raw->reject(private_data, static_cast<std::uint8_t>(reason)));
    if (phase == Phase::responded) {
        handshake_->close(Error(Errc::cancelled, handshake_->name(), "this side turned the peer's response down",
                                {.stage = Stage::connect}));
    }
    return {};
}

Result<> ManagedId::establish() {
    RDMX_TRY(require("establish", {Phase::responded}, "call it once, after ConnectResponse"));
    handshake_->establish();
    return {};
}

Result<> ManagedId::notify_established() {
    RDMX_TRY(require("notify of establishment", {Phase::accepting, Phase::established}, "call it after accept()"));
    return handshake_->notify_established();
}

Result<QueuePairAttributes> ManagedId::queue_pair_attributes(QueuePairState state) {
    using enum Phase;
    const std::string operation = concat("get the attributes for ", to_string(state));
    if (!in({requested, responded, accepting, established})) {
        RDMX_TRY(state == QueuePairState::init || is_datagram()
                     ? require(operation, {bound, address_resolved, resolving_route, route_resolved},
                               "it needs a device, so ask after AddressResolved")
                     : require(operation, {}, "ask on a ConnectRequest, or after ConnectResponse"));
    }
    RDMX_TRY(prepare_handshake(operation));
    return handshake_->queue_pair_attributes(state);
}

Result<> ManagedId::disconnect(std::chrono::milliseconds timeout) {
    if (in_handshake()) {
        // DISCONNECT does nothing yet, but destroying the id tells the peer.
        handshake_->drop_raw_id();
        handshake_->close(Error(Errc::cancelled, handshake_->name(), "disconnect() was called before it finished",
                                {.stage = handshake_->stage()}));
    } else if (!in({Phase::disconnecting, Phase::closed})) {
        RDMX_TRY(naming(
            peer, require("disconnect from", {Phase::established}, "there is no connection; destroy the id instead")));
        handshake_->disconnect(timeout);
    }
    return {};
}

abi::cm::Prefetch ManagedId::prefetch_for(abi::cm::EventNumber number) const {
    using enum abi::cm::EventNumber;
    if (number == connect_response) return {.start_attributes = phase == Phase::connecting && handshake_->queue_pair()};
    const bool iwarp = location && location->on_iwarp();
    return {.address = number == connect_request || number == addr_resolved,
            .start_attributes = number == connect_request && !is_datagram() && !iwarp};
}

void ManagedId::on_event(const KernelEvent& event) {
    using enum abi::cm::EventNumber;
    const abi::cm::EventNumber number = event.number();
    if (number == multicast_join || number == multicast_error) return on_multicast_event(event);
    if (number == user && uses_newest_commands) return IdImpl::on_event(event);
    if (phase == Phase::closed) return number == timewait_exit ? emit(TimewaitExit{}) : void();
    if (number > timewait_exit) return IdImpl::on_event(event);
    if (phase == Phase::removed) return;

    if (number == route_resolved) return on_route_event({});
    if (number == route_error)
        return on_route_event(naming<void>(peer, route_event_error(context, route_verb, event.failure())));
    if (number == addr_change) return emit(AddressChanged{});
    if (number == device_removal) {
        if (location && location->device) context.revoke_device(*location->device);
        return lose_device();
    }
    if (in_connection()) return handshake_->on_event(event);
    if (number == addr_resolved || number == addr_error) return on_address_event(event);
    if (number == unreachable && phase == Phase::route_resolved) {
        emit(Unreachable{
            handshake_error(concat("connect to ", peer.to_string()), Stage::connect, event.raw(), is_datagram())});
    }
}

bool ManagedId::on_request(const KernelEvent& event, RawId request) {
    if (phase != Phase::listening) return false;
    const PeerParameters requester = is_datagram() ? PeerParameters{} : peer_parameters_of(event.raw());
    std::shared_ptr<ManagedId> adopted = adopt<ManagedId>(requester, request);
    ManagedId& child = *adopted;
    child.phase = Phase::requested;
    if (event.fetched.start_attributes) child.fetched_start = std::make_unique<FetchedStart>(event.start);
    if (event.fetched.address) static_cast<void>(child.set_location(abi::cm::Addresses::decode(event.address.reply())));
    emit(detail::Internal::make<ConnectRequest>(detail::Internal::wrap<Id>(std::move(adopted)),
                                                private_data_of(event.raw(), is_datagram()), requester),
         &child);
    return true;
}

void ManagedId::on_async_event(const AsyncEvent& event) {
    if (handshake_ != nullptr) handshake_->on_async_event(event);
}

void ManagedId::on_device_lost(const Notice& notice) {
    if (!location || !location->device || location->device->incarnation != notice.incarnation) return;
    if (!notice.failed) return lose_device();
    if (in_connection()) lose_device("has reported a fatal error");
}

void ManagedId::lose_device(std::string_view fate) {
    if (in({Phase::closed, Phase::removed})) return;
    // Nobody holds a request's id, to be told.
    if (phase != Phase::requested) emit(DeviceRemoved{});
    if (!in_connection()) {
        channel().set_deadline(*this, never);
        phase = Phase::removed;
        return;
    }
    handshake_->drop_raw_id();
    handshake_->close(Error(Errc::device_removed, concat("connection with ", peer.to_string()),
                            concat("device ", quote(device->name()), ' ', fate, "; connect again when it returns"),
                            {.system_errno = ENODEV, .stage = in_handshake() ? handshake_->stage() : Stage::transfer}));
}

void ManagedId::on_deadline() {
    const auto late = [this](std::string_view operation, std::string_view advice, Stage stage) {
        return Error(Errc::timed_out, operation, concat("no answer came within ", timeout_.count(), " ms; ", advice),
                     {.system_errno = ETIMEDOUT, .stage = stage});
    };
    if (phase == Phase::resolving_address && by_name_) {
        try_next_address(late(concat("look up ", quote(by_name_->name)), "check DNS, or raise ResolveOptions::timeout",
                              Stage::name_lookup));
    } else if (in_handshake()) {
        handshake_->drop_raw_id();
        handshake_->fail(late(handshake_->name(),
                              phase == Phase::responded ? "call establish() after ConnectResponse"
                                                        : silence_advice(context, device->record()),
                              handshake_->stage()));
    } else if (phase == Phase::disconnecting) {
        handshake_->drop_raw_id();
        handshake_->close(
            late(concat("disconnect from ", peer.to_string()), "this side has closed anyway", Stage::close));
    }
}

}  // namespace rdmx::cm
