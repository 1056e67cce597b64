// What the device and its port say of themselves.

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "compat/ibverbs/objects.hpp"
#include "private_versions.hpp"
#include "providers/attributes.hpp"

namespace rdmx::compat::ibverbs {
namespace {

using provider::assign;

/// The program's struct may be older or newer than ours.
template <class T>
void store_sized(void* to, std::size_t size, const T& from) noexcept {
    std::memset(to, 0, size);
    std::memcpy(to, &from, std::min(size, sizeof from));
}

Result<ibv_device_attr> device_attributes(ibv_context* context) {
    RDMX_ASSIGN(const auto session, session_of(context));
    RDMX_ASSIGN(const auto raw, session->run<uverbs::QueryDevice>({}));
    ibv_device_attr device{};
    std::string_view(RDMX_VERSION).copy(device.fw_ver, sizeof device.fw_ver - 1);
    device.node_guid = raw->node_guid;
    device.sys_image_guid = raw->sys_image_guid;
    device.max_mr_size = raw->max_mr_size;
    device.page_size_cap = raw->page_size_cap;
    device.vendor_id = raw->vendor_id;
    device.vendor_part_id = raw->vendor_part_id;
    device.hw_ver = raw->hw_ver;
    device.device_cap_flags = raw->device_cap_flags;
    assign(device.max_qp, raw->max_qp);
    assign(device.max_qp_wr, raw->max_qp_wr);
    assign(device.max_sge, raw->max_sge);
    assign(device.max_sge_rd, raw->max_sge_rd);
    assign(device.max_cq, raw->max_cq);
    assign(device.max_cqe, raw->max_cqe);
    assign(device.max_mr, raw->max_mr);
    assign(device.max_pd, raw->max_pd);
    assign(device.max_qp_rd_atom, raw->max_qp_rd_atom);
    assign(device.max_res_rd_atom, raw->max_res_rd_atom);
    assign(device.max_qp_init_rd_atom, raw->max_qp_init_rd_atom);
    // They are atomic against the processor too, but UCX 1.13 uses them only if a device says no more than this.
    device.atomic_cap = raw->atomic_cap != 0 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
    assign(device.max_mw, raw->max_mw);
    assign(device.max_mcast_grp, raw->max_mcast_grp);
    assign(device.max_mcast_qp_attach, raw->max_mcast_qp_attach);
    assign(device.max_total_mcast_qp_attach, raw->max_total_mcast_qp_attach);
    assign(device.max_ah, raw->max_ah);
    assign(device.max_srq, raw->max_srq);
    assign(device.max_srq_wr, raw->max_srq_wr);
    assign(device.max_srq_sge, raw->max_srq_sge);
    device.max_pkeys = raw->max_pkeys;
    device.local_ca_ack_delay = raw->local_ca_ack_delay;
    device.phys_port_cnt = raw->phys_port_cnt;
    return device;
}

Result<ibv_port_attr> port_attributes(ibv_context* context, std::uint32_t number) {
    RDMX_ASSIGN(const auto session, session_of(context));
    ib_uverbs_query_port request{};
    request.port_num = static_cast<std::uint8_t>(std::min<std::uint32_t>(number, UINT8_MAX));
    RDMX_ASSIGN(const auto raw, session->run<uverbs::QueryPort>(request));
    ibv_port_attr port{};
    assign(port.state, raw->state);
    assign(port.max_mtu, raw->max_mtu);
    assign(port.active_mtu, raw->active_mtu);
    assign(port.gid_tbl_len, raw->gid_tbl_len);
    port.port_cap_flags = raw->port_cap_flags;
    port.max_msg_sz = raw->max_msg_sz;
    port.pkey_tbl_len = raw->pkey_tbl_len;
    port.lid = raw->lid;
    port.sm_lid = raw->sm_lid;
    port.max_vl_num = raw->max_vl_num;
    port.active_width = raw->active_width;
    port.active_speed = raw->active_speed;
    port.phys_state = raw->phys_state;
    port.link_layer = raw->link_layer;
    port.flags = raw->flags;
    return port;
}

ibv_gid_entry encode_gid(const GidEntry& entry, std::uint32_t port) noexcept {
    ibv_gid_entry raw{{}, entry.index, port, static_cast<std::uint32_t>(entry.type), entry.interface_index};
    std::ranges::copy(entry.gid.bytes, raw.gid.raw);
    return raw;
}

/// Nothing for a slot that is unused.
Result<std::optional<ibv_gid_entry>> gid_at(ibv_context* context, std::uint32_t port, std::uint32_t index) {
    RDMX_ASSIGN(const ibv_port_attr attributes, port_attributes(context, port));
    if (index >= static_cast<std::uint32_t>(attributes.gid_tbl_len)) {
        return refusal(EINVAL, concat("the GID table has ", attributes.gid_tbl_len, " slots"));
    }
    RDMX_ASSIGN(const auto session, session_of(context));
    RDMX_ASSIGN(const auto table, session->gids(port));
    const auto found = std::ranges::find(table, index, &GidEntry::index);
    return found != table.end() ? std::optional(encode_gid(*found, port)) : std::nullopt;
}

Result<std::vector<std::uint16_t>> pkeys_of(ibv_context* context, std::uint8_t port) {
    RDMX_ASSIGN(const auto session, session_of(context));
    return session->pkeys(port);
}

int query_port_sized(ibv_context* context, std::uint8_t number, ibv_port_attr* attributes, std::size_t size) {
    return errno_call("ibv_query_port", [&]() -> Result<> {
        RDMX_ASSIGN(const ibv_port_attr port, port_attributes(context, number));
        store_sized(attributes, size, port);
        return {};
    });
}

int query_device_sized(ibv_context* context, const ibv_query_device_ex_input* input, ibv_device_attr_ex* attributes,
                       std::size_t size) {
    return errno_call("ibv_query_device_ex", [&]() -> Result<> {
        if (input != nullptr && input->comp_mask != 0) return refusal(EINVAL, "comp_mask must be 0");
        ibv_device_attr_ex device{};
        RDMX_ASSIGN(device.orig_attr, device_attributes(context));
        device.device_cap_flags_ex = device.orig_attr.device_cap_flags;
        device.phys_port_cnt_ex = device.orig_attr.phys_port_cnt;
        constexpr std::uint32_t on_demand_receives =
            IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
        constexpr std::uint32_t on_demand_all =
            on_demand_receives | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
        device.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                           {on_demand_all, on_demand_receives | IBV_ODP_SUPPORT_WRITE, on_demand_receives}};
        device.xrc_odp_caps = on_demand_all;
        store_sized(attributes, size, device);
        return {};
    });
}

}  // namespace

