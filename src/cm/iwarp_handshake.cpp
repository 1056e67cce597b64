#include <algorithm>
#include <cerrno>

#include "cm/event_decoding.hpp"
#include "cm/managed_id.hpp"
#include "verbs/queue_pair_impl.hpp"

namespace rdmx::cm {

/// What must outlast a handshake that is under way. The kernel refers to the queue pair until that ends, and destroying
/// the queue pair or the id waits for it. So workers share this, and the last of them destroys what was left to it.
struct IwarpHandshake::Hold {
    Hold() = default;
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
        if (dropped) dropped->destroy();
        if (pinned) --pinned->handshakes;
    }

    OwnQueuePair pinned;
    std::shared_ptr<abi::DeviceFile> file;
    std::optional<RawId> dropped;
};

const std::shared_ptr<IwarpHandshake::Hold>& IwarpHandshake::hold() {
    if (!hold_) hold_ = std::make_shared<Hold>();
    return hold_;
}

void IwarpHandshake::take(const OwnQueuePair& own) {
    Handshake::take(own);
    own->assume({.initiator_depth = depths.initiator_depth});
    ++own->handshakes;
    hold()->pinned = own;
}

void IwarpHandshake::unpin() {
    if (!hold_ || !hold_->pinned) return;
    --hold_->pinned->handshakes;
    id.channel().discard(std::move(hold_->pinned));
}

void IwarpHandshake::drop_raw_id() {
    if (!id.raw || !id.in_handshake()) return Handshake::drop_raw_id();
    hold()->file = id.channel().file;
    hold_->dropped = std::exchange(id.raw, std::nullopt);
    id.channel().defer_to_worker([held = std::move(hold_)]() mutable { held.reset(); });
}

Result<> IwarpHandshake::prepare_queue_pair(QueuePairImpl& own) {
    RDMX_TRY(Handshake::prepare_queue_pair(own));
    return own.modify({.access = Access::remote_read | Access::remote_write});
}

/// Software iWARP makes its TCP connection inside the command.
Result<> IwarpHandshake::send_request(const Offer& offer, Bytes data) {
    blocked_in_connect_ = true;
    id.channel().defer_to_worker([this, offer, kept = std::vector(data.begin(), data.end()), raw = *id.raw,
                                  file = id.channel().file, held = hold(), weak = id.weak_from_this()]() mutable {
        const Result<> sent = raw.connect(offer, kept);
        held.reset();
        const auto alive = weak.lock();
        if (!alive) return;
        const ChannelImpl::Lock lock(id);
        blocked_in_connect_ = false;
        if (!sent && id.phase == Phase::connecting) fail(connect_error(name(), stage(), sent.error().system_errno()));
    });
    return {};
}

Result<> IwarpHandshake::send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data) {
    RDMX_TRY(Handshake::send_reply(own, offer, data));
    if (own) own->assume({.state = QueuePairState::ready_to_send});
    return {};
}

void IwarpHandshake::on_established(std::vector<std::byte> private_data, Ece ece) {
    if (const auto own = queue_pair()) {
        own->assume({.state = std::max(own->state(), QueuePairState::ready_to_send),
                     .initiator_depth = depths.initiator_depth});
    }
    unpin();
    // The worker may not have said so yet, but its command has returned.
    blocked_in_connect_ = false;
    Handshake::on_established(std::move(private_data), ece);
}

Error IwarpHandshake::error_of(const KernelEvent& event) const {
    if (id.device->handshake_quirks().fragile_first_message && id.phase == Phase::connecting &&
        event.status() == -EINVAL) {
        return {Errc::connection_lost,
                name(),
                "siw could not use the peer's reply, as when the peer's first message arrives together with it (errno "
                "22); connect again, or have the connecting side send first",
                {.system_errno = EINVAL, .stage = stage()}};
    }
    const bool closed_port = !id.device->handshake_quirks().connects_in_command && id.phase == Phase::connecting &&
                             event.status() == -ECONNRESET && event.raw().param.conn.private_data_len == 0;
    return closed_port ? connect_error(name(), stage(), ECONNREFUSED) : Handshake::error_of(event);
}

void IwarpHandshake::on_event(const KernelEvent& event) {
    using enum abi::cm::EventNumber;
    if (event.number() == disconnected) {
        find_failure();
        return on_disconnected(event.status() == 0 ? 0 : event.failure());
    }
    if (event.number() != established || !id.in_handshake()) return Handshake::on_event(event);
    const rdma_ucm_conn_param& agreed = event.raw().param.conn;
    const provider::HandshakeQuirks quirks = id.device->handshake_quirks();
    if (quirks.swaps_established_depths) depths = {agreed.initiator_depth, agreed.responder_resources};
    if (quirks.reports_established_depths) depths = {agreed.responder_resources, agreed.initiator_depth};
    on_established(id.passive ? std::vector<std::byte>() : private_data_of(event.raw(), false), {});
}

/// iWARP closes in an orderly way from `drained`; `error` would reset the TCP connection.
void IwarpHandshake::begin_disconnect(QueuePairImpl& own) {
    if (!own.modify({.state = QueuePairState::drained})) own.flush();
}

void IwarpHandshake::close(const Result<>& reason) {
    Handshake::close(reason);
    unpin();
}

}  // namespace rdmx::cm
