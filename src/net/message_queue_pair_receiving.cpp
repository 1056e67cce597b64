// A queue pair's receive queue. A buffer is replaced when the application takes its message: so holding on to messages
// stalls nothing, and a peer cannot make unread ones pile up.

#include "net/message_queue_pair.hpp"

#include "base/text.hpp"

namespace rdmx::net {
namespace {

/// How many times the shared queue's depth a connection may be behind, beyond its own receive_depth.
constexpr std::uint64_t shared_depths_unread = 4;
/// How long one that is further behind, and takes no message, may keep the others waiting.
constexpr std::chrono::seconds reading_patience{1};

}  // namespace

Operation& MessageQueuePair::receive(std::string_view verb, const Wait& wait) {
    Operation& operation = loop->begin(verb, this);
    operation.receiving = true;
    receivers_.push_back(operation);
    if (!unread_.empty() || ended_ || expected_count_ < shape_.receive_depth) deliver();
    loop->limit(operation, wait);
    return operation;
}

void MessageQueuePair::deliver() {
    while (!receivers_.empty() && !unread_.empty()) {
        Operation& receiver = receivers_.front();
        receiver.slot = &unread_.pop_front();
        --unread_count_;
        if (charged_ != 0) [[unlikely]]
            discharge(1);
        loop->finish(receiver);
    }
    if (ended_ && loop_domain_ == nullptr) {
        while (!receivers_.empty()) loop->finish(receivers_.front(), *reason_);
    } else {
        top_up();
    }
}

void MessageQueuePair::top_up() {
    const bool one_short =
        shape_.mode == ReceiveMode::pooled && expected_count_ + unread_count_ + 1 == shape_.receive_depth;
    if (!one_short || halted_ || receive_buffers_->empty()) [[unlikely]]
        return top_up_slowly();
    if (const auto posted = expect(receive_buffers_->take()); !posted) [[unlikely]]
        on_replenish_failed(posted.error());
}

void MessageQueuePair::top_up_slowly() {
    if (const auto posted = replenish(); !posted) on_replenish_failed(posted.error());
}

Result<> MessageQueuePair::expect(Slot& slot) {
    // Listed first, so that after a failure it goes back with the others.
    expected_.push_back(slot);
    ++expected_count_;
    return queue_pair.post(Receive{.local = slot.buffer.as_slice(), .id = receive_id_});
}

Result<> MessageQueuePair::replenish() {
    if (reservation_.shared != nullptr) return reservation_.shared->replenish();
    const bool lent = shape_.mode == ReceiveMode::lent;
    while (!halted_ && expected_count_ + (lent ? 0 : unread_count_) < shape_.receive_depth) {
        if (lent && lent_.empty()) break;
        if (!lent) RDMX_TRY(receive_buffers_->reserve(shape_.receive_depth - expected_count_ - unread_count_));
        RDMX_TRY(expect(lent ? lent_.pop_front() : receive_buffers_->take()));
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
    arrive(slot, completion);
    if (unread_count_ > shape_.receive_depth && unread_count_ > unread_limit()) [[unlikely]]
        charge();
}

/// Up to this many, each message's buffer is replaced as it arrives, so a slow reader costs the others nothing.
std::uint64_t MessageQueuePair::unread_limit() const noexcept {
    return shape_.receive_depth + (shared_depths_unread * loop->options.shared_receive_depth);
}

/// A device cannot hold up one sender of a shared queue. All that is left is to let the queue run dry, and to end a
/// connection that does not catch up.
void MessageQueuePair::charge() {
    if (ended_) return;
    ++charged_;
    ++reservation_.shared->charged;
    // Where senders do not retry, a dry queue would end the others' connections.
    if (reservation_.shared->users > 1 && !domain_.device().capabilities().receiver_not_ready_retry) return give_way();
    if (reading_check_.deadline() == never) {
        oldest_unread_ = 0;
        check_reading();
    }
}

void MessageQueuePair::discharge(std::uint32_t count) noexcept {
    charged_ -= count;
    reservation_.shared->charged -= count;
}

void MessageQueuePair::check_reading() {
    if (charged_ == 0) return;
    const bool stuck = std::exchange(oldest_unread_, unread_.front().sequence) == unread_.front().sequence;
    if (stuck && reservation_.shared->users > 1 && reservation_.shared->empty()) return give_way();
    loop->set_deadline(reading_check_, Clock::now() + reading_patience);
}

void MessageQueuePair::give_way() {
    fail(Error(Errc::limit_exceeded, name(),
               concat("it has more than ", unread_limit(),
                      " unread messages, which takes the buffers of the others on its shared receive queue; keep "
                      "receiving, raise receive_depth, or use ReceiveMode::pooled"),
               {.stage = Stage::transfer}));
}

void MessageQueuePair::arrive(Slot& slot, const Completion& completion) {
    std::uint32_t size = std::min(completion.size(), slot.buffer.as_slice().size());
    slot.written = std::nullopt;
    if (completion.kind() == CompletionKind::remote_write) [[unlikely]] {
        slot.written = completion.size();
        size = 0;
    }
    slot.content = slot.buffer.slice(0, size);
    if (shape_.type == QueuePairType::datagram) [[unlikely]] {
        slot.completion = completion;
        const std::size_t header = std::min<std::size_t>(datagram_header_size, size);
        slot.content = slot.buffer.slice(header, size - header);
    }
    slot.immediate = completion.immediate();
    slot.receiver = receive_id_;
    slot.sequence = ++arrivals_;
    bytes_received_ += slot.content.size();
    active_ = true;
    // The peer has finished its handshake, even if the news of that is still on its way.
    if (!sending_) [[unlikely]]
        start_sending();
    if (receivers_.empty()) {
        unread_.push_back(slot);
        ++unread_count_;
        if (!lent_.empty()) top_up_slowly();
        return;
    }
    // Nothing is unread while a receive waits.
    Operation& receiver = receivers_.front();
    receiver.slot = &slot;
    loop->finish(receiver);
    top_up();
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
    if (!Internal::usable_in(buffer, identity_)) return invalid(Errc::invalid_argument, foreign_memory);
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
    if (charged_ != 0) discharge(charged_);
    loop->set_deadline(reading_check_, never);
    if (reservation_.shared != nullptr && reservation_.shared->users > 1)
        static_cast<void>(reservation_.shared->replenish());
    while (!receivers_.empty()) loop->finish(receivers_.front(), *reason_);
}

}  // namespace rdmx::net
