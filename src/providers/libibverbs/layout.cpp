// Requests and completions go to and from a vendor's provider untranslated, so every field must be where it expects.

#include "providers/libibverbs/library.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <cstddef>

#include <rdmx/verbs/work_request.hpp>

namespace rdmx::provider::libibverbs {
namespace {

using detail::Opcode;
using detail::RawCompletion;
using detail::RawReceive;
using detail::RawSend;
using detail::RawSlice;

template <class Ours, class Theirs>
constexpr bool same_shape = sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs);

template <class Ours, class Theirs>
consteval bool same_value(Ours ours, Theirs theirs) {
    return static_cast<std::uint64_t>(ours) == static_cast<std::uint64_t>(theirs);
}

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression): the arguments are types and members.
#define RDMX_SAME_FIELD(Ours, ours, Theirs, theirs)                   \
    static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                  sizeof(std::declval<Ours>().ours) == sizeof(std::declval<Theirs>().theirs))

static_assert(same_shape<RawSlice, ibv_sge>);
RDMX_SAME_FIELD(RawSlice, address, ibv_sge, addr);
RDMX_SAME_FIELD(RawSlice, size, ibv_sge, length);
RDMX_SAME_FIELD(RawSlice, key, ibv_sge, lkey);

static_assert(same_shape<RawReceive, ibv_recv_wr>);
RDMX_SAME_FIELD(RawReceive, id, ibv_recv_wr, wr_id);
RDMX_SAME_FIELD(RawReceive, next, ibv_recv_wr, next);
RDMX_SAME_FIELD(RawReceive, slices, ibv_recv_wr, sg_list);
RDMX_SAME_FIELD(RawReceive, slice_count, ibv_recv_wr, num_sge);

static_assert(same_shape<RawSend, ibv_send_wr>);
RDMX_SAME_FIELD(RawSend, id, ibv_send_wr, wr_id);
RDMX_SAME_FIELD(RawSend, next, ibv_send_wr, next);
RDMX_SAME_FIELD(RawSend, slices, ibv_send_wr, sg_list);
RDMX_SAME_FIELD(RawSend, slice_count, ibv_send_wr, num_sge);
RDMX_SAME_FIELD(RawSend, opcode, ibv_send_wr, opcode);
RDMX_SAME_FIELD(RawSend, flags, ibv_send_wr, send_flags);
RDMX_SAME_FIELD(RawSend, immediate_or_key, ibv_send_wr, imm_data);
RDMX_SAME_FIELD(RawSend, immediate_or_key, ibv_send_wr, invalidate_rkey);
RDMX_SAME_FIELD(RawSend, remote.memory.address, ibv_send_wr, wr.rdma.remote_addr);
RDMX_SAME_FIELD(RawSend, remote.memory.key, ibv_send_wr, wr.rdma.rkey);
RDMX_SAME_FIELD(RawSend, remote.atomic.address, ibv_send_wr, wr.atomic.remote_addr);
RDMX_SAME_FIELD(RawSend, remote.atomic.compare_or_add, ibv_send_wr, wr.atomic.compare_add);
RDMX_SAME_FIELD(RawSend, remote.atomic.swap, ibv_send_wr, wr.atomic.swap);
RDMX_SAME_FIELD(RawSend, remote.atomic.key, ibv_send_wr, wr.atomic.rkey);
RDMX_SAME_FIELD(RawSend, remote.datagram.address_handle, ibv_send_wr, wr.ud.ah);
RDMX_SAME_FIELD(RawSend, remote.datagram.queue_pair, ibv_send_wr, wr.ud.remote_qpn);
RDMX_SAME_FIELD(RawSend, remote.datagram.qkey, ibv_send_wr, wr.ud.remote_qkey);
RDMX_SAME_FIELD(RawSend, remote_shared_queue, ibv_send_wr, qp_type.xrc.remote_srqn);
RDMX_SAME_FIELD(RawSend, bind.window, ibv_send_wr, bind_mw.mw);
RDMX_SAME_FIELD(RawSend, bind.key, ibv_send_wr, bind_mw.rkey);
RDMX_SAME_FIELD(RawSend, bind.region, ibv_send_wr, bind_mw.bind_info.mr);
RDMX_SAME_FIELD(RawSend, bind.address, ibv_send_wr, bind_mw.bind_info.addr);
RDMX_SAME_FIELD(RawSend, bind.size, ibv_send_wr, bind_mw.bind_info.length);
RDMX_SAME_FIELD(RawSend, bind.access, ibv_send_wr, bind_mw.bind_info.mw_access_flags);

