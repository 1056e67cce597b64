#include <algorithm>

#include "cm/address_diagnosis.hpp"
#include "compat/rdmacm/objects.hpp"

namespace rdmx::compat::rdmacm {
namespace {

Result<> join_group(rdma_cm_id* id, const sockaddr* address, bool send_only, void* context) {
    return with_id_until_answered(id, [&](Id& state, bool& /*waits*/) -> Result<> {
        RDMX_ASSIGN(const Address group, read_address(address));
        if (std::ranges::find(state.groups, group, &Id::Group::address) != state.groups.end()) {
            return refusal(EADDRINUSE, "the id has joined that group already");
        }
        state.groups.reserve(state.groups.size() + 1);
        RDMX_TRY(cm::check_multicast_id("join a group", state.is_datagram()));
        const auto number = state.raw->join(group, send_only, state.uid());
        if (!number) return cm::join_error("join a group", group, number.error());
        state.groups.push_back({.address = group, .number = *number, .context = context, .send_only = send_only});
        return {};
    });
}

}  // namespace

Result<> attach_group(Id& id, Id::Group& group, const ibv_ah_attr& destination) {
    if (group.send_only || group.attached || live_qp(id) == nullptr) return {};
    RDMX_TRY(checked("ibv_attach_mcast", ibv_attach_mcast(id.qp, &destination.grh.dgid, destination.dlid)));
    group.attached = destination;
    return {};
}

void detach_group(Id& id, Id::Group& group) {
    if (group.attached && live_qp(id) != nullptr)
        ibv_detach_mcast(id.qp, &group.attached->grh.dgid, group.attached->dlid);
    group.attached.reset();
}

extern "C" {

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
    return status_call(__func__, [&] { return join_group(id, addr, false, context); });
}

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
    return status_call(__func__, [&]() -> Result<> {
        if (mc_join_attr == nullptr) return refusal(EINVAL, "it needs attributes");
        const rdma_cm_join_mc_attr_ex& wanted = *mc_join_attr;
        if (wanted.comp_mask >= RDMA_CM_JOIN_MC_ATTR_RESERVED) return refusal(EOPNOTSUPP, "comp_mask has unknown bits");
        if (wanted.comp_mask != (RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
            wanted.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
            return refusal(EINVAL, "it needs an address and one of the join flags");
        }
        return join_group(id, wanted.addr, wanted.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
    });
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
    return status_call(__func__, [&] {
        return between_events(id, [&](Id& state) -> Result<> {
            RDMX_ASSIGN(const Address address, read_address(addr));
            const auto group = std::ranges::find(state.groups, address, &Id::Group::address);
            if (group == state.groups.end()) return refusal(EADDRNOTAVAIL, "the id is not in that group");
            const std::uint32_t number = group->number;
            detach_group(state, *group);
            state.groups.erase(group);
            return state.raw->leave(number);
        });
    });
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
