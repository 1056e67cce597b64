// MODIFY_QP. The rules are written here afresh, so that the mock can catch a fault in the verbs layer's own table.

#include <cerrno>

#include "testing/mock/verbs_objects.hpp"
#include "verbs/wire.hpp"

namespace rdmx::testing::mock {
namespace {

namespace mask = wire::mask;
using State = QueuePairState;

struct TransitionMasks {
    std::uint32_t required = 0;
    std::uint32_t optional = 0;
};

/// Null if there is no such transition.
std::optional<TransitionMasks> transition_masks(QueuePairType type, State from, State to) {
    const std::uint32_t connected = type == QueuePairType::datagram ? 0 : ~0U;
    const std::uint32_t reliable = type == QueuePairType::reliable ? ~0U : 0;
    const std::uint32_t guard = (connected & mask::access) | (~connected & mask::qkey);
    const std::uint32_t while_sending = mask::current_state | guard |
                                        (connected & (mask::alternate_path | mask::migration_state)) |
                                        (reliable & mask::receiver_not_ready_delay);
    const std::uint32_t sending = reliable & (mask::ack_timeout | mask::retry_count |
                                              mask::receiver_not_ready_retry_count | mask::initiator_depth);
    const std::uint32_t responding = reliable & (mask::responder_resources | mask::receiver_not_ready_delay);
    const auto is = [&](State first, State second) { return from == first && to == second; };

    if (to == State::reset || (to == State::error && from != State::reset)) return TransitionMasks{};
    if (is(State::reset, State::init)) return TransitionMasks{mask::pkey_index | mask::port | guard, 0};
    if (is(State::init, State::init)) return TransitionMasks{0, mask::pkey_index | mask::port | guard};
    if (is(State::init, State::ready_to_receive)) {
        const std::uint32_t path = mask::route | mask::path_mtu | mask::remote_queue_pair | mask::receive_psn;
        return TransitionMasks{(connected & path) | responding,
                               mask::pkey_index | guard | (connected & mask::alternate_path)};
    }
    if (is(State::ready_to_receive, State::ready_to_send)) {
        return TransitionMasks{mask::send_psn | sending, while_sending};
    }
    if (is(State::ready_to_send, State::ready_to_send) || is(State::drained, State::ready_to_send)) {
        return TransitionMasks{0, while_sending};
    }
    if (is(State::ready_to_send, State::drained)) return TransitionMasks{0, mask::notify_when_drained};
    if (is(State::drained, State::drained)) {
        return TransitionMasks{0, (while_sending & ~mask::current_state) | mask::pkey_index | sending | responding |
                                      (connected & mask::route) | (reliable & mask::port)};
    }
    return std::nullopt;
}

Route route_of(const ib_uverbs_qp_dest& raw) noexcept {
    Route route{.port = raw.port_num};
    if (raw.is_global != 0) route.global = GlobalRoute{.source_gid_index = raw.sgid_index};
    return route;
}

bool values_fit(const Adapter& adapter, const ib_uverbs_modify_qp& change) {
    const auto has = [&change](std::uint32_t bit) { return (change.attr_mask & bit) != 0; };
    const DeviceLimits& limits = adapter.description.limits;
    return (!has(mask::port) || adapter.port(change.port_num) != nullptr) &&
           (!has(mask::route) || adapter.can_use(route_of(change.dest))) &&
           (!has(mask::initiator_depth) || change.max_rd_atomic <= limits.max_initiator_depth) &&
           (!has(mask::responder_resources) || change.max_dest_rd_atomic <= limits.max_responder_resources);
}

void store_attributes(ib_uverbs_query_qp_resp& kept, const ib_uverbs_modify_qp& change) noexcept {
    const auto copy = [&change](std::uint32_t bit, auto& field, const auto& value) {
        if ((change.attr_mask & bit) != 0) field = value;
    };
    copy(mask::access, kept.qp_access_flags, change.qp_access_flags);
    copy(mask::pkey_index, kept.pkey_index, change.pkey_index);
    copy(mask::port, kept.port_num, change.port_num);
    copy(mask::qkey, kept.qkey, change.qkey);
    copy(mask::route, kept.dest, change.dest);
    copy(mask::path_mtu, kept.path_mtu, change.path_mtu);
    copy(mask::ack_timeout, kept.timeout, change.timeout);
    copy(mask::retry_count, kept.retry_cnt, change.retry_cnt);
    copy(mask::receiver_not_ready_retry_count, kept.rnr_retry, change.rnr_retry);
    copy(mask::receive_psn, kept.rq_psn, change.rq_psn);
    copy(mask::initiator_depth, kept.max_rd_atomic, change.max_rd_atomic);
    copy(mask::alternate_path, kept.alt_dest, change.alt_dest);
    copy(mask::alternate_path, kept.alt_pkey_index, change.alt_pkey_index);
    copy(mask::alternate_path, kept.alt_port_num, change.alt_port_num);
    copy(mask::alternate_path, kept.alt_timeout, change.alt_timeout);
    copy(mask::receiver_not_ready_delay, kept.min_rnr_timer, change.min_rnr_timer);
    copy(mask::send_psn, kept.sq_psn, change.sq_psn);
    copy(mask::responder_resources, kept.max_dest_rd_atomic, change.max_dest_rd_atomic);
    copy(mask::migration_state, kept.path_mig_state, change.path_mig_state);
    copy(mask::remote_queue_pair, kept.dest_qp_num, change.dest_qp_num);
}

}  // namespace

int Session::modify(KernelQueuePair& queue_pair, const ib_uverbs_modify_qp& change) {
    const bool moves = (change.attr_mask & mask::state) != 0;
    State to = moves ? State{change.qp_state} : queue_pair.state;
    if (!values_fit(*adapter, change)) return EINVAL;
    if (adapter->is(Transport::iwarp)) {
        // Only the driver takes a queue pair to ready_to_send, and draining one closes its connection.
        if (to == State::ready_to_send && queue_pair.state != to) return EINVAL;
        if (to == State::drained) to = State::error;
    } else {
        const auto masks = transition_masks(queue_pair.type, queue_pair.state, to);
        if (!masks || (change.attr_mask & masks->required) != masks->required ||
            (change.attr_mask & ~(masks->required | masks->optional | mask::state)) != 0) {
            return EINVAL;
        }
    }
    store_attributes(*queue_pair.attributes, change);
    queue_pair.state = to;
    if (to == State::error) flush(queue_pair);
    if (to == State::reset) {
        while (queue_pair.send_ring.count() > 0) queue_pair.send_ring.consume();
        while (queue_pair.receive_ring.count() > 0) queue_pair.receive_ring.consume();
        queue_pair.completed = queue_pair.sent.size();
        queue_pair.told_last_receive = false;
    }
    return 0;
}

}  // namespace rdmx::testing::mock
