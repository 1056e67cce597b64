#pragma once

#include <rdmx/verbs/queue_pair_pool.hpp>

#include "verbs/queue_pair_impl.hpp"

namespace rdmx {

class CompletionQueue;
class CompletionQueueImpl;
class ProtectionDomain;
class ProtectionDomainImpl;
class SharedReceiveQueueImpl;

/// What a queue pair is made from, all on one device. The queue pair takes these references over.
struct QueuePairParents {
    std::shared_ptr<ProtectionDomainImpl> domain;
    std::shared_ptr<CompletionQueueImpl> send;
    std::shared_ptr<CompletionQueueImpl> receive;
    std::shared_ptr<SharedReceiveQueueImpl> shared;

    static Result<QueuePairParents> of(std::string_view operation, const ProtectionDomain& domain,
                                       const CompletionQueue& send, const CompletionQueue& receive,
                                       const SharedReceiveQueue* shared);

    [[nodiscard]] provider::QueuePairRequest request(const QueuePairOptions& options = {}) const;
    [[nodiscard]] std::shared_ptr<QueuePairImpl> own(const DeviceImpl::ControlLock& control,
                                                     std::unique_ptr<provider::QueuePair> backing,
                                                     const QueuePairOptions& options = {}) &&;
    /// Checks the options, creates the queue pair, and initializes it if they say so.
    [[nodiscard]] Result<std::shared_ptr<QueuePairImpl>> create(std::string_view operation,
                                                                QueuePairOptions options) &&;
};

/// ProtectionDomain::create_queue_pair_pool(), without making any queue pair in advance.
Result<QueuePairPool> create_empty_pool(const ProtectionDomain& domain, const CompletionQueue& send_completions,
                                        const CompletionQueue& receive_completions,
                                        const QueuePairPoolOptions& options);

}  // namespace rdmx
