// The effects that follow an occasion, or that a test asks for at once.

#include <algorithm>

#include "embedded/faults/injector.hpp"

namespace rdmx::embedded {

void Injector::apply(const Effect& effect, const Subject& subject) {
    using enum Effect::Kind;
    if (effect.kind == silence || effect.kind == resume) {
        node_.adapter.silent = effect.kind == silence;
    } else if (effect.kind == remove_device || effect.kind == restore_device) {
        node_.change_presence(effect.kind == restore_device);
    } else if (effect.kind == administrator) {
        node_.adapter.administrator = static_cast<subnet::Administrator>(effect.event);
    } else if (effect.kind == restart_administrator) {
        node_.adapter.administrator = subnet::Administrator::ready;
        for (std::uint8_t port = 1; port <= subnet::ports; ++port)
            node_.adapter.announce(AsyncEventKind::client_reregister, port);
        node_.connections.forget_joins();
    } else if (effect.kind == async_event) {
        deliver_async(AsyncEventKind{effect.event}, subject.queue_pair);
    } else if (!subject.id) {
        node_.connections.ids_.for_each([&](std::uint32_t /*number*/, CmId& id) { deliver_event(id, effect); });
    } else if (CmId* id = node_.connections.named(*subject.id)) {
        deliver_event(*id, effect);
    }
}

const CmId* Injector::find_id(std::uint64_t uid) const {
    const CmId* found = nullptr;
    node_.connections.ids_.for_each([&](std::uint32_t /*number*/, const CmId& id) {
        if (id.uid == uid) found = &id;
    });
    return found;
}

void Injector::deliver_event(CmId& id, const Effect& effect) {
    const abi::cm::EventNumber number{effect.event};
    if (concerns_group(effect.event)) {
        return node_.connections.joins_.for_each([&](std::uint32_t group, const ConnectionManager::Join& join) {
            if (join.id == &id) node_.connections.report_join(group, join, number, effect.status);
        });
    }
    if (number != abi::cm::EventNumber::connect_request) return node_.connections.report(id, number, effect.status);
    if (id.state != CmId::State::listening) return;
    const std::vector<GidEntry>& gids = node_.gids.entries();
    const auto served = std::ranges::find_if(gids, [&id](const GidEntry& entry) {
        return id.claim.serves(Address::from_gid(entry.gid, entry.interface_index).with_port(id.local.port()));
    });
    const Gid gid = served != gids.end() ? served->gid : id.local.gid();
    // The low half of the sender's name is the number of no id, and no node has its queue pair.
    const std::uint32_t stranger = ++strangers_;
    constexpr std::uint16_t first_dynamic_port = 49152;
    node_.connections.receive(node_.fabric.node(),
                              {.sender = std::uint64_t{stranger} << 32U | UINT32_MAX,
                               .step = id.datagram ? HandshakeStep::lookup_request : HandshakeStep::request,
                               .space = id.claim.space,
                               .sender_port = first_dynamic_port,
                               .receiver_port = id.local.port(),
                               .sender_gid = gid,
                               .receiver_gid = gid,
                               .offer = {.queue_pair = stranger % (1U << queue_pair_bits), .ack_timeout = 14}});
}

void Injector::deliver_async(AsyncEventKind kind, std::optional<std::uint32_t> queue_pair) {
    using enum AsyncEventKind;
    Adapter& adapter = node_.adapter;
    const bool of_shared_queue = kind == shared_receive_queue_error || kind == shared_receive_limit_reached;
    const auto raise = [&](EventSource& source) {
        if (adapter.files.contains(source.owner)) source.raise(kind);
    };
    const auto of_queue_pair = [&](std::uint32_t /*index*/, QueuePair& each) {
        if (queue_pair && *queue_pair != each.description.number) return;
        if (kind == completion_queue_error) return raise(*each.send_completions);
        if (of_shared_queue) return each.description.shared != nullptr ? raise(*each.description.shared) : void();
        raise(each);
        if (kind <= queue_pair_access_error) each.fail();
    };
    if (kind == completion_queue_error && !queue_pair) {
        adapter.completion_queues.for_each([&](std::uint32_t /*number*/, CompletionQueue& each) { raise(each); });
    } else if (of_shared_queue && !queue_pair) {
        adapter.shared_queues.for_each([&](std::uint32_t /*number*/, SharedReceiveQueue& each) { raise(each); });
    } else if (kind < device_fatal || of_shared_queue || kind == last_receive_reached) {
        adapter.queue_pairs.for_each(of_queue_pair);
    } else {
        adapter.announce(kind, kind == device_fatal ? 0 : 1);
    }
}

}  // namespace rdmx::embedded
