// From work requests to packets.

#include "embedded/verbs/requester.hpp"

#include <cerrno>
#include <cstring>

#include "embedded/verbs/adapter.hpp"
#include "embedded/verbs/datagram_header.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {
namespace {

using detail::Opcode;
using detail::RawSend;

constexpr bool is_atomic(Opcode opcode) noexcept {
    return opcode == Opcode::compare_swap || opcode == Opcode::fetch_add;
}
constexpr bool is_write(Opcode opcode) noexcept { return opcode <= Opcode::write_with_immediate; }
constexpr bool has_immediate(Opcode opcode) noexcept {
    return opcode == Opcode::send_with_immediate || opcode == Opcode::write_with_immediate;
}
constexpr bool is_local(Opcode opcode) noexcept {
    return opcode == Opcode::invalidate || opcode == Opcode::bind_window;
}

/// In an entry's flags. Such a request is kept as a plain send, whose immediate is the key.
constexpr std::uint32_t invalidates_key = 1U << 31U;

WindowBinding binding_of(const RawSend::Bind& bind) noexcept {
    const auto key_in = [](void* field) { return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(field)); };
    return {bind.address, bind.size, key_in(bind.window), bind.key, key_in(bind.region), bind.access};
}

constexpr bool suits(QueuePairType type, Opcode opcode) noexcept {
    if (type == QueuePairType::reliable || type == QueuePairType::xrc_initiator)
        return opcode <= Opcode::send_with_invalidate;
    if (type == QueuePairType::xrc_target) return false;
    if (is_local(opcode)) return type == QueuePairType::unreliable;
    return opcode <= Opcode::send_with_immediate && (type == QueuePairType::unreliable || !is_write(opcode));
}

}  // namespace

Requester::Requester(QueuePair& owner, const QueuePairCapacity& capacity)
    : owner_(owner),
      queue_(capacity.send_depth, capacity.send_slices, capacity.inline_bytes),
      life_(owner.adapter.next_life()),
      retry_(owner.adapter.alarms, [this] { retry(); }) {}

