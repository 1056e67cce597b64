#pragma once

#include "providers/libibverbs/objects.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

/// rdma-core's provider for siw checks little, and misreports some outcomes. These keep the promises of the provider
/// interface for it, at no cost to any other device.
namespace rdmx::provider::libibverbs {

class SiwCompletionQueue final : public CompletionQueue {
public:
    using CompletionQueue::CompletionQueue;
    /// The driver never counts a receive as solicited, so a queue armed for those alone would sleep through them.
    Result<> arm(NotifyOn /*what*/) override { return CompletionQueue::arm(NotifyOn::any); }
};

class SiwSharedReceiveQueue final : public SharedReceiveQueue {
public:
    SiwSharedReceiveQueue(const Library& library, ibv_srq* verbs, const ibv_srq_attr& granted) noexcept;
    Result<> arm(std::uint32_t limit) override;
    /// The provider has no query, and the driver would only repeat what it was given.
    Result<std::uint32_t> query_limit() override { return limit_; }

private:
    int receive(detail::RawReceive* first, detail::RawReceive** refused);

    Entry<detail::PostReceive> unchecked_;
    std::uint32_t limit_ = 0;
};

class SiwQueuePair final : public QueuePair {
public:
    SiwQueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept;

    Result<QueuePairAttributes> query() override;

private:
    int send(detail::RawSend* first, detail::RawSend** refused);
    int send_checked(detail::RawSend* first, detail::RawSend** refused);
    int receive(detail::RawReceive* first, detail::RawReceive** refused);

    Entry<detail::PostSend> unchecked_send_;
    Entry<detail::PostReceive> unchecked_receive_;
};

}  // namespace rdmx::provider::libibverbs

#endif