void add_query_functions(verbs_context& table) noexcept {
    table.query_port = query_port_sized;
    table.query_device_ex = query_device_sized;
    table.context.ops._compat_query_device = ibv_query_device;
    table.context.ops._compat_query_port = ibv_query_port;
}

extern "C" {

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
    return errno_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(*device_attr, device_attributes(context));
        return {};
    });
}

/// For programs whose struct ends after `flags`.
int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
    return query_port_sized(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                            offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto entry, gid_at(context, port_num, static_cast<std::uint32_t>(index)));
        *gid = entry ? entry->gid : ibv_gid{};
        return {};
    });
}

/// Private to rdma-core, whose tools import it. `type` is 1 for RoCE v2, and otherwise 0.
RDMX_EXPORT_PRIVATELY(ibv_query_gid_type)
int rdmx_ibv_query_gid_type(ibv_context* context, std::uint8_t port_num, unsigned index, unsigned* type) {
    return status_call("ibv_query_gid_type", [&]() -> Result<> {
        RDMX_ASSIGN(const auto entry, gid_at(context, port_num, index));
        *type = entry && entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
        return {};
    });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index, ibv_gid_entry* entry,
                      std::uint32_t flags, std::size_t entry_size) {
    return errno_call(__func__, [&]() -> Result<> {
        if (flags != 0 || entry_size < sizeof *entry) return refusal(EINVAL, "flags must be 0, and the entry whole");
        RDMX_ASSIGN(const auto found, gid_at(context, port_num, gid_index));
        if (!found) return refusal(ENODATA, "the slot is unused");
        store_sized(entry, entry_size, *found);
        return {};
    });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries, std::uint32_t flags,
                             std::size_t entry_size) {
    std::size_t count = 0;
    const int failure = errno_call(__func__, [&]() -> Result<> {
        if (flags != 0 || entry_size < sizeof *entries) return refusal(EINVAL, "flags must be 0, and entries whole");
        RDMX_ASSIGN(const auto session, session_of(context));
        for (std::uint32_t port = 1; port <= session->device().port_count; ++port) {
            RDMX_ASSIGN(const auto table, session->gids(port));
            if (count + table.size() > max_entries)
                return refusal(EINVAL, concat("there are over ", max_entries, " entries"));
            for (const GidEntry& entry : table) {
                store_sized(reinterpret_cast<std::byte*>(entries) + count++ * entry_size, entry_size,
                            encode_gid(entry, port));
            }
        }
        return {};
    });
    return failure != 0 ? -failure : static_cast<ssize_t>(count);
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto table, pkeys_of(context, port_num));
        if (static_cast<std::size_t>(index) >= table.size()) return refusal(EINVAL, "there is no such P_Key index");
        *pkey = htobe16(table[static_cast<std::size_t>(index)]);
        return {};
    });
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port_num, __be16 pkey) {
    int index = -1;
    errno_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto table, pkeys_of(context, port_num));
        const auto found = std::ranges::find(table, be16toh(pkey));
        if (found == table.end()) return refusal(ENOENT, "the port does not have that P_Key");
        index = static_cast<int>(found - table.begin());
        return {};
    });
    return index;
}

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
