#include "embedded/verbs/responder.hpp"

#include <atomic>
#include <cstring>

#include <bit>
#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

Responder::Responder(QueuePair& owner, const QueuePairCapacity& capacity)
    : owner_(owner), receives_(capacity.receive_depth, capacity.receive_slices) {}

std::byte* Responder::room_at_once(const Packet& packet, std::uint32_t from_node) const noexcept {
    if (packet.kind != PacketKind::send ||
        (packet.flags & ~(Packet::with_immediate | Packet::solicited)) != Packet::reliable ||
        !owner_.takes_short_ways || !owner_.takes_packets() || packet.source != owner_.context.peer ||
        node_of(packet.source) != from_node || packet.sequence != owner_.context.receive_sequence ||
        packet.offset != 0 || packet.total != packet.size || owner_.description.shared != nullptr ||
        receives_.empty() || receives_.front().slice_count == 0) [[unlikely]] {
        return nullptr;
    }
    const detail::RawSlice& slice = receives_.front_slices()[0];
    return packet.size <= slice.size ? owner_.adapter.regions.resolve_plain(*owner_.domain, slice, permit::local_write)
                                     : nullptr;
}

void Responder::finish_at_once(const Packet& packet, detail::RawCompletion& done) noexcept {
    attempt_ = packet.attempt;
    describe(packet, done);
    advance();
}

[[gnu::flatten]] bool Responder::take_at_once(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    std::byte* const room = room_at_once(packet, arrival.link->node());
    if (room == nullptr) return false;
    copy_bytes(room, arrival.payload, packet.size);
    finish_at_once(
        packet, owner_.receive_completions->push(CompletionStatus::success, packet.has(Packet::solicited)).completion);
    owe_acknowledgement(packet);
    return true;
}

void Responder::on_request(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    if (packet.has(Packet::migrated)) [[unlikely]]
        owner_.migrate();
    if (owner_.adapter.infiniband && !owner_.admits(packet)) return owner_.adapter.drop(packet);
    if (packet.kind == PacketKind::datagram) return take_datagram(arrival);
    if (!in_sequence(packet)) return refuse(packet, {Refusal::dropped});
    if (const Outcome failure = execute(arrival)) refuse(packet, *failure);
}

bool Responder::in_sequence(const Packet& packet) {
    std::uint32_t& expected = owner_.context.receive_sequence;
    if (packet.offset != 0) {
        return packet.sequence == expected && packet.offset == received_bytes_ && packet.attempt == attempt_;
    }
    // A requester that goes back may ask again for reads that were answered, and an unreliable one never goes back.
    const bool repeated = packet.kind == PacketKind::read && packet.attempt != attempt_ &&
                          ((expected - packet.sequence) & sequence_mask) <= owner_.adapter.limits.read_depth;
    if (packet.sequence != expected && !repeated && owner_.reliable()) return false;
    if (repeated) reads_.clear();
    expected = packet.sequence & sequence_mask;
    attempt_ = packet.attempt;
    received_bytes_ = 0;
    return true;
}

bool Responder::allows(std::uint32_t access) const noexcept { return (owner_.context.access & access) != 0; }

bool Responder::lacks_receives() const noexcept {
    return owner_.takes_packets() && receives_.empty() && starved_sequence_ == owner_.context.receive_sequence;
}

bool Responder::has_receive() {
    SharedReceiveQueue* const shared = owner_.description.shared;
    return !receives_.empty() || (shared != nullptr && shared->lend(receives_));
}

Extent Responder::reach(const Packet& request, std::uint32_t size, std::uint32_t access,
                        Touched touched) const noexcept {
    return owner_.adapter.regions.resolve(*owner_.domain, {request.address(), size, request.key}, access, touched,
                                          owner_.description.number);
}

Responder::Outcome Responder::execute(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    if (packet.kind == PacketKind::send || packet.kind == PacketKind::write) [[likely]] {
        if (!arrival.within_message()) return Failure{Refusal::invalid_request};
        return packet.kind == PacketKind::send ? take_send(arrival) : take_write(arrival);
    }
    if (!owner_.reliable() || packet.offset != 0 || reads_.size() >= owner_.context.responder_resources) {
        return Failure{Refusal::invalid_request};
    }
    return packet.kind == PacketKind::read ? take_read(packet) : take_atomic(arrival);
}

Responder::Outcome Responder::scatter(const Arrival& arrival) {
    const SharedReceiveQueue* const shared = owner_.description.shared;
    bool copied = true;
    if (arrival.packet.total > receives_.front().size) {
        return Failure{Refusal::invalid_request, CompletionStatus::local_length_error};
    }
    if (!owner_.adapter.regions.visit(shared != nullptr ? *shared->domain : *owner_.domain, receives_.front_slices(),
                                      arrival.packet.offset, arrival.length, permit::local_write,
                                      [&](std::uint32_t position, const Extent& extent) {
                                          copied = copied && arrival.copy(position, extent.bytes);
                                      })) {
        return Failure{Refusal::operation_error, CompletionStatus::local_protection_error};
    }
    if (!copied) return Failure{Refusal::unreadable};
    return std::nullopt;
}

