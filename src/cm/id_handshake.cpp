// Connecting, accepting and rejecting, and the moves of the queue pair that go with them.

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "cm/address_diagnosis.hpp"
#include "cm/event_decoding.hpp"
#include "cm/id_impl.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/read_depth.hpp"
#include "verbs/refusals.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {
namespace {

template <class Message>
Result<> store_private_data(std::string_view operation, Message& message, std::span<const std::byte> data,
                            std::size_t limit) {
    if (data.size() > limit) {
        return Error(Errc::limit_exceeded, operation,
                     concat("there are ", data.size(), " bytes of private data, but this message carries at most ",
                            limit, "; send the rest once connected"),
                     {.system_errno = EINVAL});
    }
    std::ranges::copy(data, std::as_writable_bytes(std::span(message.private_data)).begin());
    message.private_data_len = static_cast<std::uint8_t>(data.size());
    return {};
}

}  // namespace

Result<> IdImpl::check_queue_pair(std::string_view operation, QueuePairImpl& queue_pair,
                                  const DeviceImpl& device) const {
    const auto invalid = [operation](std::string_view cause) {
        return Error(Errc::invalid_argument, operation, cause);
    };
    if (&queue_pair.device() != &device) {
        return invalid(
            concat("the queue pair was not made on this id's ", quote(device.name()), "; make it on device()"));
    }
    if (queue_pair.type != kind_.type) {
        return invalid(concat("this id needs a ", to_string(kind_.type), " queue pair, and was given one that is ",
                              to_string(queue_pair.type)));
    }
    const QueuePairImpl::Known known = queue_pair.known();
    if (is_datagram() && known.state == QueuePairState::ready_to_send) {
        if (location_ && known.port != location_->port) {
            return invalid(
                concat("the queue pair is active on port ", known.port, ", but this id is on port ", location_->port));
        }
        if (known.qkey == default_qkey || kind_.space == PortSpace::ipoib) return {};
        return invalid(concat("the queue pair is active with Q_Key ", hex(known.qkey), ", but needs default_qkey"));
    }
    if (known.state <= QueuePairState::init && queue_pair.owner == 0) return {};
    return Error(Errc::invalid_state, operation,
                 "the queue pair serves, or has served, another connection; use a new one, or move it to reset");
}

std::string IdImpl::handshake_name() const { return concat(handshake_verb(), ' ', peer_.to_string()); }

/// Checks everything that can be checked, and changes nothing.
Result<rdma_ucm_conn_param> IdImpl::prepare_handshake(const std::shared_ptr<QueuePairImpl>& own,
                                                      ExternalQueuePair named, const HandshakeOptions& options) {
    RDMX_ASSIGN(const PrivateDataLimits room, private_data_limits(passive_ ? "accept" : "connect"));
    const std::string_view operation = handshake_verb();
    rdma_ucm_conn_param parameters{};
    RDMX_TRY(store_private_data(operation, parameters, options.private_data, passive_ ? room.accept : room.connect));
    parameters.qp_num = own ? own->number : named.number;
    parameters.srq = (own ? own->shares_receives : named.shared_receive_queue) ? 1 : 0;
    parameters.flow_control = options.flow_control ? 1 : 0;
    parameters.retry_count = options.retry_count;
    parameters.rnr_retry_count = options.receiver_not_ready_retry_count;
    parameters.qkey = named.qkey;
    parameters.valid = 1;
    if (manual_) {
        if (own) return Error(Errc::invalid_argument, operation, "a manual id takes only an ExternalQueuePair");
        parameters.responder_resources = options.responder_resources.value_or(depths_.responder_resources);
        parameters.initiator_depth = options.initiator_depth.value_or(depths_.initiator_depth);
        return parameters;
    }

    if (options.timeout.count() <= 0)
        return Error(Errc::invalid_argument, operation, "the timeout must be at least 1 ms");
    if (options.ece.vendor_id >> 24U != 0)
        return Error(Errc::invalid_argument, operation, "ece.vendor_id has only 24 bits");
    RDMX_TRY(check_retries(operation, options.retry_count, options.receiver_not_ready_retry_count));
    RDMX_ASSIGN(const auto device, open_device(operation));
    if (is_datagram() && !device->capabilities().datagrams) return lacks(operation, *device, "datagrams");
    if (own) RDMX_TRY(check_queue_pair(operation, *own, *device));
    if (is_datagram()) return parameters;

    const auto choose = [&](std::string_view field, std::optional<std::uint8_t> asked, std::uint8_t offered,
                            std::uint32_t limit) -> Result<std::uint8_t> {
        RDMX_TRY(check_limit(operation, *device, field, asked.value_or(0), limit));
        if (passive_) return least_depth(std::min(asked.value_or(offered), offered), limit);
        return least_depth(asked.value_or(usual_read_depth), limit);
    };
    RDMX_ASSIGN(parameters.responder_resources,
                choose("responder_resources", options.responder_resources, depths_.responder_resources,
                       device->limits().max_responder_resources));
    RDMX_ASSIGN(parameters.initiator_depth, choose("initiator_depth", options.initiator_depth, depths_.initiator_depth,
                                                   device->limits().max_initiator_depth));
    return parameters;
}