// NOLINTNEXTLINE(misc-no-recursion): once.
int Requester::push(const RawSend& request) {
    if (request.opcode == atomic_write) [[unlikely]] {
        RawSend write = request;
        write.opcode = Opcode::write;
        write.flags |= writes_atomically;
        const bool fits = request.slice_count == 1 && request.slices->size == sizeof(std::uint64_t) &&
                          request.remote.memory.address % sizeof(std::uint64_t) == 0;
        return fits && owner_.reliable() && !owner_.adapter.iwarp ? push(write) : EINVAL;
    }
    const QueuePair::Description& limits = owner_.description;
    if (!suits(limits.type, request.opcode) ||
        static_cast<std::uint32_t>(request.slice_count) > limits.capacity.send_slices) {
        return EINVAL;
    }
    if (owner_.adapter.iwarp && (has_immediate(request.opcode) || is_atomic(request.opcode))) return EINVAL;
    auto slices = slices_of(request);
    if (const Settings& settings = owner_.adapter.settings;
        request.opcode == Opcode::read && slices.size() > settings.read_slices()) {
        if (!settings.habits.extra_read_slices_ignored) return EINVAL;
        slices = slices.first(settings.read_slices());
    }
    const std::uint64_t size = total_size(slices);
    const bool invalidates = request.opcode == Opcode::send_with_invalidate;
    const bool is_inline = (request.flags & RawSend::inline_data) != 0;
    if ((is_inline && (size > limits.capacity.inline_bytes || (request.opcode >= Opcode::read && !invalidates))) ||
        (is_atomic(request.opcode) && size != sizeof(std::uint64_t))) {
        return EINVAL;
    }
    if (size > owner_.adapter.limits.message_size) return EMSGSIZE;
    if (posted_ - freed_ == limits.capacity.send_depth) return ENOMEM;

    Entry& entry = queue_[posted_];
    if (limits.type == QueuePairType::datagram) {
        const auto number = reinterpret_cast<std::uintptr_t>(request.remote.datagram.address_handle) - 1;
        const AddressHandle* handle = owner_.adapter.address_handles.find(static_cast<std::uint32_t>(number));
        if (handle == nullptr || &*handle->domain != &*owner_.domain) return EINVAL;
        entry.header = handle->header;
        entry.route = handle->route;
        entry.service_level = handle->service_level;
        entry.destination = request.remote.datagram.queue_pair;
        entry.key = request.remote.datagram.qkey;
    } else if (is_local(request.opcode)) {
        entry.destination = 0;
        entry.key = request.opcode == Opcode::invalidate ? request.immediate_or_key : 0;
        if (request.opcode == Opcode::bind_window) entry.binding = binding_of(request.bind);
    } else {
        entry.destination = owner_.is_xrc() ? request.remote_shared_queue : owner_.context.peer;
        if (is_atomic(request.opcode)) {
            const RawSend::Atomic& atomic = request.remote.atomic;
            entry.remote = {atomic.address, atomic.compare_or_add, atomic.swap};
            entry.key = atomic.key;
        } else {
            const bool aimed = is_write(request.opcode) || request.opcode == Opcode::read;
            entry.remote = {aimed ? request.remote.memory.address : 0, 0, 0};
            entry.key = aimed ? request.remote.memory.key : 0;
        }
    }
    entry.id = request.id;
    entry.opcode = invalidates ? Opcode::send : request.opcode;
    entry.flags = request.flags | (limits.signal_all ? RawSend::signalled : 0) | (invalidates ? invalidates_key : 0);
    entry.size = static_cast<std::uint32_t>(size);
    entry.slice_count = static_cast<std::uint16_t>(slices.size());
    entry.immediate = has_immediate(request.opcode) || invalidates ? request.immediate_or_key : 0;
    entry.sequence = owner_.context.send_sequence;
    if (!is_local(request.opcode)) owner_.context.send_sequence = (entry.sequence + 1) & sequence_mask;
    if (is_inline) {
        std::byte* to = queue_.inline_data(posted_);
        for (const detail::RawSlice& slice : slices) {
            to = std::copy_n(reinterpret_cast<const std::byte*>(slice.address), slice.size, to);
        }
    } else {
        std::ranges::copy(slices, queue_.slices(posted_).begin());
    }
    ++posted_;
    return 0;
}

[[gnu::flatten]] bool Requester::send_at_once(const RawSend& request) {
    const QueuePair::Description& limits = owner_.description;
    Adapter& adapter = owner_.adapter;
    if (!owner_.takes_short_ways || request.opcode > Opcode::send_with_immediate || request.slice_count != 1 ||
        limits.capacity.send_slices == 0 || posted_ - freed_ == limits.capacity.send_depth || sent_ != posted_ ||
        reads_ + atomics_ != 0 || backing_off_ || probing_ || migrating_ || adapter.silent) [[unlikely]] {
        return false;
    }
    const detail::RawSlice& slice = *request.slices;
    const std::uint32_t size = slice.size;
    const bool is_inline = (request.flags & RawSend::inline_data) != 0;
    const std::byte* bytes = is_inline ? reinterpret_cast<const std::byte*>(slice.address)
                                       : adapter.regions.resolve_plain(*owner_.domain, slice, permit::local_read);
    Link* link = adapter.fabric.existing_route(node_of(owner_.context.peer));
    if (size > (is_inline ? limits.capacity.inline_bytes : mtu_bytes) || size > adapter.limits.message_size ||
        bytes == nullptr || link == nullptr) [[unlikely]] {
        return false;
    }
    const bool writes = is_write(request.opcode);
    std::byte* payload = writes ? link->reserve(size) : link->reserve_send(size);
    if (payload == nullptr) [[unlikely]] {
        return false;
    }

    const std::uint64_t address = writes ? request.remote.memory.address : link->begin_send();
    const std::uint32_t key = writes ? request.remote.memory.key : 0;
    const std::uint32_t immediate = has_immediate(request.opcode) ? request.immediate_or_key : 0;
    const std::uint32_t sequence = owner_.context.send_sequence;
    const auto flags =
        static_cast<std::uint8_t>(Packet::reliable | (has_immediate(request.opcode) ? Packet::with_immediate : 0) |
                                  ((request.flags & RawSend::solicited) != 0 ? Packet::solicited : 0));
    // The peer polls the slot, so the stores to it come together, lest it take the line away between them.
    copy_bytes(payload, bytes, size);
    link->commit([&] {
        return Packet{.kind = writes ? PacketKind::write : PacketKind::send,
                      .flags = flags,
                      .attempt = attempt_,
                      .destination = owner_.context.peer,
                      .source = limits.number,
                      .sequence = sequence,
                      .size = size,
                      .total = size,
                      .immediate = immediate,
                      .key = key,
                      .address_low = static_cast<std::uint32_t>(address),
                      .address_high = static_cast<std::uint32_t>(address >> 32U)};
    });

    // What it takes to complete it, or to send it again, is noted while the packet travels.
    Entry& entry = queue_[posted_];
    entry.id = request.id;
    entry.opcode = request.opcode;
    entry.flags = request.flags | (limits.signal_all ? RawSend::signalled : 0);
    entry.size = size;
    entry.slice_count = 1;
    entry.sequence = sequence;
    entry.immediate = immediate;
    entry.key = key;
    entry.destination = owner_.context.peer;
    entry.remote.address = writes ? address : 0;
    if (is_inline) {
        copy_bytes(queue_.inline_data(posted_), bytes, size);
    } else {
        queue_.slices(posted_)[0] = slice;
    }
    owner_.context.send_sequence = (sequence + 1) & sequence_mask;
    sent_ = begun_ = ++posted_;
    return true;
}

