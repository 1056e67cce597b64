// libibverbs on the embedded device: what the stock programs leave untried.

#include <dlfcn.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <map>
#include <numeric>

#include "compat/fixture.hpp"

namespace rdmx::test {
namespace {

constexpr int any_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
constexpr std::uint64_t all_operations = (IBV_QP_EX_WITH_SEND_WITH_INV << 1U) - 1;

/// One queue pair that is connected to itself.
class Verbs : public ::testing::Test {
protected:
    static ibv_context* open_only_device() {
        const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(must(ibv_get_device_list(nullptr)),
                                                                        ibv_free_device_list);
        return must(ibv_open_device(*list));
    }

    Verbs() {
        ibv_cq_init_attr_ex wanted{16, this, channel, 0, IBV_WC_STANDARD_FLAGS, 0, 0, nullptr};
        extended = must(ibv_create_cq_ex(context, &wanted));
        queue = ibv_cq_ex_to_cq(extended);
    }
    ~Verbs() override {
        if (qp != nullptr) must(ibv_destroy_qp(qp));
        EXPECT_EQ(ibv_dereg_mr(region) | ibv_destroy_cq(queue), 0);
        EXPECT_EQ(ibv_destroy_comp_channel(channel) | ibv_dealloc_pd(domain), 0);
        ibv_close_device(context);
    }

    ibv_qp_init_attr_ex description(ibv_srq* shared = nullptr) {
        ibv_qp_init_attr_ex wanted{};
        wanted.send_cq = wanted.recv_cq = queue;
        wanted.srq = shared;
        wanted.cap = {4, 4, 2, 2, 32};
        wanted.qp_type = IBV_QPT_RC;
        wanted.sq_sig_all = 1;
        wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        wanted.pd = domain;
        wanted.send_ops_flags = all_operations;
        return wanted;
    }

