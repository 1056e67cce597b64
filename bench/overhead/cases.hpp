#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rdmx/rdmx.hpp>

namespace overhead {

inline constexpr std::size_t batch = 16;

/// One end of the connection, with what each of the two styles keeps at hand.
struct End {
    rdmx::CompletionQueue completions;
    rdmx::QueuePair queue_pair;
    rdmx::MemoryRegion memory;
    rdmx::Slice local;
    rdmx::RemoteBuffer remote;
    std::array<rdmx::WorkRequest, batch> requests;
    std::array<rdmx::Receive, batch> receives;
    std::array<rdmx::Completion, batch> done{};

    ibv_qp* qp = nullptr;
    ibv_cq* cq = nullptr;
    ibv_sge sge{};
    std::array<ibv_sge, batch> sges{};
    std::array<ibv_send_wr, batch> send_wrs{};
    std::array<ibv_recv_wr, batch> recv_wrs{};
    std::array<ibv_wc, batch> wcs{};
};

enum class PeerPart : std::uint8_t { none, receives, sends };

/// Posts requests with ids from `id` upwards, calls let_complete(), and polls once. Returns the sum of the ids that
/// succeeded.
using Round = std::uint64_t (*)(End& end, std::uint64_t id);

struct Case {
    const char* name;
    std::size_t requests;
    PeerPart peer;
    Round direct;
    Round ours;
};

std::span<const Case> cases();

/// Plays the peer's part and waits. It is not counted.
void let_complete();

}  // namespace overhead
