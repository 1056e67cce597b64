#include <algorithm>

#include "cm/event_decoding.hpp"
#include "cm/managed_id.hpp"
#include "verbs/queue_pair_impl.hpp"
#include "verbs/wire.hpp"

namespace rdmx::cm {

Result<Ece> apply_ece(QueuePairImpl& own, const Ece& peers) {
    RDMX_ASSIGN(const Ece present, own.ece());
    if (present.vendor_id == 0) return Ece{};
    // Another vendor's options mean nothing here, and this side's own must be off if the peer lacks them.
    auto accepted = own.set_ece(peers.vendor_id == present.vendor_id ? peers : Ece{.vendor_id = present.vendor_id});
    // mlx5 names its vendor even where the firmware has no options.
    if (!accepted && accepted.error().code() == Errc::not_supported) return Ece{};
    return accepted;
}

std::optional<Mtu> ConnectRequest::path_mtu() const {
    auto* const state = detail::Internal::usable<ManagedId>(id_);
    if (state == nullptr) return std::nullopt;
    const ChannelImpl::Lock lock(*state);
    if (state->fetched_start) return wire::decode_mtu((*state->fetched_start)[1].path_mtu);
    if (!state->raw || state->is_datagram() || (state->location && state->location->on_iwarp())) return std::nullopt;
    const auto change = state->suggested_change(QueuePairState::ready_to_receive);
    return change ? wire::decode(*change).path_mtu : std::nullopt;
}

/// `init` is entered again, since only now are the port, the partition and the access flags known.
Result<> InfinibandHandshake::start_queue_pair(QueuePairImpl& own, abi::cm::StartAttributes* fetched) {
    if (fetched == nullptr) {
        auto asked = abi::cm::StartFrames::fetch(*id.channel().file, id.raw->number());
        return asked ? start_queue_pair(own, &*asked) : late_failure(asked.error());
    }
    for (wire::Change& change : *fetched) tune(change);
    return as_step(own.apply(*fetched));
}

Result<> InfinibandHandshake::send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data) {
    const auto fetched = std::move(id.fetched_start);
    if (own) RDMX_TRY(start_queue_pair(*own, fetched.get()));
    return Handshake::send_reply(own, offer, data);
}

void InfinibandHandshake::on_response(const KernelEvent& event) {
    const PeerParameters peer = peer_parameters_of(event.raw());
    depths = {std::min(depths.responder_resources, peer.depths.responder_resources),
              std::min(depths.initiator_depth, peer.depths.initiator_depth)};
    response_ = {.private_data = private_data_of(event.raw(), false), .ece = peer.ece};
    if (external) {
        id.phase = Phase::responded;
        return id.emit(ConnectResponse{response_.private_data, peer});
    }
    const auto start = [&]() -> Result<> {
        const auto own = queue_pair();
        if (!own) return as_step(Error(Errc::cancelled, "move the queue pair", "it was destroyed or reset meanwhile"));
        // The application has no turn between the answer and the moves.
        if (offered_ece || peer.ece.vendor_id != 0) {
            if (const auto applied = apply_ece(*own, peer.ece); !applied) return as_step(applied.error());
        }
        abi::cm::StartAttributes fetched = event.start.replies();
        return start_queue_pair(*own, event.fetched.start_attributes ? &fetched : nullptr);
    };
    if (const Result<> started = start(); !started) return on_confirmed(started);
    rdma_ucm_accept confirmation{};
    confirmation.id = id.raw->number();
    id.channel().commands.push<abi::cm::Accept>(id, confirmation);
}

void InfinibandHandshake::on_command_written(std::optional<int> refusal) {
    // Otherwise it was the answer to a disconnect, whose outcome is of no interest.
    if (id.phase != Phase::connecting) return;
    if (!refusal) return on_confirmed({});
    on_confirmed(*refusal != 0
                     ? late_failure(abi::command_error("ACCEPT", *refusal))
                     : Error(Errc::connection_lost, name(),
                             "the kernel refused to confirm the connection, as it does once the peer has given up",
                             {.stage = stage()}));
}

void InfinibandHandshake::establish() {
    const Result<> sent = id.raw->confirm();
    on_confirmed(sent ? sent : late_failure(sent.error()));
}

void InfinibandHandshake::on_confirmed(const Result<>& outcome) {
    if (outcome) return on_established(std::move(response_.private_data), response_.ece);
    drop_raw_id();
    fail(outcome.error());
}

void InfinibandHandshake::on_event(const KernelEvent& event) {
    using enum abi::cm::EventNumber;
    if (event.number() == connect_response && id.phase == Phase::connecting) return on_response(event);
    if (event.number() == established && id.phase == Phase::accepting) return on_established({}, {});
    if (event.number() != disconnected) return Handshake::on_event(event);

    const bool unanswered = id.in({Phase::accepting, Phase::established});
    find_failure();
    const bool orderly = event.status() == 0 && !failure && (unanswered || id.phase == Phase::disconnecting);
    if (const auto own = orderly ? queue_pair() : nullptr) own->note_orderly_close();
    on_disconnected(event.status() == 0 ? 0 : event.failure());
    // Only after the flush, since the answer tells the peer that nothing more will come.
    if (unanswered) id.channel().commands.push<abi::cm::Disconnect>(id, {id.raw->number()});
}

}  // namespace rdmx::cm
