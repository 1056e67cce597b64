#pragma once

#include <atomic>
#include <cstdint>

#include "base/recycling.hpp"
#include "providers/native/data_path.hpp"
#include "providers/native/device.hpp"
#include "providers/rxe/ring.hpp"

namespace rdmx::provider::rxe {

class CompletionQueue final : public native::CompletionQueue {
public:
    static Created<provider::CompletionQueue> make(native::Device& device, native::FailureCounts& failures,
                                                   std::uint32_t wanted, provider::CompletionChannel* channel,
                                                   std::uint32_t vector);
    CompletionQueue(native::Device& device, native::FailureCounts& failures) noexcept;

    Result<> resize(std::uint32_t wanted) override;

private:
    Result<> map(const mminfo& where);
    int take(int room, detail::RawCompletion* completions);

    native::FailureCounts& failures_;
    Ring ring_;
};

class SharedReceiveQueue final : public native::SharedReceiveQueue {
public:
    static Created<provider::SharedReceiveQueue> make(native::Device& device, const SharedReceiveQueueRequest& wanted);
    explicit SharedReceiveQueue(native::Device& device) noexcept;

    Result<> arm(std::uint32_t limit) override;
    Result<> resize(std::uint32_t wanted) override;

private:
    Result<> map(const mminfo& where);
    int receive(detail::RawReceive* first, detail::RawReceive** refused);

    Ring ring_;
};

class QueuePair final : public native::QueuePair, public Recycled<QueuePair> {
public:
    static Created<provider::QueuePair> make(native::Device& device, const native::FailureCounts& failures,
                                             const QueuePairRequest& wanted);
    QueuePair(native::Device& device, const native::FailureCounts& failures) noexcept;
    ~QueuePair() override { sends_.unmap_with(receives_); }

    Result<> apply(const wire::Change& change) override;
    std::size_t apply_together(std::span<const wire::Change> changes) override;
    Result<QueuePairAttributes> query() override;

private:
    Result<> map(const mminfo& sends, const mminfo* receives);
    int send(detail::RawSend* first, detail::RawSend** refused);
    int receive(detail::RawReceive* first, detail::RawReceive** refused);
    int check(const detail::RawSend& request);
    void flush_late_receives();

    const native::FailureCounts& failures_;
    Ring sends_;
    Ring receives_;
    std::atomic<bool> failed_{false};
    std::atomic<std::uint32_t> datagram_limit_{0};  // The port's MTU when last asked; 0 has it asked again.
    std::uint32_t failures_seen_ = 0;               // Belongs to the receive queue's thread.
};

}  // namespace rdmx::provider::rxe
