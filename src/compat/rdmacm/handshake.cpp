// Connecting, accepting, rejecting and disconnecting.

#include <algorithm>

#include "compat/rdmacm/objects.hpp"

namespace rdmx::compat::rdmacm {
namespace {

std::span<const std::byte> private_bytes(const void* data, std::uint8_t size) noexcept {
    // Programs leave the size of data that they do not send unset.
    return {static_cast<const std::byte*>(data), data != nullptr ? size : 0U};
}

std::span<const std::byte> private_bytes(const rdma_conn_param* given) noexcept {
    return given != nullptr ? private_bytes(given->private_data, given->private_data_len)
                            : std::span<const std::byte>();
}

/// `most` is what the program gets if it asks for the maximum, or passes no parameters.
Result<abi::cm::Offer> prepare(Id& id, const rdma_conn_param* given, cm::ReadDepths most) {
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
    abi::cm::Offer offer{.queue_pair = qp != nullptr ? qp->qp_num : asked.qp_num,
                         .retry_count = asked.retry_count,
                         .receiver_not_ready_retry_count = asked.rnr_retry_count,
                         .shared_receive_queue = qp != nullptr ? qp->srq != nullptr : asked.srq != 0,
                         .flow_control = asked.flow_control != 0,
                         .ece_vendor = id.local_ece.vendor_id,
                         .ece_options = id.local_ece.options};
    RDMX_ASSIGN(offer.responder_resources, choose("responder_resources", asked.responder_resources,
                                                  most.responder_resources, id.adapter->max_responder_resources));
    RDMX_ASSIGN(offer.initiator_depth, choose("initiator_depth", asked.initiator_depth, most.initiator_depth,
                                              id.adapter->max_initiator_depth));
    return offer;
}

int reject_with(std::string_view function, rdma_cm_id* id, std::span<const std::byte> data, cm::RejectReason reason) {
    return status_call(function, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            RDMX_TRY(cm::check_private_data("reject", data, state.private_data_limits.reject));
            return state.raw->reject(data, static_cast<std::uint8_t>(reason));
        });
    });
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
            RDMX_ASSIGN(const auto offer, prepare(state, conn_param, {UINT8_MAX, UINT8_MAX}));
            std::vector<std::byte> data = state.connect_prefix;
            std::ranges::copy(private_bytes(conn_param), std::back_inserter(data));
            RDMX_TRY(cm::check_private_data("connect", data, state.private_data_limits.connect));
            return state.raw->connect(offer, data);
        });
    });
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return status_call(__func__, [&] {
        return with_id_until_answered(id, [&](Id& state, bool& waits) -> Result<> {
            RDMX_ASSIGN(const auto offer, prepare(state, conn_param, state.offered));
            const auto data = private_bytes(conn_param);
            RDMX_TRY(cm::check_private_data("accept", data, state.private_data_limits.accept));
            if (state.qp_type == IBV_QPT_UD) {
                waits = false;
                return state.raw->accept(offer, data, state.uid());
            }
            RDMX_TRY(start_qp(state, cm::ReadDepths{offer.responder_resources, offer.initiator_depth}));
            Result<> accepted = state.raw->accept(offer, data, state.uid());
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
            return state.raw->confirm();
        });
    });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
    return status_call(__func__, [&] {
        return with_id(id, [&](Id& state) -> Result<> {
            if (event != IBV_EVENT_COMM_EST)
                return refusal(EINVAL, "the only event that it takes is IBV_EVENT_COMM_EST");
            return state.raw->notify_established();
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
            return state.raw->disconnect();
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
