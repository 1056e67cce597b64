// What librdmacm's manual promises. The guest also runs these on the system's library.

#include <fcntl.h>
#include <netdb.h>
#include <rdma/rsocket.h>

#include <array>
#include <csignal>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "compat/fixture.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

class Manager : public Ids {};

using AddressInfo = std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)>;

AddressInfo address_info(const char* node, const std::string& service, const rdma_addrinfo& hints = {}) {
    rdma_addrinfo* found = nullptr;
    must(rdma_getaddrinfo(node, service.c_str(), &hints, &found));
    return {found, rdma_freeaddrinfo};
}

ibv_qp_attr attributes_of(ibv_qp* qp) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    must(ibv_query_qp(qp, &attributes,
                      IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC, &initial));
    return attributes;
}

TEST_F(Manager, RequestCarriesThePeersParametersAndAddresses) {
    rdma_conn_param offer{"hello", 6, 3, 2, 1, 5, 6, 0, 0};
    const HeldEvent event = request(&offer);
    const rdma_conn_param& seen = event->param.conn;
    EXPECT_STREQ(static_cast<const char*>(seen.private_data), "hello");
    EXPECT_EQ(seen.private_data_len, 56);
    EXPECT_EQ(std::tuple(seen.responder_resources, seen.initiator_depth, seen.retry_count, seen.rnr_retry_count),
              std::tuple(2, 3, 5, 6));
    EXPECT_EQ(seen.qp_num, client->qp->qp_num);
    EXPECT_EQ(std::tuple(event->listen_id, server->context, server->channel, server->verbs, server->port_num),
              std::tuple(listener, this, passive, client->verbs, 1));
    EXPECT_EQ(rdma_get_dst_port(server), rdma_get_src_port(client));
    EXPECT_EQ(rdma_get_dst_port(client), rdma_get_src_port(listener));
    EXPECT_EQ(server->route.addr.dst_sin.sin_addr.s_addr, inet_addr(own_host()));
    ASSERT_EQ(client->route.num_paths, 1);
    EXPECT_EQ(std::memcmp(&client->route.path_rec->dgid.raw[12], &server->route.addr.src_sin.sin_addr, 4), 0);
    EXPECT_EQ(std::memcmp(&client->route.path_rec->dgid, &server->route.addr.addr.ibaddr.sgid, 16), 0);
    EXPECT_EQ(client->route.path_rec->pkey, 0xffff);
}

