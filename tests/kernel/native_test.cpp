// Sharing objects with code that calls libibverbs itself.

#include <infiniband/verbs.h>

#include <memory>

#include "kernel/guest.hpp"

namespace rdmx::test {
namespace {

constexpr ContextOptions through_libibverbs{.verbs = VerbsProvider::libibverbs};

using NativeContext = std::unique_ptr<ibv_context, int (*)(ibv_context*)>;

NativeContext open_natively(std::string_view name) {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr), ibv_free_device_list);
    for (ibv_device** entry = list.get(); entry != nullptr && *entry != nullptr; ++entry) {
        if (name == ibv_get_device_name(*entry)) return {ibv_open_device(*entry), ibv_close_device};
    }
    throw std::runtime_error("libibverbs does not list the device");
}

ibv_qp* create_natively(ibv_pd* domain, ibv_cq* completions) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = completions;
    attributes.recv_cq = completions;
    attributes.cap = {.max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 0};
    attributes.qp_type = IBV_QPT_RC;
    return ibv_create_qp(domain, &attributes);
}

TEST(Native, RequestPostedThroughLibibverbsCompletesThroughTheHandles) {
    Pair pair = Testbed(through_libibverbs).connect();
    Side& client = pair.client;
    ibv_qp* const queue_pair = client.queue_pair.native().value();
    EXPECT_EQ(queue_pair->qp_num, client.queue_pair.number());
    EXPECT_EQ(queue_pair->pd, client.domain.native().value());
    EXPECT_EQ(queue_pair->send_cq, client.completions.native().value());
    EXPECT_EQ(queue_pair->context, client.id.device().value().native().value());

    fill(client.memory.bytes(), 1);
    pair.server.queue_pair.post(Receive{.local = pair.server.memory.slice()}).value();
    ibv_sge slice{.addr = client.memory.remote().address, .length = 100, .lkey = client.memory.native().value()->lkey};
    ibv_send_wr request{};
    request.wr_id = 6;
    request.sg_list = &slice;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_send(queue_pair, &request, &refused), 0);
    EXPECT_EQ(next_success(client.completions).id(), 6U);
    EXPECT_EQ(next_success(pair.server.completions).size(), 100U);
    EXPECT_TRUE(holds_pattern(pair.server.memory.bytes().first(100), 1));
}

TEST(Native, AdoptedObjectsConnectToAPeerOfAnyProvider) {
    const Testbed peer;
    Service service = peer.listen();
    const NativeContext native = open_natively(peer.device.info().name);
    Bytes buffer(200);
    {
        const Context context = Context::open().value();
        const Device device = context.adopt(native.get()).value();
        EXPECT_EQ(device.provider(), VerbsProvider::libibverbs);
        EXPECT_TRUE(fails(context.adopt(native.get()), Errc::busy));

        ibv_pd* const domain = ibv_alloc_pd(native.get());
        ibv_cq* const completions = ibv_create_cq(native.get(), 16, nullptr, nullptr, 0);
        Side client;
        client.domain = device.adopt(domain).value();
        client.completions = device.adopt(completions).value();
        client.scratch =
            client.domain.adopt(ibv_reg_mr(domain, buffer.data(), buffer.size(), IBV_ACCESS_LOCAL_WRITE)).value();
        client.queue_pair =
            client.domain.adopt(create_natively(domain, completions), client.completions, client.completions).value();
        EXPECT_GE(client.queue_pair.capacity().send_depth, 8U);
        EXPECT_TRUE(fails(client.completions.arm(), Errc::invalid_state, {"adopted"}));

        client.channel = cm::EventChannel::create(context).value();
        client.id = client.channel.create_id().value();
        resolve(client.channel, client.id, service.address);
        EXPECT_TRUE(client.id.device().value() == device);
        client.id.connect(client.queue_pair).value();
        Pair pair = peer.establish(std::move(client), service);
        EXPECT_TRUE(works(pair));
    }
    // The context was only borrowed.
    ibv_port_attr port{};
    EXPECT_EQ(ibv_query_port(native.get(), 1, &port), 0);
}

TEST(Native, AdoptedSharedReceiveQueueFeedsAConnection) {
    const Testbed bed(through_libibverbs);
    Service service = bed.listen();
    Side client = bed.client_of(service.address);
    ibv_srq_init_attr attributes{.srq_context = nullptr, .attr = {.max_wr = 8, .max_sge = 1, .srq_limit = 0}};
    ibv_srq* const native = ibv_create_srq(client.domain.native().value(), &attributes);
    if (bed.iwarp()) {
        EXPECT_TRUE(fails(client.domain.adopt(native), Errc::not_supported, {"ibv_query_srq"}));
        EXPECT_EQ(ibv_destroy_srq(native), 0);
        GTEST_SKIP() << "rdma-core's provider for siw cannot tell a queue's size";
    }
    SharedReceiveQueue shared = client.domain.adopt(native).value();
    client.queue_pair = client.domain.create_queue_pair(client.completions, {.shared_receive_queue = &shared}).value();
    shared.post(Receive{client.memory.slice(), 4}).value();
    client.id.connect(client.queue_pair).value();
    Pair pair = bed.establish(std::move(client), service);
    pair.server.complete(Send{.local = pair.server.memory.slice(0, 8)});
    EXPECT_EQ(next_success(pair.client.completions).id(), 4U);
}

TEST(Native, ObjectOfOtherParentsIsRefusedAndStaysTheCallers) {
    const Testbed bed(through_libibverbs);
    const NativeContext foreign = open_natively(bed.device.info().name);
    ibv_pd* const domain = ibv_alloc_pd(foreign.get());
    EXPECT_TRUE(fails(bed.device.adopt(domain), Errc::invalid_argument));
    EXPECT_EQ(ibv_dealloc_pd(domain), 0);

    Queues one(bed.device);
    const Queues other(bed.device);
    ibv_qp* const queue_pair = create_natively(one.domain.native().value(), one.completions.native().value());
    EXPECT_TRUE(fails(other.domain.adopt(queue_pair, one.completions, one.completions), Errc::invalid_argument));
    EXPECT_TRUE(fails(one.domain.adopt(queue_pair, other.completions, other.completions), Errc::invalid_argument));

    // Only the kernel knows of this child.
    one.queue_pair = {};
    EXPECT_TRUE(fails(one.completions.destroy(), Errc::busy));
    EXPECT_EQ(ibv_destroy_qp(queue_pair), 0);
    EXPECT_TRUE(succeeds(one.completions.destroy()));
}

using NativeRemoval = SpareDeviceTest;

TEST_F(NativeRemoval, ExposedObjectsLiveUntilTheirHandlesAreDestroyed) {
    {
        const Testbed bed(spare_address, through_libibverbs);
        Pair pair = bed.connect();
        ibv_cq* const completions = pair.client.completions.native().value();
        start_deletion();
        EXPECT_TRUE(fails(close_reason(pair.client.channel), Errc::device_removed));
        ibv_wc completion{};
        EXPECT_GE(ibv_poll_cq(completions, 1, &completion), 0);
    }
    EXPECT_TRUE(deletion_finishes());
}

}  // namespace
}  // namespace rdmx::test
