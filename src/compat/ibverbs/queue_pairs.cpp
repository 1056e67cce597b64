#include <algorithm>
#include <cstring>

#include "compat/ibverbs/objects.hpp"
#include "embedded/node.hpp"
#include "providers/attributes.hpp"

namespace rdmx::compat::ibverbs {
namespace {

std::unique_ptr<QueuePair> new_queue_pair(std::shared_ptr<Session> session, ibv_context* context, void* user_context,
                                          ibv_qp_type type) {
    auto queue_pair = std::make_unique<QueuePair>();
    queue_pair->session = std::move(session);
    queue_pair->lifetime = std::make_shared<char>();
    queue_pair->qp_base.context = context;
    queue_pair->qp_base.qp_context = user_context;
    queue_pair->qp_base.qp_type = type;
    return queue_pair;
}

template <class Command>
Result<ibv_qp*> finish_queue_pair(std::unique_ptr<QueuePair> queue_pair, typename Command::Request& request) {
    request.user_handle = token_of(*queue_pair);
    request.qp_type = static_cast<std::uint8_t>(queue_pair->qp_base.qp_type);
    std::uint64_t address = 0;
    RDMX_ASSIGN(const auto reply, queue_pair->session->run<Command>(request, uverbs::DriverData::into(address)));
    queue_pair->device = reinterpret_cast<embedded::QueuePair*>(address);
    queue_pair->qp_base.handle = reply->qp_handle;
    queue_pair->qp_base.qp_num = reply->qpn;
    return &queue_pair.release()->qp_base;
}

/// Unless it has a habit, the device grants exactly what is asked. But every adapter has room for one slice, and for
/// inline data in the place of the slices, so programs use both unasked.
void round_up(ibv_qp_cap& capacity) noexcept {
    capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
    capacity.max_inline_data =
        std::max<std::uint32_t>(capacity.max_inline_data, capacity.max_send_sge * sizeof(ibv_sge));
}

Result<ibv_qp*> create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex& wanted) {
    constexpr std::uint32_t known =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const auto has = [&wanted](std::uint32_t bits) { return (wanted.comp_mask & bits) != 0; };
    if (has(~known) || (has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && wanted.create_flags != 0)) {
        return refusal(EOPNOTSUPP, "rdmx0 has no creation flags, segmentation offload or receive-side scaling");
    }
    RDMX_ASSIGN(const auto session, session_of(context));
    auto queue_pair = new_queue_pair(session, context, wanted.qp_context, wanted.qp_type);
    ib_uverbs_create_qp request{};
    if (wanted.qp_type == IBV_QPT_XRC_RECV) {
        RDMX_ASSIGN(request.pd_handle,
                    handle_in(*session, has(IBV_QP_INIT_ATTR_XRCD) ? wanted.xrcd : nullptr, "domain for XRC"));
        return finish_queue_pair<uverbs::CreateQp>(std::move(queue_pair), request);
    }

    ibv_qp& made = queue_pair->qp_base;
    const bool only_sends = wanted.qp_type == IBV_QPT_XRC_SEND;
    made.pd = has(IBV_QP_INIT_ATTR_PD) ? wanted.pd : nullptr;
    made.send_cq = wanted.send_cq;
    made.recv_cq = only_sends ? nullptr : wanted.recv_cq;
    made.srq = only_sends ? nullptr : wanted.srq;
    RDMX_ASSIGN(request.pd_handle, handle_in(*session, made.pd, "protection domain"));
    RDMX_ASSIGN(request.send_cq_handle, handle_in(*session, made.send_cq, "completion queue"));
    RDMX_ASSIGN(request.recv_cq_handle,
                handle_in(*session, only_sends ? made.send_cq : made.recv_cq, "completion queue"));
    if (made.srq != nullptr) {
        request.is_srq = 1;
        RDMX_ASSIGN(request.srq_handle, handle_in(*session, made.srq, "shared receive queue"));
    }
    if (made.srq != nullptr || only_sends) wanted.cap.max_recv_wr = wanted.cap.max_recv_sge = 0;
    const embedded::Limits& limits = session->limits();
    RDMX_TRY(check_bounds({{"max_send_wr", wanted.cap.max_send_wr, limits.queue_depth},
                           {"max_recv_wr", wanted.cap.max_recv_wr, limits.queue_depth},
                           {"max_send_sge", wanted.cap.max_send_sge, limits.slices},
                           {"max_recv_sge", wanted.cap.max_recv_sge, limits.slices},
                           {"max_inline_data", wanted.cap.max_inline_data, limits.inline_bytes}}));
    round_up(wanted.cap);
    provider::encode_capacity(request, provider::decode_capacity(wanted.cap));
    request.sq_sig_all = wanted.sq_sig_all != 0 ? 1 : 0;
    if (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) RDMX_TRY(add_batch(*queue_pair, wanted));
    RDMX_ASSIGN(ibv_qp * qp, finish_queue_pair<uverbs::CreateQp>(std::move(queue_pair), request));
    provider::encode_capacity(wanted.cap, own(qp).device->description.capacity);
    if (own(qp).batch) own(qp).batch->capacity = wanted.cap;
    return qp;
}

Result<ibv_qp*> open_target(ibv_context* context, const ibv_qp_open_attr& wanted) {
    constexpr std::uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    if (wanted.comp_mask >= IBV_QP_OPEN_ATTR_RESERVED) return refusal(EOPNOTSUPP, "comp_mask has unknown bits");
    if ((wanted.comp_mask & needed) != needed) return refusal(EINVAL, "it needs qp_num, xrcd and qp_type");
    RDMX_ASSIGN(const auto session, session_of(context));
    ib_uverbs_open_qp request{};
    request.qpn = wanted.qp_num;
    RDMX_ASSIGN(request.pd_handle, handle_in(*session, wanted.xrcd, "domain for XRC"));
    void* user_context = (wanted.comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? wanted.qp_context : nullptr;
    return finish_queue_pair<uverbs::OpenQp>(new_queue_pair(session, context, user_context, wanted.qp_type), request);
}

/// As adapters' providers do, so that a program never polls a request whose memory it has freed.
void discard_completions(ibv_qp* qp) {
    if (!own(qp).session->usable()) return;
    const embedded::Node::Locked locked(own(qp).session->node());
    for (ibv_cq* queue : {qp->send_cq, qp->recv_cq}) {
        if (queue != nullptr) own(queue).device->discard(qp->qp_num);
    }
}

template <class Command>
int change_group(std::string_view function, ibv_qp* qp, const ibv_gid* gid, std::uint16_t lid) {
    return errno_call(function, [&] {
        typename Command::Request request{};
        std::memcpy(request.gid, gid, sizeof request.gid);
        request.qp_handle = qp->handle;
        request.mlid = lid;
        return own(qp).session->order<Command>(request);
    });
}

}  // namespace

void add_queue_pair_functions(verbs_context& table) noexcept {
    table.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* wanted) {
        return pointer_call("ibv_create_qp_ex", [&] { return create_queue_pair(context, *wanted); });
    };
    table.open_qp = [](ibv_context* context, ibv_qp_open_attr* wanted) {
        return pointer_call("ibv_open_qp", [&] { return open_target(context, *wanted); });
    };
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    ibv_qp_init_attr_ex wanted{};
    std::memcpy(&wanted, qp_init_attr, offsetof(ibv_qp_init_attr_ex, comp_mask));
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    wanted.pd = pd;
    ibv_qp* made =
        pointer_call(__func__, [&] { return create_queue_pair(pd != nullptr ? pd->context : nullptr, wanted); });
    if (made != nullptr) qp_init_attr->cap = wanted.cap;
    return made;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return own(qp).batch ? &own(qp) : nullptr; }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    return errno_call(__func__, [&]() -> Result<> {
        if ((attr_mask & IBV_QP_AV) != 0) RDMX_TRY(check_route(*own(qp).session, attr->ah_attr));
        const std::uint32_t depth = own(qp).session->limits().read_depth;
        const auto if_given = [attr_mask](int bit, const std::uint8_t& value) {
            return (attr_mask & bit) != 0 ? value : 0U;
        };
        RDMX_TRY(
            check_bounds({{"max_rd_atomic", if_given(IBV_QP_MAX_QP_RD_ATOMIC, attr->max_rd_atomic), depth},
                          {"max_dest_rd_atomic", if_given(IBV_QP_MAX_DEST_RD_ATOMIC, attr->max_dest_rd_atomic), depth},
                          {"port_num", if_given(IBV_QP_PORT, attr->port_num), own(qp).session->device().port_count}}));
        ib_uverbs_modify_qp request{};
        request.qp_handle = qp->handle;
        request.attr_mask = static_cast<std::uint32_t>(attr_mask);
        provider::copy_attributes(request, *attr);
        provider::copy_route(request.dest, attr->ah_attr);
        provider::copy_route(request.alt_dest, attr->alt_ah_attr);
        RDMX_TRY(own(qp).session->order<uverbs::ModifyQp>(request));
        if ((attr_mask & IBV_QP_STATE) == 0) return {};
        __atomic_store(&qp->state, &attr->qp_state, __ATOMIC_RELAXED);
        apply_ece(own(qp));
        if (attr->qp_state == IBV_QPS_RESET) discard_completions(qp);
        return {};
    });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
    return errno_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto reply, own(qp).session->run<uverbs::QueryQp>({0, qp->handle, wire::mask::queryable}));
        *attr = {};
        provider::copy_attributes(*attr, *reply);
        provider::copy_route(attr->ah_attr, reply->dest);
        provider::copy_route(attr->alt_ah_attr, reply->alt_dest);
        provider::encode_capacity(attr->cap, provider::decode_capacity(*reply));
        attr->sq_draining = reply->sq_draining;
        if (init_attr != nullptr) {
            *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq, qp->srq, attr->cap, qp->qp_type, reply->sq_sig_all};
        }
        if ((attr_mask & IBV_QP_STATE) != 0) __atomic_store(&qp->state, &attr->qp_state, __ATOMIC_RELAXED);
        return {};
    });
}

/// Only the last 8 bytes of a write are sure to land last, which is less than this asks.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, std::uint32_t /*flags*/) { return 0; }

int ibv_destroy_qp(ibv_qp* qp) {
    return errno_call(__func__, [&]() -> Result<> {
        RDMX_TRY(own(qp).session->destroy<uverbs::DestroyQp>({0, qp->handle, 0}));
        discard_completions(qp);
        own(qp).lifetime.reset();
        free_queue("ibv_destroy_qp", own(qp));
        return {};
    });
}

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t lid) {
    return change_group<uverbs::AttachMcast>(__func__, qp, gid, lid);
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t lid) {
    return change_group<uverbs::DetachMcast>(__func__, qp, gid, lid);
}

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
