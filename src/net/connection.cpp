#include <rdmx/net/connection.hpp>

#include "net/connection_impl.hpp"

namespace rdmx {
namespace {

using net::ConnectionImpl;
using net::Operation;
using net::SendKind;

[[gnu::cold, gnu::noinline]] Operation& refuse_unusable(const Connection& connection, std::string_view verb) {
    return Operation::refused(detail::Internal::unusable(connection, std::string(verb) + " a peer"));
}

/// Begins an operation of the send queue, and has `start` submit it.
template <class T = void, class Start>
Pending<T> transfer(const Connection& connection, std::string_view verb, SendKind kind, const Wait& wait, Start start) {
    auto* const state = detail::Internal::usable<ConnectionImpl>(connection);
    if (state == nullptr) [[unlikely]]
        return net::pending<T>(refuse_unusable(connection, verb));
    Operation& operation = state->begin_send(verb, wait, kind);
    start(*state, operation);
    return net::pending<T>(operation);
}

template <class Work>
Pending<> transfer_memory(const Connection& connection, std::string_view verb, const BufferView& memory, Work work,
                          const Wait& wait) {
    constexpr SendKind kind = std::is_same_v<Work, Send>   ? SendKind::message
                              : std::is_same_v<Work, Read> ? SendKind::read
                                                           : SendKind::write;
    return transfer(connection, verb, kind, wait, [&](ConnectionImpl& state, Operation& operation) {
        if (kind == SendKind::message && !state.check_size(operation, memory.size())) return;
        if (!state.check_memory(operation, memory)) return;
        operation.sending.bytes = memory.size();
        work.local = memory.as_slice();
        work.id = operation.work_id();
        state.submit(operation, work);
    });
}

template <class Atomic>
Pending<std::uint64_t> transfer_atomic(const Connection& connection, Atomic atomic, const Wait& wait) {
    const auto start = [&](ConnectionImpl& state, Operation& operation) {
        if (!state.add_buffer(operation, true)) return;
        atomic.local = operation.slot->buffer.as_slice();
        atomic.id = operation.work_id();
        state.submit(operation, atomic);
    };
    return transfer<std::uint64_t>(connection, "atomic operation on", SendKind::atomic, wait, start);
}

}  // namespace

using detail::Internal;

[[gnu::flatten]] Pending<> Connection::send(std::span<const std::byte> bytes, const Wait& wait) {
    return transfer(*this, "send to", SendKind::message, wait,
                    [bytes](auto& state, Operation& operation) { state.submit_copy(operation, Send{}, bytes); });
}

Pending<> Connection::send(BufferView message, const Wait& wait) {
    return transfer_memory(*this, "send to", message, Send{}, wait);
}

Pending<> Connection::send_with_immediate(BufferView message, std::uint32_t immediate, const Wait& wait) {
    return transfer_memory(*this, "send to", message, Send{.immediate = immediate}, wait);
}

Pending<> Connection::send_gather(std::span<const std::span<const std::byte>> parts, const Wait& wait) {
    return transfer(*this, "send to", SendKind::message, wait,
                    [parts](auto& state, Operation& operation) { state.submit_gather(operation, parts); });
}

Pending<> Connection::send_gather(std::span<const BufferView> parts, const Wait& wait) {
    return transfer(*this, "send to", SendKind::message, wait,
                    [parts](auto& state, Operation& operation) { state.submit_gather(operation, parts); });
}

Pending<> Connection::read(BufferView local, const RemoteBuffer& remote, const Wait& wait) {
    return transfer_memory(*this, "read from", local, Read{.remote = remote}, wait);
}

Pending<> Connection::write(BufferView local, const RemoteBuffer& remote, const Wait& wait) {
    return transfer_memory(*this, "write to", local, Write{.remote = remote}, wait);
}

Pending<> Connection::write_with_immediate(BufferView local, const RemoteBuffer& remote, std::uint32_t immediate,
                                           const Wait& wait) {
    return transfer_memory(*this, "write to", local, Write{.remote = remote, .immediate = immediate}, wait);
}

Pending<> Connection::read_batch(std::span<const Transfer> transfers, const Wait& wait) {
    return transfer(*this, "read from", SendKind::read, wait,
                    [transfers](auto& state, Operation& operation) { state.submit_batch(operation, transfers); });
}

Pending<> Connection::write_batch(std::span<const Transfer> transfers, const Wait& wait) {
    return transfer(*this, "write to", SendKind::write, wait,
                    [transfers](auto& state, Operation& operation) { state.submit_batch(operation, transfers); });
}

void Connection::fence() {
    if (auto* const state = detail::Internal::usable<ConnectionImpl>(*this)) state->fence();
}

Pending<> Connection::flush(const Wait& wait) {
    return transfer(*this, "flush to", SendKind::flush, wait,
                    [](auto& state, Operation& operation) { state.submit_flush(operation); });
}

Pending<std::uint64_t> Connection::fetch_add(const RemoteBuffer& remote, std::uint64_t add, const Wait& wait) {
    return transfer_atomic(*this, FetchAdd{.remote = remote, .add = add}, wait);
}

Pending<std::uint64_t> Connection::compare_swap(const RemoteBuffer& remote, std::uint64_t expected,
                                                std::uint64_t desired, const Wait& wait) {
    return transfer_atomic(*this, CompareSwap{.remote = remote, .expected = expected, .desired = desired}, wait);
}

[[gnu::flatten]] Pending<Message> Connection::receive(const Wait& wait) {
    auto* const state = detail::Internal::usable<ConnectionImpl>(*this);
    if (state == nullptr) [[unlikely]]
        return net::pending<Message>(refuse_unusable(*this, "receive from"));
    return net::pending<Message>(state->receive("receive from", wait));
}

Result<> Connection::lend(BufferView buffer) {
    auto* const state = detail::Internal::usable<ConnectionImpl>(*this);
    return state != nullptr ? state->lend(buffer) : detail::Internal::unusable(*this, "lend a buffer");
}

Result<std::vector<BufferView>> Connection::reclaim() {
    RDMX_ASSIGN(const auto state, detail::Internal::use<ConnectionImpl>(*this, "reclaim buffers"));
    return state->reclaim();
}

Pending<> Connection::close(const Wait& wait) {
    auto* const state = detail::Internal::usable<ConnectionImpl>(*this);
    return state != nullptr ? net::pending(state->close(wait))
                            : net::refusal(detail::Internal::unusable(*this, "close"));
}

Result<> Connection::status() const {
    RDMX_ASSIGN(const auto state, detail::Internal::use<ConnectionImpl>(*this, "get a connection's status"));
    return state->reason() ? Result<>(*state->reason()) : Result<>();
}

ConnectionCounters Connection::counters() const noexcept {
    const auto* state = detail::Internal::usable<ConnectionImpl>(*this);
    return state != nullptr ? state->counters() : ConnectionCounters{};
}

Address Connection::local_address() const noexcept {
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->local : Address();
}

Address Connection::peer_address() const noexcept {
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->peer : Address();
}

std::span<const std::byte> Connection::private_data() const noexcept {
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->private_data : std::span<const std::byte>();
}

cm::ReadDepths Connection::read_depths() const noexcept {
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->depths : cm::ReadDepths{};
}

const Domain& Connection::domain() const noexcept {
    static const Domain none;
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->domain() : none;
}

const QueuePair& Connection::queue_pair() const noexcept {
    static const QueuePair none;
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->queue_pair : none;
}

const cm::Id& Connection::id() const noexcept {
    static const cm::Id none;
    const auto* state = detail::Internal::peek<ConnectionImpl>(*this);
    return state != nullptr ? state->id() : none;
}

}  // namespace rdmx
