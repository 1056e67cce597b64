#include "verbs/wire.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace rdmx::wire {
namespace {

constexpr std::uint32_t local_write = 1;
constexpr Access remote_access = Access::remote_read | Access::remote_write | Access::remote_atomic;
constexpr std::uint8_t longest_code = 31;

// Microseconds by code, from the InfiniBand specification's RNR NAK timer table. Code 0 is the longest.
constexpr std::array<std::int32_t, 32> not_ready_delays{
    655360, 10,   20,   30,   40,    60,    80,    120,   160,   240,   320,   480,    640,    960,    1280,   1920,
    2560,   3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520};

/// Calls `visit(bit, field, raw field)` for each attribute whose encoding is its own value.
template <class Attributes, class Raw, class Visit>
void each_plain_attribute(Attributes& attributes, Raw& raw, Visit visit) {
    visit(mask::state, attributes.state, raw.qp_state);
    visit(mask::port, attributes.port, raw.port_num);
    visit(mask::pkey_index, attributes.pkey_index, raw.pkey_index);
    visit(mask::qkey, attributes.qkey, raw.qkey);
    visit(mask::remote_queue_pair, attributes.remote_queue_pair, raw.dest_qp_num);
    visit(mask::receive_psn, attributes.receive_psn, raw.rq_psn);
    visit(mask::send_psn, attributes.send_psn, raw.sq_psn);
    visit(mask::responder_resources, attributes.responder_resources, raw.max_dest_rd_atomic);
    visit(mask::initiator_depth, attributes.initiator_depth, raw.max_rd_atomic);
    visit(mask::retry_count, attributes.retry_count, raw.retry_cnt);
    visit(mask::receiver_not_ready_retry_count, attributes.receiver_not_ready_retry_count, raw.rnr_retry);
    visit(mask::migration_state, attributes.migration_state, raw.path_mig_state);
    visit(mask::notify_when_drained, attributes.notify_when_drained, raw.en_sqd_async_notify);
}

}  // namespace

std::uint8_t encode(Mtu mtu) noexcept {
    return static_cast<std::uint8_t>(std::countr_zero(static_cast<std::uint16_t>(mtu)) - 7);
}

Mtu decode_mtu(std::uint32_t code) noexcept { return static_cast<Mtu>(128U << std::clamp(code, 1U, 5U)); }

std::uint8_t encode_ack_timeout(std::chrono::nanoseconds timeout) noexcept {
    std::uint8_t code = 0;
    while (code < longest_code && decode_ack_timeout(code) < timeout) ++code;
    return code;
}

std::chrono::nanoseconds decode_ack_timeout(std::uint8_t code) noexcept {
    return std::chrono::nanoseconds(code == 0 ? 0 : std::int64_t{4096} << std::min(code, longest_code));
}

std::uint8_t encode_receiver_not_ready_delay(std::chrono::microseconds delay) noexcept {
    const auto* found = std::lower_bound(not_ready_delays.begin() + 1, not_ready_delays.end(), delay.count());
    return static_cast<std::uint8_t>(static_cast<std::size_t>(found - not_ready_delays.begin()) %
                                     not_ready_delays.size());
}

std::chrono::microseconds decode_receiver_not_ready_delay(std::uint8_t code) noexcept {
    return std::chrono::microseconds(not_ready_delays[code % not_ready_delays.size()]);
}

std::uint32_t encode_region_access(Access access) noexcept {
    return static_cast<std::uint32_t>(access & (remote_access | Access::windows | Access::relaxed_ordering)) |
           (includes(access, Access::read_only) ? 0 : local_write);
}

ib_uverbs_ah_attr encode(const Route& route) noexcept {
    ib_uverbs_ah_attr raw{};
    raw.port_num = route.port;
    raw.dlid = route.lid;
    raw.sl = route.service_level;
    raw.src_path_bits = route.source_path_bits;
    raw.static_rate = route.rate_code;
    if (route.global) {
        raw.is_global = 1;
        std::memcpy(raw.grh.dgid, route.global->gid.bytes.data(), sizeof raw.grh.dgid);
        raw.grh.sgid_index = route.global->source_gid_index;
        raw.grh.hop_limit = route.global->hop_limit;
        raw.grh.traffic_class = route.global->traffic_class;
        raw.grh.flow_label = route.global->flow_label;
    }
    return raw;
}