void IdImpl::begin_handshake(Phase phase, const std::shared_ptr<QueuePairImpl>& own, const HandshakeOptions& options) {
    phase_ = phase;
    external_ = !own;
    not_ready_delay_ = options.receiver_not_ready_delay;
    most_retries_ = options.retry_count;
    set_timeout(options.timeout);
    // A datagram queue pair can serve many look-ups, and outlives them.
    if (!own || is_datagram()) return;
    queue_pair_ = own;
    own->owner = static_cast<std::uint64_t>(key);
    if (!is_iwarp()) return;
    own->assume({.initiator_depth = depths_.initiator_depth});
    kernel_->pin(own);
}

/// The moves that come before CONNECT or ACCEPT whichever side this is.
Result<> IdImpl::prepare_queue_pair(QueuePairImpl& queue_pair) {
    const QueuePairState state = queue_pair.known().state;
    if (state == QueuePairState::reset) RDMX_TRY(queue_pair.initialize());
    if (is_iwarp()) return queue_pair.modify({.access = Access::remote_read | Access::remote_write});
    if (!is_datagram() || state == QueuePairState::ready_to_send) return {};
    RDMX_ASSIGN(const QueuePairAttributes attributes, queue_pair_attributes(QueuePairState::init));
    RDMX_TRY(queue_pair.modify(attributes));
    return queue_pair.activate();
}

/// Takes a reliable queue pair to `ready_to_send`, on InfiniBand and RoCE. `init` is entered again, since only now are
/// the port, the partition and the access flags known.
Result<> IdImpl::start_queue_pair(QueuePairImpl& queue_pair) {
    const auto ahead = std::move(start_attributes_);
    RDMX_ASSIGN(const StartAttributes raw,
                ahead ? Result<StartAttributes>(*ahead) : fetch_start_attributes(kernel_->file(), kernel_->number()));
    std::array changes{wire::decode(raw[0]), wire::decode(raw[1]), wire::decode(raw[2])};
    for (QueuePairAttributes& change : changes) tune(change);
    return queue_pair.modify_all(changes);
}

/// The kernel suggests the peer's read depths unchecked, and the longest receiver-not-ready delay.
void IdImpl::tune(QueuePairAttributes& attributes) const {
    if (manual_) return;
    ReadDepths depths = depths_;
    if (device_) {
        depths = {least_depth(depths.responder_resources, device_->limits().max_responder_resources),
                  least_depth(depths.initiator_depth, device_->limits().max_initiator_depth)};
    }
    if (attributes.responder_resources) attributes.responder_resources = depths.responder_resources;
    if (attributes.initiator_depth) attributes.initiator_depth = depths.initiator_depth;
    if (attributes.receiver_not_ready_delay) attributes.receiver_not_ready_delay = not_ready_delay_;
    if (attributes.retry_count) attributes.retry_count = std::min(*attributes.retry_count, most_retries_);
}

Result<QueuePairAttributes> IdImpl::queue_pair_attributes(QueuePairState state) {
    const std::string operation = concat("get the attributes for ", to_string(state));
    using enum Phase;
    if (state == QueuePairState::init || is_datagram()) {
        RDMX_TRY(require(
            operation,
            {bound, address_resolved, resolving_route, route_resolved, requested, responded, accepting, established},
            "it needs a device, so ask after AddressResolved"));
    } else {
        RDMX_TRY(require(operation, {requested, responded, accepting, established},
                         "ask on a ConnectRequest, or after ConnectResponse"));
    }
    // The depths are cut to the device's limits.
    if (!manual_) RDMX_TRY(open_device(operation));
    const auto reply =
        kernel_->run<abi::cm::InitQpAttr>({.response = 0, .id = 0, .qp_state = static_cast<std::uint32_t>(state)});
    if (!reply) return during(operation, reply.error());
    QueuePairAttributes attributes = wire::decode(*reply);
    if (is_datagram() && !manual_ && state != QueuePairState::init) {
        // For datagrams the kernel gives the attributes of `init` whatever is asked.
        return QueuePairAttributes{
            .state = state, .send_psn = state == QueuePairState::ready_to_send ? std::optional(0U) : std::nullopt};
    }
    tune(attributes);
    return attributes;
}

