// The code that is counted. Each round is a call through a pointer, so nothing is hoisted out of a loop. The direct
// code is as lean as it can be: it sets only the fields that are read, and clears nothing.

#include "cases.hpp"

namespace overhead {
namespace {

// NOLINTBEGIN(*-member-init, *-init-variables)
void fill_direct(ibv_send_wr& wr, ibv_sge& sge, const End& end, std::uint64_t id, ibv_wr_opcode opcode) {
    sge = end.sge;
    wr.wr_id = id;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = opcode;
    wr.send_flags = IBV_SEND_SIGNALED;
    if (opcode != IBV_WR_RDMA_WRITE) return;
    wr.wr.rdma.remote_addr = end.remote.address;
    wr.wr.rdma.rkey = end.remote.key;
}

void fill_direct(ibv_recv_wr& wr, ibv_sge& sge, const End& end, std::uint64_t id) {
    sge = end.sge;
    wr.wr_id = id;
    wr.sg_list = &sge;
    wr.num_sge = 1;
}

[[gnu::always_inline]] inline std::uint64_t poll_direct(End& end) {
    let_complete();
    const int count = ibv_poll_cq(end.cq, batch, end.wcs.data());
    if (count < 0) return 0;
    std::uint64_t sum = 0;
    for (const ibv_wc& wc : std::span(end.wcs.data(), static_cast<unsigned>(count))) {
        if (wc.status == IBV_WC_SUCCESS) sum += wc.wr_id;
    }
    return sum;
}

template <ibv_wr_opcode Opcode>
std::uint64_t counted_direct_one(End& end, std::uint64_t id) {
    ibv_sge sge;
    ibv_send_wr wr;
    ibv_send_wr* bad;
    fill_direct(wr, sge, end, id, Opcode);
    wr.next = nullptr;
    if (ibv_post_send(end.qp, &wr, &bad) != 0) return 0;
    return poll_direct(end);
}

template <ibv_wr_opcode Opcode>
std::uint64_t counted_direct_batch(End& end, std::uint64_t id) {
    for (std::size_t i = 0; i < batch; ++i) {
        fill_direct(end.send_wrs[i], end.sges[i], end, id + i, Opcode);
        end.send_wrs[i].next = end.send_wrs.data() + i + 1;
    }
    end.send_wrs.back().next = nullptr;
    ibv_send_wr* bad;
    if (ibv_post_send(end.qp, end.send_wrs.data(), &bad) != 0) return 0;
    return poll_direct(end);
}

std::uint64_t counted_direct_receive(End& end, std::uint64_t id) {
    ibv_sge sge;
    ibv_recv_wr wr;
    ibv_recv_wr* bad;
    fill_direct(wr, sge, end, id);
    wr.next = nullptr;
    if (ibv_post_recv(end.qp, &wr, &bad) != 0) return 0;
    return poll_direct(end);
}

std::uint64_t counted_direct_receives(End& end, std::uint64_t id) {
    for (std::size_t i = 0; i < batch; ++i) {
        fill_direct(end.recv_wrs[i], end.sges[i], end, id + i);
        end.recv_wrs[i].next = end.recv_wrs.data() + i + 1;
    }
    end.recv_wrs.back().next = nullptr;
    ibv_recv_wr* bad;
    if (ibv_post_recv(end.qp, end.recv_wrs.data(), &bad) != 0) return 0;
    return poll_direct(end);
}
// NOLINTEND(*-member-init, *-init-variables)

[[gnu::always_inline]] inline std::uint64_t poll_ours(End& end) {
    let_complete();
    const auto polled = end.completions.poll(end.done);
    if (!polled) return 0;
    std::uint64_t sum = 0;
    for (const rdmx::Completion& completion : *polled) {
        if (completion.ok()) sum += completion.id();
    }
    return sum;
}

std::uint64_t counted_send(End& end, std::uint64_t id) {
    if (!end.queue_pair.post(rdmx::Send{.local = end.local, .id = id})) return 0;
    return poll_ours(end);
}

std::uint64_t counted_write(End& end, std::uint64_t id) {
    if (!end.queue_pair.post(rdmx::Write{.local = end.local, .remote = end.remote, .id = id})) return 0;
    return poll_ours(end);
}

std::uint64_t counted_receive(End& end, std::uint64_t id) {
    if (!end.queue_pair.post(rdmx::Receive{.local = end.local, .id = id})) return 0;
    return poll_ours(end);
}

std::uint64_t counted_sends(End& end, std::uint64_t id) {
    for (std::size_t i = 0; i < batch; ++i) end.requests[i] = rdmx::Send{.local = end.local, .id = id + i};
    if (!end.queue_pair.post(end.requests)) return 0;
    return poll_ours(end);
}

std::uint64_t counted_writes(End& end, std::uint64_t id) {
    for (std::size_t i = 0; i < batch; ++i) {
        end.requests[i] = rdmx::Write{.local = end.local, .remote = end.remote, .id = id + i};
    }
    if (!end.queue_pair.post(end.requests)) return 0;
    return poll_ours(end);
}

std::uint64_t counted_receives(End& end, std::uint64_t id) {
    for (std::size_t i = 0; i < batch; ++i) end.receives[i] = {.local = end.local, .id = id + i};
    if (!end.queue_pair.post(end.receives)) return 0;
    return poll_ours(end);
}

}  // namespace

std::span<const Case> cases() {
    static constexpr std::array all{
        Case{"send", 1, PeerPart::receives, counted_direct_one<IBV_WR_SEND>, counted_send},
        Case{"receive", 1, PeerPart::sends, counted_direct_receive, counted_receive},
        Case{"write", 1, PeerPart::none, counted_direct_one<IBV_WR_RDMA_WRITE>, counted_write},
        Case{"16-sends", batch, PeerPart::receives, counted_direct_batch<IBV_WR_SEND>, counted_sends},
        Case{"16-receives", batch, PeerPart::sends, counted_direct_receives, counted_receives},
        Case{"16-writes", batch, PeerPart::none, counted_direct_batch<IBV_WR_RDMA_WRITE>, counted_writes},
    };
    return all;
}

}  // namespace overhead
