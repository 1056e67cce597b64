// An XRC request goes straight to the node of its shared receive queue, which plays the target for it.

#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

QueuePair* Adapter::server_for(SharedReceiveQueue& queue, std::uint32_t place) {
    auto& servers = queue.xrc->servers;
    if (const auto known = servers.find(place); known != servers.end()) return find_queue_pair(known->second);
    CompletionQueue& completions = *queue.xrc->completions;
    QueuePair* server = add_queue_pair(*queue.domain, completions, completions,
                                       {0, QueuePairType::xrc_target, {0, 0, 0, 0, 0}, false, &queue});
    if (server != nullptr) servers.emplace(place, server->description.number);
    return server;
}

void Adapter::deliver_xrc(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    if (packet.kind >= PacketKind::datagram || !packet.has(Packet::reliable)) return arrival.link->mark_broken();
    SharedReceiveQueue* queue = shared_queues.find(packet.destination - (fabric.node() << queue_pair_bits));
    if (queue == nullptr || !queue->xrc || !files.contains(queue->owner)) return drop(packet);

    // Held to the end: once the initiator has an answer, its next request may reach another member.
    XrcDomain& domain = *queue->xrc->domain;
    const XrcDomain::Guard guard(domain);
    const auto place = guard ? domain.target_for(packet) : std::nullopt;
    QueuePair* server = place ? server_for(*queue, *place) : nullptr;
    if (server == nullptr) return drop(packet);
    TargetRecord& target = domain.target(*place);
    server->become(target);
    server->responder.on_request(arrival);
    target = {target.number, server->state(), server->context};
}

}  // namespace rdmx::embedded
