#include "providers/siw/completion_queue.hpp"

#include <algorithm>
#include <array>

namespace rdmx::provider::siw {
namespace {

CompletionKind kind_of(std::uint8_t opcode) noexcept {
    switch (opcode) {
        case SIW_OP_WRITE: return CompletionKind::write;
        case SIW_OP_READ:
        case SIW_OP_READ_LOCAL_INV: return CompletionKind::read;
        case SIW_OP_RECEIVE: return CompletionKind::receive;
        default: return CompletionKind::send;
    }
}

CompletionStatus status_of(std::uint16_t status) noexcept {
    using enum CompletionStatus;
    static constexpr std::array by_number{
        success,      local_length_error, local_protection_error, local_operation_error, flushed,
        bad_response, local_access_error, remote_access_error,    remote_invalid_request};
    static_assert(by_number.size() == SIW_WC_GENERAL_ERR);
    return status < by_number.size() ? by_number[status] : general_error;
}

detail::RawCompletion completion_of(std::uint64_t id, std::uint64_t queue_pair, std::uint8_t opcode,
                                    std::uint16_t status, std::uint32_t size) noexcept {
    detail::RawCompletion completion{};
    completion.id = id;
    completion.status = static_cast<std::uint32_t>(status_of(status));
    completion.opcode = static_cast<std::uint32_t>(kind_of(opcode));
    completion.size = size;
    completion.queue_pair = static_cast<std::uint32_t>(queue_pair);
    return completion;
}

Result<> flush_one_receive(native::QueuePair& pair, const siw_uresp_create_qp& rings, std::uint64_t id) {
    Ring<siw_rqe> receives;
    RDMX_TRY(receives.map(pair.file(), rings.rq_key, std::max(rings.num_rqe, 1U)));
    receives.at(0).id = id;
    receives.flags(0) = SIW_WQE_VALID;
    return pair.modify({.state = QueuePairState::error});
}

}  // namespace

CompletionQueue::CompletionQueue(native::Device& device, native::FailureCounts& failures) noexcept
    : native::CompletionQueue(device.file(), device.next_token()), failures_(failures) {
    poll = {&native::Thunk<&CompletionQueue::take>::call, this};
}

Created<provider::CompletionQueue> CompletionQueue::make(native::Device& device, native::FailureCounts& failures,
                                                         std::uint32_t wanted, provider::CompletionChannel* channel,
                                                         std::uint32_t vector) {
    auto queue = std::make_unique<CompletionQueue>(device, failures);
    siw_uresp_create_cq reply{};
    RDMX_TRY(queue->create(wanted, channel, vector, native::DriverData::into(reply)));
    const Result<> mapped = queue->map(reply);
    return native::finish<provider::CompletionQueue>(std::move(queue), mapped);
}

Result<> CompletionQueue::map(const siw_uresp_create_cq& reply) {
    RDMX_TRY(ring_.map(file(), reply.cq_key, reply.num_cqe, sizeof(siw_cq_ctrl)));
    capacity = ring_.size();
    // Its pages cost nothing until a request is flushed into them.
    RDMX_ASSIGN(flushed_, Mapping::anonymous(capacity * sizeof(Flushed)));
    return {};
}

std::atomic_ref<std::uint32_t> CompletionQueue::armed() const noexcept {
    return std::atomic_ref(static_cast<siw_cq_ctrl*>(ring_.trailer())->flags);
}

Result<> CompletionQueue::arm(NotifyOn /*what*/) {
    // The driver never counts a receive as solicited, so a queue armed for those alone would sleep through them.
    armed() = SIW_NOTIFY_SOLICITED | SIW_NOTIFY_NEXT_COMPLETION;
    return {};
}

int CompletionQueue::take(int room, detail::RawCompletion* completions) {
    // Read first: whatever the driver flushed before these were is then in the ring, and comes out before them.
    const std::uint32_t waiting = flushed_waiting_;
    int count = 0;
    for (; count < room && ring_.valid(taken_); ++taken_) {
        const siw_cqe entry = ring_.at(taken_);
        ring_.flags(taken_).store(0, std::memory_order_release);
        if (entry.status != SIW_WC_SUCCESS) [[unlikely]] {
            if (entry.id == wake_id()) continue;
            failures_.count(static_cast<std::uint32_t>(entry.qp_id));
        }
        completions[count++] = completion_of(entry.id, entry.qp_id, entry.opcode, entry.status, entry.bytes);
    }
    if (waiting == 0) [[likely]]
        return count;
    return count + take_flushed(std::min(waiting, static_cast<std::uint32_t>(room - count)), completions + count);
}

CompletionQueue::Flushed& CompletionQueue::flushed_at(std::uint32_t count) const noexcept {
    return reinterpret_cast<Flushed*>(flushed_.bytes().data())[count % capacity];
}

int CompletionQueue::take_flushed(std::uint32_t count, detail::RawCompletion* completions) {
    const std::lock_guard lock(flushed_mutex_);
    for (std::uint32_t i = 0; i < count; ++i) {
        const Flushed& flushed = flushed_at(flushed_taken_++);
        completions[i] = completion_of(flushed.id, flushed.queue_pair, flushed.opcode, SIW_WC_WR_FLUSH_ERR, 0);
    }
    flushed_waiting_ -= count;
    return static_cast<int>(count);
}

bool CompletionQueue::add_flushed(const Flushed& flushed) {
    const std::lock_guard lock(flushed_mutex_);
    if (flushed_waiting_ == capacity) return false;
    flushed_at(flushed_taken_ + flushed_waiting_) = flushed;
    ++flushed_waiting_;
    return true;
}

Result<> CompletionQueue::notify_if_armed(provider::ProtectionDomain& domain) {
    if (armed() == 0) return {};
    // Only the driver can make the channel readable, and only with a completion. So it is given one to make, on a
    // queue pair that exists for nothing else, and polling drops it.
    native::QueuePair pair(file(), 0);
    siw_uresp_create_qp rings{};
    RDMX_TRY(pair.create({&domain, this, this, QueuePairType::reliable, {.send_depth = 1, .receive_depth = 1}},
                         native::DriverData::into(rings)));
    const Result<> flushed = flush_one_receive(pair, rings, wake_id());
    const Result<> destroyed = pair.destroy();
    return flushed ? destroyed : flushed;
}

}  // namespace rdmx::provider::siw
