// A connection's life around its transfers: the handshake, keepalive and closing.

#include "net/connection_impl.hpp"

#include <cerrno>

#include "base/text.hpp"
#include "cm/handshake.hpp"
#include "verbs/queue_pair_impl.hpp"

namespace rdmx::net {
namespace {

/// How long flushes may precede the event that explains them.
constexpr std::chrono::seconds explanation_time{1};
/// Silence is noticed at the second look, and the probe has until the third.
constexpr int looks_per_keepalive = 3;

bool needs_opening(const Device& device) {
    return Internal::peek<DeviceImpl>(device)->handshake_quirks().fragile_first_message;
}

cm::HandshakeOptions handshake_options(const ConnectionOptions& options, std::chrono::milliseconds timeout, Ece ece) {
    return {.private_data = options.private_data,
            .timeout = timeout,
            .responder_resources = options.read_depth,
            .initiator_depth = options.read_depth,
            // Keepalive leaves work in flight to the transport, and with 7 retries Soft-RoCE would never give it up.
            .retry_count = static_cast<std::uint8_t>(options.keepalive.count() != 0 ? 6 : 7),
            .ece = ece};
}

Result<> close_outcome(const Error& reason) { return reason.code() == Errc::disconnected ? Result<>() : reason; }

}  // namespace

KeptOptions::KeptOptions(const ConnectionOptions& options, ProtocolMaker own_maker)
    : ConnectionOptions(options),
      maker(std::move(own_maker)),
      private_data_(private_data.begin(), private_data.end()),
      lend_(lend.begin(), lend.end()),
      domain_(domain != nullptr ? domain->share() : Domain()),
      device_(device) {
    private_data = private_data_;
    lend = lend_;
    device = device_;
    if (domain != nullptr) domain = &domain_;
}

Result<> check_connection_options(std::string_view operation, const ConnectionOptions& options) {
    const auto invalid = [operation](std::string_view cause) {
        return Error(Errc::invalid_argument, operation, cause);
    };
    if (options.timeout && options.timeout->count() <= 0) return invalid("the timeout must be at least 1 ms");
    if (options.keepalive.count() < 0 || options.retry_delay.count() < 0) {
        return invalid("keepalive and retry_delay cannot be negative");
    }
    if (options.receive_mode > ReceiveMode::lent) return invalid("the receive_mode is unknown");
    if (!options.lend.empty() && options.receive_mode != ReceiveMode::lent) {
        return invalid("buffers to lend need ReceiveMode::lent");
    }
    if (options.domain != nullptr) RDMX_TRY(Internal::use<DomainImpl>(*options.domain, operation));
    return {};
}

void hand_over(Operation& operation, Result<Connection> outcome) {
    Protocol* const protocol = outcome ? Internal::peek<ConnectionImpl>(*outcome)->protocol.get() : nullptr;
    if (protocol != nullptr) return protocol->hand_over(operation, std::move(*outcome));
    operation.loop->finish_with(operation, std::move(outcome));
}

Result<> ConnectionImpl::configure(const Device& device, std::uint8_t port, std::uint16_t pkey_index,
                                   const ConnectionOptions& options) {
    keepalive_ = options.keepalive;
    RDMX_TRY(open(device, options.domain,
                  {.port = port,
                   .pkey_index = pkey_index,
                   .message_size = options.max_message_size,
                   .send_depth = options.send_depth,
                   .spare_sends = options.send_depth == 1 && needs_opening(device) ? 1U : 0U,
                   .receive_depth = options.receive_depth,
                   .mode = options.receive_mode,
                   .pool_size = options.queue_pair_pool}));
    for (const BufferView& buffer : options.lend) RDMX_TRY(lend(buffer));
    return {};
}

Result<> ConnectionImpl::connect(cm::Id& id, const ConnectionOptions& options, std::chrono::milliseconds timeout) {
    Ece offer;
    if (may_use_ece()) {
        RDMX_ASSIGN(offer, queue_pair.ece());
        if (offer.vendor_id == 0) note_no_ece();
    }
    cm::HandshakeOptions handshake = handshake_options(options, timeout, offer);
    if (protocol) handshake.private_data = protocol->greeting(false);
    RDMX_TRY(id.connect(queue_pair, handshake));
    attach(std::move(id));
    return {};
}

Result<> ConnectionImpl::accept(cm::ConnectRequest& request, const ConnectionOptions& options) {
    accepted_ = true;
    private_data.assign(request.private_data().begin(), request.private_data().end());
    // librdmacm gives up a connection whose reply names another vendor than its request did.
    Ece grant{.vendor_id = request.peer().ece.vendor_id};
    if (grant.vendor_id != 0 && may_use_ece()) {
        RDMX_ASSIGN(const Ece taken, cm::apply_ece(*Internal::peek<QueuePairImpl>(queue_pair), request.peer().ece));
        if (taken.vendor_id == 0) note_no_ece();
        if (taken.vendor_id == grant.vendor_id) grant = taken;
    }
    cm::HandshakeOptions handshake = handshake_options(options, options.timeout.value_or(usual_timeout), grant);
    if (protocol) {
        RDMX_TRY(protocol->on_greeting(private_data, true));
        handshake.private_data = protocol->greeting(true);
    }
    RDMX_ASSIGN(cm::Id id, request.accept(queue_pair, handshake));
    attach(std::move(id));
    return {};
}

void ConnectionImpl::attach(cm::Id id) {
    id_ = std::move(id);
    id_.on<cm::Established>([this](cm::Established event) { on_established(std::move(event)); });
    id_.on<cm::Closed>([this](const cm::Closed& event) { on_closed(event.reason); });
}

void ConnectionImpl::on_established(cm::Established event) {
    if (protocol && !accepted_) {
        if (const auto known = protocol->on_greeting(event.private_data, false); !known) return fail(known.error());
    }
    established_ = true;
    depths = event.depths;
    if (!event.private_data.empty()) private_data = std::move(event.private_data);
    const bool can_open = !opens_by_reading() || depths.initiator_depth != 0;
    if (needs_opening(domain().device()) && can_open && !flushing_ && !reason()) {
        begin_opening();
    } else {
        finish_opening();
    }
}

/// siw mishandles a first message that comes right after the handshake. The accepting side's can arrive together with
/// the reply, which fails the connect, so it waits for the peer's first message or for a moment. The connecting side's
/// can arrive before the peer's driver looks for data, and then lies there until more comes. So that side begins with
/// an empty read, and follows it with empty writes until it has been answered. A stream waits on both sides:
/// librdmacm's server sends credits at once, and siw garbles its answer to an empty read that comes while it is
/// sending.
void ConnectionImpl::begin_opening() {
    opening_pause_ = std::chrono::milliseconds(opens_by_reading() ? 2 : 50);
    loop->set_deadline(*this, Clock::now() + opening_pause_);
    if (!opens_by_reading()) {
        if (sends_finished()) on_sends_finished();
        return;
    }
    report_sends_finished(true);
    probe();
    start_sending();
}

void ConnectionImpl::go_on_opening() {
    if (!opens_by_reading()) return finish_opening();
    // No operation has this id. If the post fails, so does the read.
    constexpr WorkId nobody{WorkKind::send, UINT32_MAX >> 2U, 0};
    static_cast<void>(queue_pair.post(Write{.remote = nowhere_at_peer, .id = nobody.encode()}));
    opening_pause_ = std::min<std::chrono::milliseconds>(2 * opening_pause_, std::chrono::seconds(1));
    loop->set_deadline(*this, Clock::now() + opening_pause_);
}

void ConnectionImpl::finish_opening() {
    if (std::exchange(opening_pause_, {}).count() != 0 && !flushing_) loop->set_deadline(*this, never);
    report_sends_finished(closing_);
    if (keepalive_.count() != 0 && !flushing_) look_again_later();
    start_sending();
    if (sends_finished()) on_sends_finished();
    if (on_handshake) std::exchange(on_handshake, nullptr)(original_reason());
}

void ConnectionImpl::on_closed(const Result<>& why) {
    drain();
    if (!why) {
        const Error& error = why.error();
        // The peer's operation has failed with this code, and neither the peer nor the path has.
        const bool refused = error.code() == Errc::connection_lost && has_refused_the_peer();
        return end(refused ? explained(error, Errc::work_failed, error.operation(), error.cause())
                           : explain_end(error));
    }
    if (failed_by_itself_) {
        return end(Error(Errc::work_failed, name(),
                         "its queue pair had failed before the disconnect, and the device gave no reason; it does that "
                         "when it refuses a peer's access, so check that what the peer uses is still registered for it",
                         {.stage = Stage::transfer}));
    }
    const std::string_view cause = disconnecting_ ? "it has been closed" : "the peer has closed it, or has exited";
    end(explain_end(Error(Errc::disconnected, name(), cause, {.stage = Stage::close})));
}

bool ConnectionImpl::has_refused_the_peer() const {
    const auto* const own = Internal::peek<QueuePairImpl>(queue_pair);
    const auto kind = own != nullptr ? own->device().failure_of(*own) : std::nullopt;
    return kind && kind != AsyncEventKind::queue_pair_fatal;
}

/// iWARP reports a refusal as it does any other end, so this says what is known of the odds.
Error ConnectionImpl::explain_end(const Error& error) const {
    const bool peer_or_device = error.code() == Errc::disconnected || error.code() == Errc::connection_lost;
    if (domain().device().capabilities().receiver_not_ready_retry || !established_ || disconnecting_ ||
        !peer_or_device || protocol) {
        return error;
    }
    const std::string_view odds =
        out_of_receives()
            ? "a sender outruns the receives, and none was left here: keep unanswered messages within receive_depth"
            : "the peer refuses a read or a write, or this side outruns the peer's receives";
    return explained(error, error.code(), error.operation(),
                     concat(error.cause(), "; on iWARP a connection also ends when ", odds));
}

void ConnectionImpl::on_flushing() {
    flushing_ = true;
    // On iWARP the driver flushes for a disconnect, and elsewhere only the library does.
    failed_by_itself_ = domain().device().info().transport != Transport::iwarp &&
                        Internal::peek<QueuePairImpl>(queue_pair)->state() != QueuePairState::error;
    if (!disconnecting_) loop->set_deadline(*this, Clock::now() + explanation_time);
}

void ConnectionImpl::on_deadline() {
    if (reason() || disconnecting_) return;
    if (flushing_) return end(explain_end(unexplained_failure()));
    opening_pause_.count() != 0 ? go_on_opening() : keep_alive();
}

Error ConnectionImpl::unexplained_failure() const {
    const Device& device = domain().device();
    const auto port = device.port(Internal::peek<QueuePairImpl>(queue_pair)->known().port);
    const std::string cause =
        port && port->state != PortState::active
            ? concat("its queue pair has failed, and port ", port->number, " of ", quote(device.info().name),
                     " is not active")
            : "its queue pair has failed, and neither the device nor the peer has said why" + mtu_advice();
    return {Errc::connection_lost, name(), cause, {.stage = Stage::transfer}};
}

void ConnectionImpl::set_keepalive(std::chrono::milliseconds time) {
    keepalive_ = time;
    if (time.count() != 0 && established_ && opening_pause_.count() == 0 && !flushing_ && !reason()) look_again_later();
}

void ConnectionImpl::keep_alive() {
    if (keepalive_.count() == 0) return;
    if (take_activity()) {
        probing_ = false;
    } else if (probing_ && !Internal::peek<QueuePairImpl>(queue_pair)->awaits_living_peer()) {
        return end(Error(Errc::connection_lost, name(),
                         concat("the peer's host has not answered within the keepalive time of ", keepalive_.count(),
                                " ms; check that it is up and can be reached"),
                         {.system_errno = ETIMEDOUT, .stage = Stage::transfer}));
    } else if (sends_finished() && !closing_) {
        // Behind other work a probe would prove nothing, and the transport's own retries watch over that work.
        probing_ = true;
        probe();
    }
    look_again_later();
}

void ConnectionImpl::probe() {
    // The peer's device answers either by itself. On iWARP a write is complete before it has left.
    const bool iwarp = domain().device().info().transport == Transport::iwarp;
    const bool reads = iwarp && depths.initiator_depth != 0;
    Operation& operation = begin_send("probe", {}, reads ? SendKind::flush : SendKind::other);
    operation.detach();
    const RemoteBuffer remote = iwarp ? nowhere_at_peer : RemoteBuffer{};
    const std::uint64_t id = operation.work_id();
    submit(operation,
           reads ? WorkRequest(Read{.remote = remote, .id = id}) : WorkRequest(Write{.remote = remote, .id = id}));
}

void ConnectionImpl::look_again_later() {
    loop->set_deadline(*this, Wait(std::chrono::duration<double>(keepalive_) / looks_per_keepalive).deadline());
}

Operation& ConnectionImpl::close(const Wait& wait) {
    Operation& operation = loop->begin("close the connection with", this);
    operation.closing = true;
    if (has_ended()) {
        loop->finish(operation, close_outcome(*reason()));
        return operation;
    }
    closers_.push_back(operation);
    loop->limit(operation, wait);
    closing_ = true;
    refuse_sends(Error(Errc::disconnected, name(), "it is being closed", {.stage = Stage::close}));
    if (sends_finished()) on_sends_finished();
    return operation;
}

void ConnectionImpl::on_sends_finished() {
    if (opening_pause_.count() != 0 && opens_by_reading()) return finish_opening();
    if (!closing_ || !established_ || reason() || std::exchange(disconnecting_, true)) return;
    // The caller's own wait bounds this, and without one the transport's retries do.
    if (const auto begun = id_.disconnect(std::chrono::hours(1)); !begun) fail(begun.error());
}

void ConnectionImpl::give_up(Operation& operation, const Error& why) {
    if (!operation.closing) return MessageQueuePair::give_up(operation, why);
    const std::string_view holdup =
        sends_finished() ? " before the peer answered" : " with operations unfinished: the peer is not taking them";
    end(explained(why, why.code(), why.operation(), concat(why.cause(), holdup, "; this side has closed anyway"),
                  Stage::close));
}

void ConnectionImpl::on_ended() {
    loop->set_deadline(*this, never);
    id_ = {};
    while (!closers_.empty()) loop->finish(closers_.front(), close_outcome(*reason()));
    // A connection that was made counts as made, however soon it ended: its messages can still be received.
    if (on_handshake) std::exchange(on_handshake, nullptr)(established_ ? std::nullopt : original_reason());
}

}  // namespace rdmx::net
