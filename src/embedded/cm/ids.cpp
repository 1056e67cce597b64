// Ids, their events and their addresses.

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "embedded/cm/connection_manager.hpp"

namespace rdmx::embedded {
namespace {

bool is_request(const CmEvent& event) noexcept {
    return abi::cm::EventNumber{event.record.event} == abi::cm::EventNumber::connect_request;
}

Address loopback_of(const Address& wildcard) {
    if (wildcard.family() == AddressFamily::infiniband) {
        return Address::infiniband(Gid::parse("::1").value(), wildcard.service_id());
    }
    return Address::parse(wildcard.family() == AddressFamily::ipv4 ? "127.0.0.1" : "::1")->with_port(wildcard.port());
}

}  // namespace

CmId* ConnectionManager::create(CmEvents& channel, std::uint16_t space, bool datagram) {
    const auto number = ids_.vacancy(settings_.limits.ids);
    if (!number) return nullptr;
    CmId& id = ids_.add(*number, std::make_unique<CmId>(adapter_.alarms, [this](CmId& expired) { expire(expired); }));
    names_ = names_ % UINT32_MAX + 1;
    id.name = std::uint64_t{names_} << 32U | *number;
    id.report_to(&channel);
    id.claim.space = space;
    id.claim.holder = *number;
    id.datagram = datagram;
    id.transport = settings_.transport;
    if (id.on_infiniband()) id.path_mtu = subnet::path_mtu_code;
    return &id;
}

// Ends the id's part in everything, and leaves only its number.
// NOLINTNEXTLINE(misc-no-recursion): a listener's children have none of their own.
void ConnectionManager::retire(CmId& id) {
    abandon(id);
    leave_all(id);
    ports_.release(id.claim);
    std::deque<CmEvent> unread = id.overflow ? std::exchange(*id.overflow, {}) : std::deque<CmEvent>();
    if (id.events_unread != 0) {
        id.events_unread -= id.channel->discard(id.number(), [&](const CmEvent& event) {
            if (is_request(event)) unread.push_back(event);
            return true;
        });
    }
    for (const CmEvent& request : unread) {
        if (CmId* child = named(request.child)) destroy(*child);
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
void ConnectionManager::destroy(CmId& id) {
    retire(id);
    id.report_to(nullptr);
    ids_.remove(id.number());
}

void ConnectionManager::close(const CmEvents& channel) {
    if (channel.ids == 0) return;
    ids_.for_each([&](std::uint32_t /*number*/, CmId& id) {
        if (id.channel == &channel) destroy(id);
    });
}

void ConnectionManager::migrate(CmId& id, CmEvents& channel) {
    CmEvents* old = id.channel;
    id.report_to(&channel);
    if (old == &channel || id.events_unread == 0) return;
    old->discard(id.number(), [&](const CmEvent& event) {
        channel.push(event);
        return true;
    });
}

void ConnectionManager::report(CmId& id, EventNumber number, std::int32_t status, rdma_ucm_event_resp record) {
    if (id.uid == 0) return;
    record.uid = id.uid;
    record.id = id.number();
    record.event = static_cast<std::uint32_t>(number);
    record.status = static_cast<std::uint32_t>(status);
    ++id.events_unread;
    id.channel->push({record, id.number()});
}

void ConnectionManager::admit_requests(CmId& listener) {
    while (!listener.overflow->empty() && listener.events_unread < listener.backlog) {
        const CmEvent request = listener.overflow->front();
        listener.overflow->pop_front();
        CmId* child = named(request.child);
        if (child == nullptr) continue;
        if (child->phase != Phase::request_received) {
            destroy(*child);  // Its peer gave up while it waited.
            continue;
        }
        child->report_to(listener.channel);
        ++listener.events_unread;
        listener.channel->push(request);
    }
}

std::optional<rdma_ucm_event_resp> ConnectionManager::take_event(CmEvents& channel) {
    const std::optional<CmEvent> event = channel.pop();
    if (!event) return std::nullopt;
    CmId& id = *find(event->counted_for);
    --id.events_unread;
    ++id.events_reported;
    if (id.overflow) admit_requests(id);  // Events of any kind count against the backlog.
    return event->record;
}

std::optional<GidEntry> ConnectionManager::own_address(const Address& address) {
    const bool served = present_ && (address.family() != AddressFamily::infiniband || !adapter_.iwarp);
    return served ? gids_.find(address.gid()) : std::nullopt;
}

int ConnectionManager::claim(CmId& id, const Address& address, bool published) {
    constexpr std::uint16_t first_unprivileged_port = 1024;
    if (id.state != State::idle || (address.is_link_local() && address.scope() == 0)) return EINVAL;
    const std::uint64_t service_space = address.service_id() >> 16U;
    if (service_space != 0 && service_space != id.claim.space) return EPROTONOSUPPORT;
    const auto entry = address.is_wildcard() ? std::nullopt : own_address(address);
    if (!address.is_wildcard() && !entry) return present_ ? EADDRNOTAVAIL : ENODEV;
    if (address.port() != 0 && address.port() < first_unprivileged_port && geteuid() != 0) return EACCES;
    id.claim.address = address.family() != AddressFamily::infiniband
                           ? address
                           : Address::infiniband(address.gid(), std::uint64_t{id.claim.space} << 16U | address.port());
    id.claim.one_family = id.one_family.value_or(address.family() != AddressFamily::ipv6);
    const int error = published || address.port() != 0 ? ports_.bind(id.claim) : ports_.bind_privately(id.claim);
    if (error != 0) return error;
    id.state = State::bound;
    id.local = id.claim.address;
    id.has_device = entry.has_value();
    id.gid_index = static_cast<std::uint8_t>(entry ? entry->index : 0);
    return 0;
}

int ConnectionManager::bind(CmId& id, const Address& address) { return claim(id, address, true); }

int ConnectionManager::resolve_address(CmId& id, const Address& source, const Address& destination) {
    const Address wanted = id.state != State::idle                  ? id.local
                           : source.family() != AddressFamily::none ? source
                                                                    : Address::any(destination.family());
    if (destination.is_link_local() && destination.scope() == 0) return EINVAL;
    if (const int error = id.state == State::idle ? claim(id, wanted, false) : 0; error != 0) return error;
    // As in the kernel, a source of the wrong family stays bound.
    if (id.state != State::bound || wanted.family() != destination.family()) return EINVAL;

    const Address peer = destination.is_wildcard() ? loopback_of(destination) : destination;
    // A group is reached from the id's own address, or else from the loopback one.
    const Address via = !peer.is_multicast() ? peer : id.local.is_wildcard() ? loopback_of(peer) : id.local;
    const auto entry = own_address(via);
    if (!entry) {
        report(id, EventNumber::addr_error, -ENODEV);
        return 0;
    }
    if (id.local.is_wildcard()) {
        id.local = address_like(id.local, entry->gid, entry->interface_index);
        id.gid_index = static_cast<std::uint8_t>(entry->index);
    }
    if (id.claim.chosen) ports_.unpublish(id.claim);
    id.remote = peer;
    id.has_device = true;
    id.state = State::address_resolved;
    report(id, EventNumber::addr_resolved);
    return 0;
}

int ConnectionManager::resolve_route(CmId& id, std::chrono::milliseconds timeout) {
    if (adapter_.administrator == subnet::Administrator::ready) return set_route(id);
    if (id.state != State::address_resolved || id.awaits_path) return EINVAL;
    id.awaits_path = adapter_.administrator == subnet::Administrator::absent;
    if (id.awaits_path) {
        id.timer.set(timeout);
    } else {
        report(id, EventNumber::route_error, -EINVAL);  // The kernel's word for any status but success.
    }
    return 0;
}

int ConnectionManager::set_route(CmId& id) {
    if (id.state != State::address_resolved || id.awaits_path) return EINVAL;
    id.state = State::route_resolved;
    report(id, EventNumber::route_resolved);
    return 0;
}

int ConnectionManager::listen(CmId& id, std::uint32_t backlog) {
    if (const int error = id.state == State::idle ? bind(id, Address::any(AddressFamily::ipv4)) : 0; error != 0) {
        return error;
    }
    if (id.state != State::bound) return EINVAL;
    if (const int error = ports_.listen(id.claim); error != 0) return error;
    id.state = State::listening;
    id.backlog = backlog == 0 ? settings_.limits.backlog : std::min(backlog, settings_.limits.backlog);
    id.overflow = std::make_unique<std::deque<CmEvent>>();
    return 0;
}

// The subnet administrator takes every bound port for a service, and knows no names.
int ConnectionManager::resolve_service(CmId& id, const abi::cm::ResolveServiceRequest& request) {
    if (id.state != State::bound || id.service_id != 0) return EINVAL;
    if (!id.on_infiniband()) return EOPNOTSUPP;
    const bool ready = adapter_.administrator == subnet::Administrator::ready;
    if (ready && request.flags == abi::cm::ResolveServiceRequest::by_id && request.service_id <= UINT32_MAX &&
        ports_.is_held(static_cast<std::uint16_t>(request.service_id >> 16U),
                       static_cast<std::uint16_t>(request.service_id))) {
        id.service_id = request.service_id;
        report(id, EventNumber::addrinfo_resolved);
    } else {
        report(id, EventNumber::addrinfo_error, ready ? -ENOENT : -ETIMEDOUT);
    }
    return 0;
}

int ConnectionManager::write_event(CmId& id, const abi::cm::WriteEventRequest& request) {
    const EventNumber number{request.event};
    if ((number != EventNumber::user && number != EventNumber::internal) || id.uid == 0) return EINVAL;
    rdma_ucm_event_resp record{};
    std::memcpy(&record.param, &request.value, sizeof request.value);
    report(id, number, request.status, record);
    return 0;
}

void ConnectionManager::set_present(bool present) {
    present_ = present;
    ids_.for_each([this](std::uint32_t /*number*/, CmId& id) {
        if (present_ || !id.has_device || id.state == State::removed) return;
        retire(id);
        id.state = State::removed;
        report(id, EventNumber::device_removal);
    });
}

}  // namespace rdmx::embedded
