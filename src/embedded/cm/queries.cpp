#include "embedded/cm/queries.hpp"

#include <endian.h>

#include <cerrno>
#include <cstring>

#include "base/byte_order.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::uint8_t hop_limit = 64;
constexpr std::uint8_t exactly = 2;  // A path record's selector.
constexpr std::uint8_t slowest_rate = 2;
constexpr std::uint8_t packet_life_time = 16;

bool has_path(const CmId& id) noexcept {
    return id.state >= CmId::State::route_resolved && id.state != CmId::State::listening;
}

template <class Reply>
void describe_device(const CmId& id, Reply& reply) noexcept {
    if (!id.has_device) return;
    reply.node_guid = htobe64(device_guid);
    reply.port_num = only_port;
    reply.ibdev_index = device_index;
}

template <class Storage>
std::uint16_t store_address(const Address& address, Storage& storage) noexcept {
    const std::size_t size = address.family() == AddressFamily::none ? 0 : address.sockaddr_size();
    std::memcpy(&storage, address.as_sockaddr(), size);
    return static_cast<std::uint16_t>(size);
}

void store_gid(std::span<std::byte> bytes, std::size_t offset, const Address& address) noexcept {
    std::memcpy(&bytes[offset], address.gid().bytes.data(), sizeof(Gid));
}

std::uint64_t service_id(const CmId& id, const Address& address) noexcept {
    return std::uint64_t{id.claim.space} << 16U | address.port();
}

std::uint16_t store_ib_address(const CmId& id, const Address& address, __kernel_sockaddr_storage& storage) noexcept {
    constexpr std::uint16_t ib_address_size = 48;
    storage = {};
    storage.ss_family = AF_IB;
    const auto bytes = std::as_writable_bytes(std::span(&storage, 1));
    store_big_endian(bytes, 2, id.has_device ? default_pkey : std::uint16_t{0});
    if (id.has_device && address.family() != AddressFamily::none) store_gid(bytes, 8, address);
    store_big_endian(bytes, 24, service_id(id, address));
    return ib_address_size;
}

}  // namespace

ib_uverbs_ah_attr route_of(const CmId& id) noexcept {
    return wire::encode(Route{.port = only_port,
                              .global = GlobalRoute{.gid = id.remote.gid(),
                                                    .source_gid_index = id.gid_index,
                                                    .hop_limit = hop_limit,
                                                    .traffic_class = id.traffic_class}});
}

int describe_transition(const CmId& id, std::uint32_t state, ib_uverbs_qp_attr& reply) noexcept {
    namespace mask = wire::mask;
    using enum CmId::Phase;
    if (state > static_cast<std::uint32_t>(QueuePairState::error)) return EINVAL;
    const auto wanted = static_cast<QueuePairState>(state);
    reply.qp_state = state;
    const bool negotiating = id.has_handshake() && !id.datagram;
    if (negotiating && (id.phase == idle || id.phase > established)) return EINVAL;
    if (!negotiating || wanted == QueuePairState::init) {
        reply.qp_attr_mask = mask::state | mask::pkey_index | mask::port | (id.datagram ? mask::qkey : mask::access);
        reply.port_num = only_port;
        reply.qkey = id.datagram ? default_qkey : 0;
        const Access fetches = id.own.responder_resources != 0 ? Access::remote_read | Access::remote_atomic : Access();
        if (negotiating) reply.qp_access_flags = static_cast<std::uint32_t>(Access::remote_write | fetches);
        return 0;
    }
    if (id.phase == request_sent) return EINVAL;
    if (wanted == QueuePairState::ready_to_receive) {
        reply.qp_attr_mask = mask::state | mask::route | mask::path_mtu | mask::remote_queue_pair | mask::receive_psn |
                             mask::responder_resources | mask::receiver_not_ready_delay;
        reply.ah_attr = route_of(id);
        reply.path_mtu = id.path_mtu;
        if (id.unreliable) reply.qp_attr_mask &= ~(mask::responder_resources | mask::receiver_not_ready_delay);
        reply.dest_qp_num = id.peers.queue_pair;
        reply.rq_psn = id.first_sequence();
        reply.max_dest_rd_atomic = id.own.responder_resources;
        return 0;
    }
    if (wanted != QueuePairState::ready_to_send) return EINVAL;
    reply.qp_attr_mask = mask::state | mask::send_psn | mask::retry_count | mask::receiver_not_ready_retry_count |
                         mask::initiator_depth | mask::ack_timeout;
    if (id.unreliable) reply.qp_attr_mask = mask::state | mask::send_psn;
    reply.sq_psn = id.peers.first_sequence;
    reply.retry_cnt = id.own.retry_count;
    reply.rnr_retry = id.peers.not_ready_retry_count;
    reply.max_rd_atomic = id.own.initiator_depth;
    reply.timeout = id.ack_timeout.value_or(id.own.ack_timeout);
    return 0;
}

void describe_addresses(const CmId& id, rdma_ucm_query_addr_resp& reply) noexcept {
    describe_device(id, reply);
    const AddressFamily family = id.local.family();
    reply.pkey = id.has_device && family == AddressFamily::infiniband ? default_pkey : 0;
    reply.src_size = store_address(id.local, reply.src_addr);
    // Binding gives the destination its family.
    const bool only_bound = id.remote.family() == AddressFamily::none && family != AddressFamily::none;
    reply.dst_size = store_address(only_bound ? Address::any(family) : id.remote, reply.dst_addr);
}

void describe_gids(const CmId& id, rdma_ucm_query_addr_resp& reply) noexcept {
    describe_addresses(id, reply);
    reply.src_size = store_ib_address(id, id.local, reply.src_addr);
    reply.dst_size = store_ib_address(id, id.remote, reply.dst_addr);
}

// The offsets are those of the subnet administrator's PathRecord.
void describe_paths(const CmId& id, abi::cm::PathReply& reply) noexcept {
    constexpr std::uint8_t one_reversible_path = 0x81;
    if (!has_path(id)) return;
    reply.num_paths = 1;
    reply.paths[0].flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    const auto record = std::as_writable_bytes(std::span(reply.paths[0].path_rec));
    store_big_endian(record, 0, service_id(id, id.remote));
    store_gid(record, 8, id.remote);
    store_gid(record, 24, id.local);
    record[47] = std::byte{hop_limit};
    record[48] = std::byte{id.traffic_class};
    record[49] = std::byte{one_reversible_path};
    store_big_endian(record, 50, default_pkey);
    record[54] = std::byte{exactly << 6U} | std::byte{id.path_mtu};
    record[55] = std::byte{exactly << 6U | slowest_rate};
    record[56] = std::byte{exactly << 6U | packet_life_time};
}

void describe_route(const CmId& id, rdma_ucm_query_route_resp& reply) noexcept {
    describe_device(id, reply);
    store_address(id.local, reply.src_addr);
    store_address(id.remote, reply.dst_addr);
    if (!id.has_device) return;
    ib_user_path_rec& path = reply.ib_route[0];
    store_gid(std::as_writable_bytes(std::span(path.sgid)), 0, id.local);
    store_gid(std::as_writable_bytes(std::span(path.dgid)), 0, id.remote);
    path.pkey = default_pkey;
    if (!has_path(id)) return;
    reply.num_paths = path.reversible = path.numb_path = 1;
    path.hop_limit = hop_limit;
    path.traffic_class = id.traffic_class;
    path.mtu_selector = path.rate_selector = path.packet_life_time_selector = exactly;
    path.mtu = id.path_mtu;
    path.rate = slowest_rate;
    path.packet_life_time = packet_life_time;
}

}  // namespace rdmx::embedded
