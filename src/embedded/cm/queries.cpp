#include "embedded/cm/queries.hpp"

#include <endian.h>

#include <cerrno>
#include <cstring>

#include "base/byte_order.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::uint8_t hop_limit = 64;

bool has_path(const CmId& id) noexcept {
    return id.state >= CmId::State::route_resolved && id.state != CmId::State::listening && !id.on_iwarp();
}

template <class Reply>
void describe_device(const CmId& id, Reply& reply) noexcept {
    if (!id.has_device) return;
    reply.node_guid = htobe64(device_guid);
    reply.port_num = id.port();
    reply.ibdev_index = device_index;
}

template <class Storage>
std::uint16_t store_address(const Address& address, Storage& storage) noexcept {
    const std::size_t size = address.family() == AddressFamily::none ? 0 : address.sockaddr_size();
    std::memcpy(&storage, address.as_sockaddr(), size);
    return static_cast<std::uint16_t>(size);
}

/// That of the port behind an address of the id.
Gid port_gid(const CmId& id, const Address& address) noexcept {
    const bool mapped = id.on_infiniband() && address.family() != AddressFamily::none;
    return mapped ? subnet::gid_of(subnet::port_behind(address.gid())) : address.gid();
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
    if (id.has_device && address.family() != AddressFamily::none)
        std::memcpy(&bytes[8], port_gid(id, address).bytes.data(), sizeof(Gid));
    store_big_endian(bytes, 24, service_id(id, address));
    return ib_address_size;
}

subnet::Path path_of(const CmId& id) noexcept {
    const auto lid = [&id](const Address& address) -> std::uint16_t {
        return id.on_infiniband() ? subnet::lid_of(subnet::port_behind(address.gid())) : 0;
    };
    return {.service_id = service_id(id, id.remote),
            .destination = port_gid(id, id.remote),
            .source = port_gid(id, id.local),
            .destination_lid = lid(id.remote),
            .source_lid = lid(id.local),
            .pkey = default_pkey,
            .hop_limit = id.on_infiniband() ? std::uint8_t{0} : hop_limit,
            .traffic_class = id.traffic_class,
            .mtu = id.path_mtu};
}

// The device itself takes the queue pair to ready_to_send, so that step has no state.
int describe_iwarp_transition(const CmId& id, QueuePairState wanted, ib_uverbs_qp_attr& reply) noexcept {
    const bool early =
        !id.has_handshake() || wanted == QueuePairState::init || wanted == QueuePairState::ready_to_receive;
    if (!early && wanted != QueuePairState::ready_to_send) return EINVAL;
    reply.qp_attr_mask = wire::mask::port | (early ? wire::mask::state | wire::mask::access : 0);
    reply.port_num = id.port();
    if (early && id.has_handshake())
        reply.qp_access_flags = static_cast<std::uint32_t>(Access::remote_write | Access::remote_read);
    return 0;
}

}  // namespace

ib_uverbs_ah_attr route_of(const CmId& id, const Gid* group) noexcept {
    Route route{.port = id.port(),
                .global = GlobalRoute{.gid = group != nullptr ? *group : id.remote.gid(),
                                      .source_gid_index = id.on_infiniband() ? std::uint8_t{0} : id.gid_index,
                                      .hop_limit = hop_limit,
                                      .traffic_class = id.traffic_class}};
    if (id.on_infiniband()) route.lid = group != nullptr ? subnet::first_multicast_lid : path_of(id).destination_lid;
    if (id.on_infiniband() && group == nullptr) route.global.reset();
    return wire::encode(route);
}

int describe_transition(const CmId& id, std::uint32_t state, ib_uverbs_qp_attr& reply) noexcept {
    namespace mask = wire::mask;
    using enum CmId::Phase;
    if (state > static_cast<std::uint32_t>(QueuePairState::error)) return EINVAL;
    const auto wanted = static_cast<QueuePairState>(state);
    reply.qp_state = state;
    if (id.on_iwarp()) return describe_iwarp_transition(id, wanted, reply);
    const bool negotiating = id.has_handshake() && !id.datagram;
    if (negotiating && (id.phase == idle || id.phase > established)) return EINVAL;
    if (!negotiating || wanted == QueuePairState::init) {
        reply.qp_attr_mask = mask::state | mask::pkey_index | mask::port | (id.datagram ? mask::qkey : mask::access);
        reply.port_num = id.port();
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

void describe_paths(const CmId& id, abi::cm::PathReply& reply) noexcept {
    if (!has_path(id)) return;
    reply.num_paths = 1;
    reply.paths[0].flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
    path_of(id).store(std::as_writable_bytes(std::span(reply.paths[0].path_rec)));
}

void describe_route(const CmId& id, rdma_ucm_query_route_resp& reply) noexcept {
    describe_device(id, reply);
    store_address(id.local, reply.src_addr);
    store_address(id.remote, reply.dst_addr);
    if (!id.has_device) return;
    ib_user_path_rec& path = reply.ib_route[0];
    const subnet::Path known = path_of(id);
    std::ranges::copy(known.source.bytes, std::begin(path.sgid));
    std::ranges::copy(known.destination.bytes, std::begin(path.dgid));
    path.pkey = default_pkey;
    if (!has_path(id)) return;
    reply.num_paths = path.reversible = path.numb_path = 1;
    path.dlid = htobe16(known.destination_lid);
    path.slid = htobe16(known.source_lid);
    path.hop_limit = known.hop_limit;
    path.traffic_class = id.traffic_class;
    path.mtu_selector = path.rate_selector = path.packet_life_time_selector = subnet::Path::exactly;
    path.mtu = id.path_mtu;
    path.rate = subnet::Path::rate;
    path.packet_life_time = subnet::Path::life_time;
}

}  // namespace rdmx::embedded