Route decode(const ib_uverbs_ah_attr& route) noexcept {
    Route result{.port = route.port_num,
                 .lid = route.dlid,
                 .service_level = route.sl,
                 .source_path_bits = route.src_path_bits,
                 .rate_code = route.static_rate};
    if (route.is_global != 0) {
        result.global = {.gid = {std::to_array(route.grh.dgid)},
                         .source_gid_index = route.grh.sgid_index,
                         .hop_limit = route.grh.hop_limit,
                         .traffic_class = route.grh.traffic_class,
                         .flow_label = route.grh.flow_label};
    }
    return result;
}

ib_uverbs_qp_attr encode(const QueuePairAttributes& attributes) noexcept {
    ib_uverbs_qp_attr raw{};
    each_plain_attribute(attributes, raw, [&raw]<class Raw>(std::uint32_t bit, const auto& field, Raw& raw_field) {
        if (!field) return;
        raw.qp_attr_mask |= bit;
        raw_field = static_cast<Raw>(*field);
    });
    if (attributes.access) {
        raw.qp_attr_mask |= mask::access;
        raw.qp_access_flags = static_cast<std::uint32_t>(*attributes.access & remote_access);
    }
    if (attributes.route) {
        raw.qp_attr_mask |= mask::route;
        raw.ah_attr = encode(*attributes.route);
    }
    if (attributes.path_mtu) {
        raw.qp_attr_mask |= mask::path_mtu;
        raw.path_mtu = encode(*attributes.path_mtu);
    }
    if (attributes.receiver_not_ready_delay) {
        raw.qp_attr_mask |= mask::receiver_not_ready_delay;
        raw.min_rnr_timer = encode_receiver_not_ready_delay(*attributes.receiver_not_ready_delay);
    }
    if (attributes.ack_timeout) {
        raw.qp_attr_mask |= mask::ack_timeout;
        raw.timeout = encode_ack_timeout(*attributes.ack_timeout);
    }
    if (const auto& alternate = attributes.alternate_path) {
        raw.qp_attr_mask |= mask::alternate_path;
        raw.alt_ah_attr = encode(alternate->route);
        raw.alt_port_num = alternate->route.port;
        raw.alt_pkey_index = alternate->pkey_index;
        raw.alt_timeout = encode_ack_timeout(alternate->ack_timeout);
    }
    return raw;
}

QueuePairAttributes decode(const ib_uverbs_qp_attr& attributes) noexcept {
    const auto has = [&attributes](std::uint32_t bit) { return (attributes.qp_attr_mask & bit) != 0; };
    QueuePairAttributes result;
    each_plain_attribute(result, attributes, [&has]<class T>(std::uint32_t bit, std::optional<T>& field, auto raw) {
        if (has(bit)) field = static_cast<T>(raw);
    });
    if (has(mask::access)) result.access = Access{attributes.qp_access_flags} & remote_access;
    if (has(mask::route)) result.route = decode(attributes.ah_attr);
    if (has(mask::path_mtu)) result.path_mtu = decode_mtu(attributes.path_mtu);
    if (has(mask::receiver_not_ready_delay)) {
        result.receiver_not_ready_delay = decode_receiver_not_ready_delay(attributes.min_rnr_timer);
    }
    if (has(mask::ack_timeout)) result.ack_timeout = decode_ack_timeout(attributes.timeout);
    if (has(mask::alternate_path)) {
        result.alternate_path = {.route = decode(attributes.alt_ah_attr),
                                 .pkey_index = attributes.alt_pkey_index,
                                 .ack_timeout = decode_ack_timeout(attributes.alt_timeout)};
    }
    return result;
}

}  // namespace rdmx::wire
