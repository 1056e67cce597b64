#include "embedded/verbs/queue_pair.hpp"

#include <unistd.h>

#include <cerrno>

#include <bit>
#include "embedded/verbs/adapter.hpp"
#include "verbs/transitions.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {
namespace {

/// Calls `visit(bit, kept, raw)` for each attribute. The change and the reply to a query name their fields alike.
template <class Context, class Raw, class Visit>
void each_attribute(Context& context, Raw& raw, Visit visit) {
    namespace mask = wire::mask;
    visit(mask::route, context.route, raw.dest);
    visit(mask::alternate_path, context.alternate_route, raw.alt_dest);
    visit(mask::alternate_path, context.alternate_port, raw.alt_port_num);
    visit(mask::alternate_path, context.alternate_timeout, raw.alt_timeout);
    visit(mask::alternate_path, context.alternate_pkey_index, raw.alt_pkey_index);
    visit(mask::pkey_index, context.pkey_index, raw.pkey_index);
    visit(mask::qkey, context.qkey, raw.qkey);
    visit(mask::receive_psn, context.receive_sequence, raw.rq_psn);
    visit(mask::send_psn, context.send_sequence, raw.sq_psn);
    visit(mask::remote_queue_pair, context.peer, raw.dest_qp_num);
    visit(mask::access, context.access, raw.qp_access_flags);
    visit(mask::path_mtu, context.path_mtu, raw.path_mtu);
    visit(mask::migration_state, context.migration_state, raw.path_mig_state);
    visit(mask::initiator_depth, context.initiator_depth, raw.max_rd_atomic);
    visit(mask::responder_resources, context.responder_resources, raw.max_dest_rd_atomic);
    visit(mask::receiver_not_ready_delay, context.not_ready_delay, raw.min_rnr_timer);
    visit(mask::port, context.port, raw.port_num);
    visit(mask::ack_timeout, context.timeout, raw.timeout);
    visit(mask::retry_count, context.retry_count, raw.retry_cnt);
    visit(mask::receiver_not_ready_retry_count, context.not_ready_retry_count, raw.rnr_retry);
}

template <class Request, class Push>
int push_each(Request* first, Request** refused, Push push) {
    for (Request* request = first; request != nullptr; request = request->next) {
        if (const int error = push(*request); error != 0) {
            *refused = request;
            return error;
        }
    }
    return 0;
}

}  // namespace

QueuePair::QueuePair(Adapter& device, Domain& parent, CompletionQueue& send_queue, CompletionQueue& receive_queue,
                     const Description& wanted)
    : adapter(device),
      domain(parent),
      send_completions(send_queue),
      receive_completions(receive_queue),
      description(wanted),
      takes_short_ways(wanted.type == QueuePairType::reliable && device.settings.transport == Transport::roce),
      requester(*this, wanted.capacity),
      responder(*this, wanted.shared != nullptr
                           ? QueuePairCapacity{.receive_depth = 1, .receive_slices = wanted.shared->receives.slices()}
                           : wanted.capacity) {
    if (description.shared != nullptr) ++description.shared->users;
}

QueuePair::~QueuePair() {
    stop();
    if (description.shared != nullptr) --description.shared->users;
}

// Only the connection manager takes a queue pair to ready_to_send, and most attributes mean nothing.
int QueuePair::check_iwarp(const ib_uverbs_modify_qp& change) const {
    using enum QueuePairState;
    if ((change.attr_mask & wire::mask::port) != 0 && !adapter.settings.has_port(change.port_num)) return EINVAL;
    if ((change.attr_mask & wire::mask::state) == 0) return 0;
    const QueuePairState next{change.qp_state};
    const bool allowed = next == reset || next == error || (next <= ready_to_receive && state_ <= ready_to_receive) ||
                         (next <= drained && next >= ready_to_send && state_ == ready_to_send);
    return allowed ? 0 : EINVAL;
}

int QueuePair::check(const ib_uverbs_modify_qp& change) const {
    namespace mask = wire::mask;
    constexpr std::uint32_t known_bits = (mask::remote_queue_pair << 1U) - 1;
    constexpr std::uint32_t privileged_qkey = 1U << 31U;
    constexpr std::uint8_t longest_time = 31;
    constexpr auto last_state = static_cast<std::uint8_t>(QueuePairState::error);
    const auto has = [&change](std::uint32_t bit) { return (change.attr_mask & bit) != 0; };
    if (has(~known_bits)) return EOPNOTSUPP;
    if ((has(mask::state) && change.qp_state > last_state) ||
        (has(mask::current_state) && change.cur_qp_state != static_cast<std::uint8_t>(state_))) {
        return EINVAL;
    }
    if (adapter.iwarp) return check_iwarp(change);
    if (has(mask::qkey) && (change.qkey & privileged_qkey) != 0 && geteuid() != 0) return EPERM;
    if (const int error = has(mask::route) ? adapter.check_route(change.dest) : 0; error != 0) return error;
    if (const int error = has(mask::alternate_path) ? adapter.check_route(change.alt_dest) : 0; error != 0) {
        return error;
    }
    const QueuePairState next = has(mask::state) ? QueuePairState{change.qp_state} : state_;
    const std::size_t pkeys = adapter.settings.pkeys(1).size();
    const std::uint8_t port = has(mask::port) ? change.port_num : context.port;
    const bool valid = transition_allowed(description.type, state_, next, change.attr_mask) &&
                       (!has(mask::port) || adapter.settings.has_port(port)) &&
                       (!has(mask::route) || change.dest.port_num == port) &&
                       (!has(mask::pkey_index) || change.pkey_index < pkeys) &&
                       (!has(mask::alternate_path) || change.alt_pkey_index < pkeys) &&
                       (!has(mask::path_mtu) || (change.path_mtu != 0 && change.path_mtu <= mtu_code)) &&
                       (!has(mask::ack_timeout) || change.timeout <= longest_time) &&
                       (!has(mask::initiator_depth) || change.max_rd_atomic <= adapter.limits.read_depth) &&
                       (!has(mask::responder_resources) || change.max_dest_rd_atomic <= adapter.limits.read_depth);
    return valid ? 0 : EINVAL;
}

