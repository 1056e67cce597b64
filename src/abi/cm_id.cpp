#include "abi/cm_id.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstring>

#include "abi/cm_commands.hpp"
#include "base/errors.hpp"
#include "base/try.hpp"

namespace rdmx::abi::cm {
namespace {

/// Returns the size.
std::uint16_t store_address(__kernel_sockaddr_storage& storage, const Address& address) noexcept {
    const std::size_t size = address.sockaddr_size();
    std::memcpy(&storage, address.as_sockaddr(), size);
    return static_cast<std::uint16_t>(size);
}

Address load_address(const __kernel_sockaddr_storage& storage) {
    return Address::from_sockaddr(reinterpret_cast<const sockaddr*>(&storage), sizeof storage).value_or(Address());
}

template <class Message>
Result<> store_private_data(Message& message, std::span<const std::byte> data) {
    if (data.size() > UINT8_MAX) return errno_error("store private data", EINVAL);
    std::ranges::copy(data, std::as_writable_bytes(std::span(message.private_data)).begin());
    message.private_data_len = static_cast<std::uint8_t>(data.size());
    return {};
}

template <class Request>
Result<> store_offer(Request& request, const Offer& offer, std::span<const std::byte> private_data) {
    request.ece = {offer.ece_vendor, offer.ece_options};
    rdma_ucm_conn_param& raw = request.conn_param;
    raw.qp_num = offer.queue_pair;
    raw.qkey = offer.qkey;
    raw.srq = offer.shared_receive_queue ? 1 : 0;
    raw.responder_resources = offer.responder_resources;
    raw.initiator_depth = offer.initiator_depth;
    raw.flow_control = offer.flow_control ? 1 : 0;
    raw.retry_count = offer.retry_count;
    raw.rnr_retry_count = offer.receiver_not_ready_retry_count;
    raw.valid = 1;
    return store_private_data(raw, private_data);
}

template <class T>
rdma_ucm_set_option option_request(std::uint32_t level, std::uint32_t name, const T& value) noexcept {
    return {reinterpret_cast<std::uintptr_t>(&value), 0, level, name, sizeof value};
}

}  // namespace

template <class Command>
Result<typename Command::Reply> RawId::ask(typename Command::Request&& request) const {
    request.id = number_;
    return execute<Command>(*file_, request);
}

template <class Command>
Result<> RawId::tell(typename Command::Request&& request) const {
    RDMX_TRY(ask<Command>(std::move(request)));
    return {};
}

Result<RawId> RawId::create(DeviceFile& file, std::uint16_t port_space, std::uint8_t type, std::uint64_t uid) {
    const rdma_ucm_create_id request{uid, 0, port_space, type, {}};
    RDMX_ASSIGN(const auto reply, execute<CreateId>(file, request));
    return RawId(file, reply.id);
}

void RawId::destroy() const noexcept { static_cast<void>(tell<DestroyId>({})); }

Result<> RawId::migrate(DeviceFile& to) {
    RDMX_TRY(RawId(to, number_).tell<MigrateId>({0, 0, static_cast<std::uint32_t>(file_->fd())}));
    file_ = &to;
    return {};
}

Result<> RawId::set_option(IdOption option, std::uint8_t value) const {
    // The kernel takes flags as an int and the rest as a byte, and insists on the exact size.
    const std::int32_t flag = value;
    const auto name = static_cast<std::uint32_t>(option);
    const bool is_flag = option == IdOption::reuse_address || option == IdOption::ipv6_only;
    return tell<SetOption>(is_flag ? option_request(RDMA_OPTION_ID, name, flag)
                                   : option_request(RDMA_OPTION_ID, name, value));
}

Result<> RawId::set_path(const WirePath& path) const {
    ib_path_rec_data raw{};
    raw.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    std::memcpy(raw.path_rec, path.data(), path.size());
    return tell<SetOption>(option_request(RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, raw));
}

Result<> RawId::bind(const Address& address) const {
    rdma_ucm_bind request{};
    request.addr_size = store_address(request.addr, address);
    return tell<Bind>(std::move(request));
}

Result<> RawId::listen(std::uint32_t backlog) const {
    return tell<Listen>({0, std::min<std::uint32_t>(backlog, INT_MAX)});
}

Result<> RawId::resolve_address(const Address& source, const Address& peer, std::uint32_t timeout_ms) const {
    rdma_ucm_resolve_addr request{};
    request.timeout_ms = timeout_ms;
    request.src_size = store_address(request.src_addr, source);
    request.dst_size = store_address(request.dst_addr, peer);
    return tell<ResolveAddr>(std::move(request));
}

Result<> RawId::resolve_route(std::uint32_t timeout_ms) const { return tell<ResolveRoute>({0, timeout_ms}); }

Result<std::uint32_t> RawId::join(const Address& group, bool send_only, std::uint64_t uid) const {
    rdma_ucm_join_mcast request{};
    request.uid = uid;
    request.addr_size = store_address(request.addr, group);
    request.join_flags = send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER;
    RDMX_ASSIGN(const auto reply, ask<JoinMcast>(std::move(request)));
    return reply.id;
}

Result<> RawId::leave(std::uint32_t group) const { return RawId(*file_, group).tell<LeaveMcast>({}); }

Result<> RawId::connect(const Offer& offer, std::span<const std::byte> private_data) const {
    rdma_ucm_connect request{};
    RDMX_TRY(store_offer(request, offer, private_data));
    return tell<Connect>(std::move(request));
}

Result<> RawId::accept(const Offer& offer, std::span<const std::byte> private_data, std::uint64_t uid) const {
    rdma_ucm_accept request{};
    request.uid = uid;
    RDMX_TRY(store_offer(request, offer, private_data));
    return tell<Accept>(std::move(request));
}

Result<> RawId::confirm() const { return tell<Accept>({}); }

Result<> RawId::reject(std::span<const std::byte> private_data, std::uint8_t reason) const {
    rdma_ucm_reject request{};
    request.reason = reason;
    RDMX_TRY(store_private_data(request, private_data));
    return tell<Reject>(std::move(request));
}

Result<> RawId::notify_established() const {
    constexpr std::uint32_t communication_established = 4;
    return tell<Notify>({0, communication_established});
}

Result<> RawId::disconnect() const { return tell<Disconnect>({}); }

// An older kernel gives EINVAL for the command, and a newer one ENOENT for the id.
Result<> RawId::check_newest_commands() const {
    WriteEventRequest request{};
    request.event = static_cast<std::uint32_t>(EventNumber::user);
    const Result<> probe = RawId(*file_, UINT32_MAX).tell<WriteEvent>(std::move(request));
    if (probe || probe.error().system_errno() != EINVAL) return {};
    return Error(Errc::not_supported, "ask the connection manager", "this needs Linux 6.18",
                 {.system_errno = EOPNOTSUPP});
}

Result<> RawId::write_event(std::uint32_t event, std::int32_t status, std::uint64_t value) const {
    Result<> written = tell<WriteEvent>({0, 0, event, status, value, {}});
    if (!written) RDMX_TRY(check_newest_commands());
    return written;
}

Result<> RawId::resolve_service(std::optional<std::uint64_t> id, std::string_view name) const {
    ResolveServiceRequest request{};
    if ((!id && name.empty()) || name.size() >= request.name.size() || name.find('\0') != std::string_view::npos) {
        return Error(Errc::invalid_argument, "name a service", "give its id, or a name of 1 to 63 bytes with no NUL",
                     {.system_errno = EINVAL});
    }
    request.service_id = id.value_or(0);
    std::ranges::copy(name, request.name.begin());
    request.flags = (id ? ResolveServiceRequest::by_id : 0) | (name.empty() ? 0 : ResolveServiceRequest::by_name);
    Result<> sent = tell<ResolveService>(std::move(request));
    if (sent) return {};
    RDMX_TRY(check_newest_commands());
    const int number = sent.error().system_errno();
    if (number != EINVAL && number != EOPNOTSUPP) return sent;
    return explained(sent.error(), number == EINVAL ? Errc::invalid_state : Errc::not_supported,
                     "ask the subnet administrator",
                     "the id must be bound to an address of an InfiniBand port, and not yet be resolved");
}

Result<std::vector<Service>> RawId::services() const {
    RDMX_ASSIGN(const auto reply, ask<QueryServices>({0, 0, query_services}));
    std::vector<Service> found;
    for (const auto& record :
         std::span(reply.records).first(std::min<std::size_t>(reply.count, reply.records.size()))) {
        found.push_back(
            {Address::infiniband(Gid{record.gid}, be64toh(record.big_endian_id), be16toh(record.big_endian_pkey)),
             std::string(record.name.begin(), std::ranges::find(record.name, '\0'))});
    }
    return found;
}

Result<Addresses> RawId::addresses() const {
    RDMX_ASSIGN(const auto reply, ask<QueryAddr>({0, 0, RDMA_USER_CM_QUERY_ADDR}));
    return Addresses::decode(reply);
}

Addresses Addresses::decode(const rdma_ucm_query_addr_resp& reply) {
    return {load_address(reply.src_addr), load_address(reply.dst_addr), reply.port_num,
            reply.ibdev_index == no_device_index ? std::nullopt : std::optional(reply.ibdev_index),
            be64toh(reply.node_guid)};
}

Result<std::vector<WirePath>> RawId::paths() const {
    RDMX_ASSIGN(const auto reply, ask<QueryPath>({0, 0, RDMA_USER_CM_QUERY_PATH}));
    std::vector<WirePath> records(std::min<std::size_t>(reply.num_paths, reply.paths.size()));
    for (std::size_t i = 0; i < records.size(); ++i) records[i] = std::bit_cast<WirePath>(reply.paths[i].path_rec);
    return records;
}

Result<ib_uverbs_qp_attr> RawId::queue_pair_attributes(std::uint32_t state) const {
    return ask<InitQpAttr>({0, 0, state});
}

Result<std::optional<TakenEvent>> take_event(DeviceFile& file, bool (*is_datagram)(std::uint64_t uid)) {
    Frame<GetEvent> frame;
    const int error = submit(file, frame.bytes());
    if (error == EAGAIN) return std::nullopt;
    if (error != 0) return command_error("GET_EVENT", error);
    const rdma_ucm_event_resp& raw = frame.reply();
    TakenEvent event{raw.uid, raw.id, raw.event, static_cast<std::int32_t>(raw.status), value_of(raw)};
    if (is_datagram(raw.uid)) {
        event.peer = {.queue_pair = raw.param.ud.qp_num, .qkey = raw.param.ud.qkey};
        event.route = raw.param.ud.ah_attr;
        event.private_data = load_private_data(raw.param.ud);
    } else {
        const rdma_ucm_conn_param& peer = raw.param.conn;
        event.peer = {
            peer.qp_num,          peer.qkey,     peer.responder_resources, peer.initiator_depth, peer.retry_count,
            peer.rnr_retry_count, peer.srq != 0, peer.flow_control != 0,   raw.ece.vendor_id,    raw.ece.attr_mod};
        event.private_data = load_private_data(peer);
    }
    return event;
}

}  // namespace rdmx::abi::cm
