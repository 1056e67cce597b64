// Connecting, accepting, rejecting and disconnecting.

#include <algorithm>

#include "compat/rdmacm/objects.hpp"

namespace rdmx::compat::rdmacm {
namespace {

std::span<const std::byte> private_bytes(const void* data, std::uint8_t size) noexcept {
    // Programs leave the size of data that they do not send unset.
    return {static_cast<const std::byte*>(data), data != nullptr ? size : 0U};
}

struct Handshake {
    cm::ExternalQueuePair queue_pair;
    cm::HandshakeOptions options;
    cm::ReadDepths depths;
};

/// `most` is what the program gets if it asks for the maximum, or passes no parameters.
Result<Handshake> prepare(Id& id, const rdma_conn_param* given, cm::ReadDepths most) {
    if (id.adapter == nullptr) return refusal(EINVAL, "the id has no device; resolve its address and route first");
    const ibv_qp* qp = live_qp(id);
    if (qp == nullptr && given == nullptr && id.qp_type == IBV_QPT_RC) {
        return refusal(EINVAL, "an id with no queue pair needs parameters that name one");
    }
    const rdma_conn_param usual{nullptr, 0, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH, 0, 7, 7, 0, 0};
    const rdma_conn_param& asked = given != nullptr ? *given : usual;
    const auto choose = [&id](std::string_view field, std::uint8_t wanted, std::uint8_t offered,
                              std::uint8_t limit) -> Result<std::uint8_t> {
        if (wanted == UINT8_MAX) return std::min(offered, limit);
        if (wanted <= limit || id.qp_type != IBV_QPT_RC) return wanted;
        return refusal(EINVAL, concat(field, " is ", wanted, ", and the device allows ", limit));
    };
    Handshake handshake;
    RDMX_ASSIGN(handshake.depths.responder_resources,
                choose("responder_resources", asked.responder_resources, most.responder_resources,
                       id.adapter->max_responder_resources));
    RDMX_ASSIGN(handshake.depths.initiator_depth, choose("initiator_depth", asked.initiator_depth, most.initiator_depth,
                                                         id.adapter->max_initiator_depth));
    handshake.queue_pair.number = qp != nullptr ? qp->qp_num : asked.qp_num;
    handshake.queue_pair.shared_receive_queue = qp != nullptr ? qp->srq != nullptr : asked.srq != 0;
    handshake.options = {.private_data = private_bytes(asked.private_data, asked.private_data_len),
                         .responder_resources = handshake.depths.responder_resources,
                         .initiator_depth = handshake.depths.initiator_depth,
                         .retry_count = asked.retry_count,
                         .receiver_not_ready_retry_count = asked.rnr_retry_count,
                         .flow_control = asked.flow_control != 0,
                         .ece = id.local_ece};
    return handshake;
}

int reject_with(std::string_view function, rdma_cm_id* id, std::span<const std::byte> data, cm::RejectReason reason) {
    return status_call(function,
                       [&] { return with_id(id, [&](Id& state) { return state.handle.reject(data, reason); }); });
}

Result<> require_own_queue_pair(Id& id) {
    if (live_qp(id) == nullptr) return {};
    return refusal(EINVAL,
                   "the call is for a queue pair that the program moves itself, and this id has one of its own");
}

}  // namespace

extern "C" {

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return status_call(__func__, [&] {
        return with_id_until_answered(id, [&](Id& state, bool& /*waits*/) -> Result<> {
            RDMX_ASSIGN(Handshake handshake, prepare(state, conn_param, {UINT8_MAX, UINT8_MAX}));
            std::vector<std::byte> data = state.connect_prefix;
            data.insert(data.end(), handshake.options.private_data.begin(), handshake.options.private_data.end());
            handshake.options.private_data = data;
            return state.handle.connect(handshake.queue_pair, handshake.options);
        });
    });
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return status_call(__func__, [&] {
        return with_id_until_answered(id, [&](Id& state, bool& waits) -> Result<> {
            RDMX_ASSIGN(const Handshake handshake, prepare(state, conn_param, state.offered));
            if (state.qp_type == IBV_QPT_UD) {
                waits = false;
                return state.handle.accept(handshake.queue_pair, handshake.options);
            }
            RDMX_TRY(start_qp(state, handshake.depths));
            Result<> accepted = state.handle.accept(handshake.queue_pair, handshake.options);
            if (!accepted) static_cast<void>(move_qp(state, IBV_QPS_ERR));
            return accepted;
        });
    });
}

int rdma_reject(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
    return reject_with(__func__, id, private_bytes(private_data, private_data_len), cm::RejectReason::by_application);
}

int rdma_reject_ece(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
    return reject_with(__func__, id, private_bytes(private_data, private_data_len), cm::RejectReason::vendor_options);
}

int rdma_establish(rdma_cm_id* id) {
    return status_call(__func__, [&] {
        return with_id(id, [](Id& state) -> Result<> {
            RDMX_TRY(require_own_queue_pair(state));
            return state.handle.establish();
        });
    });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            if (event != IBV_EVENT_COMM_EST)
                return refusal(EINVAL, "the only event that it takes is IBV_EVENT_COMM_EST");
            return state.handle.notify_established();
        });
    });
}

int rdma_disconnect(rdma_cm_id* id) {
    return status_call(__func__, [&] {
        return with_id_until_answered(id, [](Id& state, bool& /*waits*/) -> Result<> {
            if (state.adapter == nullptr) return refusal(EINVAL, "the id has no connection");
            // iWARP closes in an orderly way from the drained state. The peer is told even if neither move succeeds.
            if (state.adapter->info.transport != Transport::iwarp || !move_qp(state, IBV_QPS_SQD)) {
                static_cast<void>(move_qp(state, IBV_QPS_ERR));
            }
            return state.handle.disconnect();
        });
    });
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            RDMX_TRY(require_own_queue_pair(state));
            if (ece == nullptr || ece->vendor_id == 0 || ece->comp_mask != 0) {
                return refusal(EINVAL, "it needs a vendor_id, and a comp_mask of 0");
            }
            state.local_ece = {ece->vendor_id, ece->options};
            return {};
        });
    });
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            RDMX_TRY(require_own_queue_pair(state));
            if (ece == nullptr) return refusal(EINVAL, "it needs a place for the options");
            *ece = {state.remote_ece.vendor_id, state.remote_ece.options, 0};
            return {};
        });
    });
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
