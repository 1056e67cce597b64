#include "cm/id_impl.hpp"

#include <algorithm>
#include <climits>

#include "cm/address_diagnosis.hpp"
#include "cm/event_decoding.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {
namespace {

Result<> as_step_of(std::string_view operation, const Result<>& command) {
    return command ? Result<>() : during(operation, command.error());
}

/// Binding gives EACCES for a low port, and resolving for a prohibited route. Only if the credentials have changed does
/// a mere question fail that way too.
Result<> check_credentials(std::string_view operation, const RawId& raw, const Error& error) {
    if (error.system_errno() != EACCES) return {};
    const auto answer = raw.addresses();
    if (answer || answer.error().system_errno() != EACCES) return {};
    return explained(error, error.code(), operation, answer.error().cause());
}

Error takes_no_queue_pair(std::string_view operation) {
    return {Errc::invalid_argument, operation, "a manual id takes only an ExternalQueuePair"};
}

}  // namespace

Result<std::uint32_t> kernel_timeout(std::string_view operation, std::chrono::milliseconds timeout) {
    if (timeout.count() <= 0) return Error(Errc::invalid_argument, operation, "the timeout must be at least 1 ms");
    return static_cast<std::uint32_t>(std::min<std::int64_t>(timeout.count(), INT_MAX));
}

IdImpl::IdImpl(ChannelImpl& channel, IdKey own_key, IdKind own_kind, RawId own_raw)
    : key(own_key),
      kind(own_kind),
      context(*channel.context),
      raw(own_raw),
      mutex(channel.mutex.get()),
      channel_(channel.shared_from_this()) {
    channel.add(*this);
}

void IdImpl::on_handle_released() noexcept {
    // These go after unlocking, since that may call the application, destroy other ids or take long.
    std::shared_ptr<DeviceImpl> last_device;
    decltype(handlers_) handlers;
    ChannelImpl::Extracted events;
    std::optional<RawId> last_raw;
    {
        const ChannelImpl::Lock lock(*this);
        if (has_queued_command) channel_->commands.flush(*channel_->file);
        for (const Membership& membership : groups) membership.detach();
        abandon();
        last_device.swap(device);
        handlers.swap(handlers_);
        events = channel_->remove(*this);
        last_raw.swap(raw);
    }
    if (last_raw) last_raw->destroy();
}

Result<> IdImpl::move_to(std::shared_ptr<ChannelImpl> channel) {
    if (device) RDMX_TRY(device->attach(channel->poller));
    if (raw) RDMX_TRY(as_step_of("migrate an id", raw->migrate(*channel->file)));
    if (std::ranges::count(former_mutexes_, channel_->mutex) == 0) former_mutexes_.push_back(channel_->mutex);
    channel_ = std::move(channel);
    mutex = channel_->mutex.get();
    return {};
}

void IdImpl::set_handler(EventKind event_kind, std::shared_ptr<detail::EventHandler> handler) {
    for (auto& [known, old] : handlers_) {
        if (known == event_kind) return channel_->discard(std::exchange(old, std::move(handler)));
    }
    handlers_.emplace_back(event_kind, std::move(handler));
}

std::shared_ptr<detail::EventHandler> IdImpl::handler(EventKind event_kind) const {
    for (const auto& [known, own] : handlers_) {
        if (known == event_kind) return own;
    }
    return nullptr;
}

Result<> IdImpl::locate(std::string_view operation) {
    const auto addresses = raw->addresses();
    return addresses ? set_location(*addresses) : during(operation, addresses.error());
}

Result<> IdImpl::set_location(const abi::cm::Addresses& addresses) {
    RDMX_ASSIGN(location, Location::of(context, addresses));
    if (passive) peer = location->peer;
    return {};
}

Result<> IdImpl::locate_device(std::string_view operation) {
    RDMX_TRY(locate(operation));
    if (location->device) return {};
    return Error(Errc::invalid_state, operation,
                 "the id has no device yet; wait for AddressResolved, or bind it to one device's address");
}

Result<> IdImpl::open_device(std::string_view operation) {
    if (!device) {
        RDMX_TRY(locate_device(operation));
        RDMX_ASSIGN(device, channel_->open_device(location->device));
    }
    return device->check(operation);
}

Result<PrivateDataLimits> IdImpl::private_data_limits(std::string_view operation) {
    RDMX_TRY(locate_device(operation));
    return location->private_data_limits(is_datagram());
}

Result<> IdImpl::set_option(std::string_view operation, IdOption option, std::uint8_t value) {
    if (option == IdOption::ack_timeout && is_datagram()) {
        return Error(Errc::invalid_argument, operation, "datagrams are not acknowledged", {.system_errno = EINVAL});
    }
    return as_step_of(operation, raw->set_option(option, value));
}

