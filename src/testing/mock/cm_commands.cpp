// The framing of the mock's connection manager, and the commands that come before a handshake.

#include <array>
#include <cerrno>

#include "testing/mock/kernel.hpp"

namespace rdmx::testing::mock {
namespace {

constexpr std::size_t absent = SIZE_MAX;

/// What the kernel checks before it looks at a command's meaning.
struct CmShape {
    std::size_t request_size = 0;
    std::size_t id_offset = absent;
    std::size_t response_offset = absent;
    std::size_t least_room = 0;
};

CmShape cm_shape(Command command) noexcept {
    switch (command) {
        case Command::create_id: return {24, absent, 8, 4};
        case Command::destroy_id: return {16, 8, 0, 4};
        case Command::bind_ip: return {40, 36};
        case Command::resolve_ip: return {64, 56};
        case Command::resolve_route:
        case Command::listen:
        case Command::notify: return {8, 0};
        case Command::query_route: return {16, 8, 0, 200};
        case Command::connect: return {280, 272};
        case Command::accept: return {288, 280};
        case Command::reject: return {264, 0};
        case Command::disconnect: return {4, 0};
        case Command::init_qp_attr: return {16, 8, 0, 144};
        case Command::get_event: return {8, absent, 0, 324};
        case Command::set_option: return {24, 8};
        case Command::join_ip_mcast: return {48, 44, 0, 4};
        case Command::leave_mcast: return {16, absent, 0, 4};
        case Command::migrate_id: return {16, absent, 0, 0};
        case Command::query: return {16, 8, 0, 0};
        case Command::bind: return {136, 0};
        case Command::resolve_addr: return {272, 0};
        case Command::join_mcast: return {152, 16, 0, 4};
        default: return {};
    }
}

/// No address unless the family is known and `size`, where the command has one, is exactly that family's.
template <class Storage>
Address address_in(const Storage& storage, std::optional<std::size_t> size = {}) {
    const Address address =
        Address::from_sockaddr(reinterpret_cast<const sockaddr*>(&storage), sizeof storage).value_or(Address());
    return size.value_or(address.sockaddr_size()) == address.sockaddr_size() ? address : Address();
}

int run_create_id(Kernel& kernel, Channel& channel, Call& call) {
    const auto request = call.request<rdma_ucm_create_id>();
    bool datagram = request.ps == RDMA_PS_UDP || request.ps == RDMA_PS_IPOIB;
    if (request.ps == RDMA_PS_IB) {
        datagram = QueuePairType{request.qp_type} == QueuePairType::datagram;
    } else if (!datagram && request.ps != RDMA_PS_TCP) {
        return EINVAL;
    }
    const std::uint32_t number = lowest_free(kernel.ids);
    kernel.ids[number] = {
        .number = number, .channel = &channel, .uid = request.uid, .port_space = request.ps, .datagram = datagram};
    return call.respond(number);
}

int run_bind(Kernel& kernel, KernelId& id, const Call& call) {
    if (call.command == Command::bind_ip) return bind_id(kernel, id, address_in(call.request<rdma_ucm_bind_ip>().addr));
    const auto request = call.request<rdma_ucm_bind>();
    return request.reserved != 0 ? EINVAL : bind_id(kernel, id, address_in(request.addr, request.addr_size));
}

int run_resolve(Kernel& kernel, KernelId& id, const Call& call) {
    if (call.command == Command::resolve_ip) {
        const auto request = call.request<rdma_ucm_resolve_ip>();
        return resolve_id(kernel, id, address_in(request.src_addr), address_in(request.dst_addr), call.command);
    }
    const auto request = call.request<rdma_ucm_resolve_addr>();
    const Address source = address_in(request.src_addr);
    if (request.reserved != 0 || (request.src_size != 0 && request.src_size != source.sockaddr_size())) return EINVAL;
    return resolve_id(kernel, id, source, address_in(request.dst_addr, request.dst_size), call.command);
}

int run_resolve_route(Kernel& kernel, KernelId& id, const Call& call) {
    if (call.request<rdma_ucm_resolve_route>().timeout_ms == 0 || id.phase != IdPhase::address_resolved) return EINVAL;
    id.phase = IdPhase::resolving_route;
    follow(kernel, id, call.command, MockEvent{.number = EventNumber::route_resolved});
    return 0;
}

int run_listen(Kernel& kernel, KernelId& id) {
    if (id.phase == IdPhase::idle) {
        if (const int error = bind_id(kernel, id, Address::any(AddressFamily::ipv4)); error != 0) return error;
    }
    if (id.phase != IdPhase::bound) return EINVAL;
    for (const auto& [number, other] : kernel.ids) {
        if (other.phase == IdPhase::listening && other.port_space == id.port_space && other.local == id.local) {
            return EADDRINUSE;
        }
    }
    id.phase = IdPhase::listening;
    id.reuse_address = false;
    follow(kernel, id, Command::listen, std::nullopt);
    return 0;
}

int set_path(Kernel& kernel, KernelId& id, const Call& call) {
    constexpr std::uint32_t usable = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    const std::vector<std::byte>& value = call.option_value;
    if (value.size() % sizeof(ib_path_rec_data) != 0 || id.phase != IdPhase::address_resolved) return EINVAL;
    for (std::size_t offset = 0; offset < value.size(); offset += sizeof(ib_path_rec_data)) {
        if (load<ib_path_rec_data>(value, offset).flags != usable) continue;
        follow(kernel, id, call.command, MockEvent{.number = EventNumber::route_resolved});
        return 0;
    }
    return EINVAL;
}

int run_set_option(Kernel& kernel, KernelId& id, Call& call) {
    constexpr std::uint32_t longest_value = 1U << 22U;
    const auto request = call.request<rdma_ucm_set_option>();
    if (request.optlen > longest_value) return EINVAL;
    if (request.optval == 0 && request.optlen != 0) return EFAULT;
    const std::span value(reinterpret_cast<const std::byte*>(request.optval), request.optlen);
    call.option_value.assign(value.begin(), value.end());

    if (request.level == RDMA_OPTION_IB && request.optname == RDMA_OPTION_IB_PATH) return set_path(kernel, id, call);
    if (request.level != RDMA_OPTION_ID) return ENOSYS;
    switch (request.optname) {
        case RDMA_OPTION_ID_TOS: return value.size() == 1 ? 0 : EINVAL;
        case RDMA_OPTION_ID_REUSEADDR: {
            const bool enable = load<int>(value) != 0;
            if (value.size() != 4 || (enable ? id.phase == IdPhase::listening : id.phase != IdPhase::idle))
                return EINVAL;
            id.reuse_address = enable;
            return 0;
        }
        case RDMA_OPTION_ID_AFONLY: return value.size() == 4 && id.phase <= IdPhase::bound ? 0 : EINVAL;
        case RDMA_OPTION_ID_ACK_TIMEOUT:
            if (value.size() != 1 || id.datagram) return EINVAL;
            id.ack_timeout = load<std::uint8_t>(value);
            return 0;
        default: return ENOSYS;
    }
}

int run_join(Kernel& kernel, KernelId& id, Call& call) {
    KernelGroup group{.id = id.number, .uid = call.request<rdma_ucm_join_ip_mcast>().uid};
    if (call.command == Command::join_ip_mcast) {
        group.address = address_in(call.request<rdma_ucm_join_ip_mcast>().addr);
    } else {
        const auto request = call.request<rdma_ucm_join_mcast>();
        if (request.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) return EINVAL;
        group.address = address_in(request.addr, request.addr_size);
    }
    if (group.address == Address() || !id.datagram || !id.device) return EINVAL;
    if (id.phase != IdPhase::bound && id.phase != IdPhase::address_resolved) return EINVAL;
    if (id.on_iwarp()) return ENOSYS;
    const std::uint32_t number = lowest_free(kernel.groups);
    kernel.groups[number] = group;
    follow(kernel, id, call.command, MockEvent{.number = EventNumber::multicast_join}, number);
    return call.respond(number);
}

int run_leave(Kernel& kernel, Channel& channel, Call& call) {
    const std::uint32_t number = call.request<rdma_ucm_destroy_id>().id;
    const KernelGroup* group = find(kernel.groups, number);
    if (group == nullptr) return ENOENT;
    if (kernel.ids.at(group->id).channel != &channel) return EINVAL;
    channel.extract([number](const QueuedEvent& event) { return event.group == number; });
    call.respond(group->events_reported);
    kernel.groups.erase(number);
    return 0;
}

int run_migrate(Kernel& kernel, Channel& channel, Call& call) {
    const auto request = call.request<rdma_ucm_migrate_id>();
    const auto old = std::find_if(kernel.channels.begin(), kernel.channels.end(), [&request](const Channel* other) {
        return other->fd() == static_cast<int>(request.fd);
    });
    KernelId* id = find(kernel.ids, request.id);
    if (old == kernel.channels.end() || id == nullptr) return ENOENT;
    if (id->channel != *old) return EINVAL;
    // The ids of unread requests stay with the old file, as in the kernel.
    for (const QueuedEvent& event : (*old)->extract([id](const auto& own) { return own.owner == id->number; })) {
        channel.push(event);
    }
    id->channel = &channel;
    call.room = sizeof id->events_reported;
    return call.respond(id->events_reported);
}

int run_get_event(Kernel& kernel, Channel& channel, Call& call) {
    const std::optional<QueuedEvent> event = channel.pop();
    if (!event) return EAGAIN;
    ++kernel.ids.at(event->owner).events_reported;
    if (event->group) ++kernel.groups.at(*event->group).events_reported;
    return call.respond(event->record);
}

int run_on_id(Kernel& kernel, KernelId& id, Call& call) {
    if (call.command == Command::destroy_id) {
        call.respond(id.events_reported);
        destroy_id(kernel, id.number);
        return 0;
    }
    if (id.phase == IdPhase::removed) return ENXIO;
    switch (call.command) {
        case Command::bind_ip:
        case Command::bind: return run_bind(kernel, id, call);
        case Command::resolve_ip:
        case Command::resolve_addr: return run_resolve(kernel, id, call);
        case Command::resolve_route: return run_resolve_route(kernel, id, call);
        case Command::query_route: return run_query_route(kernel, id, call);
        case Command::query: return run_query(kernel, id, call);
        case Command::listen: return run_listen(kernel, id);
        case Command::set_option: return run_set_option(kernel, id, call);
        case Command::init_qp_attr: return run_init_qp_attr(id, call);
        case Command::connect: return run_connect(kernel, id, call);
        case Command::accept: return run_accept(kernel, id, call);
        case Command::reject: return run_reject(id, call);
        case Command::disconnect: return run_disconnect(kernel, id);
        case Command::notify: return run_notify(kernel, id, call);
        default: return run_join(kernel, id, call);
    }
}

}  // namespace

Command identify_cm_command(std::span<const std::byte> bytes) noexcept {
    const std::uint32_t number = load<rdma_ucm_cmd_hdr>(bytes).cmd;
    const bool known = bytes.size() >= Call::header_size && number <= static_cast<std::uint32_t>(Command::join_mcast);
    return known ? static_cast<Command>(number) : Command::unknown;
}

int run_cm_command(Kernel& kernel, Channel& channel, Call& call) {
    const auto header = load<rdma_ucm_cmd_hdr>(call.bytes);
    if (call.command == Command::unknown || header.in + Call::header_size > call.bytes.size()) return EINVAL;
    if (call.command == Command::get_option) return ENOSYS;
    const CmShape shape = cm_shape(call.command);
    if (header.out < shape.least_room) return ENOSPC;
    if ((call.command == Command::connect || call.command == Command::accept) && header.in < shape.request_size) {
        return EINVAL;
    }
    // The kernel would read whatever lies beyond a short command.
    if (call.bytes.size() < Call::header_size + shape.request_size) return EFAULT;
    if (shape.response_offset != absent) {
        call.response = load<std::uint64_t>(call.bytes, Call::header_size + shape.response_offset);
        if (call.response == 0) return EFAULT;
        call.room = header.out;
    }
    switch (call.command) {
        case Command::create_id: return run_create_id(kernel, channel, call);
        case Command::get_event: return run_get_event(kernel, channel, call);
        case Command::leave_mcast: return run_leave(kernel, channel, call);
        case Command::migrate_id: return run_migrate(kernel, channel, call);
        default: break;
    }
    KernelId* id = find(kernel.ids, load<std::uint32_t>(call.bytes, Call::header_size + shape.id_offset));
    if (id == nullptr) return ENOENT;
    return id->channel == &channel ? run_on_id(kernel, *id, call) : EINVAL;
}

}  // namespace rdmx::testing::mock