TEST_F(Manager, MovesBothQueuePairsAndFlushesOnDisconnect) {
    rdma_conn_param offer{nullptr, 0, 3, 2, 0, 7, 7, 0, 0};
    request(&offer);
    give_queue_pair(server);
    rdma_conn_param answer{"welcome", 8, 1, RDMA_MAX_INIT_DEPTH, 0, 0, 7, 0, 0};
    must(rdma_accept(server, &answer));
    EXPECT_STREQ(static_cast<const char*>(expect_event(active, RDMA_CM_EVENT_ESTABLISHED)->param.conn.private_data),
                 "welcome");
    expect_event(passive, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(attributes_of(server->qp).max_dest_rd_atomic, 1);
    EXPECT_EQ(attributes_of(client->qp).max_rd_atomic, 1);
    EXPECT_EQ(carried(client, server, 42), 42U);
    EXPECT_EQ(client->recv_cq->cq_context, client);

    must(rdma_disconnect(client));
    EXPECT_EQ(attributes_of(client->qp).qp_state, IBV_QPS_ERR);
    expect_event(passive, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(attributes_of(server->qp).qp_state, IBV_QPS_RTS);
    must(rdma_disconnect(server));
    expect_event(active, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Manager, RejectionHasTheRawReasonAndTheData) {
    request();
    must(rdma_reject(server, "full", 5));
    const HeldEvent event = expect_event(active, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(event->status, 28);
    EXPECT_STREQ(static_cast<const char*>(event->param.conn.private_data), "full");
    EXPECT_EQ(attributes_of(client->qp).qp_state, IBV_QPS_ERR);
}

TEST_F(Manager, ProgramsOwnQueuePairGetsAResponseAndVendorOptions) {
    listen();
    resolve();
    ibv_ece options{0x123456, 7, 0};
    must(rdma_set_local_ece(client, &options));
    rdma_conn_param offer{};
    offer.qp_num = 0x7001;
    must(rdma_connect(client, &offer));
    server = expect_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    options = {};
    must(rdma_get_remote_ece(server, &options));
    EXPECT_EQ(std::pair(options.vendor_id, options.options), std::pair(0x123456U, 7U));
    offer.qp_num = 0x7002;
    must(rdma_accept(server, &offer));
    expect_event(active, RDMA_CM_EVENT_CONNECT_RESPONSE);

    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RTR;
    int mask = 0;
    must(rdma_init_qp_attr(client, &attributes, &mask));
    EXPECT_EQ(attributes.dest_qp_num, 0x7002U);
    EXPECT_EQ(mask, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    must(rdma_notify(server, IBV_EVENT_COMM_EST));
    expect_event(passive, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(rdma_establish(client), 0);
}

TEST_F(Manager, DatagramLookUpNamesTheService) {
    request(nullptr, RDMA_PS_UDP);
    give_queue_pair(server);
    EXPECT_EQ(attributes_of(server->qp).qp_state, IBV_QPS_RTS);
    must(rdma_accept(server, nullptr));
    const HeldEvent event = expect_event(active, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(event->param.ud.qp_num, server->qp->qp_num);
    EXPECT_EQ(event->param.ud.qkey, std::uint32_t{RDMA_UDP_QKEY});
    EXPECT_EQ(ibv_destroy_ah(must(ibv_create_ah(client->pd, &event->param.ud.ah_attr))), 0);
}

TEST_F(Manager, JoinReturnsItsContext) {
    must(rdma_create_id(active, &client, nullptr, RDMA_PS_UDP));
    must(rdma_bind_addr(client, SocketAddress().get()));
    give_queue_pair(client);
    SocketAddress group(0, "239.9.8.7");
    must(rdma_join_multicast(client, group.get(), &group));
    EXPECT_EQ(expect_event(active, RDMA_CM_EVENT_MULTICAST_JOIN)->param.ud.private_data, &group);
    ASSERT_EQ(ibv_destroy_qp(client->qp), EBUSY);
    EXPECT_EQ(rdma_leave_multicast(client, group.get()), 0);
    EXPECT_EQ(failure(rdma_leave_multicast(client, group.get())), EADDRNOTAVAIL);
}

TEST_F(Manager, MistakesHaveTheirErrno) {
    listen();
    rdma_cm_id* none = nullptr;
    EXPECT_EQ(failure(rdma_create_id(active, &none, nullptr, static_cast<rdma_port_space>(7))), EINVAL);
    EXPECT_EQ(failure(rdma_get_request(listener, &none)), EINVAL);
    must(rdma_create_id(active, &server, nullptr, RDMA_PS_TCP));
    ibv_qp_init_attr wanted = small_queue_pair();
    int flag = 1;
    EXPECT_EQ(failure(rdma_set_option(server, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &flag, sizeof flag)), EINVAL);
    EXPECT_EQ(failure(rdma_set_option(server, RDMA_OPTION_ID, 99, &flag, sizeof flag)), ENOSYS);
    EXPECT_EQ(failure(rdma_bind_addr(server, rdma_get_local_addr(listener))), EADDRINUSE);

    resolve();
    EXPECT_EQ(failure(rdma_connect(client, nullptr)), EINVAL);
    wanted.cap.max_send_sge = 1000;
    EXPECT_EQ(failure(rdma_create_qp(client, nullptr, &wanted)), EINVAL);
    EXPECT_EQ(client->send_cq, nullptr);
    give_queue_pair(client);
    EXPECT_EQ(failure(rdma_create_qp(client, nullptr, &wanted)), EINVAL);
    EXPECT_EQ(failure(rdma_establish(client)), EINVAL);
    const std::array<char, 57> too_much{};
    rdma_conn_param offer{too_much.data(), too_much.size(), 1, 1, 0, 7, 7, 0, 0};
    EXPECT_EQ(failure(rdma_connect(client, &offer)), EINVAL);
    offer = {nullptr, 0, 254, 1, 0, 7, 7, 0, 0};
    EXPECT_EQ(failure(rdma_connect(client, &offer)), EINVAL);
}

TEST_F(Manager, OptionsReachTheQueuePair) {
    listen();
    must(rdma_create_id(active, &client, nullptr, RDMA_PS_TCP));
    std::uint8_t timeout = 21;
    must(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
    std::uint8_t service = 32;
    must(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, 1));
    must(rdma_resolve_addr(client, nullptr, rdma_get_local_addr(listener), 2000));
    expect_event(active, RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(client, 2000));
    expect_event(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
    EXPECT_EQ(client->route.path_rec->traffic_class, 32);
    give_queue_pair(client);
    must(rdma_connect(client, nullptr));
    server = expect_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    give_queue_pair(server);
    must(rdma_accept(server, nullptr));
    expect_event(active, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(attributes_of(client->qp).timeout, 21);
}

TEST_F(Manager, DescriptorHonoursPollAndNonBlocking) {
    EXPECT_EQ(fcntl(active->fd, F_GETFL) & O_NONBLOCK, 0);
    make_non_blocking(active->fd);
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(failure(rdma_get_cm_event(active, &event)), EAGAIN);
    listen();
    resolve();
    pollfd watched{active->fd, POLLIN, 0};
    EXPECT_EQ(rpoll(&watched, 1, 0), 0);
}

TEST_F(Manager, SignalEndsAWaitUnlessItsHandlerRestartsCalls) {
    static std::atomic<int> handled;
    handled = 0;
    struct sigaction action{};
    action.sa_handler = [](int) { ++handled; };
    must(sigaction(SIGUSR1, &action, nullptr));
    const pthread_t waiter = pthread_self();
    rdma_cm_event* event = nullptr;
    while_asleep([&] { EXPECT_EQ(failure(rdma_get_cm_event(active, &event)), EINTR); },
                 [&] { pthread_kill(waiter, SIGUSR1); });

    action.sa_flags = SA_RESTART;
    must(sigaction(SIGUSR1, &action, nullptr));
    must(rdma_create_id(active, &client, nullptr, RDMA_PS_TCP));
    while_asleep([&] { EXPECT_EQ(rdma_get_cm_event(active, &event), 0); },
                 [&] {
                     pthread_kill(waiter, SIGUSR1);
                     EXPECT_TRUE(eventually([] { return handled == 2; }));
                     must(rdma_resolve_addr(client, nullptr, SocketAddress(htons(9)).get(), 2000));
                 });
    rdma_ack_cm_event(event);
}

TEST_F(Manager, MigratedIdTakesItsEventsAlong) {
    must(rdma_create_id(active, &client, nullptr, RDMA_PS_TCP));
    must(rdma_resolve_addr(client, nullptr, SocketAddress(htons(9)).get(), 2000));
    ASSERT_TRUE(becomes_readable(active->fd));
    must(rdma_migrate_id(client, passive));
    EXPECT_EQ(client->channel, passive);
    EXPECT_FALSE(readable_now(active->fd));
    expect_event(passive, RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_migrate_id(client, nullptr));
    must(rdma_resolve_route(client, 2000));
    EXPECT_EQ(client->event->event, RDMA_CM_EVENT_ROUTE_RESOLVED);
    EXPECT_EQ(failure(rdma_migrate_id(client, nullptr)), EINVAL);
}

TEST_F(Manager, ASynchronousIdTakesOneDescriptor) {
    const std::size_t before = open_descriptors();
    must(rdma_create_id(nullptr, &client, nullptr, RDMA_PS_TCP));
    EXPECT_EQ(open_descriptors() - before, 1U);
    rdma_destroy_id(std::exchange(client, nullptr));
    EXPECT_EQ(open_descriptors(), before);
}

TEST_F(Manager, ASynchronousIdBlocksUnlessItsDescriptorSaysOtherwise) {
    must(rdma_create_id(nullptr, &client, nullptr, RDMA_PS_TCP));
    EXPECT_EQ(fcntl(client->channel->fd, F_GETFL) & O_NONBLOCK, 0);
    must(fcntl(client->channel->fd, F_SETFL, O_NONBLOCK));
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(failure(rdma_get_cm_event(client->channel, &event)), EAGAIN);
}

// librdmacm loses such a request, and wakes nobody.
using ManagerBeyondLibrdmacm = Ids;
TEST_F(ManagerBeyondLibrdmacm, AMigratedListenerTakesItsUnreadRequestsAlong) {
    listen();
    resolve();
    give_queue_pair(client);
    must(rdma_connect(client, nullptr));
    ASSERT_TRUE(becomes_readable(passive->fd));
    must(rdma_migrate_id(listener, active));
    server = expect_event(active, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
    give_queue_pair(server);
    must(rdma_accept(server, nullptr));
    expect_event(active, RDMA_CM_EVENT_ESTABLISHED);
    expect_event(active, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(carried(client, server, 7), 7U);
}

TEST_F(Manager, SynchronousEndpointsConnectAndAreRefused) {
    rdma_addrinfo hints{};
    hints.ai_flags = RAI_PASSIVE;
    hints.ai_port_space = RDMA_PS_TCP;
    ibv_qp_init_attr wanted = small_queue_pair();
    must(rdma_create_ep(&listener, address_info(own_host(), "0", hints).get(), nullptr, &wanted));
    hints.ai_flags = 0;
    const AddressInfo where = address_info(own_host(), std::to_string(ntohs(rdma_get_src_port(listener))), hints);
    must(rdma_create_ep(&client, where.get(), nullptr, &wanted));
    EXPECT_EQ(failure(rdma_connect(client, nullptr)), ECONNREFUSED);
    EXPECT_EQ(client->event->status, 8);
    rdma_destroy_ep(std::exchange(client, nullptr));

    must(rdma_listen(listener, 0));
    wanted = small_queue_pair();
    must(rdma_create_ep(&client, where.get(), nullptr, &wanted));
    std::jthread accepting([&] {
        must(rdma_get_request(listener, &server));
        EXPECT_EQ(server->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
        must(rdma_accept(server, nullptr));
    });
    must(rdma_connect(client, nullptr));
    accepting.join();
    EXPECT_EQ(carried(server, client, 7), 7U);
}

TEST_F(Manager, AddressInfoFollowsItsHints) {
    rdma_addrinfo hints{};
    hints.ai_port_space = RDMA_PS_UDP;
    SocketAddress source;
    hints.ai_src_addr = source.get();
    hints.ai_src_len = sizeof source.raw;
    AddressInfo found = address_info("192.0.2.9", "7471", hints);
    EXPECT_EQ(std::tuple(found->ai_family, found->ai_qp_type, found->ai_src_len, found->ai_dst_len),
              std::tuple(AF_INET, int{IBV_QPT_UD}, 16U, 16U));
    EXPECT_EQ(std::memcmp(found->ai_dst_addr, SocketAddress(htons(7471), "192.0.2.9").get(), 16), 0);

    hints = {};
    hints.ai_flags = RAI_FAMILY | RAI_NUMERICHOST;
    hints.ai_family = 27;
    hints.ai_port_space = RDMA_PS_TCP;
    found = address_info("fe80::1", "7471", hints);
    EXPECT_EQ(Address::from_sockaddr(found->ai_dst_addr, found->ai_dst_len).value(),
              Address::infiniband(Gid::parse("fe80::1").value(), 0x01060000 + 7471));

    rdma_addrinfo* none = nullptr;
    hints.ai_family = AF_INET;
    EXPECT_EQ(rdma_getaddrinfo("not a number", "1", &hints, &none), EAI_NONAME);
    EXPECT_EQ(failure(rdma_getaddrinfo(nullptr, nullptr, nullptr, &none)), EINVAL);
}

TEST_F(Manager, DevicesAreThoseOfTheIds) {
    listen();
    int count = 0;
    ibv_context** devices = must(rdma_get_devices(&count));
    EXPECT_EQ(std::tuple(count, devices[0], devices[1]), std::tuple(1, listener->verbs, nullptr));
    rdma_free_devices(devices);
}

TEST_F(Manager, QueuePairTakesTheIdsSharedQueue) {
    listen();
    resolve();
    ibv_srq_init_attr shared{nullptr, {4, 1, 0}};
    must(rdma_create_srq(client, nullptr, &shared));
    give_queue_pair(client);
    EXPECT_EQ(client->qp->srq, must(client->srq));
}

TEST_F(Manager, DestroyingAnIdWaitsForTheThreadThatHoldsItsEvent) {
    must(rdma_create_id(active, &client, nullptr, RDMA_PS_TCP));
    must(rdma_resolve_addr(client, nullptr, SocketAddress(htons(9)).get(), 2000));
    rdma_cm_event* event = nullptr;
    std::jthread([&] { must(rdma_get_cm_event(active, &event)); }).join();
    std::atomic<bool> acknowledged = false;
    while_asleep(
        [&] {
            rdma_destroy_id(std::exchange(client, nullptr));
            EXPECT_TRUE(acknowledged);
        },
        [&] {
            acknowledged = true;
            rdma_ack_cm_event(event);
        });
}

TEST_F(Manager, ThreadsShareAChannel) {
    constexpr int each = 25;
    std::atomic<int> resolved = 0;
    std::mutex finished_mutex;
    std::vector<rdma_cm_id*> finished;
    const auto work = [&] {
        for (int round = 0; round < each; ++round) {
            rdma_cm_id* id = nullptr;
            must(rdma_create_id(active, &id, nullptr, RDMA_PS_TCP));
            must(rdma_resolve_addr(id, nullptr, SocketAddress(htons(9)).get(), 2000));
            // Often another thread's.
            rdma_cm_event* event = nullptr;
            must(rdma_get_cm_event(active, &event));
            id = event->id;
            resolved += event->event == RDMA_CM_EVENT_ADDR_RESOLVED ? 1 : 0;
            rdma_ack_cm_event(event);
            const std::lock_guard lock(finished_mutex);
            finished.push_back(id);
        }
    };
    {
        const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)};
    }
    EXPECT_EQ(resolved, 3 * each);
    EXPECT_EQ(std::set(finished.begin(), finished.end()).size(), 3U * each);
    for (rdma_cm_id* id : finished) rdma_destroy_id(id);
}

}  // namespace
}  // namespace rdmx::test
