#include "embedded/verbs/adapter.hpp"

#include <cerrno>
#include <cstring>

#include "embedded/verbs/datagram_header.hpp"

namespace rdmx::embedded {

void Adapter::deliver(const Acknowledgement& acknowledgement) {
    QueuePair* target = find_queue_pair(acknowledgement.destination);
    if (target != nullptr && target->takes_packets() && target->reliable() &&
        acknowledgement.source == target->correspondent()) {
        target->requester.on_acknowledgement(acknowledgement);
    }
}

void Adapter::deliver_to(QueuePair* target, const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    if (node_of(packet.source) != arrival.link->node() || packet.kind > PacketKind::atomic_response) [[unlikely]] {
        arrival.link->mark_broken();
        return;
    }
    if (packet.has(Packet::xrc)) [[unlikely]]
        return deliver_xrc(arrival);
    const bool datagram = packet.kind == PacketKind::datagram;
    const bool wanted = target != nullptr && target->takes_packets() &&
                        datagram == (target->description.type == QueuePairType::datagram) &&
                        packet.has(Packet::reliable) == target->reliable() &&
                        (datagram || packet.source == target->correspondent());
    if (packet.kind >= PacketKind::acknowledge) {
        if (wanted && target->reliable()) target->requester.on_response(arrival);
    } else if (wanted && !target->is_xrc()) {
        target->responder.on_request(arrival);
    } else if (datagram && packet.destination == multicast_queue_pair) {
        deliver_to_group(arrival);
    } else {
        drop(packet);
    }
}

void Adapter::deliver_to_group(const Arrival& arrival) {
    DatagramHeader header{};
    if (arrival.packet.size < header.size()) return;
    std::memcpy(header.data(), arrival.payload, header.size());
    for (const std::uint32_t number : groups.queue_pairs_in(destination_in(header))) {
        QueuePair* member = find_queue_pair(number);
        if (member != nullptr && member->takes_packets()) member->responder.on_request(arrival);
    }
}

void Adapter::drop(const Packet& request) {
    if (!request.has(Packet::reliable)) return;
    if (Link* link = fabric.route(node_of(request.source))) link->send(response_to(request, PacketKind::refuse));
}

void Adapter::finish_deliveries() {
    for (const std::uint32_t number : owing_) {
        if (QueuePair* queue_pair = find_queue_pair(number)) queue_pair->responder.acknowledge();
    }
    owing_.clear();
}

std::uint32_t Adapter::take_completions(CompletionQueue& queue, std::uint32_t capacity,
                                        detail::RawCompletion* completions) {
    std::uint32_t count = 0;
    for (;;) {
        if (queue.has_void_entries()) [[unlikely]] {
            queue.skip_void_entries();
        }
        if (count == capacity || queue.size() == 0) break;
        const CompletionQueue::Entry& entry = queue.pop();
        completions[count++] = entry.completion;
        if (entry.life == 0) continue;
        QueuePair* sender = find_queue_pair(entry.completion.queue_pair);
        if (sender != nullptr) sender->requester.free_slots(entry.life, entry.frees_up_to);
    }
    return count;
}

int Adapter::check_route(const ib_uverbs_qp_dest& route) {
    if (!settings.has_port(route.port_num) || (route.is_global != 0 && route.sgid_index >= gids.size())) return EINVAL;
    // Nothing on InfiniBand can tell whether some port has the LID, but 0 is reserved.
    if (infiniband) return route.dlid != 0 ? 0 : EINVAL;
    if (route.is_global == 0) return EINVAL;
    const Gid destination{std::to_array(route.dgid)};
    const bool local = is_group(destination) || gids.find(destination).has_value();
    if (gids.at(route.sgid_index) == nullptr) return ENODATA;
    return local ? 0 : ENETUNREACH;
}

QueuePair* Adapter::add_queue_pair(Domain& domain, CompletionQueue& sends, CompletionQueue& receives,
                                   QueuePair::Description description) {
    const auto index = queue_pairs.vacancy(std::min(limits.queue_pairs, Limits().queue_pairs));
    if (!index) return nullptr;
    description.number = fabric.node() << queue_pair_bits | *index;
    QueuePair& made = queue_pairs.add(*index, std::make_unique<QueuePair>(*this, domain, sends, receives, description));
    made.owner = domain.owner;
    return &made;
}

void Adapter::deregister(std::uint32_t number) {
    fabric.revoke_references();
    regions.remove(number);
}

void Adapter::close(const AsyncEvents* owner) {
    const auto empty = [owner](auto& table) {
        table.for_each([&](std::uint32_t number, const Owned& object) {
            if (object.owner == owner) table.remove(number);
        });
    };
    queue_pairs.for_each([&](std::uint32_t /*index*/, const QueuePair& each) {
        if (each.owner == owner) groups.detach_from_all(each.description.number);
    });
    empty(queue_pairs);
    empty(shared_queues);
    empty(xrc_domains);
    completion_queues.for_each([owner](std::uint32_t /*number*/, CompletionQueue& queue) {
        if (queue.owner == owner) queue.withdraw_notifications();
    });
    empty(completion_queues);
    empty(address_handles);
    fabric.revoke_references();
    regions.for_each([owner](std::uint32_t /*number*/, Region& region) {
        if (region.owner == owner) region.bound_to.reset();
    });
    empty(regions);
    empty(domains);
}

void Adapter::flush_later(std::uint32_t queue_pair) {
    if (unflushed_.empty()) flush_.set(std::chrono::milliseconds(2));
    unflushed_.insert(queue_pair);
}

void Adapter::finish_flushes() {
    for (const std::uint32_t number : std::exchange(unflushed_, {})) {
        if (QueuePair* queue_pair = find_queue_pair(number)) queue_pair->finish_flush();
    }
}

void Adapter::announce(AsyncEventKind kind, std::uint8_t port) const {
    for (AsyncEvents* file : files) {
        file->push({.element = port, .event_type = static_cast<std::uint32_t>(kind), .reserved = 0});
    }
}

void Adapter::on_device_removed() {
    announce(AsyncEventKind::device_fatal, 0);
    files.clear();
    queue_pairs.for_each([](std::uint32_t /*number*/, QueuePair& queue_pair) { queue_pair.fail(); });
}

}  // namespace rdmx::embedded
