// How the mock's connection manager raises an event.

#include "base/text.hpp"
#include "testing/mock/kernel.hpp"
#include "verbs/wire.hpp"

namespace rdmx::testing::mock {
namespace {

constexpr std::uint32_t multicast_queue_pair = 0xffffff;

/// How much private data InfiniBand and RoCE report with the event, however little was sent.
std::size_t padded_size(const KernelId& id, const MockEvent& event) noexcept {
    if (id.on_iwarp()) return 0;
    const cm::PrivateDataLimits limits = id.private_data_limits();
    switch (event.number) {
        case EventNumber::connect_request: return limits.connect;
        case EventNumber::connect_response: return limits.accept;
        case EventNumber::rejected: return limits.reject;
        case EventNumber::established: return id.datagram ? limits.accept : 0;
        case EventNumber::unreachable: return id.datagram && event.status > 0 ? limits.reject : 0;
        default: return 0;
    }
}

bool carries_peer_parameters(const KernelId& id, EventNumber number) noexcept {
    return number == EventNumber::connect_request || number == EventNumber::connect_response ||
           (number == EventNumber::established && id.on_iwarp());
}

template <class Parameters>
void store_private_data(Parameters& parameters, const KernelId& id, const MockEvent& event) noexcept {
    const std::span<const std::byte> data = event.peer.private_data;
    std::copy(data.begin(), data.end(), std::as_writable_bytes(std::span(parameters.private_data)).begin());
    parameters.private_data_len = static_cast<std::uint8_t>(std::max(data.size(), padded_size(id, event)));
}

rdma_ucm_conn_param connection_parameters(const KernelId& id, const MockEvent& event) noexcept {
    rdma_ucm_conn_param raw{};
    store_private_data(raw, id, event);
    if (!carries_peer_parameters(id, event.number)) return raw;
    const cm::PeerParameters& peer = event.peer.parameters;
    raw.responder_resources = peer.depths.responder_resources;
    raw.initiator_depth = peer.depths.initiator_depth;
    if (id.on_iwarp()) {
        // Software iWARP has these two the other way round in ESTABLISHED.
        if (event.number == EventNumber::established) std::swap(raw.responder_resources, raw.initiator_depth);
        return raw;
    }
    raw.qp_num = peer.queue_pair;
    raw.srq = peer.shared_receive_queue ? 1 : 0;
    raw.flow_control = peer.flow_control ? 1 : 0;
    raw.retry_count = event.number == EventNumber::connect_request ? peer.retry_count : 0;
    raw.rnr_retry_count = peer.receiver_not_ready_retry_count;
    return raw;
}

rdma_ucm_ud_param datagram_parameters(const KernelId& id, const MockEvent& event, const Address& peer) {
    rdma_ucm_ud_param raw{};
    store_private_data(raw, id, event);
    const bool joined = event.number == EventNumber::multicast_join;
    if (id.device && (joined || event.number == EventNumber::established)) {
        raw.qp_num = joined ? multicast_queue_pair : event.peer.parameters.queue_pair;
        raw.qkey = default_qkey;
        Route route = id.device->route_to(peer);
        if (joined && !route.global) {
            // InfiniBand gives a group a GID and a LID from their multicast ranges.
            route.global = GlobalRoute{.gid = peer.gid()};
            route.global->gid.bytes[0] = 0xff;
            route.lid = 0xc001;
        }
        raw.ah_attr = wire::encode(route);
    }
    return raw;
}

/// The iWARP driver moves the queue pair itself.
void drive_queue_pair(Kernel& kernel, const KernelId& id) {
    const auto [session, queue_pair] = kernel.find_queue_pair(id.queue_pair);
    if (!id.on_iwarp() || queue_pair == nullptr) return;
    if (id.phase == IdPhase::finished) session->flush(*queue_pair);
    if (id.phase == IdPhase::established && queue_pair->state < QueuePairState::ready_to_send) {
        queue_pair->state = QueuePairState::ready_to_send;
    }
}

IdPhase phase_after(const KernelId& id, EventNumber number) noexcept {
    const auto move = [&id](IdPhase first, IdPhase last, IdPhase to) {
        return id.phase >= first && id.phase <= last ? to : id.phase;
    };
    using enum IdPhase;
    switch (number) {
        case EventNumber::addr_resolved: return move(resolving_address, resolving_address, address_resolved);
        case EventNumber::addr_error: return move(resolving_address, resolving_address, bound);
        case EventNumber::route_resolved: return move(address_resolved, resolving_route, route_resolved);
        case EventNumber::route_error: return move(resolving_route, resolving_route, address_resolved);
        case EventNumber::connect_response: return move(connect_sent, connect_sent, response_received);
        case EventNumber::established: return move(connect_sent, accept_sent, established);
        case EventNumber::connect_error:
        case EventNumber::unreachable: return move(connect_sent, accept_sent, finished);
        case EventNumber::rejected:
        case EventNumber::disconnected: return move(connect_sent, disconnect_sent, finished);
        case EventNumber::device_removal: return removed;
        default: return id.phase;
    }
}

void apply_event(Kernel& kernel, KernelId& id, const MockEvent& event) {
    const IdPhase before = std::exchange(id.phase, phase_after(id, event.number));
    if (id.phase == before) return;
    if (id.phase == IdPhase::response_received) {
        const std::uint8_t own_retry_count = id.connection.retry_count;
        id.connection = event.peer.parameters;
        id.connection.retry_count = own_retry_count;
    }
    drive_queue_pair(kernel, id);
}

/// The port that a request arrives on, if there is one.
std::optional<Attachment> arrival(const Kernel& kernel, const KernelId& listener, const MockPeer& peer) {
    const Address wanted = peer.to.empty() ? listener.local : address_of_test(peer.to);
    const AddressFamily family = peer.from.empty() ? wanted.family() : address_of_test(peer.from).family();
    const bool any = wanted.is_wildcard() || wanted == Address();
    for (const Attachment& attachment : attachments(kernel.adapters)) {
        const bool suits = family == AddressFamily::none || attachment.address.family() == family;
        if (any ? suits : attachment.address.gid() == wanted.gid()) return attachment;
    }
    return std::nullopt;
}

KernelId& create_child(Kernel& kernel, const KernelId& listener, const MockPeer& peer) {
    const std::optional<Attachment> device = arrival(kernel, listener, peer);
    if (!device) misuse("deliver a request", "no device has an address that it could arrive on");
    const char* usual = device->address.family() == AddressFamily::ipv4 ? "192.0.2.2:49152" : "[2001:db8::2]:49152";
    const Address from = address_of_test(peer.from.empty() ? usual : peer.from);
    const std::uint32_t number = lowest_free(kernel.ids);
    return kernel.ids[number] = {.number = number,
                                 .channel = listener.channel,
                                 .port_space = listener.port_space,
                                 .datagram = listener.datagram,
                                 .phase = IdPhase::request_received,
                                 .local = device->address.with_port(listener.local.port()),
                                 .peer = from,
                                 .device = device,
                                 .ack_timeout = listener.ack_timeout,
                                 .connection = peer.parameters};
}

}  // namespace

void check_event(const MockEvent& event) {
    if (event.peer.private_data.size() > UINT8_MAX) {
        misuse("deliver an event", concat("it has ", event.peer.private_data.size(),
                                          " bytes of private data, and the kernel's record holds 255"));
    }
    if (!event.peer.from.empty()) address_of_test(event.peer.from);
    if (!event.peer.to.empty()) address_of_test(event.peer.to);
}

void raise_event(Kernel& kernel, KernelId& id, const MockEvent& event, std::optional<std::uint32_t> group) {
    const bool request = event.number == EventNumber::connect_request;
    const KernelId& subject = request ? create_child(kernel, id, event.peer) : id;
    apply_event(kernel, id, event);
    if (id.uid == 0 && !request) return;

    const KernelGroup* joined = group ? &kernel.groups.at(*group) : nullptr;
    QueuedEvent queued{.owner = id.number, .group = group};
    queued.record.uid = joined != nullptr ? joined->uid : id.uid;
    queued.record.id = group.value_or(subject.number);
    queued.record.event = static_cast<std::uint32_t>(event.number);
    queued.record.status = static_cast<std::uint32_t>(event.status);
    if (id.datagram) {
        queued.record.param.ud = datagram_parameters(subject, event, joined != nullptr ? joined->address : id.peer);
    } else {
        queued.record.param.conn = connection_parameters(subject, event);
    }
    if (carries_peer_parameters(id, event.number) && !subject.on_iwarp()) {
        queued.record.ece = {event.peer.parameters.ece.vendor_id, event.peer.parameters.ece.options};
    }
    id.channel->push(queued);
}

void follow(Kernel& kernel, KernelId& id, Command command, const std::optional<MockEvent>& usual,
            std::optional<std::uint32_t> group) {
    const auto sequel = kernel.script.sequels.take(command);
    if (sequel && *sequel) raise_event(kernel, id, (*sequel)->get(), group);
    if (!sequel && usual) raise_event(kernel, id, *usual, group);
}

void destroy_id(Kernel& kernel, std::uint32_t number) {
    KernelId* id = find(kernel.ids, number);
    if (id == nullptr) return;
    for (const QueuedEvent& event : id->channel->extract([number](const auto& own) { return own.owner == number; })) {
        if (EventNumber{event.record.event} == EventNumber::connect_request) kernel.ids.erase(event.record.id);
    }
    if (id->phase >= IdPhase::connect_sent) {
        id->phase = IdPhase::finished;
        drive_queue_pair(kernel, *id);
    }
    std::erase_if(kernel.groups, [number](const auto& group) { return group.second.id == number; });
    kernel.ids.erase(number);
}

}  // namespace rdmx::testing::mock
