// The steps of a handshake that this end takes.

#include <algorithm>
#include <cerrno>

#include <rdmx/verbs/route.hpp>

#include "embedded/cm/connection_manager.hpp"
#include "embedded/faults/injector.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::uint8_t most_retries = 7;
constexpr std::uint8_t usual_ack_timeout = 17;  // 0.54 s, which the kernel derives for RoCE.

Offer offer_of(const CmId& id, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) noexcept {
    return {.queue_pair = parameters.qp_num & sequence_mask,
            .first_sequence = id.first_sequence(),
            .qkey = default_qkey,
            .vendor_id = ece.vendor_id,
            .vendor_options = ece.attr_mod,
            .responder_resources = parameters.responder_resources,
            .initiator_depth = parameters.initiator_depth,
            .retry_count = std::min(parameters.retry_count, most_retries),
            .not_ready_retry_count = std::min(parameters.rnr_retry_count, most_retries),
            .flow_control = static_cast<std::uint8_t>(parameters.flow_control & 1U),
            .shared_receives = static_cast<std::uint8_t>(parameters.srq != 0 ? 1 : 0),
            .ack_timeout = id.ack_timeout.value_or(usual_ack_timeout),
            .traffic_class = id.traffic_class};
}

std::span<const std::uint8_t> private_data_of(const rdma_ucm_conn_param& parameters) noexcept {
    return std::span(parameters.private_data).first(parameters.private_data_len);
}

std::size_t room_in(const CmId& id, HandshakeStep step) noexcept {
    return id.on_iwarp() ? iwarp_private_data_size
                         : private_data_size(step, id.remote.family() == AddressFamily::infiniband);
}

Handshake message_from(const CmId& id, HandshakeStep step, std::span<const std::uint8_t> private_data) noexcept {
    Handshake message{.sender = id.name,
                      .receiver = id.peer_name,
                      .step = step,
                      .by_gid = static_cast<std::uint8_t>(id.remote.family() == AddressFamily::infiniband ? 1 : 0),
                      .space = id.claim.space,
                      .sender_port = id.local.port(),
                      .receiver_port = id.remote.port(),
                      .path_mtu = id.path_mtu,
                      .unreliable = static_cast<std::uint8_t>(id.unreliable ? 1 : 0),
                      .sender_gid = id.local.gid(),
                      .receiver_gid = id.remote.gid(),
                      .offer = id.own};
    message.private_data_given = static_cast<std::uint8_t>(private_data.size());
    std::ranges::copy(private_data, message.private_data.begin());
    return message;
}

}  // namespace

void ConnectionManager::transmit(std::uint32_t node, const Handshake& message) {
    if (faults == nullptr || !faults->intercept_outgoing(node, message)) put_on_link(node, message);
}

void ConnectionManager::put_on_link(std::uint32_t node, const Handshake& message) {
    // A node that has gone needs no answer, and its ids here have been told.
    if (Link* link = fabric_.existing_route(node)) {
        link->send({.kind = PacketKind::handshake}, std::as_bytes(std::span(&message, 1)));
    }
}

void ConnectionManager::send(const CmId& id, HandshakeStep step, std::uint8_t status,
                             std::span<const std::uint8_t> private_data) {
    Handshake message = message_from(id, step, private_data);
    message.status = status;
    transmit(id.peer_node, message);
}

void ConnectionManager::enter(CmId& id, Phase phase) {
    id.phase = phase;
    id.unconfirmed.reset();
    if (phase != Phase::request_sent) id.repetition.reset();
    if (phase == Phase::request_sent || phase == Phase::reply_sent || phase == Phase::disconnect_sent) {
        id.timer.set(settings_.timing.handshake);
    } else if (phase == Phase::time_wait) {
        id.timer.set(settings_.timing.time_wait);
    } else {
        id.timer.cancel();
    }
    if (phase != Phase::idle && phase != Phase::time_wait) return;
    if (QueuePair* held = id.on_iwarp() ? queue_pair_of(id) : nullptr) held->connection = 0;
    const auto unlist = [&id](auto& index, std::uint64_t key) {
        if (const auto found = index.find({id.peer_node, key}); found != index.end() && found->second == &id) {
            index.erase(found);
        }
    };
    unlist(by_peer_name_, id.peer_name);
    unlist(by_peer_queue_pair_, id.peers.queue_pair);
}

int ConnectionManager::send_request(CmId& id, const Handshake& request) {
    Ports::Location location;
    do {
        const auto found = ports_.locate(id.claim.space, id.remote);
        if (!found) return settings_.logged(found.error());
        location = *found;
        const Result<Link*> link = fabric_.connect(location.node);
        if (link) break;
        if (link.error().system_errno() != ECONNREFUSED) return settings_.logged(link.error());
        ports_.forget(id.claim.space, id.remote);
        location.node = fabric_.node();  // Which will say that nobody listens.
    } while (location.remembered);
    id.peer_node = location.node;
    enter(id, Phase::request_sent);
    if (location.remembered) id.unconfirmed = std::make_unique<Handshake>(request);
    transmit(id.peer_node, request);
    return 0;
}

// The node that was asked does not have the listener; true if the request has gone to the one that has it now.
bool ConnectionManager::ask_elsewhere(CmId& id) {
    ports_.forget(id.claim.space, id.remote);
    const std::unique_ptr<Handshake> request = std::move(id.unconfirmed);
    return request && send_request(id, *request) == 0;
}