// Only reads follow a read before it completes. Going back then never repeats a request that has had an effect.
bool Requester::may_start(const Entry& entry) const noexcept {
    if (probing_ && sent_ != completed_) return false;
    if (sent_ == begun_ && owner_.state() != QueuePairState::ready_to_send) return false;
    // Local requests, and XRC requests to different queues, keep their order only by waiting.
    if (sent_ != completed_ && entry.destination != queue_[sent_ - 1].destination) return false;
    const std::uint32_t fetching = reads_ + atomics_;
    if (fetching == 0) return true;
    if ((entry.flags & RawSend::fence) != 0 || (reads_ != 0 && entry.opcode != Opcode::read)) return false;
    return entry.opcode < Opcode::read || fetching < owner_.context.initiator_depth;
}

void Requester::transmit() {
    while (sent_ != posted_ && !backing_off_) {
        const Entry& entry = queue_[sent_];
        if (sent_bytes_ == 0 && !may_start(entry)) return;
        // Going back must not repeat what left before a silence, so that is answered first.
        if (owner_.adapter.silent && sent_ != completed_) return;
        if (sent_ == begun_) ++begun_;
        if (is_local(entry.opcode)) [[unlikely]] {
            if (!run_locally(entry)) return;
            continue;
        }
        Link* link = owner_.adapter.silent ? nullptr : owner_.adapter.fabric.route(node_of(entry.destination));
        // Unreliable traffic does not wait for ever, lest it hold up what is meant for others.
        const Shortage* shortage =
            link == nullptr && !owner_.adapter.silent ? owner_.adapter.fabric.obstacle() : nullptr;
        if (shortage != nullptr && (owner_.reliable() || !shortage->lasts())) return retry_.set(Shortage::pause);
        if (link == nullptr && owner_.reliable()) return on_refusal(Refusal::dropped, 0);

        Step step = transmit_one(entry, link);
        if (step == Step::blocked && !owner_.reliable()) step = wait_or_drop(*link);
        if (step == Step::blocked) return owner_.wait_for_room(*link);
        if (step != Step::sent) {
            // Completions come in order, so the failure is found again when it is this request's turn.
            if (sent_ == completed_) fail(status_of(step));
            return;
        }
        ++sent_;
        sent_bytes_ = 0;
        if (!owner_.reliable()) complete(CompletionStatus::success);
    }
}

bool Requester::run_locally(const Entry& entry) {
    if (entry.opcode == Opcode::bind_window ? bind_window(owner_, entry.binding)
                                            : invalidate_window(owner_, entry.key)) {
        ++sent_;
        complete(CompletionStatus::success);
        return true;
    }
    fail(CompletionStatus::window_bind_error);
    return false;
}

