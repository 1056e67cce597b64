#include "compat/ibverbs/batch.hpp"

#include <cstring>
#include <span>

#include "compat/ibverbs/objects.hpp"
#include "compat/ibverbs/posting.hpp"
#include "embedded/node.hpp"

namespace rdmx::compat::ibverbs {
namespace {

/// Runs a step of building, which returns 0 or an errno, unless an earlier one has failed.
template <class Step>
void build(ibv_qp_ex* qp, Step step) {
    Batch& batch = *own(qp).batch;
    try {
        if (batch.failure == 0) batch.failure = step(batch);
    } catch (const std::bad_alloc&) {
        batch.failure = ENOMEM;
    }
}

template <class Fill>
void begin_request(ibv_qp_ex* qp, ibv_wr_opcode opcode, Fill fill) {
    build(qp, [&](Batch& batch) {
        if (batch.requests.size() == batch.capacity.max_send_wr) return ENOMEM;
        ibv_send_wr& request = batch.requests.emplace_back();
        request.wr_id = qp->wr_id;
        request.opcode = opcode;
        // Here the setter decides what is inline.
        request.send_flags = qp->wr_flags & ~unsigned{IBV_SEND_INLINE};
        fill(request);
        return 0;
    });
}

template <class Change>
void amend_request(ibv_qp_ex* qp, Change change) {
    build(qp, [&](Batch& batch) { return batch.requests.empty() ? EINVAL : change(batch, batch.requests.back()); });
}

void begin_send(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t immediate_or_key) {
    begin_request(qp, opcode, [&](ibv_send_wr& request) { request.imm_data = immediate_or_key; });
}

void begin_remote(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t key, std::uint64_t address, __be32 immediate) {
    begin_request(qp, opcode, [&](ibv_send_wr& request) {
        request.wr.rdma = {address, key};
        request.imm_data = immediate;
    });
}

void begin_atomic(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t key, std::uint64_t address,
                  std::uint64_t compare_or_add, std::uint64_t swap) {
    begin_request(qp, opcode, [&](ibv_send_wr& request) { request.wr.atomic = {address, compare_or_add, swap, key}; });
}

void set_slices(ibv_qp_ex* qp, std::size_t count, const ibv_sge* slices) {
    amend_request(qp, [&](Batch& batch, ibv_send_wr& request) {
        if (request.num_sge != 0 || count > batch.capacity.max_send_sge) return EINVAL;
        batch.slices.insert(batch.slices.end(), slices, slices + count);
        request.num_sge = static_cast<int>(count);
        return 0;
    });
}

void set_inline_data(ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* buffers) {
    amend_request(qp, [&](Batch& batch, ibv_send_wr& request) {
        if (request.num_sge != 0) return EINVAL;
        ibv_sge whole{.addr = batch.inline_data.size(), .length = 0, .lkey = 0};
        for (const ibv_data_buf& buffer : std::span(buffers, count)) {
            if (buffer.length > batch.capacity.max_inline_data - whole.length) return EINVAL;
            const auto* bytes = static_cast<const std::byte*>(buffer.addr);
            batch.inline_data.insert(batch.inline_data.end(), bytes, bytes + buffer.length);
            whole.length += static_cast<std::uint32_t>(buffer.length);
        }
        if (whole.length == 0) return 0;
        batch.slices.push_back(whole);
        request.num_sge = 1;
        request.send_flags |= IBV_SEND_INLINE;
        return 0;
    });
}

void start_batch(ibv_qp_ex* qp) {
    Batch& batch = *own(qp).batch;
    if (!own(qp).session->inherited()) batch.building.lock();
    batch.failure = own(qp).session->usable() ? 0 : EBADF;
    batch.requests.clear();
    batch.slices.clear();
    batch.inline_data.clear();
}

void end_batch(ibv_qp_ex* qp) {
    if (!own(qp).session->inherited()) own(qp).batch->building.unlock();
}

int complete_batch(ibv_qp_ex* qp) {
    build(qp, [qp](Batch& batch) {
        if (batch.requests.empty()) return 0;
        ibv_sge* slices = batch.slices.data();
        for (ibv_send_wr& request : batch.requests) {
            request.next = &request + 1;
            request.sg_list = slices;
            if ((request.send_flags & IBV_SEND_INLINE) != 0) {
                slices->addr += reinterpret_cast<std::uintptr_t>(batch.inline_data.data());
            }
            slices += request.num_sge;
        }
        batch.requests.back().next = nullptr;
        return own(qp).session->node().post_all_or_none(*own(qp).device,
                                                        reinterpret_cast<detail::RawSend*>(batch.requests.data()));
    });
    const int failure = own(qp).batch->failure;
    end_batch(qp);
    return failure;
}

void write_atomically(ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, const void* word) {
    begin_request(qp, IBV_WR_RDMA_WRITE, [&](ibv_send_wr& request) {
        std::memcpy(&request.opcode, &embedded::atomic_write, sizeof request.opcode);
        request.wr.rdma = {address, key};
    });
    const ibv_data_buf buffer{const_cast<void*>(word), sizeof(std::uint64_t)};
    set_inline_data(qp, 1, &buffer);
}

std::uint64_t operations_of(ibv_qp_type type, Transport transport) noexcept {
    constexpr std::uint64_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    constexpr std::uint64_t unreliable = sends | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                         IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
    constexpr std::uint64_t reliable = unreliable | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_SEND_WITH_INV;
    constexpr std::uint64_t not_on_iwarp = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                           IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    if (transport == Transport::iwarp) return reliable & ~not_on_iwarp;
    if (type == IBV_QPT_UD) return sends;
    constexpr std::uint64_t with_atomic_write = 1U << 12U;
    return type == IBV_QPT_UC ? unreliable : reliable | with_atomic_write;
}

void add_builders(ibv_qp_ex& table) noexcept {
    table.wr_send = [](ibv_qp_ex* qp) { begin_send(qp, IBV_WR_SEND, 0); };
    table.wr_send_imm = [](ibv_qp_ex* qp, __be32 value) { begin_send(qp, IBV_WR_SEND_WITH_IMM, value); };
    table.wr_send_inv = [](ibv_qp_ex* qp, std::uint32_t key) { begin_send(qp, IBV_WR_SEND_WITH_INV, key); };
    table.wr_local_inv = [](ibv_qp_ex* qp, std::uint32_t key) { begin_send(qp, IBV_WR_LOCAL_INV, key); };
    table.wr_rdma_read = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address) {
        begin_remote(qp, IBV_WR_RDMA_READ, key, address, 0);
    };
    table.wr_rdma_write = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address) {
        begin_remote(qp, IBV_WR_RDMA_WRITE, key, address, 0);
    };
    table.wr_rdma_write_imm = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, __be32 value) {
        begin_remote(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, address, value);
    };
    table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, std::uint64_t compare,
                                 std::uint64_t swap) {
        begin_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, key, address, compare, swap);
    };
    table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, std::uint64_t add) {
        begin_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, key, address, add, 0);
    };
    table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info* part) {
        begin_request(qp, IBV_WR_BIND_MW,
                      [&](ibv_send_wr& request) { describe_binding(request, *window, key, *part); });
    };
}

