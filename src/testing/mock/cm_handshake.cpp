// The commands that make and end a connection, with a peer that agrees to everything.

#include <cerrno>

#include "testing/mock/kernel.hpp"
#include "verbs/wire.hpp"

namespace rdmx::testing::mock {
namespace {

constexpr std::uint32_t first_receive_psn = 0x111111;
constexpr std::uint32_t first_send_psn = 0x222222;
constexpr std::uint8_t usual_ack_timeout = 17;

bool in_handshake_or_later(const KernelId& id) noexcept { return id.phase >= IdPhase::connect_sent; }

/// The iWARP driver looks the queue pair up by its number.
bool lacks_queue_pair(Kernel& kernel, const KernelId& id, std::uint32_t number) {
    return id.on_iwarp() && kernel.find_queue_pair(number).second == nullptr;
}

QueuePairAttributes initial_attributes(const KernelId& id, std::uint8_t port, QueuePairState state) {
    QueuePairAttributes attributes{.state = state, .port = port, .pkey_index = 0};
    if (id.datagram) {
        attributes.qkey = default_qkey;
    } else if (!in_handshake_or_later(id)) {
        attributes.access = Access::local;
    } else if (id.connection.depths.responder_resources == 0) {
        attributes.access = Access::remote_write;
    } else {
        attributes.access = Access::remote_write | Access::remote_read | Access::remote_atomic;
    }
    return attributes;
}

QueuePairAttributes iwarp_attributes(const KernelId& id, std::uint8_t port, QueuePairState state) {
    if (!in_handshake_or_later(id)) return {.state = state, .access = Access::local, .port = port};
    if (state == QueuePairState::ready_to_send) return {.port = port};
    return {.state = state, .access = Access::remote_write | Access::remote_read, .port = port};
}

std::optional<QueuePairAttributes> attributes_for(const KernelId& id, const Attachment& device, QueuePairState state) {
    if (id.on_iwarp()) return iwarp_attributes(id, device.port, state);
    if (id.datagram || !in_handshake_or_later(id)) return initial_attributes(id, device.port, state);
    if (id.phase > IdPhase::established) return std::nullopt;
    if (state == QueuePairState::init) return initial_attributes(id, device.port, state);
    if (id.phase == IdPhase::connect_sent) return std::nullopt;
    if (state == QueuePairState::ready_to_receive) {
        return QueuePairAttributes{.state = state,
                                   .route = device.route_to(id.peer),
                                   .path_mtu = device.port_description().mtu,
                                   .remote_queue_pair = id.connection.queue_pair,
                                   .receive_psn = first_receive_psn,
                                   .responder_resources = id.connection.depths.responder_resources,
                                   .receiver_not_ready_delay = wire::decode_receiver_not_ready_delay(0)};
    }
    if (state != QueuePairState::ready_to_send) return std::nullopt;
    return QueuePairAttributes{.state = state,
                               .send_psn = first_send_psn,
                               .initiator_depth = id.connection.depths.initiator_depth,
                               .ack_timeout = wire::decode_ack_timeout(id.ack_timeout.value_or(usual_ack_timeout)),
                               .retry_count = id.connection.retry_count,
                               .receiver_not_ready_retry_count = id.connection.receiver_not_ready_retry_count};
}

}  // namespace

int run_init_qp_attr(const KernelId& id, Call& call) {
    const std::uint32_t state = call.request<rdma_ucm_init_qp_attr>().qp_state;
    if (!id.device || state > static_cast<std::uint32_t>(QueuePairState::error)) return EINVAL;
    const auto attributes = attributes_for(id, *id.device, static_cast<QueuePairState>(state));
    return attributes ? call.respond(wire::encode(*attributes)) : EINVAL;
}

int run_connect(Kernel& kernel, KernelId& id, Call& call) {
    const rdma_ucm_conn_param offer = call.request<rdma_ucm_connect>().conn_param;
    if (offer.valid == 0 || id.phase != IdPhase::route_resolved || lacks_queue_pair(kernel, id, offer.qp_num)) {
        return EINVAL;
    }
    if (offer.private_data_len > id.private_data_limits().connect) return EINVAL;
    id.phase = IdPhase::connect_sent;
    id.queue_pair = offer.qp_num;
    id.connection.depths = {offer.responder_resources, offer.initiator_depth};
    id.connection.retry_count = offer.retry_count;
    MockPeer peer;
    peer.parameters.depths = id.connection.depths;
    follow(kernel, id, call.command, acceptance(id, peer));
    return 0;
}

int run_accept(Kernel& kernel, KernelId& id, Call& call) {
    const auto request = call.request<rdma_ucm_accept>();
    const rdma_ucm_conn_param& offer = request.conn_param;
    if (offer.valid == 0) {
        if (id.phase != IdPhase::response_received) return EINVAL;
        id.phase = IdPhase::established;
        follow(kernel, id, call.command, std::nullopt);
        return 0;
    }
    if (id.phase != IdPhase::request_received) return EINVAL;
    if (offer.private_data_len > id.private_data_limits().accept || lacks_queue_pair(kernel, id, offer.qp_num)) {
        id.phase = IdPhase::finished;
        return EINVAL;
    }
    id.uid = request.uid;
    id.queue_pair = offer.qp_num;
    id.connection.depths = {offer.responder_resources, offer.initiator_depth};
    id.phase = id.datagram ? IdPhase::finished : IdPhase::accept_sent;
    MockEvent established{.number = EventNumber::established, .peer = {.parameters = {}}};
    if (id.on_iwarp()) established.peer.parameters.depths = id.connection.depths;
    follow(kernel, id, call.command, id.datagram ? std::nullopt : std::optional(established));
    return 0;
}

int run_reject(KernelId& id, const Call& call) {
    constexpr std::uint8_t by_consumer = 28;
    constexpr std::uint8_t vendor_option = 35;
    const auto request = call.request<rdma_ucm_reject>();
    if (request.reason != 0 && request.reason != by_consumer && request.reason != vendor_option) return EINVAL;
    if (request.private_data_len > id.private_data_limits().reject) return EINVAL;
    const bool unfinished = in_handshake_or_later(id) && id.phase < IdPhase::established;
    if (id.on_iwarp() || id.datagram ? id.phase != IdPhase::request_received : !unfinished) return EINVAL;
    id.phase = IdPhase::finished;
    return 0;
}

int run_disconnect(Kernel& kernel, KernelId& id) {
    if (!in_handshake_or_later(id)) return EINVAL;
    if (id.phase != IdPhase::established || id.datagram) return 0;
    id.phase = IdPhase::disconnect_sent;
    follow(kernel, id, Command::disconnect, MockEvent{.number = EventNumber::disconnected});
    return 0;
}

int run_notify(Kernel& kernel, KernelId& id, const Call& call) {
    const AsyncEventKind kind{call.request<rdma_ucm_notify>().event};
    if (!in_handshake_or_later(id) || id.on_iwarp()) return EINVAL;
    if (kind == AsyncEventKind::path_migrated) return id.phase == IdPhase::established ? 0 : EINVAL;
    if (kind != AsyncEventKind::communication_established) return EINVAL;
    if (id.phase != IdPhase::accept_sent) return id.phase == IdPhase::established ? EISCONN : EINVAL;
    follow(kernel, id, call.command, MockEvent{.number = EventNumber::established, .peer = {.parameters = {}}});
    return 0;
}

MockEvent acceptance(const KernelId& id, const MockPeer& peer) {
    const bool at_once = id.on_iwarp() || id.datagram;
    return {.number = at_once ? EventNumber::established : EventNumber::connect_response, .peer = peer};
}

MockEvent rejection(const KernelId& id, std::span<const std::byte> private_data) {
    constexpr std::int32_t by_consumer = 28;
    constexpr std::int32_t look_up_rejected = 2;
    const MockPeer peer{.private_data = private_data, .parameters = {}};
    if (id.datagram) return {.number = EventNumber::unreachable, .status = look_up_rejected, .peer = peer};
    return {.number = EventNumber::rejected, .status = id.on_iwarp() ? -ECONNREFUSED : by_consumer, .peer = peer};
}

}  // namespace rdmx::testing::mock