void QueuePair::apply(const ib_uverbs_modify_qp& change) noexcept {
    if (adapter.iwarp) {
        context.port = 1;
        if ((change.attr_mask & wire::mask::access) != 0) context.access = change.qp_access_flags;
        return;
    }
    each_attribute(context, change, [&change](std::uint32_t bit, auto& kept, const auto& raw) {
        if ((change.attr_mask & bit) != 0) kept = static_cast<std::remove_reference_t<decltype(kept)>>(raw);
    });
    context.receive_sequence &= sequence_mask;
    context.send_sequence &= sequence_mask;
    has_local_peer = takes_short_ways && node_of(context.peer) == adapter.fabric.node();
}

void QueuePair::become(const TargetRecord& target) noexcept {
    reported_number = target.number;
    state_ = std::min(target.state, QueuePairState::error);
    context = target.context;
    responder.reserve_reads(context.responder_resources);
}

int QueuePair::modify(const ib_uverbs_modify_qp& change) {
    if (!target_hold) return modify_own(change);
    const XrcDomain::Guard guard(*target_hold->domain);
    if (!guard) return ETIMEDOUT;
    TargetRecord& target = target_hold->domain->target(target_hold->place);
    become(target);
    const int error = modify_own(change);
    target = {target.number, state_, context};
    return error;
}

bool QueuePair::migrate() {
    if (MigrationState{context.migration_state} != MigrationState::armed) return false;
    context.migration_state = static_cast<std::uint8_t>(MigrationState::migrated);
    context.route = std::exchange(context.alternate_route, {});
    context.port = std::exchange(context.alternate_port, 0);
    context.timeout = std::exchange(context.alternate_timeout, 0);
    context.pkey_index = std::exchange(context.alternate_pkey_index, 0);
    raise(AsyncEventKind::path_migrated);
    return true;
}

int QueuePair::resize(std::uint32_t send_depth, std::uint32_t receive_depth) {
    const bool receives = description.shared == nullptr;
    if (std::max(send_depth, receive_depth) > adapter.limits.queue_depth || send_depth < requester.occupancy() ||
        (receives && receive_depth < responder.receives().size())) {
        return EINVAL;
    }
    requester.resize(send_depth);
    description.capacity.send_depth = send_depth;
    if (!receives) return 0;
    responder.receives().resize(receive_depth);
    description.capacity.receive_depth = receive_depth;
    return 0;
}

int QueuePair::modify_own(const ib_uverbs_modify_qp& change) {
    if (const int error = check(change); error != 0) return error;
    if ((change.attr_mask & wire::mask::responder_resources) != 0) responder.reserve_reads(change.max_dest_rd_atomic);
    const bool moves = (change.attr_mask & wire::mask::migration_state) != 0 && !adapter.iwarp;
    const bool stays_armed = MigrationState{change.path_mig_state} != MigrationState::migrated;
    if (moves && stays_armed && context.alternate_port == 0 && (change.attr_mask & wire::mask::alternate_path) == 0) {
        return EINVAL;
    }
    if (moves && !stays_armed && migrate()) requester.announce_migration();
    apply(change);
    // Both paths are the same ring, so the alternate one needs no trial before it counts as armed.
    if (moves && stays_armed) context.migration_state = static_cast<std::uint8_t>(MigrationState::armed);
    if ((change.attr_mask & wire::mask::state) == 0) return 0;
    const QueuePairState next{change.qp_state};
    // On iWARP `drained` closes the connection, which takes no time here.
    if (next == QueuePairState::error || (next == QueuePairState::drained && adapter.iwarp)) {
        fail();
    } else if (next == QueuePairState::reset) {
        stop();
        requester.reset();
        responder.receives().clear();
        context = {};
        state_ = next;
        was_ready_ = owes_last_receive_event_ = false;
    } else if (std::exchange(state_, next) != next && next == QueuePairState::drained) {
        requester.pause((change.attr_mask & wire::mask::notify_when_drained) != 0 && change.en_sqd_async_notify != 0);
    } else if (next == QueuePairState::ready_to_send) {
        was_ready_ = true;
        requester.transmit();
    }
    return 0;
}

