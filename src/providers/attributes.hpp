#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <rdmx/verbs/device_attributes.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "verbs/wire.hpp"

/// The kernel's structs and libibverbs' name their fields alike, in different orders and widths, so each conversion
/// here serves all of them.
namespace rdmx::provider {

template <class To, class From>
void assign(To& to, From from) noexcept {
    to = static_cast<To>(from);
}

template <class Raw>
DeviceLimits decode_limits(const Raw& raw, std::uint32_t completion_vectors) noexcept {
    DeviceLimits limits;
    limits.completion_vectors = completion_vectors;
    assign(limits.max_region_size, raw.max_mr_size);
    assign(limits.max_regions, raw.max_mr);
    assign(limits.max_protection_domains, raw.max_pd);
    assign(limits.max_completion_queues, raw.max_cq);
    assign(limits.max_completion_queue_capacity, raw.max_cqe);
    assign(limits.max_queue_pairs, raw.max_qp);
    assign(limits.max_queue_depth, raw.max_qp_wr);
    assign(limits.max_slices, raw.max_sge);
    // Drivers that have no separate limit for reads leave it 0.
    assign(limits.max_read_slices, raw.max_sge_rd == 0 ? raw.max_sge : raw.max_sge_rd);
    assign(limits.max_initiator_depth, raw.max_qp_init_rd_atom);
    assign(limits.max_responder_resources, raw.max_qp_rd_atom);
    assign(limits.max_address_handles, raw.max_ah);
    assign(limits.max_shared_receive_queues, raw.max_srq);
    assign(limits.max_shared_receive_depth, raw.max_srq_wr);
    assign(limits.max_shared_receive_slices, raw.max_srq_sge);
    assign(limits.max_memory_windows, raw.max_mw);
    assign(limits.max_multicast_groups, raw.max_mcast_grp);
    return limits;
}

template <class Raw>
DeviceCapabilities decode_capabilities(const Raw& raw, Transport transport) noexcept {
    using namespace wire::capability;
    constexpr std::uint32_t type_2_windows = type_2a_windows | type_2b_windows;
    const bool iwarp = transport == Transport::iwarp;
    DeviceCapabilities capabilities;
    capabilities.reliable_connected = transport != Transport::unknown;
    capabilities.unreliable_connected = capabilities.reliable_connected && !iwarp;
    capabilities.datagrams = !iwarp;
    capabilities.immediates = !iwarp;
    capabilities.atomics = static_cast<std::uint32_t>(raw.atomic_cap) != 0;
    capabilities.send_with_invalidate = iwarp || (raw.device_cap_flags & (memory_extensions | type_2_windows)) != 0;
    capabilities.receiver_not_ready_retry = !iwarp;
    const auto has = [&raw](std::uint32_t flags) { return (raw.device_cap_flags & flags) != 0; };
    capabilities.shared_receive_queues = raw.max_srq != 0;
    capabilities.last_receive_event = capabilities.shared_receive_queues && !iwarp;
    capabilities.multicast = raw.max_mcast_grp != 0 && !iwarp;
    capabilities.xrc = has(xrc);
    capabilities.domain_windows = has(type_1_windows);
    capabilities.connection_windows = has(type_2_windows);
    capabilities.resize_shared_receive_queue = has(resize_shared_queue);
    capabilities.pause = !iwarp;
    capabilities.path_migration = has(path_migration);
    // No flag tells of dma-buf or of resizing a completion queue, and MODIFY_QP has no room for new depths.
    return capabilities;
}

/// `device` is the transport of the device as a whole.
template <class Raw>
PortInfo decode_port(const Raw& raw, std::uint8_t number, Transport device) noexcept {
    constexpr std::uint8_t infiniband_link = 1;
    constexpr std::uint8_t ethernet_link = 2;
    constexpr std::uint8_t header_required = 1;
    PortInfo port{.number = number, .transport = device};
    if (device != Transport::iwarp && raw.link_layer == infiniband_link) port.transport = Transport::infiniband;
    if (device != Transport::iwarp && raw.link_layer == ethernet_link) port.transport = Transport::roce;
    if (static_cast<std::uint32_t>(raw.state) <= static_cast<std::uint32_t>(PortState::active_deferred)) {
        assign(port.state, raw.state);
    }
    port.max_mtu = wire::decode_mtu(raw.max_mtu);
    port.active_mtu = wire::decode_mtu(raw.active_mtu);
    port.max_message_size = raw.max_msg_sz;
    assign(port.gid_table_size, raw.gid_tbl_len);
    port.pkey_table_size = raw.pkey_tbl_len;
    port.lid = raw.lid;
    port.lid_mask_bits = raw.lmc;
    port.subnet_manager_lid = raw.sm_lid;
    port.subnet_manager_service_level = raw.sm_sl;
    port.global_route_required = port.transport == Transport::roce || (raw.flags & header_required) != 0;
    port.width_code = raw.active_width;
    port.speed_code = raw.active_speed;
    if constexpr (requires { raw.active_speed_ex; })
        port.speed_code = std::max<std::uint32_t>(raw.active_speed, raw.active_speed_ex);
    port.physical_state_code = raw.phys_state;
    port.capability_mask = raw.port_cap_flags;
    return port;
}

template <class Raw>
GidEntry decode_gid(const Raw& raw, std::uint32_t interface_index) noexcept {
    GidEntry entry{.index = raw.gid_index, .interface_index = interface_index};
    std::memcpy(entry.gid.bytes.data(), &raw.gid, entry.gid.bytes.size());
    assign(entry.type, std::min(raw.gid_type, static_cast<std::uint32_t>(GidType::roce_v2)));
    return entry;
}

template <class Raw>
void encode_capacity(Raw& raw, const QueuePairCapacity& capacity) noexcept {
    raw.max_send_wr = capacity.send_depth;
    raw.max_recv_wr = capacity.receive_depth;
    raw.max_send_sge = capacity.send_slices;
    raw.max_recv_sge = capacity.receive_slices;
    raw.max_inline_data = capacity.inline_bytes;
}

template <class Raw>
QueuePairCapacity decode_capacity(const Raw& raw) noexcept {
    return {raw.max_send_wr, raw.max_recv_wr, raw.max_send_sge, raw.max_recv_sge, raw.max_inline_data};
}

/// Copies an address vector. Some structs keep its global part in a member, and some beside the rest.
template <class To, class From>
void copy_route(To& to, const From& from) noexcept {
    const auto global_part = [](auto& route) -> auto& {
        if constexpr (requires { route.grh; }) {
            return route.grh;
        } else {
            return route;
        }
    };
    auto& to_global = global_part(to);
    const auto& from_global = global_part(from);
    std::memcpy(&to_global.dgid, &from_global.dgid, sizeof to_global.dgid);
    to_global.flow_label = from_global.flow_label;
    to_global.sgid_index = from_global.sgid_index;
    to_global.hop_limit = from_global.hop_limit;
    to_global.traffic_class = from_global.traffic_class;
    to.dlid = from.dlid;
    to.sl = from.sl;
    to.src_path_bits = from.src_path_bits;
    to.static_rate = from.static_rate;
    to.is_global = from.is_global;
    to.port_num = from.port_num;
}

/// Copies a queue pair's attributes, less the mask, the capacity and the two routes.
template <class To, class From>
void copy_attributes(To& to, const From& from) noexcept {
    assign(to.qp_state, from.qp_state);
    assign(to.cur_qp_state, from.cur_qp_state);
    assign(to.path_mtu, from.path_mtu);
    assign(to.path_mig_state, from.path_mig_state);
    to.qkey = from.qkey;
    to.rq_psn = from.rq_psn;
    to.sq_psn = from.sq_psn;
    to.dest_qp_num = from.dest_qp_num;
    to.qp_access_flags = from.qp_access_flags;
    to.pkey_index = from.pkey_index;
    to.alt_pkey_index = from.alt_pkey_index;
    to.max_rd_atomic = from.max_rd_atomic;
    to.max_dest_rd_atomic = from.max_dest_rd_atomic;
    to.min_rnr_timer = from.min_rnr_timer;
    to.port_num = from.port_num;
    to.timeout = from.timeout;
    to.retry_cnt = from.retry_cnt;
    to.rnr_retry = from.rnr_retry;
    to.alt_port_num = from.alt_port_num;
    to.alt_timeout = from.alt_timeout;
    if constexpr (requires { from.en_sqd_async_notify; }) to.en_sqd_async_notify = from.en_sqd_async_notify;
}

}  // namespace rdmx::provider
