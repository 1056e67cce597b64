#include "cm/id_impl.hpp"

#include <algorithm>

#include "cm/address_diagnosis.hpp"
#include "verbs/device_impl.hpp"

namespace rdmx::cm {
namespace {

std::string_view describe(Phase phase) noexcept {
    switch (phase) {
        case Phase::idle: return "has no address yet";
        case Phase::bound: return "is only bound";
        case Phase::listening: return "is listening";
        case Phase::resolving_address: return "is still resolving its address";
        case Phase::address_resolved: return "has resolved its address";
        case Phase::resolving_route: return "is still resolving its route";
        case Phase::route_resolved: return "has resolved its route";
        case Phase::requested: return "holds an unanswered request";
        case Phase::connecting: return "is connecting";
        case Phase::responded: return "is waiting for establish()";
        case Phase::accepting: return "has accepted, and is waiting for the peer";
        case Phase::established: return "is connected";
        case Phase::disconnecting: return "is disconnecting";
        case Phase::closed: return "has closed, and serves only once";
        case Phase::removed: break;
    }
    return "has lost its device";
}

Address address_in(const __kernel_sockaddr_storage& storage) {
    return Address::from_sockaddr(reinterpret_cast<const sockaddr*>(&storage), sizeof storage).value_or(Address());
}

}  // namespace

IdImpl::IdImpl(std::shared_ptr<ChannelImpl> channel, IdKey own_key, IdKind kind, std::shared_ptr<KernelId> kernel)
    : key(own_key),
      context_(channel->context),
      kind_(kind),
      manual_(kind.manual),
      channel_(std::move(channel)),
      kernel_(std::move(kernel)) {}

std::shared_ptr<ChannelImpl> IdImpl::current_channel() {
    const std::lock_guard lock(channel_mutex_);
    return channel_;
}

void IdImpl::set_handler(EventKind kind, std::shared_ptr<detail::EventHandler> handler) {
    for (auto& [known, old] : handlers_) {
        if (known != kind) continue;
        channel_->discard(std::exchange(old, std::move(handler)));
        return;
    }
    handlers_.emplace_back(kind, std::move(handler));
}

std::shared_ptr<detail::EventHandler> IdImpl::handler(EventKind kind) const {
    const auto found = std::ranges::find_if(handlers_, [kind](const auto& entry) { return entry.first == kind; });
    return found != handlers_.end() ? found->second : nullptr;
}

Result<> IdImpl::move_to(std::shared_ptr<ChannelImpl> channel) {
    constexpr std::string_view operation = "migrate an id";
    if (blocked_in_connect_) {
        return Error(Errc::busy, operation, "its iWARP connect is in progress; migrate before, or after Established");
    }
    if (device_) RDMX_TRY(device_->attach(channel->poller));
    if (kernel_) {
        if (const auto moved = kernel_->migrate(channel->file); !moved) return during(operation, moved.error());
    }
    const std::lock_guard lock(channel_mutex_);
    channel_ = std::move(channel);
    return {};
}

bool IdImpl::in(std::initializer_list<Phase> phases) const noexcept {
    return std::ranges::find(phases, phase_) != phases.end();
}

bool IdImpl::is_iwarp() const noexcept {
    return location_ && location_->device && location_->device->info.transport == Transport::iwarp;
}

bool IdImpl::uses_device(std::uint64_t incarnation) const noexcept {
    return !manual_ && location_ && location_->device && location_->device->incarnation == incarnation;
}

Result<> IdImpl::require(std::string_view operation, std::initializer_list<Phase> phases,
                         std::string_view advice) const {
    if (kernel_ && (manual_ || in(phases))) return {};
    if (phase_ == Phase::removed) {
        return Error(Errc::device_removed, operation, "the id's device has been removed; create a new id");
    }
    return Error(Errc::invalid_state, operation,
                 concat("the id ", describe(phase_), "; ", phase_ == Phase::closed ? "create a new one" : advice));
}

void IdImpl::set_timeout(std::chrono::milliseconds timeout) {
    timeout_ = timeout;
    channel_->set_deadline(*this, Wait(timeout).deadline());
}

Result<Location> IdImpl::locate(std::string_view operation) {
    if (location_ && (!manual_ || !kernel_)) return *location_;
    if (!kernel_ || phase_ == Phase::removed) RDMX_TRY(require(operation, {}, "create a new one"));
    const auto reply = kernel_->run<abi::cm::QueryAddr>({.response = 0, .id = 0, .option = RDMA_USER_CM_QUERY_ADDR});
    if (!reply) return during(operation, reply.error());
    return learn_location(*reply);
}

Result<Location> IdImpl::learn_location(const rdma_ucm_query_addr_resp& reply) {
    Location found{.local = address_in(reply.src_addr), .peer = address_in(reply.dst_addr), .port = reply.port_num};
    // A GUID and an index can both be 0, but a port is never.
    if (found.port != 0) {
        const auto index =
            reply.ibdev_index == abi::cm::no_device_index ? std::nullopt : std::optional(reply.ibdev_index);
        RDMX_ASSIGN(found.device, context_->find_device(index, be64toh(reply.node_guid), found.local.gid()));
        restore_scopes(*context_, *found.device, found.local, found.peer);
    }
    if (passive_) peer_ = found.peer;
    if (phase_ != Phase::resolving_address) location_ = found;
    return found;
}

Result<Location> IdImpl::locate_device(std::string_view operation) {
    RDMX_ASSIGN(Location location, locate(operation));
    if (location.device) return location;
    return Error(Errc::invalid_state, operation,
                 "the id has no device yet; wait for AddressResolved, or bind it to one device's address");
}

Result<std::shared_ptr<DeviceImpl>> IdImpl::open_device(std::string_view operation) {
    if (!device_) {
        RDMX_ASSIGN(const Location location, locate_device(operation));
        RDMX_ASSIGN(auto device, context_->open_device(location.device));
        RDMX_TRY(device->attach(channel_->poller));
        device_ = std::move(device);
    }
    RDMX_TRY(device_->check(operation));
    return device_;
}

Result<PrivateDataLimits> IdImpl::private_data_limits(std::string_view operation) {
    RDMX_ASSIGN(const Location location, locate_device(operation));
    // iWARP: what the command can hold, less the four bytes in which MPA carries the read depths.
    if (location.device->info.transport == Transport::iwarp) return PrivateDataLimits{251, 251, 251};
    // InfiniBand's messages, less the bytes in which a request carries IP addresses.
    const std::size_t addresses = location.local.family() == AddressFamily::infiniband ? 0 : 36;
    return is_datagram() ? PrivateDataLimits{216 - addresses, 136, 136} : PrivateDataLimits{92 - addresses, 196, 148};
}

}  // namespace rdmx::cm
