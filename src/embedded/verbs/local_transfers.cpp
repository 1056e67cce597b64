// Transfers between two queue pairs of one node that touch only those two and their completion queues; see Shards.

#include <cstring>

#include "embedded/verbs/adapter.hpp"

namespace rdmx::embedded {

bool Requester::carry_out(const detail::RawSend& request, Responder& peer) {
    using detail::Opcode;
    const QueuePair::Description& limits = owner_.description;
    const bool reads = request.opcode == Opcode::read;
    const bool is_inline = (request.flags & detail::RawSend::inline_data) != 0;
    if (owner_.state() != QueuePairState::ready_to_send || !owner_.takes_short_ways || request.opcode > Opcode::read ||
        request.slice_count != 1 || limits.capacity.send_slices == 0 || occupancy() == limits.capacity.send_depth ||
        completed_ != posted_ || migrating_ || (reads && (is_inline || owner_.context.initiator_depth == 0)) ||
        !owner_.send_completions->takes_two_quietly()) {
        return false;
    }
    const detail::RawSlice& slice = *request.slices;
    std::byte* const bytes =
        is_inline
            ? reinterpret_cast<std::byte*>(slice.address)
            : owner_.adapter.regions.resolve(*owner_.domain, slice, reads ? permit::local_write : permit::local_read)
                  .bytes.data();
    if (bytes == nullptr || slice.size > owner_.adapter.limits.message_size ||
        (is_inline && slice.size > limits.capacity.inline_bytes)) {
        return false;
    }
    Entry& entry = queue_[posted_];
    entry.id = request.id;
    entry.opcode = request.opcode;
    entry.flags = request.flags | (limits.signal_all ? detail::RawSend::signalled : 0);
    entry.size = slice.size;
    entry.sequence = owner_.context.send_sequence;
    entry.immediate = request.immediate_or_key;
    entry.key = request.remote.memory.key;
    entry.destination = owner_.context.peer;
    Packet packet = packet_for(entry);
    if (reads) packet.kind = PacketKind::read;
    packet.set_address(request.remote.memory.address);
    if (!peer.carry_out(packet, bytes)) return false;
    owner_.context.send_sequence = (entry.sequence + 1) & sequence_mask;
    sent_ = begun_ = ++posted_;
    complete(CompletionStatus::success);
    return true;
}

bool Responder::carry_out(const Packet& request, std::byte* requesters_bytes) {
    const bool sends = request.kind == PacketKind::send;
    const bool reads = request.kind == PacketKind::read;
    const bool takes_receive = sends || request.has(Packet::with_immediate);
    if (!owner_.takes_short_ways || !owner_.takes_packets() || request.source != owner_.context.peer ||
        request.sequence != owner_.context.receive_sequence || (reads && owner_.context.responder_resources == 0) ||
        (takes_receive && (owner_.description.shared != nullptr || receives_.empty() ||
                           receives_.front().slice_count == 0 || !owner_.receive_completions->takes_two_quietly()))) {
        return false;
    }
    const std::uint32_t access = reads ? permit::remote_read : permit::remote_write;
    const Extent own = sends            ? owner_.adapter.regions.resolve(*owner_.domain, receives_.front_slices()[0],
                                                                         permit::local_write, {.size = request.total})
                       : allows(access) ? reach(request, request.total, access)
                                        : Extent();
    if (!own || request.total > own.bytes.size()) return false;
    if (reads) {
        std::memmove(requesters_bytes, own.bytes.data(), request.total);
    } else {
        // The last word of a write lands last.
        const std::size_t head =
            sends ? 0 : request.total - std::min<std::size_t>(request.total, sizeof(std::uint64_t));
        if (head != 0) std::memmove(own.bytes.data(), requesters_bytes, head);
        order_stores();
        std::memmove(own.bytes.data() + head, requesters_bytes + head, request.total - head);
    }
    attempt_ = request.attempt;
    if (takes_receive) complete(CompletionStatus::success, request);
    advance();
    return true;
}

}  // namespace rdmx::embedded
