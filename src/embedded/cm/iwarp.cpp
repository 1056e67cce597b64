// Where iWARP differs: the handshake has two steps, the device moves the queue pair, and the connection and the queue
// pair end together, without waiting for the peer's application.

#include <algorithm>
#include <cerrno>

#include "embedded/cm/connection_manager.hpp"

namespace rdmx::embedded {

QueuePair* ConnectionManager::queue_pair_of(const CmId& id) const noexcept {
    QueuePair* found = adapter_.find_queue_pair(id.own.queue_pair);
    return found != nullptr && found->connection == id.name ? found : nullptr;
}

int ConnectionManager::take_queue_pair(CmId& id, const rdma_ucm_conn_param& parameters) {
    QueuePair* wanted = id.datagram ? nullptr : adapter_.find_queue_pair(parameters.qp_num);
    if (wanted == nullptr || wanted->connection != 0 || wanted->state() > QueuePairState::ready_to_receive)
        return EINVAL;
    if (std::max(parameters.responder_resources, parameters.initiator_depth) > settings_.limits.read_depth) {
        return id.phase == Phase::idle ? ENOMEM : EINVAL;
    }
    wanted->connection = id.name;
    return 0;
}

rdma_ucm_event_resp ConnectionManager::iwarp_event(const Handshake& message) noexcept {
    rdma_ucm_event_resp record{};
    rdma_ucm_conn_param& parameters = record.param.conn;
    parameters.private_data_len = std::min(message.private_data_given, iwarp_private_data_size);
    std::copy_n(message.private_data.begin(), parameters.private_data_len, std::begin(parameters.private_data));
    return record;
}

void ConnectionManager::start_iwarp(CmId& id, const Handshake& answer) {
    enter(id, Phase::established);
    QueuePair* own = queue_pair_of(id);
    if (own == nullptr) {
        send(id, HandshakeStep::disconnect_request);
        enter(id, Phase::idle);
        return report(id, EventNumber::connect_error, -EINVAL);
    }
    // TCP's retransmissions stand behind these: about four seconds of silence end the connection.
    own->context = {.receive_sequence = id.first_sequence(),
                    .send_sequence = id.peers.first_sequence & sequence_mask,
                    .peer = id.peers.queue_pair,
                    .access = permit::remote_write | permit::remote_read,
                    .path_mtu = mtu_code,
                    .initiator_depth = id.own.initiator_depth,
                    .responder_resources = id.own.responder_resources,
                    .port = 1,
                    .timeout = 17,
                    .retry_count = 7};
    own->start();
    // This event has each depth in the other's place, as siw's does.
    rdma_ucm_event_resp record = iwarp_event(answer);
    record.param.conn.initiator_depth = id.own.responder_resources;
    record.param.conn.responder_resources = id.own.initiator_depth;
    report(id, EventNumber::established, 0, record);
}

void ConnectionManager::end_iwarp(CmId& id, bool tell_peer) {
    if (id.phase != Phase::established) return;
    QueuePair* own = queue_pair_of(id);
    enter(id, Phase::idle);
    // First, so that the acknowledgements that it owes go ahead.
    if (own != nullptr) own->fail();
    if (tell_peer) send(id, HandshakeStep::disconnect_request);
    report_disconnect(id);
}

void ConnectionManager::on_queue_pair_stopped(std::uint64_t name) {
    if (CmId* id = named(name)) end_iwarp(*id, true);
}

void ConnectionManager::on_iwarp_message(CmId& id, const Handshake& message) {
    const bool rejects = message.step == HandshakeStep::reject;
    if (id.phase == Phase::established) {
        if (rejects || message.step == HandshakeStep::disconnect_request) end_iwarp(id, false);
    } else if (id.phase == Phase::request_received && rejects) {
        // Only accepting shows that the peer has hung up.
        enter(id, Phase::idle);
        if (id.channel == nullptr) return destroy(id);
        id.peer_node = 0;
        id.phase = Phase::request_received;
    } else if (id.phase == Phase::request_sent && rejects) {
        if (message.unclaimed != 0 && (ask_elsewhere(id) || ask_later(id))) return;
        enter(id, Phase::idle);
        report(id, EventNumber::rejected, message.unclaimed != 0 ? -ECONNRESET : -ECONNREFUSED, iwarp_event(message));
    } else if (id.phase == Phase::request_sent && message.step == HandshakeStep::reply) {
        id.peer_name = message.sender;
        id.peers = message.offer;
        id.own.responder_resources = message.offer.initiator_depth;
        id.own.initiator_depth = message.offer.responder_resources;
        start_iwarp(id, message);
    }
}

}  // namespace rdmx::embedded