Result<> IdImpl::connect(const std::shared_ptr<QueuePairImpl>& own, ExternalQueuePair named,
                         const HandshakeOptions& options) {
    RDMX_TRY(require("connect", {Phase::route_resolved},
                     "connect once, after resolve_address() and resolve_route() have given RouteResolved"));
    if (!manual_ && peer_.port() == 0 && peer_.family() != AddressFamily::infiniband) {
        return Error(Errc::invalid_argument, handshake_name(), "the address has no port; write it as HOST:PORT",
                     {.stage = Stage::connect});
    }
    rdma_ucm_connect request{};
    request.ece = {options.ece.vendor_id, options.ece.options};
    RDMX_ASSIGN(request.conn_param, naming_peer(handshake_verb(), peer_, prepare_handshake(own, named, options)));
    if (own) RDMX_TRY(prepare_queue_pair(*own));
    const bool can_block = is_iwarp() && !manual_;
    if (!can_block) {
        if (const auto sent = kernel_->run<abi::cm::Connect>(request); !sent) {
            return connect_error(handshake_name(), Stage::connect, sent.error().system_errno());
        }
    }
    if (manual_) return {};
    depths_ = {request.conn_param.responder_resources, request.conn_param.initiator_depth};
    begin_handshake(Phase::connecting, own, options);
    if (can_block) connect_on_worker(request);
    return {};
}

/// Software iWARP makes its TCP connection inside the command.
void IdImpl::connect_on_worker(const rdma_ucm_connect& request) {
    blocked_in_connect_ = true;
    const auto held = std::make_shared<std::shared_ptr<KernelId>>(kernel_);
    const auto job = [held, request, weak = weak_from_this()] {
        const auto sent = std::exchange(*held, nullptr)->run<abi::cm::Connect>(request);
        const auto id = weak.lock();
        if (!id) return;
        const ChannelImpl::Lock lock(*id);
        id->blocked_in_connect_ = false;
        if (sent || id->phase_ != Phase::connecting) return;
        id->fail_handshake(connect_error(id->handshake_name(), Stage::connect, sent.error().system_errno()));
    };
    channel_->defer([context = context_, job] { context->workers().run(job); });
}

void IdImpl::on_response(const PeerParameters& peer, std::vector<std::byte> private_data) {
    depths_ = {std::min(depths_.responder_resources, peer.depths.responder_resources),
               std::min(depths_.initiator_depth, peer.depths.initiator_depth)};
    if (external_) {
        phase_ = Phase::responded;
        response_ = {.private_data = private_data, .ece = peer.ece};
        emit(ConnectResponse{std::move(private_data), peer});
        return;
    }
    const auto confirm = [&]() -> Result<> {
        const auto own = queue_pair();
        if (!own) return Error(Errc::cancelled, "move the queue pair", "it was destroyed or reset meanwhile");
        // The application has no turn between the answer and the moves. A device without such options ignores them.
        if (peer.ece.vendor_id != 0 && own->ece().value_or(Ece{}).vendor_id == peer.ece.vendor_id)
            RDMX_TRY(own->set_ece(peer.ece));
        RDMX_TRY(start_queue_pair(*own));
        RDMX_TRY(kernel_->run<abi::cm::Accept>());
        return {};
    };
    if (const auto confirmed = confirm(); !confirmed) {
        drop_kernel_id();
        fail_handshake(late_failure(confirmed.error()));
        return;
    }
    on_established(std::move(private_data), peer.ece);
}

/// The arguments were checked before, so when the kernel finds the id in the wrong state, the peer has put it there.
Error IdImpl::late_failure(const Error& error) const {
    const bool from_manager = error.operation() == "INIT_QP_ATTR" || error.operation() == "ACCEPT";
    if (!from_manager || error.system_errno() != EINVAL) return during(handshake_name(), error, handshake_stage());
    return explained(error, Errc::connection_lost, handshake_name(), "the peer gave up during the handshake",
                     handshake_stage());
}

