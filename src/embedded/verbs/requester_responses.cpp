// From responses to completions.

#include <array>
#include <utility>

#include "embedded/verbs/adapter.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {

void Requester::on_response(const Arrival& arrival) {
    const Packet& packet = arrival.packet;
    if (packet.attempt != attempt_ || completed_ == begun_) return;
    if (packet.kind == PacketKind::acknowledge) {
        complete_up_to(packet.sequence);
    } else if (packet.kind == PacketKind::refuse) {
        on_refusal(packet.refusal, packet.immediate);
    } else {
        on_fetched(arrival);
    }
    transmit();
}

void Requester::on_acknowledgement(const Acknowledgement& acknowledgement) {
    if (acknowledgement.attempt != attempt_ || completed_ == begun_) return;
    complete_up_to(acknowledgement.sequence);
    if (sent_ != posted_) transmit();
}

bool Requester::complete_at_once(const Acknowledgement& acknowledgement) {
    const Entry& entry = queue_[completed_];
    if (acknowledgement.attempt != attempt_ || sent_ != posted_ || completed_ + 1 != sent_ ||
        entry.sequence != acknowledgement.sequence || entry.opcode >= detail::Opcode::read) [[unlikely]] {
        return false;
    }
    complete(CompletionStatus::success);
    return true;
}

void Requester::complete_up_to(std::uint32_t sequence) {
    const std::uint32_t count = ((sequence - queue_[completed_].sequence) & sequence_mask) + 1;
    if (count > sent_ - completed_) return fail(CompletionStatus::bad_response);
    for (std::uint32_t i = 0; i < count; ++i) {
        const Entry& entry = queue_[completed_];
        if (entry.opcode >= detail::Opcode::read) return fail(CompletionStatus::bad_response);
        // The last one does for the others what is common to all.
        if ((entry.flags & detail::RawSend::signalled) != 0 || i + 1 == count) {
            complete(CompletionStatus::success);
        } else {
            ++completed_;
        }
    }
}

void Requester::on_fetched(const Arrival& arrival) {
    const Entry& entry = queue_[completed_];
    const Packet& packet = arrival.packet;
    const bool is_read = entry.opcode == detail::Opcode::read;
    if (completed_ == sent_ || entry.opcode < detail::Opcode::read ||
        is_read != (packet.kind == PacketKind::read_response) || packet.sequence != entry.sequence ||
        packet.offset != fetched_bytes_ || packet.total != entry.size || !arrival.within_message() ||
        (packet.has(Packet::by_reference) && (copy_only_ || !is_read))) {
        return fail(CompletionStatus::bad_response);
    }
    bool copied = true;
    if (!owner_.adapter.regions.visit(*owner_.domain, queue_.slices(completed_), fetched_bytes_, arrival.length,
                                      permit::local_write, [&](std::uint32_t position, const Extent& extent) {
                                          copied = copied && arrival.copy(position, extent.bytes);
                                      })) {
        return fail(CompletionStatus::local_protection_error);
    }
    if (!copied) return on_refusal(Refusal::unreadable, 0);
    fetched_bytes_ += arrival.length;
    if (fetched_bytes_ != entry.size) return;
    --(is_read ? reads_ : atomics_);
    complete(CompletionStatus::success);
}

void Requester::on_refusal(Refusal refusal, std::uint32_t delay_code) {
    constexpr std::uint8_t for_ever = 7;
    const QueuePairContext& context = owner_.context;
    // On iWARP a send or a write is complete once TCP has it, so all that its sender sees is the connection's end.
    if (owner_.adapter.iwarp && refusal != Refusal::dropped && refusal != Refusal::unreadable &&
        queue_[completed_].opcode != detail::Opcode::read) {
        return fail(CompletionStatus::success);
    }
    last_refusal_ = refusal;
    switch (refusal) {
        case Refusal::dropped:
            go_back();
            backing_off_ = timed_out_ = true;
            if (context.timeout != 0) retry_.set(wire::decode_ack_timeout(context.timeout));
            return;
        case Refusal::not_ready:
            if (context.not_ready_retry_count < for_ever && not_ready_retries_++ >= context.not_ready_retry_count) {
                return fail(CompletionStatus::receiver_not_ready);
            }
            go_back();
            retries_ = 0;
            backing_off_ = true;
            return retry_.set(wire::decode_receiver_not_ready_delay(static_cast<std::uint8_t>(delay_code)));
        case Refusal::unreadable:
            if (std::exchange(copy_only_, true)) break;
            return go_back();
        case Refusal::invalid_request: return fail(CompletionStatus::remote_invalid_request);
        case Refusal::access_error: return fail(CompletionStatus::remote_access_error);
        case Refusal::operation_error: return fail(CompletionStatus::remote_operation_error);
    }
    fail(CompletionStatus::bad_response);
}

void Requester::on_peer_lost() {
    if (completed_ != begun_ && !backing_off_) on_refusal(Refusal::dropped, 0);
}

void Requester::go_back() {
    ++attempt_;
    sent_ = completed_;
    sent_bytes_ = fetched_bytes_ = reads_ = atomics_ = 0;
    probing_ = true;
}

void Requester::retry() {
    backing_off_ = false;
    if (std::exchange(timed_out_, false) && retries_++ >= owner_.context.retry_count) {
        if (!owner_.migrate()) return fail(CompletionStatus::retries_exceeded);
        announce_migration();
        retries_ = 0;
    }
    transmit();
}

void Requester::complete(CompletionStatus status) {
    using enum CompletionKind;
    static constexpr std::array kind_of_opcode{
        write, write, send, send, read, compare_swap, fetch_add, invalidate, CompletionKind::bind_window};
    const Entry& entry = queue_[completed_++];
    fetched_bytes_ = 0;
    retries_ = not_ready_retries_ = 0;
    probing_ = copy_only_ = false;
    if (status != CompletionStatus::success || (entry.flags & detail::RawSend::signalled) != 0) {
        CompletionQueue::Entry& done = owner_.send_completions->push(status, false);
        done.life = life_;
        done.frees_up_to = completed_;
        done.completion.id = entry.id;
        done.completion.queue_pair = owner_.description.number;
        if (status == CompletionStatus::success) {
            done.completion.opcode = static_cast<std::uint32_t>(kind_of_opcode[static_cast<std::size_t>(entry.opcode)]);
            constexpr std::uint32_t atomically_written = 9;
            if ((entry.flags & writes_atomically) != 0) done.completion.opcode = atomically_written;
            done.completion.size = entry.size;
        }
    }
    if (status == CompletionStatus::success) report_if_drained();
}

void Requester::fail(CompletionStatus status) {
    complete(status);
    owner_.fail_sending();
}

void Requester::pause(bool notify) {
    notify_when_drained_ = notify;
    report_if_drained();
}

void Requester::report_if_drained() {
    if (!notify_when_drained_ || draining()) [[likely]]
        return;
    notify_when_drained_ = false;
    if (owner_.state() == QueuePairState::drained) owner_.raise(AsyncEventKind::send_queue_drained);
}

void Requester::flush() {
    while (completed_ != posted_) complete(CompletionStatus::flushed);
    forget();
}

void Requester::reset() {
    freed_ = completed_ = posted_;
    life_ = owner_.adapter.next_life();
    forget();
}

void Requester::forget() {
    go_back();
    begun_ = completed_;
    retries_ = not_ready_retries_ = 0;
    backing_off_ = probing_ = copy_only_ = timed_out_ = migrating_ = notify_when_drained_ = false;
    retry_.cancel();
}

}  // namespace rdmx::embedded