Responder::Outcome Responder::take_send(const Arrival& arrival) {
    if (!has_receive()) return Failure{Refusal::not_ready};
    if (Outcome failure = scatter(arrival)) return failure;
    if (arrival.ends_message()) {
        if (arrival.packet.has(Packet::with_invalidate) && !invalidate_window(owner_, arrival.packet.immediate)) {
            return Failure{Refusal::invalid_request, CompletionStatus::local_access_error};
        }
        complete(CompletionStatus::success, arrival.packet);
    }
    finish_fragment(arrival);
    return std::nullopt;
}

Responder::Outcome Responder::take_write(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    const bool takes_receive = packet.has(Packet::with_immediate);
    if (!allows(permit::remote_write)) return Failure{Refusal::invalid_request};
    if (takes_receive && !has_receive()) return Failure{Refusal::not_ready};
    // A write of nothing needs no key.
    if (packet.total != 0) {
        const Extent target = reach(packet, packet.total, permit::remote_write, {packet.offset, arrival.length});
        if (!target) {
            if (!takes_receive || !owner_.reliable()) return Failure{Refusal::access_error};
            return Failure{Refusal::access_error, CompletionStatus::local_access_error};
        }
        // The last word lands last, since applications watch it to learn that the rest is there.
        const std::span<std::byte> bytes = target.bytes.subspan(packet.offset, arrival.length);
        const bool split = arrival.ends_message() && arrival.length > sizeof(std::uint64_t);
        const std::uint32_t head = split ? arrival.length - static_cast<std::uint32_t>(sizeof(std::uint64_t)) : 0;
        if (split && !arrival.copy(0, bytes.first(head))) return Failure{Refusal::unreadable};
        order_stores();
        if (!arrival.copy(head, bytes.subspan(head))) return Failure{Refusal::unreadable};
    }
    if (takes_receive && arrival.ends_message()) complete(CompletionStatus::success, packet);
    finish_fragment(arrival);
    return std::nullopt;
}

void Responder::finish_fragment(const Arrival& arrival) {
    received_bytes_ += arrival.length;
    if (!arrival.ends_message()) return;
    advance();
    if (owner_.reliable()) owe_acknowledgement(arrival.packet);
}

void Responder::owe_acknowledgement(const Packet& request) {
    if (!owed_) owner_.adapter.owe_acknowledgement(owner_.description.number);
    owed_ = Acknowledgement::of(request);
}

void Responder::advance() noexcept {
    received_bytes_ = 0;
    owner_.context.receive_sequence = (owner_.context.receive_sequence + 1) & sequence_mask;
}

// A read is checked when its turn comes, so that a refusal cannot overtake the data of an earlier one.
Responder::Outcome Responder::take_read(const Packet& packet) {
    advance();
    acknowledge();
    reads_.push_back(packet);
    serve_reads();
    return std::nullopt;
}

void Responder::serve_reads() {
    Link* link = reads_.empty() ? nullptr : owner_.adapter.fabric.existing_route(node_of(owner_.context.peer));
    while (link != nullptr && !reads_.empty()) {
        Packet& read = reads_.front();
        const Extent source = reach(read, read.total, permit::remote_read, {read.offset, Reference::max_size});
        if (!allows(permit::remote_read) || (!source && read.total != 0)) {
            const Packet refused = read;
            reads_.clear();
            return refuse(refused, {allows(permit::remote_read) ? Refusal::access_error : Refusal::invalid_request});
        }
        const Extent rest = source.part(read.offset, read.total - read.offset);
        const auto reference =
            read.has(Packet::wants_copy) ? std::nullopt : link->refer_to(rest.bytes, rest.library_offset);
        const std::uint32_t length =
            reference ? reference->size : std::min(read.total - read.offset, Ring::max_payload);
        const auto payload =
            reference ? std::as_bytes(std::span(&*reference, 1)) : std::as_bytes(rest.bytes.first(length));

        Packet response = response_to(read, PacketKind::read_response);
        if (reference) response.flags |= Packet::by_reference;
        response.size = static_cast<std::uint32_t>(payload.size());
        response.offset = read.offset;
        response.total = read.total;
        std::byte* place = link->reserve(response.size);
        if (place == nullptr) return owner_.wait_for_room(*link);
        std::ranges::copy(payload, place);
        link->commit(response);
        read.offset += length;
        if (read.offset == read.total) reads_.erase(reads_.begin());
    }
}