static_assert(same_shape<RawCompletion, ibv_wc> && same_shape<Completion, ibv_wc>);
RDMX_SAME_FIELD(RawCompletion, id, ibv_wc, wr_id);
RDMX_SAME_FIELD(RawCompletion, status, ibv_wc, status);
RDMX_SAME_FIELD(RawCompletion, opcode, ibv_wc, opcode);
RDMX_SAME_FIELD(RawCompletion, vendor_error, ibv_wc, vendor_err);
RDMX_SAME_FIELD(RawCompletion, size, ibv_wc, byte_len);
RDMX_SAME_FIELD(RawCompletion, immediate_or_key, ibv_wc, imm_data);
RDMX_SAME_FIELD(RawCompletion, immediate_or_key, ibv_wc, invalidated_rkey);
RDMX_SAME_FIELD(RawCompletion, queue_pair, ibv_wc, qp_num);
RDMX_SAME_FIELD(RawCompletion, source_queue_pair, ibv_wc, src_qp);
RDMX_SAME_FIELD(RawCompletion, flags, ibv_wc, wc_flags);
RDMX_SAME_FIELD(RawCompletion, pkey_index, ibv_wc, pkey_index);
RDMX_SAME_FIELD(RawCompletion, source_lid, ibv_wc, slid);
RDMX_SAME_FIELD(RawCompletion, service_level, ibv_wc, sl);
RDMX_SAME_FIELD(RawCompletion, path_bits, ibv_wc, dlid_path_bits);

#undef RDMX_SAME_FIELD
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression)

static_assert(same_value(Opcode::write, IBV_WR_RDMA_WRITE));
static_assert(same_value(Opcode::write_with_immediate, IBV_WR_RDMA_WRITE_WITH_IMM));
static_assert(same_value(Opcode::send, IBV_WR_SEND));
static_assert(same_value(Opcode::send_with_immediate, IBV_WR_SEND_WITH_IMM));
static_assert(same_value(Opcode::read, IBV_WR_RDMA_READ));
static_assert(same_value(Opcode::compare_swap, IBV_WR_ATOMIC_CMP_AND_SWP));
static_assert(same_value(Opcode::fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD));
static_assert(same_value(Opcode::invalidate, IBV_WR_LOCAL_INV));
static_assert(same_value(Opcode::bind_window, IBV_WR_BIND_MW));
static_assert(same_value(Opcode::send_with_invalidate, IBV_WR_SEND_WITH_INV));
static_assert(same_value(RawSend::fence, IBV_SEND_FENCE));
static_assert(same_value(RawSend::signalled, IBV_SEND_SIGNALED));
static_assert(same_value(RawSend::solicited, IBV_SEND_SOLICITED));
static_assert(same_value(RawSend::inline_data, IBV_SEND_INLINE));
static_assert(same_value(RawCompletion::with_header, IBV_WC_GRH));
static_assert(same_value(RawCompletion::with_immediate, IBV_WC_WITH_IMM));
static_assert(same_value(RawCompletion::with_invalidate, IBV_WC_WITH_INV));
static_assert(same_value(CompletionKind::invalidate, IBV_WC_LOCAL_INV));
static_assert(same_value(CompletionKind::remote_write, IBV_WC_RECV_RDMA_WITH_IMM));

constexpr bool invalidates(std::uint32_t flags, std::uint32_t source_queue_pair) {
    RawCompletion completion{};
    completion.flags = flags;
    completion.source_queue_pair = source_queue_pair;
    return completion.invalidates();
}
// A good checksum, of a datagram or of a raw packet, is not taken for rxe's invalidation.
static_assert(invalidates(IBV_WC_WITH_INV, 9) && invalidates(IBV_WC_GRH | IBV_WC_IP_CSUM_OK, 0));
static_assert(!invalidates(IBV_WC_GRH | IBV_WC_IP_CSUM_OK, 9) && !invalidates(IBV_WC_IP_CSUM_OK, 0));
static_assert(same_value(CompletionStatus::general_error, IBV_WC_GENERAL_ERR));
static_assert(same_value(AsyncEventKind::gid_changed, IBV_EVENT_GID_CHANGE));
static_assert(same_value(QueuePairType::datagram, IBV_QPT_UD));
static_assert(same_value(QueuePairType::xrc_initiator, IBV_QPT_XRC_SEND));
static_assert(same_value(QueuePairType::xrc_target, IBV_QPT_XRC_RECV));
static_assert(same_value(WindowType::connection, IBV_MW_TYPE_2));
static_assert(same_value(Access::windows, IBV_ACCESS_MW_BIND));
static_assert(same_value(QueuePairState::error, IBV_QPS_ERR));
static_assert(same_value(Access::relaxed_ordering, IBV_ACCESS_RELAXED_ORDERING));

}  // namespace
}  // namespace rdmx::provider::libibverbs

#endif
