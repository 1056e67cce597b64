#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <mutex>
#include <vector>

#include <rdmx/base/result.hpp>

namespace rdmx::compat::ibverbs {

struct QueuePair;

/// The requests that the ibv_wr_* calls have built since ibv_wr_start(). The vectors keep their room between batches.
struct Batch {
    std::mutex building;  ///< Held until ibv_wr_complete() or ibv_wr_abort().
    int failure = 0;      ///< The first mistake, which only ibv_wr_complete() can report.
    ibv_qp_cap capacity{};
    std::vector<ibv_send_wr> requests;
    std::vector<ibv_sge> slices;  ///< Of each request in turn. An inline one's address is an offset in the next.
    std::vector<std::byte> inline_data;
};

/// Gives a new queue pair the ibv_wr_* calls, if the device has all that `send_ops_flags` asks for.
Result<> add_batch(QueuePair& queue_pair, const ibv_qp_init_attr_ex& wanted);

}  // namespace rdmx::compat::ibverbs
