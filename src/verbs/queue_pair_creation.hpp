#pragma once

#include "verbs/queue_pair_core.hpp"

namespace rdmx {

class CompletionQueue;
class ProtectionDomain;

/// What a queue pair is made from, all on one device.
struct QueuePairParents {
    std::shared_ptr<ProtectionDomainState> domain;
    std::shared_ptr<CompletionQueueState> send;
    std::shared_ptr<CompletionQueueState> receive;
    std::shared_ptr<SharedReceiveQueueState> shared;

    static Result<QueuePairParents> of(std::string_view operation, const ProtectionDomain& domain,
                                       const CompletionQueue& send, const CompletionQueue& receive,
                                       const SharedReceiveQueue* shared);

    [[nodiscard]] provider::QueuePairRequest request(const QueuePairOptions& options = {}) const;
    [[nodiscard]] std::shared_ptr<QueuePairCore> own(const DeviceState::Control& control,
                                                     std::unique_ptr<provider::QueuePair> backing,
                                                     const QueuePairOptions& options = {}) const;
    /// Checks the options, creates the queue pair, and initializes it if they say so.
    [[nodiscard]] Result<std::shared_ptr<QueuePairCore>> create(std::string_view operation,
                                                                QueuePairOptions options) const;
};

}  // namespace rdmx
