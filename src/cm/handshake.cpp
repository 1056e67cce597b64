#include "cm/handshake.hpp"

#include <algorithm>
#include <cerrno>

#include "cm/address_diagnosis.hpp"
#include "cm/event_decoding.hpp"
#include "cm/managed_id.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/read_depth.hpp"
#include "verbs/refusals.hpp"

namespace rdmx::cm {

Handshake::Handshake(ManagedId& own_id) noexcept : id(own_id), depths(own_id.offered) {}

std::string Handshake::name() const { return concat(id.passive ? "accept from " : "connect to ", id.peer.to_string()); }

Stage Handshake::stage() const noexcept { return id.passive ? Stage::accept : Stage::connect; }

OwnQueuePair Handshake::queue_pair() const {
    auto own = queue_pair_.lock();
    if (own && own->owner != static_cast<std::uint64_t>(id.key)) own.reset();
    return own;
}

Result<> Handshake::check_queue_pair(std::string_view operation, QueuePairImpl& own) const {
    if (&own.device() != id.device.get()) {
        return Error(
            Errc::invalid_argument, operation,
            concat("the queue pair was not made on this id's ", quote(id.device->name()), "; make it on device()"));
    }
    if (own.type != id.kind.type) {
        return Error(Errc::invalid_argument, operation,
                     concat("this id needs a ", to_string(id.kind.type), " queue pair, and was given one that is ",
                            to_string(own.type)));
    }
    const QueuePairState state = own.state();
    if (state <= QueuePairState::init && own.owner == 0) return {};
    if (id.is_datagram() && state == QueuePairState::ready_to_send) return {};
    return Error(Errc::invalid_state, operation,
                 "the queue pair serves, or has served, another connection; use a new one, or move it to reset");
}

/// Checks everything that can be checked, and changes nothing.
Result<Offer> Handshake::make_offer(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    const std::string_view verb = id.passive ? "accept from" : "connect to";
    const DeviceImpl& device = *id.device;
    if (own) named = {own->number, own->shares_receives};
    RDMX_ASSIGN(Offer offer, id.make_offer(verb, named, options));
    RDMX_TRY(kernel_timeout(verb, options.timeout));
    if (options.ece.vendor_id >> 24U != 0) return Error(Errc::invalid_argument, verb, "ece.vendor_id has only 24 bits");
    RDMX_TRY(check_retries(verb, options.retry_count, options.receiver_not_ready_retry_count));
    if (id.is_datagram() && !device.capabilities().datagrams) return lacks(verb, device, "datagrams");
    if (own) RDMX_TRY(check_queue_pair(verb, *own));

    const auto choose = [&](std::string_view field, std::optional<std::uint8_t> asked, std::uint8_t offered,
                            std::uint32_t limit) -> Result<std::uint8_t> {
        if (id.is_datagram()) return std::uint8_t{0};
        RDMX_TRY(check_limit(verb, device, field, asked.value_or(0), limit));
        return least_depth(id.passive ? std::min(asked.value_or(offered), offered) : asked.value_or(usual_read_depth),
                           limit);
    };
    RDMX_ASSIGN(offer.responder_resources, choose("responder_resources", options.responder_resources,
                                                  depths.responder_resources, device.limits().max_responder_resources));
    RDMX_ASSIGN(offer.initiator_depth, choose("initiator_depth", options.initiator_depth, depths.initiator_depth,
                                              device.limits().max_initiator_depth));
    return offer;
}

void Handshake::begin(const OwnQueuePair& own, const Offer& offer, const HandshakeOptions& options) {
    id.phase = id.passive ? Phase::accepting : Phase::connecting;
    id.set_timeout(options.timeout);
    depths = {offer.responder_resources, offer.initiator_depth};
    external = !own;
    offered_ece = options.ece.vendor_id != 0;
    not_ready_delay_ = options.receiver_not_ready_delay;
    most_retries_ = options.retry_count;
    if (own) take(own);
}

void Handshake::take(const OwnQueuePair& own) {
    queue_pair_ = own;
    own->owner = static_cast<std::uint64_t>(id.key);
}

Result<> Handshake::prepare_queue_pair(QueuePairImpl& own) {
    return own.state() == QueuePairState::reset ? own.initialize() : Result<>();
}

Result<> Handshake::connect(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    RDMX_ASSIGN(const Offer offer, naming(id.peer, make_offer(own, named, options)));
    if (own) RDMX_TRY(prepare_queue_pair(*own));
    RDMX_TRY(send_request(offer, options.private_data));
    begin(own, offer, options);
    return {};
}

Result<> Handshake::send_request(const Offer& offer, Bytes data) {
    const Result<> sent = id.raw->connect(offer, data);
    return sent ? sent : connect_error(name(), Stage::connect, sent.error().system_errno());
}

Result<> Handshake::accept(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) {
    RDMX_ASSIGN(const Offer offer, naming(id.peer, make_offer(own, named, options)));
    // From here on the request is used up, so a failure is an event.
    begin(own, offer, options);
    Result<> answered = own ? as_step(prepare_queue_pair(*own)) : Result<>();
    if (answered) answered = send_reply(own, offer, options.private_data);
    if (!answered) {
        drop_raw_id();
        fail(answered.error());
    }
    return {};
}

Result<> Handshake::send_reply(const OwnQueuePair& /*own*/, const Offer& offer, Bytes data) {
    const Result<> sent = id.raw->accept(offer, data, static_cast<std::uint64_t>(id.key));
    return sent ? sent : late_failure(sent.error());
}

Result<> Handshake::as_step(const Result<>& step) const { return step ? step : during(name(), step.error(), stage()); }

Error Handshake::late_failure(const Error& error) const {
    // If the kernel now finds the id in the wrong state, the peer has put it there.
    if (error.system_errno() != EINVAL) return during(name(), error, stage());
    return explained(error, Errc::connection_lost, name(), "the peer gave up during the handshake", stage());
}

/// The kernel suggests the peer's read depths unchecked, and the longest receiver-not-ready delay.
void Handshake::tune(ib_uverbs_qp_attr& change) const {
    const DeviceLimits& limits = id.device->limits();
    const auto has = [&change](std::uint32_t bit) { return (change.qp_attr_mask & bit) != 0; };
    if (has(wire::mask::responder_resources))
        change.max_dest_rd_atomic = least_depth(depths.responder_resources, limits.max_responder_resources);
    if (has(wire::mask::initiator_depth))
        change.max_rd_atomic = least_depth(depths.initiator_depth, limits.max_initiator_depth);
    if (has(wire::mask::receiver_not_ready_delay))
        change.min_rnr_timer = wire::encode_receiver_not_ready_delay(not_ready_delay_);
    change.retry_cnt = std::min(change.retry_cnt, most_retries_);
}

Result<QueuePairAttributes> Handshake::queue_pair_attributes(QueuePairState state) {
    RDMX_ASSIGN(wire::Change change, id.suggested_change(state));
    tune(change);
    return wire::decode(change);
}

Result<> Handshake::notify_established() {
    const Result<> sent = id.IdImpl::notify_established();
    // EISCONN only says that the confirmation came first.
    return sent || sent.error().system_errno() == EISCONN ? Result<>() : sent;
}

void Handshake::on_established(std::vector<std::byte> private_data, Ece ece) {
    id.channel().set_deadline(id, never);
    id.phase = Phase::established;
    id.emit(Established{std::move(private_data), depths, ece});
}

Error Handshake::error_of(const KernelEvent& event) const {
    return handshake_error(name(), stage(), event.raw(), id.is_datagram());
}

void Handshake::on_event(const KernelEvent& event) {
    using enum abi::cm::EventNumber;
    const abi::cm::EventNumber number = event.number();
    if (number == unreachable && id.phase == Phase::established) {
        id.emit(Unreachable{error_of(event)});
    } else if (number == unreachable ? id.in_handshake()
                                     : (number == connect_error || number == rejected) && id.in_connection()) {
        fail(error_of(event));
    }
}

void Handshake::on_async_event(const AsyncEvent& event) {
    if (event.kind == AsyncEventKind::communication_established && id.phase == Phase::accepting)
        static_cast<void>(notify_established());
    if (!fails_queue_pair(event.kind) || !id.in({Phase::accepting, Phase::established})) return;
    failure = failure_of(event.kind);
    static_cast<void>(id.disconnect(std::chrono::seconds(5)));
}

void Handshake::find_failure() {
    if (!id.device->has_failed_queue_pairs() || failure || !id.in({Phase::accepting, Phase::established})) return;
    const auto own = queue_pair();
    if (const auto kind = own ? id.device->failure_of(*own) : std::nullopt) failure = failure_of(*kind);
}

Error Handshake::failure_of(AsyncEventKind kind) const {
    std::string_view cause = "the queue pair failed";
    if (kind == AsyncEventKind::queue_pair_request_error) {
        cause = "this side's device could not carry out a request of the peer's";
    } else if (kind == AsyncEventKind::queue_pair_access_error) {
        cause =
            "the peer's access went outside the key, bounds or access flags of this side's memory; keep memory "
            "registered, with that access, until the peer has said that it is done";
    }
    return {Errc::connection_lost,
            concat("connection with ", id.peer.to_string()),
            concat(cause, " (", to_string(kind), ')'),
            {.stage = Stage::transfer}};
}

void Handshake::begin_disconnect(QueuePairImpl& own) {
    own.flush();
    flushed = true;
}

void Handshake::disconnect(std::chrono::milliseconds timeout) {
    if (const auto own = queue_pair()) begin_disconnect(*own);
    id.phase = Phase::disconnecting;
    id.set_timeout(timeout);
    // This fails if the connection is ending already. Its event then follows, or else the deadline.
    static_cast<void>(id.raw->disconnect());
}

void Handshake::on_disconnected(int number) {
    // The peer may have sent data and closed, with its confirmation lost on the way.
    if (id.phase == Phase::accepting) on_established({}, {});
    if (id.in_handshake()) {
        fail(Error(Errc::connection_lost, name(), "the peer closed during the handshake",
                   {.system_errno = number, .stage = stage()}));
    } else if (id.in_connection()) {
        id.emit(Disconnected{});
        close(number == 0 ? Result<>()
                          : errno_error(concat("connection with ", id.peer.to_string()), number, Stage::close));
    }
}

void Handshake::fail(const Error& error) {
    if (error.reject_reason() || error.code() == Errc::rejected || error.code() == Errc::connection_refused ||
        error.system_errno() == ECONNRESET) {
        id.emit(Rejected{error});
    } else if (error.code() == Errc::timed_out || error.code() == Errc::unreachable) {
        id.emit(Unreachable{error});
    } else {
        id.emit(ConnectError{error});
    }
    close(error);
}

void Handshake::close(const Result<>& reason) {
    if (const auto own = flushed ? nullptr : queue_pair()) own->flush();
    queue_pair_.reset();
    id.channel().set_deadline(id, never);
    id.phase = Phase::closed;
    id.emit(Closed{failure ? Result<>(*failure) : reason});
}

void Handshake::drop_raw_id() {
    if (!id.raw) return;
    id.channel().defer([raw = *std::exchange(id.raw, std::nullopt), file = id.channel().file] { raw.destroy(); });
}

}  // namespace rdmx::cm
