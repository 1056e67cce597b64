// Connecting and addressing queue pairs without the connection manager.

#include <sys/random.h>

#include <algorithm>

#include "verbs/queue_pair_impl.hpp"
#include "verbs/read_depth.hpp"
#include "verbs/refusals.hpp"
#include "verbs/routing.hpp"

namespace rdmx {
namespace {

using detail::Internal;

/// Random, so that late packets for an earlier queue pair of the same number fall outside the window.
std::uint32_t first_psn() {
    const NoCancel no_cancel;
    auto psn = static_cast<std::uint32_t>(Clock::now().time_since_epoch().count());
    // If this fails, the clock's value serves.
    [[maybe_unused]] const auto filled = getrandom(&psn, sizeof psn, GRND_NONBLOCK);
    return psn & 0xffffffU;
}

struct LocalPort {
    PortInfo info;
    std::vector<GidEntry> gids;
};

Result<LocalPort> local_port(std::string_view operation, QueuePairImpl& core) {
    if (core.device().is_iwarp()) {
        return Error(Errc::not_supported, operation, "iWARP connects only through the connection manager; use cm::Id");
    }
    LocalPort port;
    RDMX_ASSIGN(port.info, core.device().port(core.known().port));
    RDMX_ASSIGN(port.gids, core.device().gids(port.info.number));
    return port;
}

Result<std::shared_ptr<QueuePairImpl>> use_datagram(const QueuePair& handle, std::string_view operation) {
    RDMX_ASSIGN(auto core, Internal::use<QueuePairImpl>(handle, operation));
    if (core->type == QueuePairType::datagram) return core;
    return Error(Errc::invalid_state, operation, "it is not a datagram queue pair; use connect()");
}

}  // namespace

Result<Endpoint> QueuePair::endpoint(const std::optional<Gid>& gid) {
    constexpr std::string_view operation = "describe a queue pair's endpoint";
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, operation));
    RDMX_ASSIGN(const LocalPort port, local_port(operation, *core));
    if (port.info.state != PortState::active && port.info.state != PortState::active_deferred) {
        return Error(
            Errc::unreachable, operation,
            concat(
                "port ", port.info.number, " of ", quote(core->device().name()),
                " is not active; check its link and on InfiniBand the subnet manager, or set QueuePairOptions::port"));
    }
    RDMX_ASSIGN(const GidEntry source, choose_gid(operation, &core->device(), port.gids, gid));
    const auto earlier = core->known().endpoint;
    const DeviceLimits& limits = core->device().limits();
    const Endpoint own{.gid = source.gid,
                       .queue_pair = core->number,
                       .psn = earlier ? earlier->psn : first_psn(),
                       .lid = port.info.lid,
                       .mtu = port.info.active_mtu,
                       .responder_resources = least_depth(usual_read_depth, limits.max_responder_resources),
                       .initiator_depth = least_depth(usual_read_depth, limits.max_initiator_depth)};
    core->remember(own);
    return own;
}

Result<> QueuePair::connect(const Endpoint& peer, const EndpointOptions& options) {
    const std::string operation = concat("connect to queue pair ", peer.queue_pair, " at ", peer.gid.to_string());
    RDMX_ASSIGN(const auto core, Internal::use<QueuePairImpl>(*this, operation));
    RDMX_ASSIGN(const LocalPort port, local_port(operation, *core));
    if (core->type == QueuePairType::datagram) {
        return Error(Errc::invalid_state, operation,
                     "a datagram queue pair has no peer; use activate() and destination()");
    }
    const QueuePairImpl::Known known = core->known();
    if (!known.endpoint) return Error(Errc::invalid_state, operation, "call endpoint() first, and give it to the peer");
    if (known.state > QueuePairState::init) {
        return Error(Errc::invalid_state, operation,
                     concat("the queue pair is in ", to_string(known.state), "; use a new one, or move it to reset"));
    }
    // Checked here since a refusal at the last step would leave it half connected.
    RDMX_TRY(check_retries(operation, options.retry_count, options.receiver_not_ready_retry_count));
    const Endpoint& own = *known.endpoint;
    RDMX_ASSIGN(const GidEntry source, choose_gid(operation, &core->device(), port.gids, own.gid, peer.gid));

    Route route = route_to(port.info, source, peer);
    route.service_level = options.service_level;
    if (route.global) route.global->traffic_class = options.traffic_class;
    QueuePairAttributes receiving{.state = QueuePairState::ready_to_receive,
                                  .access = Access::remote_write,
                                  .route = route,
                                  .path_mtu = std::min(own.mtu, peer.mtu),
                                  .remote_queue_pair = peer.queue_pair,
                                  .receive_psn = peer.psn};
    QueuePairAttributes sending{.state = QueuePairState::ready_to_send, .send_psn = own.psn};
    // The kernel drops the attributes that an XRC queue pair has no use for.
    if (core->is_reliable()) {
        receiving.responder_resources = std::min(own.responder_resources, peer.initiator_depth);
        if (receiving.responder_resources != 0) {
            receiving.access = Access::remote_write | Access::remote_read | Access::remote_atomic;
        }
        receiving.receiver_not_ready_delay = options.receiver_not_ready_delay;
        sending.initiator_depth = std::min(own.initiator_depth, peer.responder_resources);
        sending.ack_timeout = options.ack_timeout;
        sending.retry_count = options.retry_count;
        sending.receiver_not_ready_retry_count = options.receiver_not_ready_retry_count;
    }
    if (known.state == QueuePairState::reset) RDMX_TRY(core->initialize());
    RDMX_TRY(core->modify(receiving));
    return core->modify(sending);
}