void add_setters(ibv_qp_ex& table) noexcept {
    table.wr_set_sge_list = set_slices;
    table.wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, std::uint32_t size) {
        const ibv_sge slice{address, size, key};
        set_slices(qp, 1, &slice);
    };
    table.wr_set_inline_data_list = set_inline_data;
    table.wr_set_inline_data = [](ibv_qp_ex* qp, void* start, std::size_t size) {
        const ibv_data_buf buffer{start, size};
        set_inline_data(qp, 1, &buffer);
    };
    table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* handle, std::uint32_t number, std::uint32_t qkey) {
        amend_request(qp, [&](Batch& /*batch*/, ibv_send_wr& request) {
            request.wr.ud = {number_of(handle), number, qkey};
            return qp->qp_base.qp_type == IBV_QPT_UD ? 0 : EINVAL;
        });
    };
    table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, std::uint32_t number) {
        amend_request(qp, [&](Batch& /*batch*/, ibv_send_wr& request) {
            request.qp_type.xrc.remote_srqn = number;
            return 0;
        });
    };
}

}  // namespace

Result<> add_batch(QueuePair& queue_pair, const ibv_qp_init_attr_ex& wanted) {
    if (const std::uint64_t lacking =
            wanted.send_ops_flags & ~operations_of(wanted.qp_type, queue_pair.session->device().transport);
        lacking != 0) {
        return refusal(EOPNOTSUPP, concat("this type of queue pair does not have send_ops_flags ", hex(lacking)));
    }
    queue_pair.batch = std::make_unique<Batch>();
    queue_pair.batch->capacity = wanted.cap;
    queue_pair.wr_start = start_batch;
    queue_pair.wr_complete = complete_batch;
    queue_pair.wr_abort = end_batch;
    // `wr_atomic_write`, which older headers lack.
    const auto builder = &write_atomically;
    std::memcpy(reinterpret_cast<std::byte*>(&queue_pair.qp_base) + offsetof(ibv_qp_ex, wr_abort) + sizeof builder,
                &builder, sizeof builder);
    add_builders(queue_pair);
    add_setters(queue_pair);
    return {};
}

}  // namespace rdmx::compat::ibverbs
