#include "verbs/queue_pair_impl.hpp"

#include <array>
#include <cerrno>

#include "verbs/refusals.hpp"
#include "verbs/routing.hpp"
#include "verbs/transitions.hpp"

namespace rdmx {
namespace {

constexpr std::string_view modifying = "modify a queue pair";

/// The bits of Lane::accepted for a send queue.
std::uint32_t accepted_sends(QueuePairType type, const DeviceCapabilities& capabilities,
                             const QueuePairImpl::Known& known) {
    using detail::need;
    using detail::Opcode;
    if (known.state < QueuePairState::ready_to_send || type == QueuePairType::xrc_target) return 0;
    // With no depth, a read would wait for ever; in the error state it is only flushed.
    const bool reads = known.initiator_depth != 0 || known.state == QueuePairState::error;
    const std::uint32_t windows =
        need(Opcode::bind_window) | (capabilities.connection_windows ? need(Opcode::invalidate) : 0);
    if (type == QueuePairType::xrc_initiator) {
        return detail::need_xrc | windows | (reads ? detail::need_xrc_read : 0) |
               (reads && capabilities.atomics ? detail::need_xrc_atomic : 0);
    }

    std::uint32_t bits = need(Opcode::send) | (capabilities.immediates ? need(Opcode::send_with_immediate) : 0);
    if (type == QueuePairType::datagram) return bits | detail::need_datagram;
    bits |= detail::need_connected | need(Opcode::write) | windows;
    if (capabilities.immediates) bits |= need(Opcode::write_with_immediate);
    if (type == QueuePairType::unreliable) return bits;
    if (capabilities.send_with_invalidate) bits |= need(Opcode::send_with_invalidate);
    if (!reads) return bits;
    bits |= need(Opcode::read);
    return capabilities.atomics ? bits | need(Opcode::compare_swap) | need(Opcode::fetch_add) : bits;
}

Result<> check_attributes(std::string_view operation, const DeviceImpl& device, const QueuePairAttributes& change) {
    constexpr std::uint32_t most_24_bits = 0xffffff;
    const auto within = [&](std::string_view field, const auto& value, std::uint64_t limit) {
        return check_limit(operation, device, field, value.value_or(0), limit);
    };
    if (change.port) RDMX_TRY(device.check_port(operation, *change.port));
    if (change.route) RDMX_TRY(device.check_port(operation, change.route->port));
    if (change.alternate_path) RDMX_TRY(device.check_port(operation, change.alternate_path->route.port));
    RDMX_TRY(
        check_retries(operation, change.retry_count.value_or(0), change.receiver_not_ready_retry_count.value_or(0)));
    RDMX_TRY(within("remote_queue_pair", change.remote_queue_pair, most_24_bits));
    RDMX_TRY(within("initiator_depth", change.initiator_depth, device.limits().max_initiator_depth));
    return within("responder_resources", change.responder_resources, device.limits().max_responder_resources);
}

wire::Change initial_change(QueuePairType type, std::uint8_t port, std::uint16_t pkey_index, std::uint32_t qkey) {
    wire::Change change = wire::change_to(QueuePairState::init);
    change.qp_attr_mask |= wire::mask::port | wire::mask::pkey_index |
                           (type == QueuePairType::datagram ? wire::mask::qkey : wire::mask::access);
    change.port_num = port;
    change.pkey_index = pkey_index;
    change.qkey = type == QueuePairType::datagram ? qkey : 0;
    return change;
}

/// Some drivers report a receive queue that does not exist.
QueuePairCapacity usable_capacity(const provider::QueuePair& backing, bool shares_receives) {
    QueuePairCapacity capacity = backing.capacity;
    if (shares_receives || backing.type == QueuePairType::xrc_initiator)
        capacity.receive_depth = capacity.receive_slices = 0;
    return capacity;
}

}  // namespace

QueuePairImpl::QueuePairImpl(DeviceImpl& device, provider::QueuePair& backing, const QueuePairOptions& options,
                             bool has_shared_receive_queue)
    : Resource(device),
      send_lane{.call = backing.post_send.call, .queue = backing.post_send.queue, .gate = &device.gate()},
      receive_lane{.call = backing.post_receive.call, .queue = backing.post_receive.queue, .gate = &device.gate()},
      number(backing.number),
      type(backing.type),
      shares_receives(has_shared_receive_queue || type == QueuePairType::xrc_target),
      capacity(usable_capacity(backing, shares_receives)),
      late_requests(backing.late_requests),
      full_errors(&device.full_queue_errors(capacity.send_depth, capacity.receive_depth)),
      known_{.port = options.port.value_or(1), .pkey_index = options.pkey_index, .qkey = options.qkey} {}

QueuePair QueuePairImpl::handle(std::shared_ptr<QueuePairImpl> core) {
    QueuePairImpl& own = *core;
    return detail::Internal::wrap<QueuePair>(std::move(core), &own.send_lane, &own.receive_lane);
}

Result<> QueuePairImpl::modify(const QueuePairAttributes& attributes) {
    RDMX_TRY(check_attributes(modifying, device(), attributes));
    return apply({{wire::encode(attributes)}});
}

Result<> QueuePairImpl::apply(std::span<const wire::Change> changes) {
    const UseLock use(*this);
    RDMX_TRY(use.check(modifying));
    return apply(use.control(), changes);
}

Result<> QueuePairImpl::apply(const DeviceImpl::ControlLock& /*control*/, std::span<const wire::Change> changes) {
    auto& pair = backing<provider::QueuePair>();
    for (std::size_t done = changes.size() > 1 ? pair.apply_together(changes) : 0; done < changes.size(); ++done) {
        if (const Result<> applied = pair.apply(changes[done]); !applied) {
            record(changes.first(done));
            return modify_error(concat("modify queue pair ", number), wire::decode(changes[done]), applied.error());
        }
    }
    record(changes);
    return {};
}

Error QueuePairImpl::modify_error(std::string_view operation, const QueuePairAttributes& attributes,
                                  const Error& error) {
    if (error.system_errno() == EPERM && Destination{.qkey = attributes.qkey.value_or(0)}.privileged()) {
        return explained(error, Errc::permission_denied, operation, "a Q_Key with its top bit set needs CAP_NET_RAW");
    }
    if (error.system_errno() == EINVAL) {
        const auto actual = backing<provider::QueuePair>().query();
        const QueuePairState from = actual && actual->state ? *actual->state : known().state;
        if (const auto fault = transition_fault(type, from, attributes)) {
            return explained(error, Errc::invalid_argument, operation, *fault);
        }
    }
    return attributes.route ? route_error(operation, *attributes.route, attributed(device(), error))
                            : device_error(operation, device(), error);
}

Result<QueuePairAttributes> QueuePairImpl::query() {
    constexpr std::string_view operation = "query a queue pair";
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    auto attributes = backing<provider::QueuePair>().query();
    if (!attributes) return device_error(operation, device(), attributes.error());
    // Some iWARP drivers leave the state and the depths out, which reads as `reset` and 0.
    if (!attributes->state || (device().is_iwarp() && attributes->state == QueuePairState::reset)) {
        attributes->state = known().state;
    }
    // Adapters that store a logarithm report a depth of 0 as 1, so the depth that was set stands.
    const Known before = known();
    const bool depth_known =
        device().is_iwarp() || (before.state >= QueuePairState::ready_to_send && before.initiator_depth);
    assume({.state = attributes->state, .initiator_depth = depth_known ? std::nullopt : attributes->initiator_depth});
    return attributes;
}

bool QueuePairImpl::has_ended() {
    // An iWARP adapter goes from a connection through `drained` back to `init`.
    const bool connected = device().is_iwarp() && state() >= QueuePairState::ready_to_send;
    static_cast<void>(query());
    if (connected && state() < QueuePairState::ready_to_send) assume({.state = QueuePairState::error});
    return state() == QueuePairState::error || (connected && state() != QueuePairState::ready_to_send);
}

Result<> QueuePairImpl::initialize() {
    const Known present = known();
    return apply({{initial_change(type, present.port, present.pkey_index, present.qkey)}});
}

Result<> QueuePairImpl::initialize_new(const DeviceImpl::ControlLock& control) {
    const wire::Change change = initial_change(type, known_.port, known_.pkey_index, known_.qkey);
    return apply(control, {&change, 1});
}

Result<> QueuePairImpl::renew(const QueuePairOptions& options) {
    const std::array changes{
        wire::change_to(QueuePairState::reset),
        initial_change(type, options.port ? *options.port : known().port, options.pkey_index, options.qkey)};
    RDMX_TRY(apply(std::span(changes).first(options.initialize ? 2 : 1)));
    user_data = 0;
    return {};
}

Result<> QueuePairImpl::activate() {
    RDMX_TRY(modify({.state = QueuePairState::ready_to_receive}));
    return modify({.state = QueuePairState::ready_to_send, .send_psn = 0});
}

void QueuePairImpl::flush() {
    // It fails only if there is nothing to flush: the queue pair or its device has gone, or it is in `reset`.
    static constexpr wire::Change to_error = wire::change_to(QueuePairState::error);
    static_cast<void>(apply({&to_error, 1}));
}

Result<> QueuePairImpl::resize(std::uint32_t send_depth, std::uint32_t receive_depth) {
    constexpr std::string_view operation = "resize a queue pair";
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    if (!device().capabilities().resize_queue_pair) return lacks(operation, device(), "resizing of queue pairs");
    if (type == QueuePairType::xrc_target) return Error(Errc::invalid_state, operation, "an XRC target has no queues");
    if (shares_receives || type == QueuePairType::xrc_initiator) receive_depth = 0;
    RDMX_TRY(check_limit(operation, device(), "send_depth", send_depth, device().limits().max_queue_depth));
    RDMX_TRY(check_limit(operation, device(), "receive_depth", receive_depth, device().limits().max_queue_depth));
    auto& pair = backing<provider::QueuePair>();
    if (const auto done = pair.resize(send_depth, receive_depth); !done)
        return resize_error(operation, device(), done.error());
    set_recycler({});
    capacity = usable_capacity(pair, shares_receives);
    full_errors = &device().full_queue_errors(capacity.send_depth, capacity.receive_depth);
    return {};
}

bool QueuePairImpl::awaits_living_peer() {
    const UseLock use(*this);
    return use.check("look at a queue pair") && backing<provider::QueuePair>().awaits_living_peer();
}

Result<Ece> QueuePairImpl::ece() {
    constexpr std::string_view operation = "query a queue pair's ECE options";
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    auto own = backing<provider::QueuePair>().query_ece();
    if (own) return own;
    if (own.error().code() == Errc::not_supported) return Ece{};
    return device_error(operation, device(), own.error());
}

Result<Ece> QueuePairImpl::set_ece(const Ece& wanted) {
    constexpr std::string_view operation = "set a queue pair's ECE options";
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    if (wanted == Ece{}) return wanted;
    set_recycler({});
    auto& pair = backing<provider::QueuePair>();
    if (const auto set = pair.set_ece(wanted); !set) {
        if (set.error().code() != Errc::not_supported) return device_error(operation, device(), set.error());
        return explained(set.error(), Errc::not_supported, operation,
                         concat(quote(device().name()), " takes none, so connect without them"));
    }
    // A provider may only note the options. The device chooses among them at the next transition.
    const Known present = known();
    const wire::Change again = present.state == QueuePairState::reset
                                   ? initial_change(type, present.port, present.pkey_index, present.qkey)
                                   : wire::change_to(QueuePairState::init);
    if (present.state <= QueuePairState::init) RDMX_TRY(apply(use.control(), {&again, 1}));
    auto accepted = pair.query_ece();
    return accepted ? accepted : device_error(operation, device(), accepted.error());
}

void QueuePairImpl::assume(const QueuePairAttributes& attributes) { record({{wire::encode(attributes)}}); }

void QueuePairImpl::record(std::span<const wire::Change> changes) {
    const std::lock_guard lock(known_mutex_);
    for (const wire::Change& change : changes) {
        const auto has = [&change](std::uint32_t bit) { return (change.qp_attr_mask & bit) != 0; };
        const QueuePairState state = wire::state_of(change).value_or(known_.state);
        if (state == QueuePairState::reset && known_.state != QueuePairState::reset) {
            known_ = {.port = known_.port, .pkey_index = known_.pkey_index, .qkey = known_.qkey};
            owner = 0;
        }
        known_.state = state;
        if (has(wire::mask::port)) known_.port = change.port_num;
        if (has(wire::mask::pkey_index)) known_.pkey_index = change.pkey_index;
        if (has(wire::mask::initiator_depth)) known_.initiator_depth = change.max_rd_atomic;
        if (has(wire::mask::qkey)) known_.qkey = change.qkey;
        if (has(wire::mask::ack_timeout)) known_.ack_timeout = wire::decode_ack_timeout(change.timeout);
    }
    state_.store(known_.state, std::memory_order_relaxed);
    // Late requests that the provider would not flush are left to the slow path.
    const auto late = known_.state == QueuePairState::error ? late_requests : provider::LateRequests::flushed;
    const bool sends = late != provider::LateRequests::lost;
    const bool receives =
        late == provider::LateRequests::flushed && known_.state != QueuePairState::reset && has_receive_queue();
    const std::uint32_t lists = capacity.send_slices <= device().limits().max_read_slices ? detail::need_read_list : 0;
    send_lane.accepted.store(sends ? accepted_sends(type, device().capabilities(), known_) | lists : 0,
                             std::memory_order_relaxed);
    receive_lane.accepted.store(receives ? detail::need_receive : 0, std::memory_order_relaxed);
}

QueuePairImpl::Known QueuePairImpl::known() {
    const std::lock_guard lock(known_mutex_);
    return known_;
}

void QueuePairImpl::remember(const Endpoint& endpoint) {
    const std::lock_guard lock(known_mutex_);
    known_.endpoint = endpoint;
}

void QueuePairImpl::note_orderly_close() {
    if (!pooled_) return;
    const std::lock_guard lock(known_mutex_);
    known_.closed_in_order = true;
}

void QueuePairImpl::set_recycler(std::weak_ptr<Recycler> recycler) {
    const std::lock_guard lock(known_mutex_);
    pooled_ = !recycler.expired();
    recycler_ = std::move(recycler);
}

void QueuePairImpl::on_handle_released() noexcept {
    if (handshakes != 0) {
        flush();
        return;
    }
    std::shared_ptr<Recycler> pool;
    if (pooled_) {
        const std::lock_guard lock(known_mutex_);
        if (known_.closed_in_order) pool = recycler_.lock();
    }
    if (!pool || !pool->take_back(shared_from_this())) release();
}

std::string_view QueuePairImpl::contain_leak() {
    if (backing<provider::QueuePair>().apply(wire::change_to(QueuePairState::reset))) {
        return "the queue pair stays, but has been reset, so it does no more work";
    }
    return "the queue pair may still use the buffers of its requests, so do not use those again";
}

bool QueuePairImpl::occupied() const noexcept {
    return send_lane.occupied.load(std::memory_order_acquire) || receive_lane.occupied.load(std::memory_order_acquire);
}

std::uint64_t QueuePairImpl::on_event(AsyncEvent& event) noexcept {
    event.queue_pair = number;
    return owner;
}

}  // namespace rdmx
