// The queues that the library makes for an id, and the moves of its queue pair.

#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <cstring>

#include "compat/common/bridge.hpp"
#include "compat/rdmacm/objects.hpp"
#include "providers/attributes.hpp"

namespace rdmx::compat::rdmacm {
namespace {

struct Move {
    ibv_qp_attr attributes{};
    int mask = 0;
};

Result<Move> move_to(Id& id, ibv_qp_state state) {
    RDMX_ASSIGN(const ib_uverbs_qp_attr raw, id.raw->queue_pair_attributes(state));
    Move move{.mask = static_cast<int>(raw.qp_attr_mask)};
    provider::copy_attributes(move.attributes, raw);
    provider::copy_route(move.attributes.ah_attr, raw.ah_attr);
    provider::copy_route(move.attributes.alt_ah_attr, raw.alt_ah_attr);
    move.attributes.qp_state = state;
    return move;
}

Result<> make_move(ibv_qp* qp, Move move) {
    return checked("ibv_modify_qp", ibv_modify_qp(qp, &move.attributes, move.mask));
}

Move bare_move(ibv_qp_state state, int mask = IBV_QP_STATE) noexcept {
    Move move{.mask = mask};
    move.attributes.qp_state = state;
    return move;
}

/// Makes it ready for receives, and for datagrams ready to send too.
Result<> prepare_qp(Id& id, ibv_qp* qp) {
    ibv_ece options{id.remote_ece.vendor_id, id.remote_ece.options, 0};
    const bool has_options = options.vendor_id == 0 || ibv_set_ece(qp, &options) == 0;

    RDMX_ASSIGN(const Move first, move_to(id, IBV_QPS_INIT));
    RDMX_TRY(make_move(qp, first));
    // Only after a transition does a query tell which of the peer's options the device took.
    id.local_ece = has_options && ibv_query_ece(qp, &options) == 0 ? Ece{options.vendor_id, options.options} : Ece{};
    if (id.qp_type != IBV_QPT_UD) return {};
    RDMX_TRY(make_move(qp, bare_move(IBV_QPS_RTR)));
    return make_move(qp, bare_move(IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

Result<> create_completions(Id& id, ibv_cq*& queue, ibv_comp_channel*& channel, std::uint32_t depth) {
    if (channel == nullptr) channel = ibv_create_comp_channel(id.verbs);
    if (channel == nullptr) return errno_error("ibv_create_comp_channel", errno);
    const auto capacity = static_cast<int>(std::clamp<std::uint32_t>(depth, 1, INT32_MAX));
    queue = ibv_create_cq(id.verbs, capacity, static_cast<rdma_cm_id*>(&id), channel, 0);
    return queue != nullptr ? Result<>() : errno_error("ibv_create_cq", errno);
}

/// Destroys the completion queues that nothing of the id uses any more.
void release_completions(Id& id) {
    const auto release = [](ibv_cq*& queue, ibv_comp_channel*& channel) {
        if (queue != nullptr) ibv_destroy_cq(std::exchange(queue, nullptr));
        if (channel != nullptr) ibv_destroy_comp_channel(std::exchange(channel, nullptr));
    };
    if (live_qp(id) != nullptr || (id.qp_type == IBV_QPT_XRC_RECV && id.srq != nullptr)) return;
    if (id.send_cq == id.recv_cq) id.send_cq = nullptr;
    if (id.send_cq_channel == id.recv_cq_channel) id.send_cq_channel = nullptr;
    release(id.send_cq, id.send_cq_channel);
    release(id.recv_cq, id.recv_cq_channel);
}

/// Fills in the protection domain, if the program has named none.
Result<> choose_domain(const Id& id, ibv_pd*& domain, std::uint32_t& mask, std::uint32_t bit) {
    if (id.adapter == nullptr) return refusal(EINVAL, "the id has no device; bind it to one, or resolve an address");
    if ((mask & bit) == 0 || domain == nullptr) domain = id.pd;
    mask |= bit;
    if (domain == nullptr || domain->context != id.verbs)
        return refusal(EINVAL, "the protection domain is not of id->verbs");
    return {};
}

Result<> choose_xrc_domain(const Id& id, ibv_xrcd*& domain, std::uint32_t& mask, std::uint32_t bit) {
    if ((mask & bit) == 0 || domain == nullptr) {
        RDMX_ASSIGN(domain, id.adapter->default_xrc_domain());
    }
    mask |= bit;
    return {};
}

Result<> choose_completions(Id& id, ibv_cq*& named, ibv_cq*& of_id, ibv_comp_channel*& channel, std::uint32_t depth) {
    if (named != nullptr) {
        return of_id == nullptr || of_id == named ? Result<>() : refusal(EINVAL, "the id has another completion queue");
    }
    if (of_id == nullptr) RDMX_TRY(create_completions(id, of_id, channel, depth));
    named = of_id;
    return {};
}

Result<> create_qp(Id& id, ibv_qp_init_attr_ex& wanted) {
    if (live_qp(id) != nullptr) return refusal(EINVAL, "the id has a queue pair already");
    RDMX_TRY(choose_domain(id, wanted.pd, wanted.comp_mask, IBV_QP_INIT_ATTR_PD));
    if (wanted.qp_type == IBV_QPT_XRC_RECV) {
        RDMX_TRY(choose_xrc_domain(id, wanted.xrcd, wanted.comp_mask, IBV_QP_INIT_ATTR_XRCD));
    } else {
        RDMX_TRY(choose_completions(id, wanted.send_cq, id.send_cq, id.send_cq_channel, wanted.cap.max_send_wr));
    }
    if (wanted.srq == nullptr) wanted.srq = id.srq;
    if (wanted.qp_type != IBV_QPT_XRC_RECV && wanted.qp_type != IBV_QPT_XRC_SEND) {
        ibv_srq_attr shared{};
        if (wanted.recv_cq == nullptr && wanted.srq != nullptr) ibv_query_srq(wanted.srq, &shared);
        RDMX_TRY(choose_completions(id, wanted.recv_cq, id.recv_cq, id.recv_cq_channel,
                                    std::max(wanted.cap.max_recv_wr, shared.max_wr)));
    }
    std::unique_ptr<ibv_qp, int (*)(ibv_qp*)> qp(ibv_create_qp_ex(id.verbs, &wanted), ibv_destroy_qp);
    if (!qp) return errno_error("ibv_create_qp", errno);
    RDMX_TRY(prepare_qp(id, qp.get()));
    id.pd = wanted.pd;
    id.qp = qp.release();
    if (rdmx_embedded_bridge != nullptr) {
        id.watched_qp = id.qp;
        id.qp_lifetime = rdmx_embedded_bridge()->lifetime(id.qp);
    }
    return {};
}

Result<> create_srq(Id& id, ibv_srq_init_attr_ex& wanted) {
    if (id.srq != nullptr) return refusal(EINVAL, "the id has a shared receive queue already");
    RDMX_TRY(choose_domain(id, wanted.pd, wanted.comp_mask, IBV_SRQ_INIT_ATTR_PD));
    if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && wanted.srq_type == IBV_SRQT_XRC) {
        RDMX_TRY(choose_xrc_domain(id, wanted.xrcd, wanted.comp_mask, IBV_SRQ_INIT_ATTR_XRCD));
        if ((wanted.comp_mask & IBV_SRQ_INIT_ATTR_CQ) == 0) wanted.cq = nullptr;
        wanted.comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
        RDMX_TRY(choose_completions(id, wanted.cq, id.recv_cq, id.recv_cq_channel, wanted.attr.max_wr));
    }
    id.srq = ibv_create_srq_ex(id.verbs, &wanted);
    if (id.srq == nullptr) return errno_error("ibv_create_srq", errno);
    id.pd = wanted.pd;
    return {};
}

/// After a failure, the program's attributes are as they were and the id has no new completion queue.
template <class Attributes>
int create_for(std::string_view function, rdma_cm_id* id, Attributes* attributes,
               Result<> (*create)(Id&, Attributes&)) {
    return status_call(function, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            if (attributes == nullptr) return refusal(EINVAL, "it needs attributes");
            Attributes completed = *attributes;
            Result<> made = create(state, completed);
            if (made) {
                *attributes = completed;
            } else {
                release_completions(state);
            }
            return made;
        });
    });
}

}  // namespace

