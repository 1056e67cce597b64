#include "verbs/transitions.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "verbs/wire.hpp"

namespace rdmx {
namespace {

struct AttributeRule {
    std::uint32_t required = 0;
    std::uint32_t optional = 0;
};

struct Transition {
    QueuePairState from;
    QueuePairState to;
    AttributeRule reliable;
    AttributeRule unreliable;
    AttributeRule datagram;
};

constexpr auto transitions = [] {
    using namespace wire::mask;
    using enum QueuePairState;
    constexpr std::uint32_t place = pkey_index | port;
    constexpr std::uint32_t peer = route | path_mtu | remote_queue_pair | receive_psn;
    constexpr std::uint32_t retries = ack_timeout | retry_count | receiver_not_ready_retry_count;
    constexpr std::uint32_t early = alternate_path | access | pkey_index;
    constexpr std::uint32_t live = alternate_path | access | migration_state;
    constexpr std::uint32_t live_reliable = live | receiver_not_ready_delay;
    constexpr std::uint32_t paused = live_reliable | place | route | retries | initiator_depth | responder_resources;
    return std::to_array<Transition>({
        {reset, init, {place | access, 0}, {place | access, 0}, {place | qkey, 0}},
        {init, init, {0, place | access}, {0, place | access}, {0, place | qkey}},
        {init,
         ready_to_receive,
         {peer | responder_resources | receiver_not_ready_delay, early},
         {peer, early},
         {0, pkey_index | qkey}},
        {ready_to_receive,
         ready_to_send,
         {send_psn | retries | initiator_depth, live_reliable},
         {send_psn, live},
         {send_psn, qkey}},
        {ready_to_send, ready_to_send, {0, live_reliable}, {0, live}, {0, qkey}},
        {ready_to_send, drained, {0, notify_when_drained}, {0, notify_when_drained}, {0, notify_when_drained}},
        {drained, drained, {0, paused}, {0, live | route | pkey_index}, {0, pkey_index | qkey}},
        {drained, ready_to_send, {0, live_reliable}, {0, live}, {0, qkey}},
        {send_error, ready_to_send, {0, 0}, {0, access}, {0, qkey}},
    });
}();

/// By the position of its bit in the mask.
constexpr auto attribute_names = std::to_array<std::string_view>({"state",
                                                                  "",
                                                                  "notify_when_drained",
                                                                  "access",
                                                                  "pkey_index",
                                                                  "port",
                                                                  "qkey",
                                                                  "route",
                                                                  "path_mtu",
                                                                  "ack_timeout",
                                                                  "retry_count",
                                                                  "receiver_not_ready_retry_count",
                                                                  "receive_psn",
                                                                  "initiator_depth",
                                                                  "alternate_path",
                                                                  "receiver_not_ready_delay",
                                                                  "send_psn",
                                                                  "responder_resources",
                                                                  "migration_state",
                                                                  "",
                                                                  "remote_queue_pair"});

std::string list_attributes(std::uint32_t mask) {
    std::string list;
    for (std::size_t bit = 0; bit < attribute_names.size(); ++bit) {
        if ((mask >> bit & 1U) != 0) list += concat(list.empty() ? "" : ", ", attribute_names[bit]);
    }
    return list;
}

/// Each end of XRC is half of a reliable queue pair, and the kernel drops the other half's attributes.
std::uint32_t ignored_attributes(QueuePairType type) {
    using namespace wire::mask;
    if (type == QueuePairType::xrc_initiator) return responder_resources | receiver_not_ready_delay;
    return type == QueuePairType::xrc_target ? initiator_depth | retry_count | receiver_not_ready_retry_count : 0;
}

std::optional<AttributeRule> rule_for(QueuePairType type, QueuePairState from, QueuePairState to) {
    if (to == QueuePairState::reset || (to == QueuePairState::error && from != QueuePairState::reset)) {
        return AttributeRule{};
    }
    for (const Transition& row : transitions) {
        if (row.from != from || row.to != to) continue;
        if (type == QueuePairType::datagram) return row.datagram;
        return type == QueuePairType::unreliable ? row.unreliable : row.reliable;
    }
    return std::nullopt;
}

}  // namespace

bool transition_allowed(QueuePairType type, QueuePairState from, QueuePairState to, std::uint32_t mask) noexcept {
    const auto rule = rule_for(type, from, to);
    const bool may_name_current = to == QueuePairState::ready_to_send;
    const std::uint32_t given = mask & ~(wire::mask::state | (may_name_current ? wire::mask::current_state : 0));
    const std::uint32_t ignored = ignored_attributes(type);
    return rule && (rule->required & ~(given | ignored)) == 0 &&
           (given & ~(rule->required | rule->optional | ignored)) == 0;
}

std::optional<std::string> transition_fault(QueuePairType type, QueuePairState from,
                                            const QueuePairAttributes& change) {
    const QueuePairState to = change.state.value_or(from);
    const std::string step = concat("from ", to_string(from), " to ", to_string(to));
    const auto rule = rule_for(type, from, to);
    if (!rule) return concat("it cannot go ", step, "; the order is reset, init, ready_to_receive, ready_to_send");

    const std::uint32_t given = wire::encode(change).qp_attr_mask & ~(wire::mask::state | ignored_attributes(type));
    const std::uint32_t missing = rule->required & ~(given | ignored_attributes(type));
    const std::uint32_t surplus = given & ~(rule->required | rule->optional);
    if (missing == 0 && surplus == 0) return std::nullopt;
    return concat("going ", step, missing != 0 ? " also needs " + list_attributes(missing) : "",
                  missing != 0 && surplus != 0 ? ", and" : "",
                  surplus != 0 ? " does not take " + list_attributes(surplus) : "");
}

}  // namespace rdmx