// Nobody has the listener; true if the request will go again.
bool ConnectionManager::ask_later(CmId& id) {
    constexpr std::chrono::milliseconds longest_pause{128};
    if (!id.repetition || id.repetition->pause > longest_pause) return false;
    id.timer.set(id.repetition->pause);
    id.repetition->pause *= 2;
    id.repetition->pausing = true;
    return true;
}

int ConnectionManager::connect(CmId& id, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) {
    const HandshakeStep step = id.datagram ? HandshakeStep::lookup_request : HandshakeStep::request;
    if (id.state != State::route_resolved || parameters.private_data_len > room_in(id, step)) return EINVAL;
    if (const int error = id.on_iwarp() ? take_queue_pair(id, parameters) : 0; error != 0) return error;
    id.own = offer_of(id, parameters, ece);
    const Handshake request = message_from(id, step, private_data_of(parameters));
    if (awaits_listeners) id.repetition = std::make_unique<CmId::Repetition>(CmId::Repetition{request});
    const int error = send_request(id, request);
    if (error == 0) id.state = State::connecting;
    if (error != 0) enter(id, Phase::idle);
    return error;
}

int ConnectionManager::accept(CmId& id, const rdma_ucm_accept& request) {
    if (id.state != State::connecting) return EINVAL;
    const rdma_ucm_conn_param& parameters = request.conn_param;
    const HandshakeStep step = id.datagram ? HandshakeStep::lookup_reply : HandshakeStep::reply;
    if (parameters.valid == 0 && id.phase == Phase::reply_received) {
        send(id, HandshakeStep::ready);
        enter(id, Phase::established);
        return 0;
    }
    const bool valid = parameters.valid != 0 && id.phase == Phase::request_received &&
                       parameters.private_data_len <= room_in(id, step);
    int error = valid ? 0 : EINVAL;
    if (id.on_iwarp() && valid) error = id.peer_node == 0 ? ECONNRESET : take_queue_pair(id, parameters);
    if (error != 0) {
        reject(id, reject_reason::consumer, {});
        return error;
    }
    id.own = offer_of(id, parameters, request.ece);
    id.own.retry_count = id.peers.retry_count;
    id.uid = request.uid;
    if (id.on_iwarp()) {
        // The accepting side serves all the reads that the peer asked for, and makes no more than the peer serves.
        id.own.responder_resources = std::max(id.own.responder_resources, id.peers.initiator_depth);
        id.own.initiator_depth = std::min(id.own.initiator_depth, id.peers.responder_resources);
    }
    send(id, step, 0, private_data_of(parameters));
    enter(id, id.datagram ? Phase::idle : Phase::reply_sent);
    if (id.on_iwarp()) start_iwarp(id, {});
    return 0;
}

int ConnectionManager::reject(CmId& id, std::uint8_t reason, std::span<const std::uint8_t> private_data) {
    const HandshakeStep step = id.datagram ? HandshakeStep::lookup_reply : HandshakeStep::reject;
    const bool undecided =
        id.datagram ? id.phase == Phase::request_received : id.phase != Phase::idle && id.phase < Phase::established;
    if (!undecided || private_data.size() > room_in(id, step)) return EINVAL;
    send(id, step, id.datagram ? lookup_status::rejected : reason, private_data);
    enter(id, Phase::idle);
    return 0;
}

int ConnectionManager::disconnect(CmId& id) {
    if (!id.has_handshake()) return EINVAL;
    if (id.on_iwarp()) {
        if (id.state == State::listening) return EINVAL;
        end_iwarp(id, true);
    } else if (id.phase == Phase::established) {
        send(id, HandshakeStep::disconnect_request);
        enter(id, Phase::disconnect_sent);
    } else if (id.phase == Phase::disconnect_received) {
        send(id, HandshakeStep::disconnect_reply);
        enter(id, Phase::time_wait);
    }
    return 0;
}

int ConnectionManager::establish(CmId& id) {
    if (id.phase != Phase::reply_sent) return id.phase == Phase::established ? EISCONN : EINVAL;
    enter(id, Phase::established);
    report(id, EventNumber::established);
    return 0;
}

// Sends whatever the peer is owed by an id that goes.
void ConnectionManager::abandon(CmId& id) {
    if (id.phase >= Phase::established) {
        disconnect(id);
    } else {
        reject(id, id.phase == Phase::request_sent ? reject_reason::timeout : reject_reason::consumer, {});
    }
    enter(id, Phase::idle);
}

void ConnectionManager::expire(CmId& id) {
    if (std::exchange(id.awaits_path, false)) return report(id, EventNumber::route_error, -ETIMEDOUT);
    if (id.repetition && std::exchange(id.repetition->pausing, false) && send_request(id, id.repetition->request) == 0)
        return;
    if (id.phase == Phase::disconnect_sent) {
        enter(id, Phase::time_wait);
        report_disconnect(id, -ETIMEDOUT);
    } else if (id.phase == Phase::time_wait) {
        enter(id, Phase::idle);
        if (id.state == State::disconnected) report(id, EventNumber::timewait_exit);
    } else {
        abandon(id);
        report(id, EventNumber::unreachable, -ETIMEDOUT);
    }
}

}  // namespace rdmx::embedded