ibv_qp* live_qp(Id& id) noexcept {
    if (id.watched_qp != nullptr && id.qp_lifetime.expired()) {
        if (id.qp == id.watched_qp) id.qp = nullptr;
        id.watched_qp = nullptr;
    }
    return id.qp;
}

Result<> start_qp(Id& id, std::optional<cm::ReadDepths> depths) {
    if (live_qp(id) == nullptr) return {};
    // It enters init again, since only now are the partition and the access flags known.
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        RDMX_ASSIGN(Move move, move_to(id, state));
        if (depths) {
            move.attributes.max_dest_rd_atomic = depths->responder_resources;
            move.attributes.max_rd_atomic = depths->initiator_depth;
        }
        RDMX_TRY(make_move(id.qp, move));
    }
    return {};
}

Result<> move_qp(Id& id, ibv_qp_state state) {
    return live_qp(id) != nullptr ? make_move(id.qp, bare_move(state)) : Result<>();
}

extern "C" {

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            if (qp_attr == nullptr || qp_attr_mask == nullptr) return refusal(EINVAL, "it needs attributes and a mask");
            RDMX_ASSIGN(const Move move, move_to(state, qp_attr->qp_state));
            *qp_attr = move.attributes;
            *qp_attr_mask = move.mask;
            return {};
        });
    });
}

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
    return create_for("rdma_create_qp", id, qp_init_attr, create_qp);
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    if (qp_init_attr == nullptr) return rdma_create_qp_ex(id, nullptr);
    constexpr std::size_t common = offsetof(ibv_qp_init_attr_ex, comp_mask);
    ibv_qp_init_attr_ex wanted{};
    std::memcpy(&wanted, qp_init_attr, common);
    wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
    wanted.pd = pd;
    const int status = rdma_create_qp_ex(id, &wanted);
    std::memcpy(qp_init_attr, &wanted, common);
    return status;
}