void QueuePair::start() {
    responder.reserve_reads(context.responder_resources);
    state_ = QueuePairState::ready_to_send;
    was_ready_ = true;
}

subnet::Header QueuePair::route() const noexcept {
    const Gid gid{std::to_array(context.route.dgid)};
    return subnet::Header::toward(context.route.dlid, context.route.is_global != 0 ? &gid : nullptr);
}

bool QueuePair::admits(const Packet& request) const noexcept {
    const auto header = std::bit_cast<subnet::Header>(request.refusal);
    return header.reaches(context.port, context.pkey_index) &&
           (description.type == QueuePairType::datagram || header.from == route().to);
}

int QueuePair::query(ib_uverbs_query_qp_resp& reply) {
    if (target_hold) {
        const XrcDomain::Guard guard(*target_hold->domain);
        if (!guard) return ETIMEDOUT;
        become(target_hold->domain->target(target_hold->place));
    }
    each_attribute(context, reply, [](std::uint32_t /*bit*/, const auto& kept, auto& raw) { raw = kept; });
    reply.qp_state = static_cast<std::uint8_t>(state_);
    reply.cur_qp_state = reply.qp_state;
    reply.sq_draining = state_ == QueuePairState::drained && requester.draining() ? 1 : 0;
    reply.sq_sig_all = description.signal_all ? 1 : 0;
    reply.max_send_wr = description.capacity.send_depth;
    reply.max_recv_wr = description.capacity.receive_depth;
    reply.max_send_sge = description.capacity.send_slices;
    reply.max_recv_sge = description.capacity.receive_slices;
    reply.max_inline_data = description.capacity.inline_bytes;
    return 0;
}

int QueuePair::enqueue(detail::RawSend* first, detail::RawSend** refused) {
    const int error = push_each(first, refused, [this](const detail::RawSend& request) {
        return state_ < QueuePairState::ready_to_send ? EINVAL : requester.push(request);
    });
    if (state_ >= QueuePairState::send_error) {
        flush();
    } else {
        requester.transmit();
    }
    return error;
}

int QueuePair::post_all_or_none(detail::RawSend* first) {
    if (state_ < QueuePairState::ready_to_send) return EINVAL;
    const std::uint32_t occupancy = requester.occupancy();
    const std::uint32_t sequence = context.send_sequence;
    detail::RawSend* refused = nullptr;
    const int error =
        push_each(first, &refused, [this](const detail::RawSend& request) { return requester.push(request); });
    if (error != 0) {
        requester.take_back(requester.occupancy() - occupancy);
        context.send_sequence = sequence;
    } else if (state_ >= QueuePairState::send_error) {
        flush();
    } else {
        requester.transmit();
    }
    return error;
}

int QueuePair::post(detail::RawReceive* first, detail::RawReceive** refused) {
    const int error = push_each(first, refused, [this](const detail::RawReceive& request) {
        return state_ == QueuePairState::reset || description.shared != nullptr ? EINVAL
                                                                                : responder.receives().push(request);
    });
    if (state_ == QueuePairState::error) [[unlikely]]
        flush();
    return error;
}

// The application may now reuse every buffer that was posted.
void QueuePair::stop() {
    responder.stop();
    waiting_for_node_ = 0;
    if (reliable() && takes_packets()) {
        if (Link* link = adapter.fabric.existing_route(node_of(correspondent()))) link->revoke_references();
    }
    if (connection != 0) adapter.end_connection(std::exchange(connection, 0));
}

void QueuePair::fail() {
    stop();
    const bool failed_before = std::exchange(state_, QueuePairState::error) == QueuePairState::error;
    if (!failed_before) owes_last_receive_event_ = !adapter.iwarp && (description.shared != nullptr || target_hold);
    flush();
}

void QueuePair::flush() {
    // An XRC target's state passes from one queue pair to another, so it cannot wait.
    const bool late = adapter.settings.habits.late_flushes && description.type != QueuePairType::xrc_target;
    if (!late || state_ != QueuePairState::error) return finish_flush();
    requester.halt();
    adapter.flush_later(description.number);
}

void QueuePair::finish_flush() {
    if (state_ >= QueuePairState::send_error) requester.flush();
    if (state_ != QueuePairState::error) return;
    responder.flush();
    if (std::exchange(owes_last_receive_event_, false)) raise(AsyncEventKind::last_receive_reached);
}

void QueuePair::fail_sending() {
    if (description.type != QueuePairType::datagram) return fail();
    state_ = QueuePairState::send_error;
    requester.flush();
}

void QueuePair::wait_for_room(Link& link) {
    if (std::exchange(waiting_for_node_, link.node()) != link.node()) link.wait_for_room(description.number);
}

void QueuePair::resume() {
    waiting_for_node_ = 0;
    responder.serve_reads();
    requester.transmit();
}

void QueuePair::on_node_lost(std::uint32_t node) {
    if (reliable() && takes_packets() && node_of(correspondent()) == node) {
        responder.stop();
        requester.on_peer_lost();
    }
    if (waiting_for_node_ == node) resume();
}

}  // namespace rdmx::embedded