Result<> QueuePair::activate() {
    RDMX_ASSIGN(const auto core, use_datagram(*this, "activate a queue pair"));
    RDMX_ASSIGN(const QueuePairAttributes present, core->query());
    using enum QueuePairState;
    switch (present.state.value_or(reset)) {
        case ready_to_send: return {};
        case drained:
        case send_error: return core->modify({.state = ready_to_send});
        case ready_to_receive: return core->modify({.state = ready_to_send, .send_psn = 0});
        case error: RDMX_TRY(core->modify({.state = reset})); [[fallthrough]];
        case reset: RDMX_TRY(core->initialize()); break;
        case init: break;
    }
    return core->activate();
}

Result<Destination> QueuePair::destination(const Endpoint& peer, std::uint32_t qkey) const {
    constexpr std::string_view operation = "find a datagram destination";
    RDMX_ASSIGN(const auto core, use_datagram(*this, operation));
    RDMX_ASSIGN(const LocalPort port, local_port(operation, *core));
    const auto own = core->known().endpoint;
    std::optional<Gid> wanted;
    if (own && own->gid.is_ipv4() == peer.gid.is_ipv4()) {
        // A GID that the application chose stands. The automatic one was chosen with no peer in mind.
        RDMX_ASSIGN(const GidEntry automatic, choose_gid(operation, &core->device(), port.gids, std::nullopt));
        if (own->gid != automatic.gid) wanted = own->gid;
    }
    RDMX_ASSIGN(const GidEntry source, choose_gid(operation, &core->device(), port.gids, wanted, peer.gid));
    return Destination{.route = route_to(port.info, source, peer), .queue_pair = peer.queue_pair, .qkey = qkey};
}

Result<Destination> QueuePair::sender(const Completion& completion, std::span<const std::byte> buffer) const {
    constexpr std::string_view operation = "find a datagram's sender";
    RDMX_ASSIGN(const auto core, use_datagram(*this, operation));
    if (!completion.ok() || completion.kind() != CompletionKind::receive || completion.queue_pair() != core->number) {
        return Error(Errc::invalid_argument, operation,
                     "the completion is not of a successful receive on this queue pair");
    }
    if (buffer.size() < datagram_header_size) {
        return Error(Errc::invalid_argument, operation,
                     concat("the buffer has ", buffer.size(), " bytes, and must begin with the header of ",
                            datagram_header_size));
    }
    RDMX_ASSIGN(const LocalPort port, local_port(operation, *core));
    if (port.info.transport != Transport::infiniband &&
        (completion.raw_.flags & detail::RawCompletion::with_header) == 0) {
        return Error(Errc::not_supported, operation,
                     "the device gave the datagram no routing header, as EFA never does; have the sender put its "
                     "endpoint() in the message, and give that to destination()");
    }
    RDMX_ASSIGN(const Route route, route_back(operation, port.info, port.gids, completion.raw_,
                                              buffer.first<datagram_header_size>(), &core->device()));
    return Destination{.route = route, .queue_pair = completion.source_queue_pair(), .qkey = core->known().qkey};
}

}  // namespace rdmx