Result<> IdImpl::bind(const Address& address) {
    const Result<> bound = raw->bind(address);
    if (bound) return {};
    const std::string operation = concat("bind to ", address.to_string());
    RDMX_TRY(check_credentials(operation, *raw, bound.error()));
    return bind_error(context, operation, address, bound.error());
}

Result<> IdImpl::listen(const std::optional<Address>& address, const ListenOptions& options) {
    if (address) RDMX_TRY(bind(*address));
    const Result<> listening = raw->listen(options.backlog);
    if (listening) return {};
    const Address local = raw->addresses().value_or(abi::cm::Addresses{}).local;
    return bind_error(context, concat("listen on ", local.to_string()), local, listening.error());
}

Result<> IdImpl::resolve_address(const Address& to, const ResolveOptions& options) {
    RDMX_ASSIGN(const std::uint32_t timeout, naming(to, kernel_timeout("resolve", options.timeout)));
    if (const auto sent = raw->resolve_address(options.source, to, timeout); !sent) {
        const std::string operation = concat("resolve ", to.to_string());
        RDMX_TRY(check_credentials(operation, *raw, sent.error()));
        return resolve_error(context, operation, options.source, sent.error().system_errno(), Stage::resolve_address);
    }
    peer = to;
    return {};
}

Result<> IdImpl::resolve_name(std::string_view name, const ResolveOptions& /*options*/) {
    return Error(Errc::invalid_argument, concat("resolve ", quote(name)),
                 "a manual id takes no host name; use NameLookup");
}

Result<> IdImpl::resolve_route(std::chrono::milliseconds timeout) {
    constexpr std::string_view verb = "resolve the route to";
    RDMX_ASSIGN(const std::uint32_t milliseconds, naming(peer, kernel_timeout(verb, timeout)));
    const Result<> sent = raw->resolve_route(milliseconds);
    return sent ? sent : naming<void>(peer, route_command_error(context, verb, peer, sent.error().system_errno()));
}

Result<> IdImpl::set_path(const PathRecord& path) {
    constexpr std::string_view operation = "set an id's path";
    RDMX_TRY(locate(operation));
    if (location->on_iwarp()) {
        return Error(Errc::not_supported, operation, "iWARP has no path records; use resolve_route()");
    }
    RDMX_ASSIGN(const auto encoded, path.encode());
    return as_step_of(operation, raw->set_path(encoded));
}

Result<std::vector<PathRecord>> IdImpl::paths() {
    const auto encoded = raw->paths();
    if (!encoded) return during("get an id's paths", encoded.error());
    std::vector<PathRecord> records;
    for (const abi::cm::WirePath& path : *encoded) {
        RDMX_ASSIGN(records.emplace_back(), PathRecord::decode(path));
    }
    return records;
}

Result<> IdImpl::join(const Address& group, const OwnQueuePair& own, const JoinOptions& options) {
    const std::string operation = concat("join ", group.to_string());
    if (own) return Error(Errc::invalid_argument, operation, "a manual id attaches no queue pair");
    RDMX_TRY(check_multicast_id(operation, is_datagram()));
    const auto number = raw->join(group, options.send_only, static_cast<std::uint64_t>(key));
    if (!number) return join_error(operation, group, number.error());
    groups.push_back({.group = group, .number = *number});
    return {};
}

Result<> IdImpl::leave(const Address& group) {
    const std::string operation = concat("leave ", group.to_string());
    const auto found = std::ranges::find(groups, group, &Membership::group);
    if (found == groups.end()) {
        return Error(Errc::invalid_argument, operation, "the id is not in that group", {.system_errno = EADDRNOTAVAIL});
    }
    const Membership membership = std::move(*found);
    groups.erase(found);
    membership.detach();
    return raw ? as_step_of(operation, raw->leave(membership.number)) : Result<>();
}

IdImpl::Membership* IdImpl::membership_of(const KernelEvent& event) {
    const auto found = std::ranges::find(groups, event.raw().id, &Membership::number);
    return found != groups.end() ? &*found : nullptr;
}

void IdImpl::Membership::detach() const {
    const auto own = receiver.lock();
    // It fails only if the queue pair or its device has gone, which detaches it too.
    if (own && attached) static_cast<void>(own->detach(attached->global.value_or(GlobalRoute{}).gid, attached->lid));
}