    void connect_to_itself(ibv_srq* shared = nullptr) {
        ibv_qp_init_attr_ex wanted = description(shared);
        qp = must(ibv_create_qp_ex(context, &wanted));
        builder = must(ibv_qp_to_qp_ex(qp));
        ibv_qp_attr change{};
        change.qp_access_flags = any_access & ~IBV_ACCESS_MW_BIND;
        change.port_num = change.ah_attr.port_num = change.ah_attr.is_global = 1;
        must(ibv_query_gid(context, 1, 0, &change.ah_attr.grh.dgid));
        change.path_mtu = IBV_MTU_1024;
        change.dest_qp_num = qp->qp_num;
        change.max_rd_atomic = change.max_dest_rd_atomic = 2;
        for (const auto& [state, mask] :
             {std::pair(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
              std::pair(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
              std::pair(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                         IBV_QP_MAX_QP_RD_ATOMIC)}) {
            change.qp_state = state;
            must(ibv_modify_qp(qp, &change, mask | IBV_QP_STATE));
        }
    }

    std::uint64_t address_of(std::size_t word) { return reinterpret_cast<std::uintptr_t>(&words[word]); }

    void add_write(std::uint64_t value, std::uint32_t key, std::uint64_t address) {
        ibv_wr_rdma_write(builder, key, address);
        ibv_wr_set_inline_data(builder, &value, sizeof value);
    }
    ibv_wc_status write(std::uint64_t value, std::uint32_t key, std::uint64_t address) {
        ibv_wr_start(builder);
        add_write(value, key, address);
        must(ibv_wr_complete(builder));
        return next_work(queue).status;
    }

    alignas(4096) std::array<std::uint64_t, 8> words{};
    ibv_context* context = open_only_device();
    ibv_pd* domain = must(ibv_alloc_pd(context));
    ibv_mr* region = must(ibv_reg_mr(domain, words.data(), sizeof words, any_access));
    ibv_comp_channel* channel = must(ibv_create_comp_channel(context));
    ibv_cq_ex* extended = nullptr;
    ibv_cq* queue = nullptr;
    ibv_qp* qp = nullptr;
    ibv_qp_ex* builder = nullptr;
};

TEST_F(Verbs, QueriesAgreeAndHaveBounds) {
    ibv_device_attr_ex device{};
    must(ibv_query_device_ex(context, nullptr, &device));
    EXPECT_EQ(device.orig_attr.node_guid, ibv_get_device_guid(context->device));
    EXPECT_EQ(device.phys_port_cnt_ex, 1U);
    ibv_port_attr port{};
    EXPECT_EQ(ibv_query_port(context, 2, &port), EINVAL);
    must(ibv_query_port(context, 1, &port));
    EXPECT_EQ(std::tuple(port.state, port.link_layer, port.active_mtu),
              std::tuple(IBV_PORT_ACTIVE, IBV_LINK_LAYER_ETHERNET, IBV_MTU_4096));

    std::array<ibv_gid_entry, 256> table{};
    ASSERT_GE(ibv_query_gid_table(context, table.data(), table.size(), 0), 2);
    EXPECT_EQ(ibv_query_gid_table(context, table.data(), 1, 0), -EINVAL);
    ibv_gid_entry entry{};
    must(ibv_query_gid_ex(context, 1, 1, &entry, 0));
    EXPECT_EQ(std::memcmp(entry.gid.raw, &in6addr_loopback, 16), 0);
    EXPECT_EQ(std::memcmp(table[1].gid.raw, entry.gid.raw, 16), 0);
    EXPECT_EQ(ibv_query_gid_ex(context, 1, 255, &entry, 0), ENODATA);
    EXPECT_EQ(ibv_query_gid_ex(context, 257, 0, &entry, 0), EINVAL);
    EXPECT_EQ(failure(ibv_query_gid(context, 1, port.gid_tbl_len, &entry.gid)), EINVAL);
    EXPECT_EQ(ibv_get_pkey_index(context, 1, 0xffff), 0);
    EXPECT_EQ(failure(ibv_get_pkey_index(context, 1, 1)), ENOENT);
    __be16 pkey = 0;
    EXPECT_EQ(failure(ibv_query_pkey(context, 1, -1, &pkey)), EINVAL);
}

TEST_F(Verbs, QueuePairReportsWhatItWasGiven) {
    connect_to_itself();
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    must(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial));
    EXPECT_EQ(std::tuple(qp->state, attributes.qp_state, attributes.path_mtu, attributes.dest_qp_num),
              std::tuple(IBV_QPS_RTS, IBV_QPS_RTS, IBV_MTU_1024, qp->qp_num));
    EXPECT_EQ(std::tuple(initial.send_cq, initial.sq_sig_all, initial.cap.max_inline_data), std::tuple(queue, 1, 32U));
    attributes.qp_state = IBV_QPS_INIT;
    EXPECT_EQ(ibv_modify_qp(qp, &attributes, IBV_QP_STATE), EINVAL);
    EXPECT_EQ(qp->state, IBV_QPS_RTS);
    ASSERT_EQ(ibv_destroy_cq(queue), EBUSY);
    ASSERT_EQ(ibv_dealloc_pd(domain), EBUSY);
    ASSERT_EQ(ibv_destroy_comp_channel(channel), EBUSY);
}

TEST_F(Verbs, WhatTheDeviceLacksIsRefused) {
    ibv_qp_init_attr_ex wanted = description();
    wanted.send_ops_flags |= IBV_QP_EX_WITH_TSO;
    EXPECT_EQ(failure(ibv_create_qp_ex(context, &wanted)), EOPNOTSUPP);
    wanted = description();
    wanted.qp_type = IBV_QPT_UD;
    EXPECT_EQ(failure(ibv_create_qp_ex(context, &wanted)), EOPNOTSUPP);
    wanted = description();
    wanted.recv_cq = nullptr;
    EXPECT_EQ(failure(ibv_create_qp_ex(context, &wanted)), EINVAL);
    ibv_cq_init_attr_ex timed{4, nullptr, nullptr, 0, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0, 0, nullptr};
    EXPECT_EQ(failure(ibv_create_cq_ex(context, &timed)), EOPNOTSUPP);
    EXPECT_EQ(failure(ibv_create_cq(context, -1, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(failure(ibv_reg_mr(domain, nullptr, 8, 0)), EFAULT);
}

TEST_F(Verbs, BuiltRequestsCompleteInTheExtendedQueue) {
    connect_to_itself();
    words[1] = 10;
    ibv_sge into{address_of(0), 8, region->lkey};
    ibv_recv_wr receive{9, nullptr, &into, 1};
    must(ibv_post_recv(qp, &receive, nullptr));
    ibv_wr_start(builder);
    builder->wr_id = 1;
    ibv_wr_send_imm(builder, htonl(77));
    std::array<std::uint32_t, 2> halves{0x11111111, 0x11111111};
    const std::array<ibv_data_buf, 2> parts{{{halves.data(), 4}, {&halves[1], 4}}};
    ibv_wr_set_inline_data_list(builder, parts.size(), parts.data());
    halves = {};
    builder->wr_id = 2;
    ibv_wr_atomic_fetch_add(builder, region->rkey, address_of(1), 5);
    ibv_wr_set_sge(builder, region->lkey, address_of(2), 8);
    builder->wr_id = 3;
    ibv_wr_atomic_cmp_swp(builder, region->rkey, address_of(1), 15, 20);
    ibv_wr_set_sge(builder, region->lkey, address_of(3), 8);
    builder->wr_id = 4;
    builder->wr_flags = IBV_SEND_FENCE;
    ibv_wr_rdma_read(builder, region->rkey, address_of(0));
    const std::array<ibv_sge, 2> scattered{{{address_of(4), 8, region->lkey}, {address_of(6), 8, region->lkey}}};
    ibv_wr_set_sge_list(builder, scattered.size(), scattered.data());
    must(ibv_wr_complete(builder));

    std::map<std::uint64_t, ibv_wc_opcode> done;
    ASSERT_TRUE(eventually([&] {
        ibv_poll_cq_attr none{};
        if (ibv_start_poll(extended, &none) == ENOENT) return false;
        do {
            EXPECT_EQ(std::pair(extended->status, ibv_wc_read_qp_num(extended)), std::pair(IBV_WC_SUCCESS, qp->qp_num));
            done[extended->wr_id] = ibv_wc_read_opcode(extended);
            if (extended->wr_id != 9) continue;
            EXPECT_EQ(std::pair(ibv_wc_read_byte_len(extended), ibv_wc_read_imm_data(extended)),
                      std::pair(8U, htonl(77)));
        } while (ibv_next_poll(extended) == 0);
        ibv_end_poll(extended);
        return done.size() == 5;
    }));
    EXPECT_EQ(
        done,
        (decltype(done){
            {1, IBV_WC_SEND}, {2, IBV_WC_FETCH_ADD}, {3, IBV_WC_COMP_SWAP}, {4, IBV_WC_RDMA_READ}, {9, IBV_WC_RECV}}));
    EXPECT_EQ(words, (decltype(words){0x1111111111111111, 20, 10, 15, 0x1111111111111111, 0, 20, 0}));
}

TEST_F(Verbs, BatchIsPostedWholeOrNotAtAll) {
    connect_to_itself();
    const auto build = [&](std::size_t first, std::size_t count) {
        ibv_wr_start(builder);
        for (std::size_t word = first; word < first + count; ++word) add_write(1, region->rkey, address_of(word));
    };
    build(0, 2);
    must(ibv_wr_complete(builder));
    build(2, 3);
    EXPECT_EQ(ibv_wr_complete(builder), ENOMEM);
    build(2, 1);
    ibv_wr_abort(builder);
    build(2, 1);
    ibv_wr_send(builder);
    ibv_wr_set_inline_data(builder, words.data(), 33);
    EXPECT_EQ(ibv_wr_complete(builder), EINVAL);
    build(6, 2);
    must(ibv_wr_complete(builder));
    for (int count = 0; count < 4; ++count) EXPECT_EQ(next_work(queue).status, IBV_WC_SUCCESS);
    EXPECT_EQ(words, (decltype(words){1, 1, 0, 0, 0, 0, 1, 1}));
}

TEST_F(Verbs, ChainStopsAtTheRequestThatIsRefused) {
    connect_to_itself();
    ibv_send_wr second{};
    second.opcode = IBV_WR_BIND_MW;
    ibv_send_wr first{};
    first.wr_id = 1;
    first.next = &second;
    ibv_send_wr* refused = nullptr;
    EXPECT_EQ(ibv_post_send(qp, &first, &refused), EINVAL);
    EXPECT_EQ(refused, &second);
    second.opcode = IBV_WR_TSO;
    refused = nullptr;
    EXPECT_EQ(ibv_post_send(qp, &first, &refused), EINVAL);
    EXPECT_EQ(refused, &second);
    EXPECT_EQ(next_work(queue).wr_id + next_work(queue).wr_id, 2U);
}

TEST_F(Verbs, DestroyedQueuePairTakesOnlyItsOwnCompletionsAlong) {
    connect_to_itself();
    ibv_qp* doomed = qp;
    connect_to_itself();
    ibv_send_wr request{};
    for (ibv_qp* each : {doomed, qp, doomed, qp}) {
        ++request.wr_id;
        must(ibv_post_send(each, &request, nullptr));
    }
    must(ibv_destroy_qp(doomed));
    EXPECT_EQ(next_work(queue).wr_id, 2U);
    EXPECT_EQ(next_work(queue).wr_id, 4U);
}

TEST_F(Verbs, WindowsOfBothTypesOpenAndClose) {
    connect_to_itself();
    ibv_mw* of_domain = must(ibv_alloc_mw(domain, IBV_MW_TYPE_1));
    ibv_mw_bind binding{0, 0, {region, address_of(1), 8, IBV_ACCESS_REMOTE_WRITE}};
    must(ibv_bind_mw(qp, of_domain, &binding));
    EXPECT_EQ(next_work(queue).opcode, IBV_WC_BIND_MW);
    EXPECT_EQ(write(5, of_domain->rkey, address_of(1)), IBV_WC_SUCCESS);

    ibv_mw* of_connection = must(ibv_alloc_mw(domain, IBV_MW_TYPE_2));
    const std::uint32_t key = ibv_inc_rkey(of_connection->rkey);
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {of_connection, key, {region, address_of(2), 8, IBV_ACCESS_REMOTE_WRITE}};
    must(ibv_post_send(qp, &request, nullptr));
    EXPECT_EQ(next_work(queue).status, IBV_WC_SUCCESS);
    EXPECT_EQ(write(6, key, address_of(2)), IBV_WC_SUCCESS);
    ibv_wr_start(builder);
    ibv_wr_local_inv(builder, key);
    must(ibv_wr_complete(builder));
    EXPECT_EQ(next_work(queue).status, IBV_WC_SUCCESS);
    EXPECT_NE(write(7, key, address_of(2)), IBV_WC_SUCCESS);
    EXPECT_EQ(words, (decltype(words){0, 5, 6}));
    EXPECT_EQ(ibv_dealloc_mw(of_domain) | ibv_dealloc_mw(of_connection), 0);
}

TEST_F(Verbs, WindowOfAConnectionTakesOnlyTheLowByteOfItsKeyAndCanBeZeroBased) {
    connect_to_itself();
    ibv_mw* window = must(ibv_alloc_mw(domain, IBV_MW_TYPE_2));
    ibv_mw* empty = must(ibv_alloc_mw(domain, IBV_MW_TYPE_2));
    const std::uint32_t first = window->rkey;
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {window, 1024 + 17, {region, address_of(2), 16, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED}};
    must(ibv_post_send(qp, &request, nullptr));
    EXPECT_EQ(next_work(queue).status, IBV_WC_SUCCESS);
    EXPECT_EQ(window->rkey, (first & ~0xFFU) | 17);
    EXPECT_EQ(write(6, window->rkey, 8), IBV_WC_SUCCESS);
    EXPECT_EQ(words[3], 6U);
    request.bind_mw = {empty, 1, {region, address_of(0), 0, IBV_ACCESS_REMOTE_WRITE}};
    must(ibv_post_send(qp, &request, nullptr));
    EXPECT_EQ(next_work(queue).status, IBV_WC_MW_BIND_ERR);
    EXPECT_EQ(ibv_dealloc_mw(window) | ibv_dealloc_mw(empty), 0);
}

TEST_F(Verbs, ZeroBasedRegionIsAddressedByOffset) {
    connect_to_itself();
    ibv_mr* by_flag = must(ibv_reg_mr(domain, &words[1], 16, any_access | IBV_ACCESS_ZERO_BASED));
    ibv_mr* by_address = must(ibv_reg_mr_iova(domain, &words[4], 8, 0, any_access));
    EXPECT_EQ(write(1, by_flag->rkey, 8), IBV_WC_SUCCESS);
    EXPECT_EQ(write(2, by_address->rkey, 0), IBV_WC_SUCCESS);
    EXPECT_NE(write(3, by_flag->rkey, address_of(1)), IBV_WC_SUCCESS);
    EXPECT_EQ(words, (decltype(words){0, 0, 1, 0, 2}));
    EXPECT_EQ(ibv_dereg_mr(by_flag) | ibv_dereg_mr(by_address), 0);
}

TEST_F(Verbs, OnDemandRegionFollowsTheMappings) {
    connect_to_itself();
    ibv_mr* all = must(ibv_reg_mr(domain, nullptr, SIZE_MAX, any_access | IBV_ACCESS_ON_DEMAND));
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_sge slice{reinterpret_cast<std::uintptr_t>(page), 8, all->lkey};
    EXPECT_EQ(ibv_advise_mr(domain, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &slice, 1), 0);
    EXPECT_EQ(write(7, all->rkey, slice.addr), IBV_WC_SUCCESS);
    EXPECT_EQ(*static_cast<std::uint64_t*>(page), 7U);
    must(munmap(page, 4096));
    EXPECT_EQ(ibv_advise_mr(domain, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &slice, 1), EFAULT);
    EXPECT_EQ(ibv_advise_mr(domain, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, 0, &slice, 1), 0);
    EXPECT_EQ(ibv_advise_mr(domain, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, 2, &slice, 1), EINVAL);
    EXPECT_EQ(ibv_rereg_mr(all, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, any_access | IBV_ACCESS_ON_DEMAND), 0);
    EXPECT_EQ(write(9, all->rkey, address_of(0)), IBV_WC_SUCCESS);
    EXPECT_NE(write(8, all->rkey, slice.addr), IBV_WC_SUCCESS);
    EXPECT_EQ(ibv_dereg_mr(all), 0);
}

TEST_F(Verbs, OnDemandReceiveTouchesOnlyTheBytesThatArrive) {
    connect_to_itself();
    auto* pages = static_cast<char*>(mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ibv_mr* sparse = must(ibv_reg_mr(domain, pages, 8192, any_access | IBV_ACCESS_ON_DEMAND));
    must(munmap(pages + 4096, 4096));
    ibv_sge slice{reinterpret_cast<std::uintptr_t>(pages), 8192, sparse->lkey};
    ibv_recv_wr receive{0, nullptr, &slice, 1};
    ibv_recv_wr* refused = nullptr;
    must(ibv_post_recv(qp, &receive, &refused));
    char letter = 'x';
    ibv_wr_start(builder);
    ibv_wr_send(builder);
    ibv_wr_set_inline_data(builder, &letter, 1);
    must(ibv_wr_complete(builder));
    EXPECT_EQ(next_work(queue).status, IBV_WC_SUCCESS);
    EXPECT_EQ(next_work(queue).status, IBV_WC_SUCCESS);
    EXPECT_EQ(pages[0], 'x');
    EXPECT_EQ(ibv_dereg_mr(sparse) | munmap(pages, 4096), 0);
}

TEST_F(Verbs, ParentDomainSharesItsProtectionAndKeepsItsParts) {
    connect_to_itself();
    ibv_td_init_attr none{};
    ibv_parent_domain_init_attr parts{};
    parts.pd = domain;
    parts.td = must(ibv_alloc_td(context, &none));
    ibv_pd* parent = must(ibv_alloc_parent_domain(context, &parts));
    ibv_mr* through_parent = must(ibv_reg_mr(parent, words.data(), 8, any_access));
    EXPECT_EQ(write(4, through_parent->rkey, address_of(0)), IBV_WC_SUCCESS);
    EXPECT_EQ(ibv_dealloc_td(parts.td), EBUSY);
    EXPECT_EQ(ibv_dereg_mr(through_parent), 0);
    EXPECT_EQ(ibv_dealloc_pd(parent), 0);
    EXPECT_EQ(ibv_dealloc_td(parts.td), 0);
}

// Older headers do not declare these.
TEST_F(Verbs, NewerCallsAllocateRegisterAndQuery) {
    connect_to_itself();
    const auto allocate = newer_call<void*(ibv_pd*, std::size_t, void**)>("ibv_alloc_buf", "IBVERBS_1.17");
    const auto register_buffer =
        newer_call<ibv_mr*(ibv_pd*, void*, void*, std::size_t, int)>("ibv_reg_buf_mr", "IBVERBS_1.17");
    void* buffer = nullptr;
    auto* start = static_cast<std::uint64_t*>(must(allocate(domain, 4096, &buffer)));
    EXPECT_EQ(failure(register_buffer(domain, buffer, start + 1, 4096, any_access)), EINVAL);
    ibv_mr* part = must(register_buffer(domain, buffer, start + 1, 8, any_access));
    EXPECT_EQ(write(5, part->rkey, reinterpret_cast<std::uintptr_t>(start + 1)), IBV_WC_SUCCESS);
    EXPECT_EQ(start[1], 5U);
    EXPECT_EQ(ibv_dereg_mr(part), 0);
    newer_call<void(void*)>("ibv_free_buf", "IBVERBS_1.17")(buffer);

    // length, access, comp_mask with IOVA and ADDR, iova, addr
    const std::array<std::uint64_t, 9> attributes{8, any_access, 3, 0x2000, address_of(0)};
    ibv_mr* extended_region =
        must(newer_call<ibv_mr*(ibv_pd*, const void*)>("ibv_reg_mr_ex", "IBVERBS_1.15")(domain, &attributes));
    EXPECT_EQ(write(6, extended_region->rkey, 0x2000), IBV_WC_SUCCESS);
    EXPECT_EQ(words[0], 6U);
    EXPECT_EQ(ibv_dereg_mr(extended_region), 0);

    std::uint64_t speed = 0;
    must(newer_call<int(ibv_context*, std::uint32_t, std::uint64_t*)>("ibv_query_port_speed", "IBVERBS_1.16")(
        context, 1, &speed));
    EXPECT_EQ(speed, 25U);
    EXPECT_EQ(failure(newer_call<void*(ibv_context*, void*)>("ibv_create_comp_cntr", "IBVERBS_1.18")(context, nullptr)),
              EOPNOTSUPP);
}

TEST_F(Verbs, RegionsTakeOtherAddressesFilesAndChanges) {
    connect_to_itself();
    ibv_mr* elsewhere = must(ibv_reg_mr_iova(domain, words.data(), sizeof words, 0x1000'0000, any_access));
    EXPECT_EQ(write(3, elsewhere->rkey, 0x1000'0008), IBV_WC_SUCCESS);
    EXPECT_EQ(ibv_rereg_mr(elsewhere, IBV_REREG_MR_CHANGE_PD, nullptr, nullptr, 0, 0), IBV_REREG_MR_ERR_INPUT);
    must(ibv_rereg_mr(elsewhere, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &words[4], 8, 0));
    EXPECT_EQ(write(4, elsewhere->rkey, address_of(4)), IBV_WC_SUCCESS);
    EXPECT_EQ(words, (decltype(words){0, 3, 0, 0, 4}));

    const int file = memfd_create("buffer", MFD_CLOEXEC);
    must(ftruncate(file, 4096));
    EXPECT_EQ(failure(ibv_reg_dmabuf_mr(domain, 8, 4096, 8, file, any_access)), EINVAL);
    ibv_mr* of_file = must(ibv_reg_dmabuf_mr(domain, 8, 16, 8, file, any_access));
    EXPECT_EQ(write(9, of_file->rkey, 16), IBV_WC_SUCCESS);
    EXPECT_EQ(pread(file, words.data(), 8, 16), 8);
    EXPECT_EQ(words[0], 9U);
    EXPECT_EQ(ibv_dereg_mr(elsewhere) | ibv_dereg_mr(of_file) | close(file), 0);
}

TEST_F(Verbs, EventsNameTheirQueuesThroughDescriptorsThatHonourNonBlocking) {
    ibv_srq_init_attr wanted{this, {4, 1, 0}};
    ibv_srq* shared = must(ibv_create_srq(domain, &wanted));
    connect_to_itself(shared);
    for (const int fd : {context->async_fd, channel->fd}) {
        EXPECT_EQ(fcntl(fd, F_GETFL) & O_NONBLOCK, 0);
        make_non_blocking(fd);
    }
    ibv_async_event event{};
    ibv_cq* notified = nullptr;
    void* queue_context = nullptr;
    EXPECT_EQ(failure(ibv_get_async_event(context, &event)), EAGAIN);
    EXPECT_EQ(failure(ibv_get_cq_event(channel, &notified, &queue_context)), EAGAIN);

    ibv_recv_wr receive{};
    must(ibv_post_srq_recv(shared, &receive, nullptr));
    wanted.attr.srq_limit = 1;
    must(ibv_modify_srq(shared, &wanted.attr, IBV_SRQ_LIMIT));
    must(ibv_resize_cq(queue, 32));
    EXPECT_EQ(queue->cqe, 32);
    must(ibv_req_notify_cq(queue, 0));
    ibv_wr_start(builder);
    ibv_wr_send(builder);
    must(ibv_wr_complete(builder));

    ASSERT_TRUE(becomes_readable(context->async_fd) && becomes_readable(channel->fd));
    must(ibv_get_async_event(context, &event));
    EXPECT_EQ(std::pair(event.event_type, event.element.srq), std::pair(IBV_EVENT_SRQ_LIMIT_REACHED, shared));
    ibv_ack_async_event(&event);
    must(ibv_get_cq_event(channel, &notified, &queue_context));
    EXPECT_EQ(std::pair(notified, queue_context), std::pair(queue, static_cast<void*>(this)));
    ibv_ack_cq_events(queue, 1);

    // An event that is unread goes with its queue pair.
    ibv_qp_attr change{};
    change.qp_state = IBV_QPS_ERR;
    must(ibv_modify_qp(qp, &change, IBV_QP_STATE));
    ASSERT_TRUE(readable_now(context->async_fd));
    must(ibv_destroy_qp(std::exchange(qp, nullptr)));
    EXPECT_EQ(failure(ibv_get_async_event(context, &event)), EAGAIN);
    EXPECT_EQ(ibv_destroy_srq(shared), 0);
}

TEST_F(Verbs, NamesAndRatesAreTheSystems) {
    void* system = dlopen(RDMX_SYSTEM_IBVERBS, RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(system, nullptr);
    const auto compare = [system]<class Value>(const char* name, const std::vector<int>& arguments,
                                               const Value& /*type*/) {
        void* theirs = must(dlsym(system, name));
        void* ours = must(dlsym(RTLD_DEFAULT, name));
        ASSERT_NE(ours, theirs);
        using Function = std::conditional_t<std::is_same_v<Value, int>, int(int), const char*(int)>;
        for (const int argument : arguments) {
            EXPECT_EQ(Value(reinterpret_cast<Function*>(ours)(argument)),
                      Value(reinterpret_cast<Function*>(theirs)(argument)))
                << name << ' ' << argument;
        }
    };
    std::vector<int> codes(25);
    std::iota(codes.begin(), codes.end(), 0);
    for (const char* name : {"ibv_wc_status_str", "ibv_event_type_str", "ibv_node_type_str", "ibv_port_state_str"}) {
        compare(name, codes, std::string());
    }
    for (const char* name : {"ibv_rate_to_mult", "ibv_rate_to_mbps", "mult_to_ibv_rate"}) compare(name, codes, 0);
    compare("mbps_to_ibv_rate", {-1, 2500, 2501, 103125, 1275000}, 0);
}

}  // namespace
}  // namespace rdmx::test
