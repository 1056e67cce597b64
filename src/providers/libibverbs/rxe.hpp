#pragma once

#include "providers/libibverbs/objects.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

/// rdma-core's provider for rxe passes the driver's oddities on. This keeps the promises of the provider interface.
namespace rdmx::provider::libibverbs {

class RxeQueuePair final : public QueuePair {
public:
    RxeQueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept;
    Result<> apply(const wire::Change& change) override;
};

}  // namespace rdmx::provider::libibverbs

#endif
