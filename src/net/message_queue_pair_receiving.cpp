// A queue pair's receive queue. A buffer is replaced when the application takes its message: so holding on to messages
// stalls nothing, and a peer cannot make unread ones pile up.

#include "net/message_queue_pair.hpp"

namespace rdmx::net {

Operation& MessageQueuePair::receive(std::string_view verb, const Wait& wait) {
    Operation& operation = loop->begin(verb, this);
    operation.receiving = true;
    receivers_.push_back(operation);
    deliver();
    loop->limit(operation, wait);
    return operation;
}

void MessageQueuePair::deliver() {
    while (!receivers_.empty() && !unread_.empty()) {
        Operation& receiver = receivers_.front();
        receiver.slot = &unread_.pop_front();
        --unread_count_;
        discharge(*receiver.slot);
        loop->finish(receiver);
    }
    if (ended_ && loop_domain_ == nullptr) {
        while (!receivers_.empty()) loop->finish(receivers_.front(), *reason_);
    } else if (const auto posted = replenish(); !posted) [[unlikely]] {
        if (posted.error().code() != Errc::out_of_resources) return fail(failure(posted.error()));
        // Memory may be free again by the next call. Until then nothing can arrive.
        while (out_of_receives() && !receivers_.empty()) {
            loop->finish(receivers_.front(), during(receivers_.front().describe(), posted.error()));
        }
    }
}

Result<> MessageQueuePair::replenish() {
    if (reservation_.shared != nullptr) return reservation_.shared->replenish();
    const bool lent = shape_.mode == ReceiveMode::lent;
    while (!halted_ && expected_count_ + (lent ? 0 : unread_count_) < shape_.receive_depth) {
        if (lent && lent_.empty()) break;
        if (!lent) RDMX_TRY(receive_buffers_->reserve(shape_.receive_depth - expected_count_ - unread_count_));
        Slot& slot = lent ? lent_.pop_front() : receive_buffers_->take();
        // Listed first, so that after a failure it goes back with the others.
        expected_.push_back(slot);
        ++expected_count_;
        RDMX_TRY(queue_pair.post(Receive{.local = slot.buffer.as_slice(), .id = token_.encode()}));
    }
    return {};
}

bool MessageQueuePair::out_of_receives() const noexcept {
    return reservation_.shared != nullptr ? reservation_.shared->empty() : expected_count_ == 0;
}

void MessageQueuePair::on_received(const Completion& completion) {
    if (expected_.empty()) [[unlikely]]
        return;
    if (!completion.ok()) [[unlikely]]
        return on_work_failed(nullptr, completion);
    --expected_count_;
    arrive(expected_.pop_front(), completion);
}

void MessageQueuePair::on_shared_received(Slot& slot, const Completion& completion) {
    if (!completion.ok()) [[unlikely]] {
        BufferCache::put(slot);
        return on_work_failed(nullptr, completion);
    }
    // Up to its own depth, a slow reader costs the others nothing.
    slot.charged = unread_count_ >= shape_.receive_depth;
    if (slot.charged) ++reservation_.shared->charged;
    arrive(slot, completion);
}

void MessageQueuePair::discharge(Slot& slot) noexcept {
    if (std::exchange(slot.charged, false)) --reservation_.shared->charged;
}

void MessageQueuePair::arrive(Slot& slot, const Completion& completion) {
    const bool written = completion.kind() == CompletionKind::remote_write;
    const std::size_t size = written ? 0 : std::min<std::size_t>(completion.size(), slot.buffer.size());
    const std::size_t header = shape_.type == QueuePairType::datagram ? std::min(datagram_header_size, size) : 0;
    slot.content = slot.buffer.slice(header, size - header);
    slot.immediate = completion.immediate();
    slot.written = written ? std::optional(completion.size()) : std::nullopt;
    slot.completion = completion;
    slot.receiver = token_.encode();
    slot.sequence = ++arrivals_;
    unread_.push_back(slot);
    ++unread_count_;
    active_ = true;
    // The peer has finished its handshake, even if the news of that is still on its way.
    if (!sending_) [[unlikely]]
        start_sending();
    if (!receivers_.empty() || !lent_.empty()) deliver();
}

void MessageQueuePair::put_back(Slot& slot) {
    unread_.insert_before(slot, [&slot](const Slot& other) { return other.sequence > slot.sequence; });
    ++unread_count_;
    deliver();
}

Result<> MessageQueuePair::lend(const BufferView& buffer) {
    const auto invalid = [this](Errc code, std::string_view cause) {
        return Error(code, "lend a buffer to the " + name(), cause);
    };
    if (shape_.mode != ReceiveMode::lent) {
        return invalid(Errc::invalid_state, "it has buffers of its own; create it with ReceiveMode::lent");
    }
    if (reason_) return *reason_;
    if (!Internal::usable_in(buffer, identity_)) {
        return invalid(Errc::invalid_argument,
                       "the memory is from another Domain; allocate it from this connection's domain(), or share one "
                       "through ConnectionOptions::domain");
    }
    RDMX_TRY(receive_buffers_->reserve(1));
    Slot& slot = receive_buffers_->take();
    slot.buffer = buffer;
    lent_.push_back(slot);
    deliver();
    return {};
}

Result<std::vector<BufferView>> MessageQueuePair::reclaim() {
    if (reason_) end();
    if (ended_) return std::exchange(unused_, {});
    return Error(Errc::invalid_state, "reclaim the buffers of the " + name(),
                 "the device still has them; close() first");
}

void MessageQueuePair::release_receives() {
    for (List<Slot>* const slots : {&expected_, &lent_}) {
        while (!slots->empty()) {
            Slot& slot = slots->pop_front();
            if (shape_.mode == ReceiveMode::lent) unused_.push_back(slot.buffer);
            BufferCache::put(slot);
        }
    }
    unread_.for_each([this](Slot& slot) { discharge(slot); });
    if (reservation_.shared != nullptr && reservation_.shared->users > 1)
        static_cast<void>(reservation_.shared->replenish());
    while (!receivers_.empty()) loop->finish(receivers_.front(), *reason_);
}

}  // namespace rdmx::net
