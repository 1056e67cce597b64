// A connection's life around its transfers: the handshake, keepalive and closing.

#include "net/connection_impl.hpp"

#include <cerrno>

#include "base/text.hpp"

namespace rdmx::net {
namespace {

/// How long flushes may precede the event that explains them.
constexpr std::chrono::seconds explanation_time{1};
/// Silence is noticed at the second look, and the probe has until the third.
constexpr int looks_per_keepalive = 3;

Result<> close_outcome(const Error& reason) { return reason.code() == Errc::disconnected ? Result<>() : reason; }

}  // namespace

KeptOptions::KeptOptions(const ConnectionOptions& options)
    : ConnectionOptions(options),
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

Result<> ConnectionImpl::configure(const Device& device, std::uint8_t port, const ConnectionOptions& options) {
    keepalive_ = options.keepalive;
    RDMX_TRY(open(device, options.domain,
                  {.port = port,
                   .message_size = options.max_message_size,
                   .send_depth = options.send_depth,
                   .receive_depth = options.receive_depth,
                   .mode = options.receive_mode,
                   .pool_size = options.queue_pair_pool}));
    for (const BufferView& buffer : options.lend) RDMX_TRY(lend(buffer));
    return {};
}

cm::HandshakeOptions ConnectionImpl::handshake_options(const ConnectionOptions& options,
                                                       std::chrono::milliseconds timeout) {
    return {.private_data = options.private_data,
            .timeout = timeout,
            .responder_resources = options.read_depth,
            .initiator_depth = options.read_depth,
            // Keepalive leaves work in flight to the transport, and with 7 retries Soft-RoCE would never give it up.
            .retry_count = static_cast<std::uint8_t>(options.keepalive.count() != 0 ? 6 : 7)};
}

void ConnectionImpl::attach(cm::Id id) {
    id_ = std::move(id);
    id_.on<cm::Established>([this](cm::Established event) { on_established(std::move(event)); });
    id_.on<cm::Closed>([this](const cm::Closed& event) { on_closed(event.reason); });
}

void ConnectionImpl::on_established(cm::Established event) {
    established_ = true;
    depths = event.depths;
    if (!event.private_data.empty()) private_data = std::move(event.private_data);
    if (keepalive_.count() != 0 && !flushing_) look_again_later();
    start_sending();
    if (sends_finished()) on_sends_finished();
    if (on_handshake) std::exchange(on_handshake, nullptr)();
}

void ConnectionImpl::on_closed(const Result<>& why) {
    drain();
    if (!why) return end(explain_end(why.error()));
    const std::string_view cause = disconnecting_ ? "it has been closed" : "the peer has closed it, or has exited";
    end(explain_end(Error(Errc::disconnected, name(), cause, {.stage = Stage::close})));
}

/// iWARP reports an overrun as it does any other end, so this says what is known of the odds.
Error ConnectionImpl::explain_end(const Error& error) const {
    const bool peer_or_device = error.code() == Errc::disconnected || error.code() == Errc::connection_lost;
    if (domain().device().capabilities().receiver_not_ready_retry || !established_ || disconnecting_ ||
        !peer_or_device) {
        return error;
    }
    return explained(error, error.code(), error.operation(),
                     concat(error.cause(), "; on iWARP a connection also ends when a sender outruns the ",
                            out_of_receives() ? "receives, and none was left here" : "peer's receives",
                            ": keep unanswered messages within receive_depth"));
}

void ConnectionImpl::on_flushing() {
    flushing_ = true;
    if (!disconnecting_) loop->set_deadline(*this, Clock::now() + explanation_time);
}

void ConnectionImpl::on_deadline() {
    if (reason() || disconnecting_) return;
    if (!flushing_) return keep_alive();
    end(explain_end(Error(Errc::connection_lost, name(),
                          "its queue pair has failed, most likely over a request of the peer's that it had to refuse",
                          {.stage = Stage::transfer})));
}

void ConnectionImpl::keep_alive() {
    if (take_activity()) {
        probing_ = false;
    } else if (probing_) {
        return end(Error(Errc::connection_lost, name(),
                         concat("the peer's host has not answered within the keepalive time of ", keepalive_.count(),
                                " ms; check that it is up and can be reached"),
                         {.system_errno = ETIMEDOUT, .stage = Stage::transfer}));
    } else if (sends_finished() && !closing_) {
        // Behind other work a probe would prove nothing, and the transport's own retries watch over that work.
        Operation& probe = begin_send("probe", {});
        probe.detached = true;
        probing_ = true;
        // The peer's device answers either by itself. On iWARP a write is complete before it has left.
        const bool by_read = domain().device().info().transport == Transport::iwarp && depths.initiator_depth != 0;
        submit(probe, by_read ? WorkRequest(Read{.id = probe.work_id()}) : WorkRequest(Write{.id = probe.work_id()}));
    }
    look_again_later();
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
    if (on_handshake) std::exchange(on_handshake, nullptr)();
}

}  // namespace rdmx::net
