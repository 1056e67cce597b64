// What the mock's verbs file says of a device and its ports.

#include <endian.h>

#include <cerrno>

#include "testing/mock/kernel.hpp"
#include "verbs/wire.hpp"

namespace rdmx::testing::mock {

int run_query_device(const Adapter& adapter, Call& call) {
    const MockDevice& device = adapter.description;
    const DeviceLimits& limits = device.limits;
    ib_uverbs_query_device_resp reply{};
    reply.node_guid = reply.sys_image_guid = htobe64(device.guid);
    reply.max_mr_size = limits.max_region_size;
    reply.page_size_cap = 0xfffff000;
    reply.max_qp = limits.max_queue_pairs;
    reply.max_qp_wr = limits.max_queue_depth;
    reply.device_cap_flags = wire::capability::memory_extensions;
    if (!adapter.is(Transport::iwarp)) {
        reply.device_cap_flags |= wire::capability::receiver_not_ready;
        reply.atomic_cap = 1;
    }
    reply.max_sge = limits.max_slices;
    reply.max_sge_rd = limits.max_read_slices;
    reply.max_cq = limits.max_completion_queues;
    reply.max_cqe = limits.max_completion_queue_capacity;
    reply.max_mr = limits.max_regions;
    reply.max_pd = limits.max_protection_domains;
    reply.max_qp_rd_atom = limits.max_responder_resources;
    reply.max_qp_init_rd_atom = limits.max_initiator_depth;
    reply.max_mw = limits.max_memory_windows;
    reply.max_mcast_grp = limits.max_multicast_groups;
    reply.max_ah = limits.max_address_handles;
    reply.max_srq = limits.max_shared_receive_queues;
    reply.max_srq_wr = limits.max_shared_receive_depth;
    reply.max_srq_sge = limits.max_shared_receive_slices;
    reply.max_pkeys = static_cast<std::uint16_t>(device.ports.front().pkeys.size());
    reply.phys_port_cnt = adapter.record.info.port_count;
    return call.respond(reply);
}

int run_query_port(const Adapter& adapter, Call& call) {
    constexpr std::uint8_t link_up = 5;
    constexpr std::uint8_t link_disabled = 3;
    const MockPort* port = adapter.port(load<std::uint8_t>(call.bytes, Call::header_size + sizeof call.response));
    if (port == nullptr) return EINVAL;
    const bool infiniband = adapter.is(Transport::infiniband);
    ib_uverbs_query_port_resp reply{};
    reply.max_msg_sz = 1U << 31U;
    for (const GidEntry& entry : port->gids) reply.gid_tbl_len = std::max(reply.gid_tbl_len, entry.index + 1);
    reply.pkey_tbl_len = static_cast<std::uint16_t>(port->pkeys.size());
    reply.lid = infiniband ? port->lid : 0;
    reply.state = static_cast<std::uint8_t>(port->state);
    reply.max_mtu = wire::encode(Mtu::bytes_4096);
    reply.active_mtu = wire::encode(port->mtu);
    reply.active_width = reply.active_speed = 1;
    reply.phys_state = port->state == PortState::down ? link_disabled : link_up;
    reply.link_layer = infiniband ? 1 : 2;
    return call.respond(reply);
}

}  // namespace rdmx::testing::mock
