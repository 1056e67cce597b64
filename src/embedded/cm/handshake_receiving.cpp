// The steps of a handshake that the peer takes.

#include <algorithm>
#include <cerrno>

#include "embedded/cm/connection_manager.hpp"
#include "embedded/cm/queries.hpp"
#include "embedded/faults/injector.hpp"

namespace rdmx::embedded {
namespace {

template <class Parameters>
void carry_private_data(const Handshake& message, Parameters& parameters) noexcept {
    parameters.private_data_len = private_data_size(message.step, message.by_gid != 0);
    std::copy_n(message.private_data.begin(), parameters.private_data_len, std::begin(parameters.private_data));
}

// The depths change places, since the event speaks of this end.
rdma_ucm_event_resp event_with_offer(const Handshake& message) noexcept {
    rdma_ucm_event_resp record{};
    rdma_ucm_conn_param& parameters = record.param.conn;
    carry_private_data(message, parameters);
    const Offer& offer = message.offer;
    parameters.qp_num = offer.queue_pair;
    parameters.responder_resources = offer.initiator_depth;
    parameters.initiator_depth = offer.responder_resources;
    parameters.retry_count = message.step == HandshakeStep::request ? offer.retry_count : 0;
    parameters.rnr_retry_count = offer.not_ready_retry_count;
    parameters.flow_control = offer.flow_control;
    parameters.srq = offer.shared_receives;
    record.ece = {offer.vendor_id, offer.vendor_options};
    return record;
}

void take_offer(CmId& id, const Handshake& message) noexcept {
    id.peer_name = message.sender;
    id.peers = message.offer;
    id.own.responder_resources = message.offer.initiator_depth;
    id.own.initiator_depth = message.offer.responder_resources;
}

}  // namespace

void ConnectionManager::deliver(const Arrival& arrival) {
    const auto message = arrival.as<Handshake>();
    if (!message || message->step > HandshakeStep::lookup_reply || message->sender == 0) {
        return arrival.link->mark_broken();
    }
    const std::uint32_t node = arrival.link->node();
    if (faults == nullptr || !faults->intercept_incoming(node, *message)) receive(node, *message);
}

void ConnectionManager::receive(std::uint32_t node, const Handshake& message) {
    if (message.step == HandshakeStep::request || message.step == HandshakeStep::lookup_request) {
        return on_request(node, message);
    }
    CmId* id = named(message.receiver);
    if (message.receiver == 0) {
        const auto found = by_peer_name_.find({node, message.sender});
        id = found != by_peer_name_.end() ? found->second : nullptr;
    } else if (id != nullptr && id->peer_node != node) {
        id = nullptr;
    }
    if (id != nullptr) {
        on_message(*id, message);
    } else if (message.step == HandshakeStep::disconnect_request && message.receiver != 0) {
        transmit(node,
                 {.sender = message.receiver, .receiver = message.sender, .step = HandshakeStep::disconnect_reply});
    }
}

void ConnectionManager::refuse(std::uint32_t node, const Handshake& request, std::uint8_t reason, bool unclaimed) {
    const bool lookup = request.step == HandshakeStep::lookup_request;
    const std::uint8_t status =
        reason == reject_reason::no_listener ? lookup_status::no_listener : lookup_status::rejected;
    transmit(node, {.sender = UINT64_MAX,
                    .receiver = request.sender,
                    .step = lookup ? HandshakeStep::lookup_reply : HandshakeStep::reject,
                    .status = lookup ? status : reason,
                    .unclaimed = static_cast<std::uint8_t>(unclaimed ? 1 : 0)});
}

void ConnectionManager::on_request(std::uint32_t node, const Handshake& request) {
    const bool lookup = request.step == HandshakeStep::lookup_request;
    const auto entry = present_ ? gids_.find(request.receiver_gid) : std::nullopt;
    const std::uint32_t scope = entry ? entry->interface_index : 0;
    const Address model =
        request.by_gid != 0 ? Address::infiniband({}, std::uint64_t{request.space} << 16U) : Address();
    const Address local = address_like(model, request.receiver_gid, scope).with_port(request.receiver_port);
    const Claim* claim = entry ? ports_.listener(request.space, local) : nullptr;
    if (claim == nullptr) {
        const bool elsewhere = present_ && ports_.listener(request.space, local, true) != nullptr;
        return refuse(node, request, elsewhere ? reject_reason::consumer : reject_reason::no_listener, true);
    }
    CmId& listener = *find(claim->holder);
    // On iWARP the kernel finds no device for the IPv4-mapped address of such a peer.
    if (adapter_.iwarp && claim->address.family() != local.family())
        return refuse(node, request, reject_reason::consumer);
    if (by_peer_name_.contains({node, request.sender})) return;
    if (listener.datagram != lookup) return refuse(node, request, reject_reason::consumer);
    if (const auto old = by_peer_queue_pair_.find({node, request.offer.queue_pair});
        !lookup && old != by_peer_queue_pair_.end()) {
        if (old->second->phase == Phase::established) disconnect(*old->second);
        return refuse(node, request, reject_reason::stale_connection);
    }
    const auto full = [&] { return listener.overflow->size() >= settings_.limits.requests_beyond_backlog; };
    if (full()) std::erase_if(*listener.overflow, [this](const CmEvent& old) { return named(old.child) == nullptr; });
    CmId* child = full() ? nullptr : create(*listener.channel, request.space, lookup);
    if (child == nullptr) return refuse(node, request, reject_reason::no_resources);

    child->report_to(nullptr);  // No file can name it before its event is queued.
    child->state = State::connecting;
    child->has_device = true;
    child->local = local;
    child->remote = address_like(model, request.sender_gid, scope).with_port(request.sender_port);
    child->unreliable = request.unreliable != 0;
    child->path_mtu = std::clamp<std::uint8_t>(request.path_mtu, 1, mtu_code);
    child->gid_index = static_cast<std::uint8_t>(entry->index);
    child->traffic_class = request.offer.traffic_class;
    child->peer_node = node;
    take_offer(*child, request);
    child->own.retry_count = request.offer.retry_count;
    child->own.ack_timeout = request.offer.ack_timeout;
    enter(*child, Phase::request_received);
    by_peer_name_[{node, request.sender}] = child;

    rdma_ucm_event_resp record{};
    if (lookup) {
        carry_private_data(request, record.param.ud);
    } else if (adapter_.iwarp) {
        record = iwarp_event(request);
        record.param.conn.responder_resources = child->own.responder_resources;
        record.param.conn.initiator_depth = child->own.initiator_depth;
    } else {
        by_peer_queue_pair_[{node, request.offer.queue_pair}] = child;
        record = event_with_offer(request);
    }
    record.uid = listener.uid;
    record.id = child->number();
    record.event = static_cast<std::uint32_t>(EventNumber::connect_request);
    listener.overflow->push_back({record, listener.number(), child->name});
    admit_requests(listener);
}

void ConnectionManager::on_message(CmId& id, const Handshake& message) {
    if (id.on_iwarp()) return on_iwarp_message(id, message);
    if (id.datagram != (message.step == HandshakeStep::lookup_reply)) return;
    const bool connected = id.phase == Phase::reply_sent || id.phase == Phase::reply_received ||
                           id.phase == Phase::established || id.phase == Phase::disconnect_sent;
    switch (message.step) {
        case HandshakeStep::reply: return on_reply(id, message);
        case HandshakeStep::lookup_reply: return on_lookup_reply(id, message);
        case HandshakeStep::reject: return on_reject(id, message);
        case HandshakeStep::ready: establish(id); return;
        case HandshakeStep::disconnect_request:
            if (!connected) return send(id, HandshakeStep::disconnect_reply);
            enter(id, Phase::disconnect_received);
            return report_disconnect(id);
        case HandshakeStep::disconnect_reply:
            if (id.phase != Phase::disconnect_sent && id.phase != Phase::disconnect_received) return;
            enter(id, Phase::time_wait);
            return report_disconnect(id);
        default: return;
    }
}

void ConnectionManager::report_disconnect(CmId& id, std::int32_t status) {
    if (std::exchange(id.state, State::disconnected) != State::disconnected) {
        report(id, EventNumber::disconnected, status);
    }
}

void ConnectionManager::on_reply(CmId& id, const Handshake& reply) {
    if (id.phase != Phase::request_sent) return;
    take_offer(id, reply);
    enter(id, Phase::reply_received);
    report(id, EventNumber::connect_response, 0, event_with_offer(reply));
}

void ConnectionManager::on_lookup_reply(CmId& id, const Handshake& reply) {
    if (id.phase != Phase::request_sent || (reply.unclaimed != 0 && (ask_elsewhere(id) || ask_later(id)))) return;
    enter(id, Phase::idle);
    rdma_ucm_event_resp record{};
    rdma_ucm_ud_param parameters{};
    carry_private_data(reply, parameters);
    if (reply.status == 0) {
        parameters.qp_num = reply.offer.queue_pair;
        parameters.qkey = reply.offer.qkey;
        parameters.ah_attr = route_of(id);
    }
    record.param.ud = parameters;
    report(id, reply.status == 0 ? EventNumber::established : EventNumber::unreachable, reply.status, record);
}

void ConnectionManager::on_reject(CmId& id, const Handshake& message) {
    if (id.phase == Phase::idle || id.phase > Phase::disconnect_sent) return;
    if (id.phase == Phase::request_sent && message.unclaimed != 0 && (ask_elsewhere(id) || ask_later(id))) return;
    enter(id, Phase::idle);
    if (id.channel == nullptr) return destroy(id);  // It was waiting beyond the backlog, so nobody knows of it.
    rdma_ucm_event_resp record{};
    carry_private_data(message, record.param.conn);
    report(id, EventNumber::rejected, message.status, record);
}

// Each id gets what the kernel sends as it destroys the ids of a process that has ended.
void ConnectionManager::on_node_lost(std::uint32_t node) {
    // Another process may take the node's number, and must not be mistaken for this one.
    for (auto* index : {&by_peer_name_, &by_peer_queue_pair_}) {
        index->erase(index->lower_bound({node, 0}), index->lower_bound({node + 1, 0}));
    }
    ids_.for_each([&](std::uint32_t /*number*/, CmId& id) {
        if (id.peer_node != node) return;
        id.peer_node = 0;
        if (id.channel == nullptr) return destroy(id);
        if (id.phase == Phase::idle || id.phase > Phase::disconnect_sent) return;
        Handshake last{.step = HandshakeStep::reject, .status = reject_reason::consumer, .unclaimed = 1};
        if (id.phase == Phase::request_received) last.status = reject_reason::timeout;
        if (id.phase == Phase::established) last.step = HandshakeStep::disconnect_request;
        if (id.phase == Phase::disconnect_sent) last.step = HandshakeStep::disconnect_reply;
        if (id.datagram)
            last = {.step = HandshakeStep::lookup_reply, .status = lookup_status::rejected, .unclaimed = 1};
        on_message(id, last);
    });
}

}  // namespace rdmx::embedded
