// Every way in which an id's life ends. All of them pass through close(), which is why there is exactly one Closed.

#include <cerrno>

#include "cm/address_diagnosis.hpp"
#include "cm/id_impl.hpp"
#include "verbs/queue_pair_impl.hpp"

namespace rdmx::cm {

std::shared_ptr<QueuePairImpl> IdImpl::queue_pair() const {
    auto own = queue_pair_.lock();
    return own && own->owner == static_cast<std::uint64_t>(key) ? own : nullptr;
}

Result<> IdImpl::disconnect(std::chrono::milliseconds timeout) {
    constexpr std::string_view operation = "disconnect from";
    if (manual_) {
        const auto sent = kernel_->run<abi::cm::Disconnect>();
        return sent ? Result<>() : naming_peer<void>(operation, peer_, during(operation, sent.error()));
    }
    if (in({Phase::disconnecting, Phase::closed})) return {};
    if (in_handshake()) {
        // DISCONNECT does nothing yet, but destroying the id tells the peer.
        drop_kernel_id();
        close(Error(Errc::cancelled, handshake_name(), "disconnect() was called before it finished",
                    {.stage = handshake_stage()}));
        return {};
    }
    RDMX_TRY(naming_peer(operation, peer_,
                         require(operation, {Phase::established}, "there is no connection; destroy the id instead")));

    if (const auto own = queue_pair()) {
        // iWARP closes in an orderly way from `drained`; `error` would reset the TCP connection.
        if (!is_iwarp() || !own->modify({.state = QueuePairState::drained})) own->flush();
    }
    phase_ = Phase::disconnecting;
    set_timeout(timeout);
    // This fails if the connection is ending already. Its event then follows, or else the deadline.
    static_cast<void>(kernel_->run<abi::cm::Disconnect>());
    return {};
}

void IdImpl::on_disconnected(int status) {
    if (is_datagram()) return;
    // The peer may have sent data and closed, with its confirmation lost on the way.
    if (phase_ == Phase::accepting) on_established({});
    if (in_handshake()) {
        fail_handshake(Error(Errc::connection_lost, handshake_name(), "the peer closed during the handshake",
                             {.system_errno = -status, .stage = handshake_stage()}));
    }
    if (!in({Phase::established, Phase::disconnecting})) return;

    const bool unanswered = phase_ == Phase::established && !is_iwarp();
    if (const auto own = queue_pair(); own && status == 0 && !failure_ && !is_iwarp()) own->note_orderly_close();
    emit(Disconnected{});
    close(status == 0 ? Result<>() : errno_error(concat("connection with ", peer_.to_string()), -status, Stage::close));
    // Only after the flush, since the answer tells the peer that nothing more will come.
    if (unanswered) static_cast<void>(kernel_->run<abi::cm::Disconnect>());
}

void IdImpl::fail_handshake(const Error& error) {
    if (error.reject_reason() || error.code() == Errc::rejected || error.code() == Errc::connection_refused ||
        error.system_errno() == ECONNRESET) {
        emit(Rejected{error});
    } else if (error.code() == Errc::timed_out || error.code() == Errc::unreachable) {
        emit(Unreachable{error});
    } else {
        emit(ConnectError{error});
    }
    close(error);
}

void IdImpl::on_device_removed() {
    if (in({Phase::closed, Phase::removed})) return;
    // Nobody holds a request's id, to be told.
    if (phase_ != Phase::requested) emit(DeviceRemoved{});
    if (in_handshake() || in({Phase::established, Phase::disconnecting})) {
        drop_kernel_id();
        close(Error(Errc::device_removed, concat("connection with ", peer_.to_string()),
                    concat("device ", quote(location_ && location_->device ? location_->device->info.name : ""),
                           " has been removed; connect again when it returns"),
                    {.system_errno = ENODEV, .stage = in_handshake() ? handshake_stage() : Stage::transfer}));
        return;
    }
    channel_->set_deadline(*this, Clock::time_point::max());
    phase_ = Phase::removed;
}

void IdImpl::close(const Result<>& reason) {
    if (const auto own = queue_pair()) {
        const bool flushed_by_disconnect = phase_ == Phase::disconnecting && !is_iwarp();
        if (!flushed_by_disconnect) own->flush();
    }
    if (kernel_) channel_->discard(kernel_->unpin());
    channel_->set_deadline(*this, Clock::time_point::max());
    queue_pair_.reset();
    phase_ = Phase::closed;
    emit(Closed{failure_ ? Result<>(*failure_) : reason});
}

void IdImpl::drop_kernel_id() {
    if (!kernel_) return;
    const bool can_block = !manual_ && is_iwarp() && in_handshake();
    // Shared, so that whichever thread runs the job is the one that lets go.
    const auto held = std::make_shared<std::shared_ptr<KernelId>>(std::move(kernel_));
    const auto destroy = [held] { held->reset(); };
    if (can_block) {
        channel_->defer([context = context_, destroy] { context->workers().run(destroy); });
    } else {
        channel_->defer(destroy);
    }
}

void IdImpl::on_handle_released() noexcept {
    const ChannelImpl::Lock lock(*this);
    if (const auto own = queue_pair()) own->flush();
    for (const Membership& membership : std::exchange(groups_, {})) membership.detach();
    drop_kernel_id();
    phase_ = Phase::closed;
    if (!handlers_.empty()) channel_->discard(std::exchange(handlers_, {}));
    if (device_) channel_->discard(std::move(device_));
    channel_->remove(*this);
}

}  // namespace rdmx::cm