// Unreliable traffic is lost on a peer that has stopped reading, so that it cannot hold up what is meant for others.
Requester::Step Requester::wait_or_drop(Link& link) {
    const Clock::duration left = link.patience_left();
    if (left == Clock::duration::zero()) return keys_valid(sent_, permit::local_read) ? Step::sent : Step::bad_key;
    retry_.set(left);
    return Step::blocked;
}

CompletionStatus Requester::status_of(Step failure) noexcept {
    if (failure == Step::bad_key) return CompletionStatus::local_protection_error;
    return failure == Step::too_long ? CompletionStatus::local_length_error : CompletionStatus::local_operation_error;
}

Requester::Step Requester::transmit_one(const Entry& entry, Link* link) {
    if (entry.opcode >= Opcode::read) return transmit_fetch(entry, *link);
    // With one slice, the first fragment's check covers them all.
    if (sent_bytes_ == 0 && (entry.slice_count > 1 || link == nullptr) && !keys_valid(sent_, permit::local_read)) {
        return Step::bad_key;
    }
    if (owner_.description.type == QueuePairType::datagram) {
        return entry.destination == multicast_queue_pair ? transmit_to_group(entry) : transmit_datagram(entry, link);
    }
    return link != nullptr ? transmit_message(entry, *link) : Step::sent;
}

subnet::Header Requester::header_for(const Entry& entry) const noexcept {
    const QueuePairContext& context = owner_.context;
    if (owner_.description.type == QueuePairType::datagram)
        return entry.route.sent(context.port, context.pkey_index, entry.size);
    const std::uint32_t mtu = static_cast<std::uint16_t>(wire::decode_mtu(context.path_mtu));
    return owner_.route().sent(context.port, context.pkey_index, std::min(entry.size, mtu));
}

Packet Requester::packet_for(const Entry& entry) const noexcept {
    const bool with_immediate = has_immediate(entry.opcode);
    return {.kind = is_write(entry.opcode) ? PacketKind::write : PacketKind::send,
            .flags = static_cast<std::uint8_t>(
                (owner_.reliable() ? Packet::reliable : 0) | (with_immediate ? Packet::with_immediate : 0) |
                (owner_.is_xrc() ? Packet::xrc : 0) | (migrating_ ? Packet::migrated : 0) |
                ((entry.flags & invalidates_key) != 0 ? Packet::with_invalidate : 0) |
                ((entry.flags & RawSend::solicited) != 0 ? Packet::solicited : 0)),
            .attempt = attempt_,
            .refusal = owner_.adapter.infiniband ? std::bit_cast<Refusal>(header_for(entry)) : Refusal{},
            .destination = entry.destination,
            .source = owner_.description.number,
            .sequence = entry.sequence,
            .total = entry.size,
            .immediate = entry.immediate,
            .key = entry.key};
}

bool Requester::keys_valid(std::uint32_t index, std::uint32_t access) const {
    const Entry& entry = queue_[index];
    return (entry.flags & RawSend::inline_data) != 0 ||
           owner_.adapter.regions.visit(*owner_.domain, queue_.slices(index), 0, entry.size, access,
                                        [](std::uint32_t /*position*/, const Extent& /*extent*/) {});
}

// Copies the next bytes of the request that is being sent.
bool Requester::gather(std::uint32_t size, std::byte* to) const {
    if ((queue_[sent_].flags & RawSend::inline_data) != 0) {
        std::memcpy(to, queue_.inline_data(sent_) + sent_bytes_, size);
        return true;
    }
    return owner_.adapter.regions.visit(*owner_.domain, queue_.slices(sent_), sent_bytes_, size, permit::local_read,
                                        [to](std::uint32_t position, const Extent& extent) {
                                            std::memcpy(to + position, extent.bytes.data(), extent.bytes.size());
                                        });
}

std::optional<Reference> Requester::refer_to_next(const Entry& entry, Link& link) const {
    // A target may watch a write's last word, so that comes by itself, when the rest is known to be good.
    const std::uint32_t kept = is_write(entry.opcode) ? sizeof(std::uint64_t) : 0;
    const std::uint32_t left = entry.size - sent_bytes_;
    if (left <= mtu_bytes || !owner_.reliable() || copy_only_) return std::nullopt;
    Extent first;
    const std::uint32_t most = std::min<std::uint32_t>(left - kept, Reference::max_size);
    owner_.adapter.regions.visit(*owner_.domain, queue_.slices(sent_), sent_bytes_, most, permit::local_read,
                                 [&first](std::uint32_t position, const Extent& extent) {
                                     if (position == 0) first = extent;
                                 });
    return link.refer_to(first.bytes, first.library_offset);
}