void rdma_destroy_qp(rdma_cm_id* id) {
    errno_call(__func__, [&] {
        return with_any_id(id, [](Id& state) {
            for (Id::Group& group : state.groups) detach_group(state, group);
            Result<> destroyed = checked("ibv_destroy_qp", live_qp(state) != nullptr ? ibv_destroy_qp(state.qp) : 0);
            state.qp = state.watched_qp = nullptr;
            release_completions(state);
            return destroyed;
        });
    });
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
    return create_for("rdma_create_srq", id, attr, create_srq);
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
    if (id == nullptr || attr == nullptr) return rdma_create_srq_ex(id, nullptr);
    ibv_srq_init_attr_ex wanted{};
    wanted.srq_context = attr->srq_context;
    wanted.attr = attr->attr;
    wanted.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
    wanted.srq_type = id->qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
    wanted.pd = pd;
    const int status = rdma_create_srq_ex(id, &wanted);
    attr->attr = wanted.attr;
    return status;
}

void rdma_destroy_srq(rdma_cm_id* id) {
    errno_call(__func__, [&] {
        return with_any_id(id, [](Id& state) {
            if (state.srq == nullptr) return Result<>();
            Result<> destroyed = checked("ibv_destroy_srq", ibv_destroy_srq(std::exchange(state.srq, nullptr)));
            release_completions(state);
            return destroyed;
        });
    });
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
