// The framing of rdma_cm commands, and the checks that the kernel makes before it runs one.

#include "embedded/cm/cm_file.hpp"

#include <endian.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "embedded/cm/queries.hpp"
#include "embedded/faults/injector.hpp"

namespace rdmx::embedded {
namespace {

namespace cm = abi::cm;

// A request may lack the ECE at its end, and the room for a reply may lack the fields that came with it.
template <class Request>
constexpr std::size_t shortest_request =
    requires(Request request) { request.ece; } ? sizeof(Request) - sizeof(rdma_ucm_ece) : sizeof(Request);
template <class Reply>
constexpr std::size_t shortest_reply = requires(Reply reply) { reply.ibdev_index; } ? sizeof(Reply) - 8 : sizeof(Reply);
template <>
constexpr std::size_t shortest_reply<rdma_ucm_event_resp> = offsetof(rdma_ucm_event_resp, reserved);
template <>
constexpr std::size_t shortest_reply<cm::PathReply> = offsetof(cm::PathReply, paths);
template <>
constexpr std::size_t shortest_reply<cm::ServicesReply> = offsetof(cm::ServicesReply, records);

// Decodes the request, and after `handler(request, reply)` has succeeded, stores as much of the reply as has room.
template <class C, class Handler>
int exchange(const rdma_ucm_cmd_hdr& header, std::span<const std::byte> body, Handler handler) {
    using Request = typename C::Request;
    using Reply = typename C::Reply;
    constexpr bool has_reply = !std::is_same_v<Reply, cm::NoReply>;
    const std::size_t given = shortest_request<Request> == sizeof(Request) ? body.size() : header.in;
    if (given < shortest_request<Request>) return EINVAL;
    Request request{};
    std::memcpy(&request, body.data(), given < sizeof request ? shortest_request<Request> : sizeof request);
    Reply reply{};
    if constexpr (has_reply) {
        if (header.out < shortest_reply<Reply>) return ENOSPC;
        if (request.response == 0) return EFAULT;
    }
    const int error = handler(request, reply);
    if constexpr (has_reply) {
        const std::size_t size = std::min<std::size_t>(header.out, sizeof reply);
        if (error == 0) std::memcpy(reinterpret_cast<void*>(request.response), &reply, size);
    }
    return error;
}

// For the commands that have no field for an address's size.
constexpr std::size_t size_by_family = SIZE_MAX;

// 0 or an errno.
template <class Storage>
int decode_address(const Storage& storage, std::size_t size, Address& address) {
    const auto* raw = reinterpret_cast<const sockaddr*>(&storage);
    sa_family_t family = 0;
    std::memcpy(&family, &storage, sizeof family);

    if (family != AF_INET && family != AF_INET6 && family != AF_IB) return EINVAL;
    const Result<Address> decoded = Address::from_sockaddr(raw, sizeof storage);
    if (!decoded || (size != size_by_family && size != decoded->sockaddr_size())) return EINVAL;
    address = *decoded;
    return 0;
}

template <class Storage>
int bind_to(ConnectionManager& connections, CmId& id, const Storage& storage, std::size_t size) {
    Address address;
    const int error = decode_address(storage, size, address);
    return error != 0 ? error : connections.bind(id, address);
}

template <class Request>
int resolve_to(ConnectionManager& connections, CmId& id, const Request& request, std::size_t source_size,
               std::size_t destination_size) {
    Address source;
    Address destination;
    sa_family_t source_family = 0;
    std::memcpy(&source_family, &request.src_addr, sizeof source_family);
    if (source_size == 0) source_size = size_by_family;
    int error =
        source_family != 0 || source_size != size_by_family ? decode_address(request.src_addr, source_size, source) : 0;
    if (error == 0) error = decode_address(request.dst_addr, destination_size, destination);
    return error != 0 ? error : connections.resolve_address(id, source, destination);
}

template <class Request>
int join_at(ConnectionManager& connections, CmId& id, const Request& request, std::size_t size, std::uint32_t& number) {
    Address group;
    const int error = decode_address(request.addr, size, group);
    return error != 0 ? error : connections.join(id, group, request.uid, number);
}

template <class Value>
std::optional<Value> option_value(const rdma_ucm_set_option& request) noexcept {
    if (request.optlen != sizeof(Value)) return std::nullopt;
    Value value{};
    std::memcpy(&value, reinterpret_cast<const void*>(request.optval), sizeof value);
    return value;
}

}  // namespace

CmFile::~CmFile() {
    const Node::Locked locked(*node_);
    connections_.close(events_);
}

abi::Transfer CmFile::write(std::span<const std::byte> command) {
    Call call;
    if (command.size() < sizeof call.header) return {.error = EINVAL};
    std::memcpy(&call.header, command.data(), sizeof call.header);
    call.body = command.subspan(sizeof call.header);
    if (call.header.in > call.body.size()) return {.error = EINVAL};
    const int error =
        node_->run_command({CommandSet::connection_manager, call.header.cmd}, [&] { return dispatch(call); });
    return {.bytes = error == 0 ? command.size() : 0, .error = error};
}

template <class C, class Handler>
int CmFile::on_id(const Call& call, Needs needs, Handler handler) {
    return exchange<C>(call.header, call.body, [&](const typename C::Request& request, typename C::Reply& reply) {
        CmId* id = connections_.find(request.id);
        if (id == nullptr) return ENOENT;
        if (id->channel != &events_) return EINVAL;
        if (Injector* faults = node_->faults()) faults->concerns({.id = id->name});
        if (needs != Needs::id && id->state == CmId::State::removed) return ENXIO;
        if (needs == Needs::device && !id->has_device) return EINVAL;
        if constexpr (std::is_same_v<typename C::Reply, cm::NoReply>) {
            return handler(*id, request);
        } else {
            return handler(*id, request, reply);
        }
    });
}

int CmFile::create_id(const Call& call) {
    return exchange<cm::CreateId>(call.header, call.body, [this](const auto& request, auto& reply) {
        const bool by_type = request.ps == RDMA_PS_IB;
        if (!by_type && request.ps != RDMA_PS_TCP && request.ps != RDMA_PS_UDP && request.ps != RDMA_PS_IPOIB) {
            return EINVAL;
        }
        const bool datagram =
            by_type ? QueuePairType{request.qp_type} == QueuePairType::datagram : request.ps != RDMA_PS_TCP;
        CmId* id = connections_.create(events_, request.ps, datagram);
        if (id == nullptr) return ENOMEM;
        id->uid = request.uid;
        id->unreliable = by_type && QueuePairType{request.qp_type} == QueuePairType::unreliable;
        reply.id = id->number();
        return 0;
    });
}

int CmFile::get_event(const Call& call) {
    return exchange<cm::GetEvent>(call.header, call.body, [this](const auto& /*request*/, auto& reply) {
        const auto event = connections_.take_event(events_);
        if (!event) return EAGAIN;
        reply = *event;
        if (Injector* faults = node_->faults()) faults->on_event(reply);
        return 0;
    });
}

int CmFile::migrate_id(const Call& call) {
    return exchange<cm::MigrateId>(call.header, call.body, [this](const auto& request, auto& reply) {
        CmId* id = connections_.find(request.id);
        if (id == nullptr) return ENOENT;
        if (id->channel == nullptr || id->channel->fd() != static_cast<int>(request.fd)) return EINVAL;
        if (id->state == CmId::State::removed) return ENXIO;
        connections_.migrate(*id, events_);
        reply.events_reported = id->events_reported;
        return 0;
    });
}

int CmFile::query(const Call& call) {
    rdma_ucm_query wanted{};
    std::memcpy(&wanted, call.body.data(), std::min(call.body.size(), sizeof wanted));
    if (wanted.option == cm::query_services) {
        return on_id<cm::QueryServices>(call, Needs::live_id, [](CmId& id, const auto& /*request*/, auto& reply) {
            if (id.service_id == 0) return ENODATA;
            reply.count = 1;
            reply.records[0] = {htobe64(id.service_id), subnet::gid_of(id.port()).bytes, default_pkey, {}, {}, {}};
            return 0;
        });
    }
    if (wanted.option == RDMA_USER_CM_QUERY_PATH) {
        return on_id<cm::QueryPath>(call, Needs::live_id, [](CmId& id, const auto& /*request*/, auto& reply) {
            describe_paths(id, reply);
            return 0;
        });
    }
    return on_id<cm::QueryAddr>(call, Needs::live_id, [](CmId& id, const auto& request, auto& reply) {
        if (request.option > RDMA_USER_CM_QUERY_GID) return ENOSYS;
        (request.option == RDMA_USER_CM_QUERY_GID ? describe_gids : describe_addresses)(id, reply);
        return 0;
    });
}

int CmFile::set_option(CmId& id, const rdma_ucm_set_option& request) {
    using State = CmId::State;
    if (request.optval == 0 && request.optlen != 0) return EFAULT;
    if (request.level == RDMA_OPTION_IB && request.optname == RDMA_OPTION_IB_PATH) {
        if (id.on_iwarp()) return EINVAL;
        constexpr std::uint32_t usable = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
        if (request.optlen % sizeof(ib_path_rec_data) != 0) return EINVAL;
        std::vector<ib_path_rec_data> paths(request.optlen / sizeof(ib_path_rec_data));
        std::copy_n(reinterpret_cast<const ib_path_rec_data*>(request.optval), paths.size(), paths.begin());
        const auto found = std::ranges::find(paths, usable, &ib_path_rec_data::flags);
        if (found == paths.end()) return EINVAL;
        // On one host, the MTU is all that a path can change.
        const auto mtu = std::to_integer<std::uint8_t>(std::as_bytes(std::span(found->path_rec))[54] & std::byte{0x3F});
        const int error = mtu >= 1 && mtu <= mtu_code ? connections_.set_route(id) : EINVAL;
        if (error == 0) id.path_mtu = mtu;
        return error;
    }
    if (request.level != RDMA_OPTION_ID) return ENOSYS;
    const auto byte = option_value<std::uint8_t>(request);
    const auto flag = option_value<int>(request);
    switch (request.optname) {
        case RDMA_OPTION_ID_TOS:
            if (!byte) return EINVAL;
            id.traffic_class = *byte;
            return 0;
        case RDMA_OPTION_ID_ACK_TIMEOUT:
            if (!byte || id.datagram) return EINVAL;
            id.ack_timeout = byte;
            return 0;
        case RDMA_OPTION_ID_REUSEADDR:
            if (!flag || (id.state != State::idle && (*flag == 0 || id.state == State::listening))) return EINVAL;
            id.claim.shared = *flag != 0;
            return 0;
        case RDMA_OPTION_ID_AFONLY:
            if (!flag || id.state > State::bound) return EINVAL;
            id.one_family = id.claim.one_family = *flag != 0;
            return 0;
        default: return ENOSYS;
    }
}

int CmFile::dispatch(const Call& call) {
    using enum Needs;
    ConnectionManager& manager = connections_;
    switch (call.header.cmd) {
        case cm::CreateId::number: return create_id(call);
        case cm::GetEvent::number: return get_event(call);
        case cm::MigrateId::number: return migrate_id(call);
        case cm::QueryAddr::number: return query(call);
        case cm::DestroyId::number:
            return on_id<cm::DestroyId>(call, id, [&](CmId& it, const auto& /*request*/, auto& reply) {
                reply.events_reported = it.events_reported;
                manager.destroy(it);
                return 0;
            });
        case cm::BindIp::number:
            return on_id<cm::BindIp>(call, live_id, [&](CmId& it, const auto& request) {
                return bind_to(manager, it, request.addr, size_by_family);
            });
        case cm::Bind::number:
            return on_id<cm::Bind>(call, live_id, [&](CmId& it, const auto& request) {
                return request.reserved != 0 ? EINVAL : bind_to(manager, it, request.addr, request.addr_size);
            });
        case cm::ResolveIp::number:
            return on_id<cm::ResolveIp>(call, live_id, [&](CmId& it, const auto& request) {
                return resolve_to(manager, it, request, size_by_family, size_by_family);
            });
        case cm::ResolveAddr::number:
            return on_id<cm::ResolveAddr>(call, live_id, [&](CmId& it, const auto& request) {
                return request.reserved != 0 ? EINVAL
                                             : resolve_to(manager, it, request, request.src_size, request.dst_size);
            });
        case cm::ResolveRoute::number:
            return on_id<cm::ResolveRoute>(call, device, [&](CmId& it, const auto& request) {
                return request.timeout_ms == 0
                           ? EINVAL
                           : manager.resolve_route(it, std::chrono::milliseconds(request.timeout_ms));
            });
        case cm::QueryRoute::number:
            return on_id<cm::QueryRoute>(call, live_id, [](CmId& it, const auto& /*request*/, auto& reply) {
                describe_route(it, reply);
                return 0;
            });
        case cm::Listen::number:
            return on_id<cm::Listen>(
                call, live_id, [&](CmId& it, const auto& request) { return manager.listen(it, request.backlog); });
        case cm::Connect::number:
            return on_id<cm::Connect>(call, device, [&](CmId& it, const auto& request) {
                return request.conn_param.valid == 0 ? EINVAL : manager.connect(it, request.conn_param, request.ece);
            });
        case cm::Accept::number:
            return on_id<cm::Accept>(call, device,
                                     [&](CmId& it, const auto& request) { return manager.accept(it, request); });
        case cm::Reject::number:
            return on_id<cm::Reject>(call, device, [&](CmId& it, const auto& request) {
                const std::uint8_t reason = request.reason == 0 ? reject_reason::consumer : request.reason;
                if (reason != reject_reason::consumer && reason != reject_reason::vendor_option) return EINVAL;
                return manager.reject(it, reason, std::span(request.private_data).first(request.private_data_len));
            });
        case cm::Disconnect::number:
            return on_id<cm::Disconnect>(call, device,
                                         [&](CmId& it, const auto& /*request*/) { return manager.disconnect(it); });
        case cm::InitQpAttr::number:
            return on_id<cm::InitQpAttr>(call, device, [](CmId& it, const auto& request, auto& reply) {
                return describe_transition(it, request.qp_state, reply);
            });
        case cm::SetOption::number:
            return on_id<cm::SetOption>(call, live_id,
                                        [&](CmId& it, const auto& request) { return set_option(it, request); });
        case cm::Notify::number:
            return on_id<cm::Notify>(call, device, [&](CmId& it, const auto& request) {
                if (it.on_iwarp()) return it.has_handshake() ? 0 : EINVAL;
                const bool established = AsyncEventKind{request.event} == AsyncEventKind::communication_established;
                return established ? manager.establish(it) : EINVAL;
            });
        case cm::JoinIpMcast::number:
            return on_id<cm::JoinIpMcast>(call, device, [&](CmId& it, const auto& request, auto& reply) {
                return join_at(manager, it, request, size_by_family, reply.id);
            });
        case cm::JoinMcast::number:
            return on_id<cm::JoinMcast>(call, device, [&](CmId& it, const auto& request, auto& reply) {
                return request.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED
                           ? EINVAL
                           : join_at(manager, it, request, request.addr_size, reply.id);
            });
        case cm::LeaveMcast::number:
            return exchange<cm::LeaveMcast>(call.header, call.body, [&](const auto& request, auto& reply) {
                return manager.leave(events_, request.id, reply.events_reported);
            });
        case cm::ResolveService::number:
            return on_id<cm::ResolveService>(
                call, device, [&](CmId& it, const auto& request) { return manager.resolve_service(it, request); });
        case cm::WriteEvent::number:
            return on_id<cm::WriteEvent>(
                call, live_id, [&](CmId& it, const auto& request) { return manager.write_event(it, request); });
        case RDMA_USER_CM_CMD_GET_OPTION: return ENOSYS;
        default: return EINVAL;
    }
}

}  // namespace rdmx::embedded