Requester::Step Requester::transmit_message(const Entry& entry, Link& link) {
    Packet packet = packet_for(entry);
    packet.set_address(entry.remote.address);
    const std::uint8_t flags = packet.flags;
    do {
        const std::optional<Reference> reference = refer_to_next(entry, link);
        const std::uint32_t length =
            reference ? reference->size : std::min(entry.size - sent_bytes_, Ring::max_payload);
        packet.flags = reference ? flags | Packet::by_reference : flags;
        packet.size = reference ? sizeof(Reference) : length;
        packet.offset = sent_bytes_;
        std::byte* payload = link.reserve(packet.size);
        if (payload == nullptr) return Step::blocked;
        if (reference) {
            std::memcpy(payload, &*reference, sizeof(Reference));
        } else if (!gather(length, payload)) {
            return Step::bad_key;
        }
        link.commit(packet);
        migrating_ = false;
        sent_bytes_ += length;
    } while (sent_bytes_ != entry.size);
    return Step::sent;
}

Requester::Step Requester::transmit_fetch(const Entry& entry, Link& link) {
    if (owner_.context.initiator_depth == 0) return Step::not_allowed;
    // On iWARP the answer to a read is a write by the peer.
    const std::uint32_t access = owner_.adapter.iwarp ? permit::remote_write : permit::local_write;
    if (!keys_valid(sent_, access)) return Step::bad_key;
    const bool is_read = entry.opcode == Opcode::read;
    Packet packet = packet_for(entry);
    packet.kind = entry.opcode == Opcode::fetch_add ? PacketKind::fetch_add : PacketKind::compare_swap;
    if (is_read) packet.kind = PacketKind::read;
    if (copy_only_) packet.flags |= Packet::wants_copy;
    packet.set_address(entry.remote.address);
    const AtomicOperands operands{entry.remote.compare_or_add, entry.remote.swap};
    packet.size = is_read ? 0 : sizeof operands;
    std::byte* payload = link.reserve(packet.size);
    if (payload == nullptr) return Step::blocked;
    std::memcpy(payload, &operands, packet.size);
    link.commit(packet);
    migrating_ = false;
    ++(is_read ? reads_ : atomics_);
    return Step::sent;
}

// A member whose ring is full loses its copy, so that a frozen process cannot hold the group up.
Requester::Step Requester::transmit_to_group(const Entry& entry) {
    if (entry.size > mtu_bytes) return Step::too_long;
    if (owner_.adapter.silent) return Step::sent;
    for (const std::uint32_t node : owner_.adapter.groups.nodes_in(destination_in(entry.header))) {
        const Step step = transmit_datagram(entry, owner_.adapter.fabric.route(node));
        if (step != Step::sent && step != Step::blocked) return step;
    }
    return Step::sent;
}

// Every datagram leaves through here.
Requester::Step Requester::transmit_datagram(const Entry& entry, Link* link) {
    constexpr std::uint32_t use_own_qkey = 1U << 31U;
    if (entry.size > mtu_bytes) return Step::too_long;
    if (link == nullptr) return Step::sent;
    Packet packet = packet_for(entry);
    packet.kind = PacketKind::datagram;
    packet.address_low = entry.service_level;
    packet.size = packet.total = entry.size + static_cast<std::uint32_t>(datagram_header_size);
    if ((entry.key & use_own_qkey) != 0) packet.key = owner_.context.qkey;
    std::byte* payload = link->reserve(packet.size);
    if (payload == nullptr) return Step::blocked;
    DatagramHeader header = entry.header;
    finish_datagram_header(header, entry.size, packet.has(Packet::with_immediate));
    if (!gather(entry.size, std::ranges::copy(header, payload).out)) return Step::bad_key;
    link->commit(packet);
    return Step::sent;
}

}  // namespace rdmx::embedded
