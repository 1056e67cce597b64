#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "providers/siw/completion_queue.hpp"

namespace rdmx::provider::siw {

class SharedReceiveQueue final : public native::SharedReceiveQueue {
public:
    static Created<provider::SharedReceiveQueue> make(native::Device& device, const SharedReceiveQueueRequest& wanted);
    explicit SharedReceiveQueue(native::Device& device) noexcept;

private:
    struct Queue {
        Ring<siw_rqe> ring{};
        std::uint32_t posted = 0;
    };

    int receive(detail::RawReceive* first, detail::RawReceive** refused);

    Queue receives_;
};

class QueuePair final : public native::QueuePair {
public:
    static Created<provider::QueuePair> make(native::Device& device, const native::FailureCounts& failures,
                                             const QueuePairRequest& wanted);
    QueuePair(native::Device& device, const native::FailureCounts& failures, const QueuePairRequest& parents) noexcept;

    Result<> apply(const wire::Change& change) override;
    Result<QueuePairAttributes> query() override;

private:
    template <class Entry>
    struct Queue {
        CompletionQueue& completions;
        Ring<Entry> ring{};
        std::atomic<std::uint32_t> posted{0};
        std::uint32_t failures_seen = 0;
    };

    Result<> map(const siw_uresp_create_qp& reply);
    int send(detail::RawSend* first, detail::RawSend** refused);
    int receive(detail::RawReceive* first, detail::RawReceive** refused);
    int announce();
    /// Whether the connection is known to be over; it asks the driver only after a failed completion.
    bool has_ended(std::uint32_t& failures_seen);
    /// Moves to the error state, and flushes what the driver has left in the rings.
    void flush_leftovers();
    template <class Entry>
    void flush_leftovers(Queue<Entry>& queue);

    const native::FailureCounts& failures_;
    provider::ProtectionDomain& domain_;
    Queue<siw_sqe> sends_;
    Queue<siw_rqe> receives_;
    bool unannounced_ = false;  // The last doorbell failed, so the driver may be idle with entries waiting.
    std::atomic<bool> ended_{false};

    std::mutex flushing_;
    bool in_error_state_ = false;
};

}  // namespace rdmx::provider::siw
