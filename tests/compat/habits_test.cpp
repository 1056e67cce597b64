// What a C program meets under RDMX_FAULTS='habit ...'. These run apart from the others, with three habits.

#include <array>

#include "compat/fixture.hpp"

namespace rdmx::test {
namespace {

class Habits : public Ids {
protected:
    /// Connects with room for two slices, and registers `memory`.
    void connect_with_lists() {
        listen();
        resolve();
        ibv_qp_init_attr wanted = small_queue_pair();
        wanted.cap.max_send_sge = wanted.cap.max_recv_sge = 2;
        must(rdma_create_qp(client, nullptr, &wanted));
        must(rdma_connect(client, nullptr));
        server = expect_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
        give_queue_pair(server);
        must(rdma_accept(server, nullptr));
        expect_event(active, RDMA_CM_EVENT_ESTABLISHED);
        region.reset(must(rdma_reg_read(client, memory.data(), sizeof memory)));
    }

    ibv_sge word(std::size_t index, std::uint32_t size = 8) {
        return {reinterpret_cast<std::uintptr_t>(&memory.at(index)), size, region->lkey};
    }

    std::array<std::uint64_t, 4> memory{0, 0, 5, 6};
    std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region{nullptr, ibv_dereg_mr};
};

TEST_F(Habits, AnEmptySliceTakesTheMessage) {
    connect_with_lists();
    std::array list{word(0, 0), word(1)};
    must(rdma_post_recvv(client, nullptr, list.data(), 2));
    must(rdma_post_send(server, nullptr, &memory[2], 8, nullptr, IBV_SEND_INLINE));
    EXPECT_EQ(next_work(client->recv_cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(memory, (std::array<std::uint64_t, 4>{5, 0, 5, 6}));
}

TEST_F(Habits, AReadFillsOnlyItsFirstSlice) {
    connect_with_lists();
    std::array list{word(0), word(1)};
    must(rdma_post_readv(client, nullptr, list.data(), 2, 0, word(2).addr, region->rkey));
    EXPECT_EQ(next_work(client->send_cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(memory, (std::array<std::uint64_t, 4>{5, 0, 5, 6}));
}

TEST_F(Habits, AServerGrantsOnlyTheOptionsThatItsDeviceTook) {
    listen();
    resolve();
    give_queue_pair(client);
    ibv_ece options{};
    must(ibv_query_ece(client->qp, &options));
    rdma_destroy_qp(client);
    options.options = 0b1110;
    must(rdma_set_local_ece(client, &options));
    rdma_conn_param parameters{};
    parameters.qp_num = 5;
    must(rdma_connect(client, &parameters));
    server = expect_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    give_queue_pair(server);
    must(rdma_accept(server, nullptr));
    expect_event(active, RDMA_CM_EVENT_CONNECT_RESPONSE);
    must(rdma_get_remote_ece(client, &options));
    EXPECT_EQ(options.options, 0b0110U);
}

}  // namespace
}  // namespace rdmx::test