Responder::Outcome Responder::take_atomic(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    const auto operands = arrival.as<AtomicOperands>();
    if (!operands || !allows(permit::remote_atomic)) return Failure{Refusal::invalid_request};
    std::uint64_t before = operands->compare_or_add;
    const Extent target = reach(packet, sizeof before, permit::remote_atomic);
    if (!target) return Failure{Refusal::access_error};
    if (reinterpret_cast<std::uintptr_t>(target.bytes.data()) % sizeof before != 0) {
        return Failure{Refusal::invalid_request};
    }
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target.bytes.data()));
    if (packet.kind == PacketKind::fetch_add) {
        before = word.fetch_add(operands->compare_or_add);
    } else {
        word.compare_exchange_strong(before, operands->swap);
    }
    advance();
    Packet response = response_to(packet, PacketKind::atomic_response);
    response.total = sizeof before;
    respond(response, std::as_bytes(std::span(&before, 1)));
    return std::nullopt;
}

void Responder::take_datagram(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    if (packet.key != owner_.context.qkey || !has_receive() || packet.has(Packet::by_reference) || packet.offset != 0 ||
        packet.total != packet.size || packet.total < datagram_header_size || packet.total > receives_.front().size) {
        return;
    }
    if (const Outcome failure = scatter(arrival)) return refuse(packet, *failure);
    detail::RawCompletion& done = complete(CompletionStatus::success, packet);
    done.source_queue_pair = packet.source;
    const auto header = std::bit_cast<subnet::Header>(packet.refusal);
    if (!owner_.adapter.infiniband || header.global != 0) done.flags |= detail::RawCompletion::with_header;
    if (!owner_.adapter.infiniband) {
        // RoCE has no service level, and mlx5 puts the kind of packet there. UCX drops a datagram without it.
        constexpr std::uint8_t over_ipv6 = 1;
        constexpr std::uint8_t over_ipv4 = 2;
        done.service_level = (arrival.payload[0] >> 4U) == std::byte{6} ? over_ipv6 : over_ipv4;
        return;
    }
    done.source_lid = subnet::lid_of(header.from);
    done.service_level = packet.address_low & 0xFU;
    done.pkey_index = owner_.context.pkey_index;
}

void Responder::refuse(const Packet& request, const Failure& failure) {
    if (owner_.reliable()) {
        if (failure.refusal == Refusal::not_ready) starved_sequence_ = request.sequence;
        Packet response = response_to(request, PacketKind::refuse);
        response.refusal = failure.refusal;
        response.immediate = owner_.context.not_ready_delay;
        respond(response);
    }
    const bool ends_receive = failure.receive_status != CompletionStatus::success;
    if (ends_receive) complete(failure.receive_status);
    const bool fatal = owner_.reliable() && (failure.refusal >= Refusal::invalid_request ||
                                             (failure.refusal == Refusal::not_ready && owner_.adapter.iwarp));
    // With no completion to carry the cause, an event does. A hidden queue pair of XRC has nobody to tell.
    if (fatal && !ends_receive && !owner_.is_xrc() && failure.refusal != Refusal::not_ready) {
        owner_.raise(failure.refusal == Refusal::access_error ? AsyncEventKind::queue_pair_access_error
                                                              : AsyncEventKind::queue_pair_request_error);
    }
    if (ends_receive || fatal) owner_.fail();
}

void Responder::respond(const Packet& response, std::span<const std::byte> payload) {
    acknowledge();
    if (Link* link = owner_.adapter.fabric.route(node_of(response.destination))) link->send(response, payload);
}

void Responder::acknowledge() {
    if (!owed_) return;
    if (Link* link = owner_.adapter.fabric.route(node_of(owed_->destination))) link->acknowledge(*owed_);
    owed_.reset();
}

detail::RawCompletion& Responder::complete(CompletionStatus status, const Packet& packet) {
    detail::RawCompletion& done = owner_.receive_completions->push(status, packet.has(Packet::solicited)).completion;
    describe(packet, done);
    return done;
}

void Responder::describe(const Packet& packet, detail::RawCompletion& done) noexcept {
    done.id = receives_.front().id;
    receives_.pop();
    done.queue_pair = owner_.reported_number;
    done.opcode = static_cast<std::uint32_t>(packet.kind == PacketKind::write ? CompletionKind::remote_write
                                                                              : CompletionKind::receive);
    done.size = packet.total;
    if (packet.has(Packet::with_immediate | Packet::with_invalidate)) {
        done.flags = packet.has(Packet::with_immediate) ? detail::RawCompletion::with_immediate
                                                        : detail::RawCompletion::with_invalidate;
        done.immediate_or_key = packet.immediate;
    }
}

void Responder::stop() {
    acknowledge();
    if (!reads_.empty()) owner_.adapter.drop(reads_.front());
    reads_.clear();
    received_bytes_ = 0;
    starved_sequence_.reset();
}

void Responder::flush() {
    while (!receives_.empty()) complete(CompletionStatus::flushed);
}

}  // namespace rdmx::embedded
