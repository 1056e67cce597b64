#pragma once

#include "embedded/cm/cm_id.hpp"

/// What an id tells of itself, in the kernel's layouts.
namespace rdmx::embedded {

/// To its peer, or to a multicast group.
ib_uverbs_ah_attr route_of(const CmId& id, const Gid* group = nullptr) noexcept;

/// INIT_QP_ATTR: 0, or EINVAL if the handshake has not yet settled that state's attributes.
int describe_transition(const CmId& id, std::uint32_t state, ib_uverbs_qp_attr& reply) noexcept;
void describe_addresses(const CmId& id, rdma_ucm_query_addr_resp& reply) noexcept;
/// The same, as AF_IB addresses.
void describe_gids(const CmId& id, rdma_ucm_query_addr_resp& reply) noexcept;
void describe_paths(const CmId& id, abi::cm::PathReply& reply) noexcept;
void describe_route(const CmId& id, rdma_ucm_query_route_resp& reply) noexcept;

}  // namespace rdmx::embedded