Result<Offer> IdImpl::make_offer(std::string_view operation, ExternalQueuePair named, const HandshakeOptions& options) {
    RDMX_ASSIGN(const PrivateDataLimits room, private_data_limits(operation));
    RDMX_TRY(check_private_data(operation, options.private_data, passive ? room.accept : room.connect));
    return Offer{.queue_pair = named.number,
                 .qkey = named.qkey,
                 .responder_resources = options.responder_resources.value_or(offered.responder_resources),
                 .initiator_depth = options.initiator_depth.value_or(offered.initiator_depth),
                 .retry_count = options.retry_count,
                 .receiver_not_ready_retry_count = options.receiver_not_ready_retry_count,
                 .shared_receive_queue = named.shared_receive_queue,
                 .flow_control = options.flow_control,
                 .ece_vendor = options.ece.vendor_id,
                 .ece_options = options.ece.options};
}

Result<> IdImpl::connect(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    constexpr std::string_view verb = "connect to";
    RDMX_ASSIGN(const Offer offer,
                naming<Offer>(peer, own ? takes_no_queue_pair(verb) : make_offer(verb, named, options)));
    const Result<> sent = raw->connect(offer, options.private_data);
    return sent ? sent : naming<void>(peer, connect_error(verb, Stage::connect, sent.error().system_errno()));
}

Result<> IdImpl::accept(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    constexpr std::string_view verb = "accept from";
    RDMX_ASSIGN(const Offer offer,
                naming<Offer>(peer, own ? takes_no_queue_pair(verb) : make_offer(verb, named, options)));
    const Result<> sent = raw->accept(offer, options.private_data, static_cast<std::uint64_t>(key));
    return sent ? sent : naming<void>(peer, during(verb, sent.error(), Stage::accept));
}

Result<> IdImpl::reject(std::span<const std::byte> private_data, RejectReason reason) {
    RDMX_ASSIGN(const PrivateDataLimits room, private_data_limits("reject"));
    RDMX_TRY(naming(peer, check_private_data("reject", private_data, room.reject)));
    return naming(peer, as_step_of("reject", raw->reject(private_data, static_cast<std::uint8_t>(reason))));
}

Result<> IdImpl::establish() { return as_step_of("establish", raw->confirm()); }

Result<> IdImpl::notify_established() { return as_step_of("notify of establishment", raw->notify_established()); }

Result<ib_uverbs_qp_attr> IdImpl::suggested_change(QueuePairState state) const {
    const auto reply = raw->queue_pair_attributes(static_cast<std::uint32_t>(state));
    return reply ? reply : during(concat("get the attributes for ", to_string(state)), reply.error());
}

Result<QueuePairAttributes> IdImpl::queue_pair_attributes(QueuePairState state) {
    RDMX_ASSIGN(const wire::Change change, suggested_change(state));
    return wire::decode(change);
}

Result<> IdImpl::disconnect(std::chrono::milliseconds /*timeout*/) {
    return naming(peer, as_step_of("disconnect from", raw->disconnect()));
}

void IdImpl::on_service_event(const KernelEvent& event) {
    constexpr std::string_view operation = "find a service";
    if (event.number() == abi::cm::EventNumber::addrinfo_error) {
        const Error error = errno_error(operation, event.failure());
        return emit(ServiceError{event.failure() != ENOENT
                                     ? error
                                     : explained(error, Errc::address_unavailable, operation,
                                                 "the subnet administrator has no record of it")});
    }
    if (!raw) return;
    auto services = raw->services();
    if (!services) return emit(ServiceError{during(operation, services.error())});
    ServicesFound found;
    for (abi::cm::Service& service : *services) found.records.push_back({service.address, std::move(service.name)});
    emit(std::move(found));
}

void IdImpl::on_event(const KernelEvent& event) {
    using enum abi::cm::EventNumber;
    if (uses_newest_commands && event.number() == user) {
        return emit(UserEvent{abi::cm::value_of(event.raw()), static_cast<std::int32_t>(event.raw().status)});
    }
    if (uses_newest_commands && (event.number() == addrinfo_resolved || event.number() == addrinfo_error))
        return on_service_event(event);
    const bool of_group = event.number() == multicast_join || event.number() == multicast_error;
    RawEvent decoded = raw_event_of(event.raw(), is_datagram() || of_group);
    if (of_group) {
        const Membership* const membership = membership_of(event);
        if (membership == nullptr) return;
        decoded.group = membership->group;
    }
    emit(std::move(decoded));
}

bool IdImpl::on_request(const KernelEvent& event, RawId request) {
    RawEvent decoded = raw_event_of(event.raw(), is_datagram());
    const auto child = adopt<IdImpl>(decoded.peer, request);
    decoded.request = detail::Internal::wrap<Id>(child);
    emit(std::move(decoded), child.get());
    return true;
}

}  // namespace rdmx::cm
