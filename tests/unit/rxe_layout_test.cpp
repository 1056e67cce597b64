#include <gtest/gtest.h>
#include <linux/version.h>

#include <cstddef>

#include "abi/rxe.hpp"

namespace rdmx::abi::rxe {
namespace {

TEST(RxeLayout, IsThatOfTheKernelsHeader) {
#if LINUX_VERSION_CODE < KERNEL_VERSION(5, 16, 0)
    GTEST_SKIP() << "the kernel's headers describe all of rxe's entries only from Linux 5.16";
#else
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and members.
#define EXPECT_SAME_PLACE(Ours, field, Theirs, member)          \
    EXPECT_EQ(offsetof(Ours, field), offsetof(Theirs, member)); \
    EXPECT_EQ(sizeof(Ours{}.field), sizeof(Theirs{}.member))
// NOLINTEND(bugprone-macro-parentheses)
#define EXPECT_SEND_FIELD(field, member) EXPECT_SAME_PLACE(SendEntry, field, rxe_send_wqe, member)
    EXPECT_SEND_FIELD(id, wr.wr_id);
    EXPECT_SEND_FIELD(opcode, wr.opcode);
    EXPECT_SEND_FIELD(flags, wr.send_flags);
    EXPECT_SEND_FIELD(immediate_or_key, wr.ex.invalidate_rkey);
    EXPECT_SEND_FIELD(remote.memory.address, wr.wr.rdma.remote_addr);
    EXPECT_SEND_FIELD(remote.memory.key, wr.wr.rdma.rkey);
    EXPECT_SEND_FIELD(remote.atomic.address, wr.wr.atomic.remote_addr);
    EXPECT_SEND_FIELD(remote.atomic.compare_or_add, wr.wr.atomic.compare_add);
    EXPECT_SEND_FIELD(remote.atomic.swap, wr.wr.atomic.swap);
    EXPECT_SEND_FIELD(remote.atomic.key, wr.wr.atomic.rkey);
    EXPECT_SEND_FIELD(remote.datagram.queue_pair, wr.wr.ud.remote_qpn);
    EXPECT_SEND_FIELD(remote.datagram.qkey, wr.wr.ud.remote_qkey);
    EXPECT_SEND_FIELD(remote.datagram.address_handle, wr.wr.ud.ah_num);
    EXPECT_SEND_FIELD(remote.bind.address, wr.wr.mw.addr);
    EXPECT_SEND_FIELD(remote.bind.size, wr.wr.mw.length);
    EXPECT_SEND_FIELD(remote.bind.region_key, wr.wr.mw.mr_lkey);
    EXPECT_SEND_FIELD(remote.bind.window_key, wr.wr.mw.mw_rkey);
    EXPECT_SEND_FIELD(remote.bind.new_key, wr.wr.mw.rkey);
    EXPECT_SEND_FIELD(remote.bind.access, wr.wr.mw.access);
    EXPECT_SEND_FIELD(iova, iova);
    EXPECT_SEND_FIELD(transfer.length, dma.length);
    EXPECT_SEND_FIELD(transfer.remaining, dma.resid);
    EXPECT_SEND_FIELD(transfer.slice_count, dma.num_sge);
    EXPECT_SAME_PLACE(ReceiveEntry, id, rxe_recv_wqe, wr_id);
    EXPECT_SAME_PLACE(ReceiveEntry, transfer.length, rxe_recv_wqe, dma.length);
    EXPECT_SAME_PLACE(AddressHandleReply, number, rxe_create_ah_resp, ah_num);
    EXPECT_EQ(sizeof(AddressHandleReply), sizeof(rxe_create_ah_resp));
    // In C++ the empty union that marks where the scatter list begins takes up room, so sizeof cannot tell.
    EXPECT_EQ(sizeof(Transfer), offsetof(rxe_dma_info, reserved) + sizeof(__u32));
    EXPECT_EQ(sizeof(SendEntry), offsetof(rxe_send_wqe, dma) + sizeof(Transfer));
    EXPECT_EQ(sizeof(ReceiveEntry), offsetof(rxe_recv_wqe, dma) + sizeof(Transfer));
#endif
}

}  // namespace
}  // namespace rdmx::abi::rxe
