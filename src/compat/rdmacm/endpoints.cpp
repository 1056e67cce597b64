// The short way to a synchronous id, made of the other calls.

#include <rdma/rdma_verbs.h>

#include "compat/rdmacm/objects.hpp"

namespace rdmx::compat::rdmacm {
namespace {

using Endpoint = std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)>;

Result<> prepare_passive(rdma_cm_id* id, const rdma_addrinfo& where, ibv_pd* domain, const ibv_qp_init_attr* wanted) {
    RDMX_TRY(checked("bind", rdma_bind_addr(id, where.ai_src_addr)));
    if (domain != nullptr) id->pd = domain;
    if (wanted != nullptr) own(id).request_qp.emplace(*wanted).qp_type = id->qp_type;
    return {};
}

Result<> prepare_active(rdma_cm_id* id, const rdma_addrinfo& where, ibv_pd* domain, ibv_qp_init_attr* wanted) {
    constexpr int timeout_ms = 2000;
    RDMX_TRY(checked("resolve the address", rdma_resolve_addr(id, where.ai_src_addr, where.ai_dst_addr, timeout_ms)));
    if (where.ai_route_len != 0) {
        RDMX_TRY(checked("set the route",
                         rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, where.ai_route, where.ai_route_len)));
        RDMX_TRY(await_answer(own(id)));
    } else {
        RDMX_TRY(checked("resolve the route", rdma_resolve_route(id, timeout_ms)));
    }
    const auto* prefix = static_cast<const std::byte*>(where.ai_connect);
    own(id).connect_prefix.assign(prefix, prefix + where.ai_connect_len);
    if (wanted == nullptr) return {};
    wanted->qp_type = id->qp_type;
    return checked("create the queue pair", rdma_create_qp(id, domain, wanted));
}

}  // namespace

extern "C" {

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    return status_call(__func__, [&]() -> Result<> {
        if (id == nullptr || res == nullptr) return refusal(EINVAL, "it needs an address and a place for the id");
        RDMX_ASSIGN(rdma_cm_id * made, create_id(nullptr, nullptr, static_cast<rdma_port_space>(res->ai_port_space),
                                                 static_cast<ibv_qp_type>(res->ai_qp_type)));
        Endpoint endpoint(made, rdma_destroy_ep);
        RDMX_TRY((res->ai_flags & RAI_PASSIVE) != 0 ? prepare_passive(made, *res, pd, qp_init_attr)
                                                    : prepare_active(made, *res, pd, qp_init_attr));
        *id = endpoint.release();
        return {};
    });
}

void rdma_destroy_ep(rdma_cm_id* id) {
    rdma_destroy_qp(id);
    rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_TRY(with_id(listen, [&](Id& state) -> Result<> {
            if (state.synchronous && id != nullptr) return {};
            return refusal(EINVAL, "it needs a listener with no channel, and a place for the id");
        }));
        RDMX_ASSIGN(auto event, next_own_event(own(listen)));
        if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
            listen->event = event.release();
            RDMX_TRY(outcome_of(*listen->event));
            return refusal(EINVAL, concat(rdma_event_str(listen->event->event), " came in place of a request"));
        }
        Endpoint request(event->id, rdma_destroy_ep);
        request->event = event.release();
        if (auto wanted = own(listen).request_qp) {
            RDMX_TRY(checked("create the queue pair", rdma_create_qp(request.get(), listen->pd, &*wanted)));
        }
        *id = request.release();
        return {};
    });
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