Result<> IdImpl::establish() {
    RDMX_TRY(require("establish", {Phase::responded}, "call it once, after ConnectResponse"));
    // An ACCEPT with no valid parameters is the active side's confirmation.
    const auto sent = kernel_->run<abi::cm::Accept>();
    if (manual_) return sent ? Result<>() : during("establish", sent.error());
    if (sent) {
        on_established(std::move(response_.private_data), response_.ece);
    } else {
        drop_kernel_id();
        fail_handshake(late_failure(sent.error()));
    }
    return {};
}

void IdImpl::on_established(std::vector<std::byte> private_data, Ece ece) {
    if (const auto own = queue_pair(); own && is_iwarp()) {
        own->assume({.state = std::max(own->known().state, QueuePairState::ready_to_send),
                     .initiator_depth = depths_.initiator_depth});
    }
    if (auto pinned = kernel_->unpin()) channel_->discard(std::move(pinned));
    channel_->set_deadline(*this, Clock::time_point::max());
    // The worker may not have said so yet, but its command has returned.
    blocked_in_connect_ = false;
    start_attributes_.reset();
    phase_ = Phase::established;
    emit(Established{std::move(private_data), depths_, ece});
}

Result<> IdImpl::accept(const std::shared_ptr<QueuePairImpl>& own, ExternalQueuePair named,
                        const HandshakeOptions& options) {
    RDMX_TRY(require("accept", {Phase::requested}, "only a ConnectRequest can be accepted"));
    rdma_ucm_accept request{};
    request.ece = {options.ece.vendor_id, options.ece.options};
    request.uid = static_cast<std::uint64_t>(key);
    RDMX_ASSIGN(request.conn_param, naming_peer(handshake_verb(), peer_, prepare_handshake(own, named, options)));
    if (manual_) {
        const auto sent = kernel_->run<abi::cm::Accept>(request);
        return sent ? Result<>() : during(handshake_name(), sent.error(), Stage::accept);
    }

    // From here on the request is used up, so a failure is an event.
    depths_ = {request.conn_param.responder_resources, request.conn_param.initiator_depth};
    begin_handshake(Phase::accepting, own, options);
    const auto answer = [&]() -> Result<> {
        if (own) RDMX_TRY(prepare_queue_pair(*own));
        if (own && !is_iwarp() && !is_datagram()) RDMX_TRY(start_queue_pair(*own));
        RDMX_TRY(kernel_->run<abi::cm::Accept>(request));
        if (own && is_iwarp()) own->assume({.state = QueuePairState::ready_to_send});
        return {};
    };
    if (const auto answered = answer(); !answered) {
        drop_kernel_id();
        fail_handshake(late_failure(answered.error()));
    } else if (is_datagram()) {
        close({});
    }
    return {};
}

Result<> IdImpl::reject(std::span<const std::byte> private_data, RejectReason reason) {
    RDMX_TRY(require("reject", {Phase::requested, Phase::responded}, "only a request or a response can be rejected"));
    RDMX_ASSIGN(const PrivateDataLimits room, private_data_limits("reject"));
    const std::string operation = concat("reject ", peer_.to_string());
    rdma_ucm_reject request{};
    request.reason = static_cast<std::uint8_t>(reason);
    RDMX_TRY(store_private_data(operation, request, private_data, room.reject));
    const auto sent = kernel_->run<abi::cm::Reject>(request);
    if (manual_) return sent ? Result<>() : during(operation, sent.error());
    // If that failed, the peer has given up already, which comes to the same.
    if (phase_ == Phase::responded) {
        close(Error(Errc::cancelled, handshake_name(), "this side turned the peer's response down",
                    {.stage = Stage::connect}));
    }
    return {};
}

Result<> IdImpl::notify_established() {
    constexpr std::string_view operation = "notify of establishment";
    RDMX_TRY(require(operation, {Phase::accepting, Phase::established}, "call it after accept()"));
    const auto sent = kernel_->run<abi::cm::Notify>(
        {.id = 0, .event = static_cast<std::uint32_t>(AsyncEventKind::communication_established)});
    // EISCONN only says that the confirmation came first; iWARP has no such step.
    if (sent || (!manual_ && (sent.error().system_errno() == EISCONN || is_iwarp()))) return {};
    return during(operation, sent.error());
}

}  // namespace rdmx::cm
