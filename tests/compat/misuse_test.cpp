// What programs do though they should not, much of which hangs or crashes rdma-core.

#include <thread>

#include "compat/fixture.hpp"

namespace rdmx::test {
namespace {

/// On any device.
class ManagerMisuse : public Ids {};
/// Only where libibverbs is ours.
class VerbsMisuse : public Ids {
protected:
    /// Leaves one notification taken and not acknowledged.
    ibv_cq* take_notification() {
        must(ibv_req_notify_cq(client->recv_cq, 0));
        must(rdma_post_recvv(client, nullptr, nullptr, 0));
        must(rdma_disconnect(client));
        ibv_cq* queue = nullptr;
        void* context = nullptr;
        must(ibv_get_cq_event(client->recv_cq_channel, &queue, &context));
        return queue;
    }
};

/// Neither a thread that is in `wait` during `close`, nor one that calls it afterwards, returns until it is cancelled.
::testing::AssertionResult sleeps_through(const std::function<void()>& wait, const std::function<void()>& close) {
    ::testing::AssertionResult late = ::testing::AssertionFailure();
    const ::testing::AssertionResult early = unwinds_when_cancelled(wait, [&] {
        close();
        late = unwinds_when_cancelled(wait);
    });
    return early ? late : early;
}

TEST_F(ManagerMisuse, QueuePairIsDestroyedBehindTheIdsBack) {
    connect();
    ibv_cq* sends = client->send_cq;
    ibv_cq* receives = client->recv_cq;
    ibv_comp_channel* channels[] = {client->send_cq_channel, client->recv_cq_channel};
    must(ibv_destroy_qp(client->qp));
    must(rdma_disconnect(server));
    expect_event(active, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(rdma_destroy_id(std::exchange(client, nullptr)), 0);
    EXPECT_EQ(ibv_destroy_cq(sends) | ibv_destroy_cq(receives), 0);
    for (ibv_comp_channel* channel : channels) EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
}

TEST_F(ManagerMisuse, IdIsDestroyedBeforeItsQueuePair) {
    connect();
    const rdma_cm_id copy = *client;
    EXPECT_EQ(rdma_destroy_id(std::exchange(client, nullptr)), 0);
    expect_event(passive, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(ibv_destroy_qp(copy.qp), 0);
    EXPECT_EQ(ibv_destroy_cq(copy.send_cq) | ibv_destroy_cq(copy.recv_cq), 0);
    EXPECT_EQ(ibv_destroy_comp_channel(copy.send_cq_channel) | ibv_destroy_comp_channel(copy.recv_cq_channel), 0);
}

TEST_F(ManagerMisuse, IdIsDestroyedBeforeItsEventIsAcknowledged) {
    const HeldEvent event = request();
    const __be16 port = rdma_get_src_port(listener);
    EXPECT_EQ(rdma_destroy_id(std::exchange(listener, nullptr)), 0);
    EXPECT_EQ(rdma_get_src_port(event->listen_id), port);
    // The next id may get the destroyed one's number, and must not hear of calls on that.
    must(rdma_create_id(passive, &listener, nullptr, RDMA_PS_TCP));
    EXPECT_EQ(failure(rdma_listen(event->listen_id, 0)), EINVAL);
    EXPECT_EQ(failure(rdma_leave_multicast(event->listen_id, SocketAddress().get())), EINVAL);
    EXPECT_EQ(rdma_bind_addr(listener, SocketAddress().get()), 0);
}

TEST_F(ManagerMisuse, ChannelIsDestroyedBeforeItsIds) {
    connect();
    rdma_destroy_event_channel(active);
    EXPECT_EQ(carried(client, server, 5), 5U);
    rdma_cm_event* event = nullptr;
    EXPECT_EQ(failure(rdma_get_cm_event(active, &event)), EBADF);
    rdma_cm_id* none = nullptr;
    EXPECT_EQ(failure(rdma_create_id(active, &none, nullptr, RDMA_PS_TCP)), EBADF);
}

TEST_F(ManagerMisuse, WaiterIsCancelledAndTheChannelStillWorks) {
    rdma_cm_event* event = nullptr;
    EXPECT_TRUE(unwinds_when_cancelled([&] { rdma_get_cm_event(active, &event); }));
    connect();
}

TEST_F(ManagerMisuse, ChannelIsClosedUnderItsWaiter) {
    rdma_cm_event* event = nullptr;
    EXPECT_TRUE(
        sleeps_through([&] { rdma_get_cm_event(active, &event); }, [&] { rdma_destroy_event_channel(active); }));
}

TEST_F(ManagerMisuse, ForkedChildStartsAfreshAndHarmsNothing) {
    connect();
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_EQ(failure(rdma_disconnect(client)), EBADF);
        rdma_cm_event* event = nullptr;
        EXPECT_EQ(failure(rdma_get_cm_event(active, &event)), EBADF);
        for (rdma_cm_id* id : {client, server, listener}) rdma_destroy_ep(id);
        for (rdma_event_channel** channel : {&active, &passive}) {
            rdma_destroy_event_channel(*channel);
            *channel = must(rdma_create_event_channel());
        }
        connect();
        EXPECT_EQ(carried(client, server, 1), 1U);
    }));
    EXPECT_EQ(carried(client, server, 2), 2U);
    EXPECT_FALSE(readable_now(passive->fd));
}

TEST_F(ManagerMisuse, ConnectionsLeaveNoDescriptorBehind) {
    const auto cycle = [&] {
        connect();
        must(rdma_migrate_id(client, nullptr));
        for (rdma_cm_id** id : {&client, &server, &listener}) rdma_destroy_ep(std::exchange(*id, nullptr));
    };
    cycle();
    const std::size_t before = open_descriptors();
    for (int round = 0; round < 5; ++round) cycle();
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= before; }));
}

TEST_F(ManagerMisuse, CallsOnAnIdWithNoDeviceAreRefused) {
    must(rdma_create_id(active, &client, nullptr, RDMA_PS_TCP));
    ibv_qp_init_attr wanted = small_queue_pair();
    EXPECT_EQ(failure(rdma_create_qp(client, nullptr, &wanted)), EINVAL);
    EXPECT_EQ(failure(rdma_resolve_route(client, 100)), EINVAL);
    EXPECT_EQ(failure(rdma_connect(client, nullptr)), EINVAL);
    EXPECT_EQ(failure(rdma_accept(client, nullptr)), EINVAL);
    EXPECT_EQ(failure(rdma_disconnect(client)), EINVAL);
    EXPECT_EQ(failure(rdma_bind_addr(client, nullptr)), EINVAL);
    EXPECT_EQ(failure(rdma_listen(nullptr, 0)), EINVAL);
}

TEST_F(VerbsMisuse, ServerListensJustAfterItsClientHasConnected) {
    for (const rdma_port_space space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
        must(rdma_create_id(passive, &listener, nullptr, space));
        must(rdma_bind_addr(listener, SocketAddress().get()));
        resolve(space);
        give_queue_pair(client);
        must(rdma_connect(client, nullptr));
        must(rdma_listen(listener, 0));
        server = expect_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->id;
        for (rdma_cm_id** id : {&client, &server, &listener}) rdma_destroy_ep(std::exchange(*id, nullptr));
    }
}

TEST_F(VerbsMisuse, DanglingQueuePairIsNeverTouched) {
    connect();
    must(ibv_destroy_qp(client->qp));
    EXPECT_EQ(rdma_disconnect(client), 0);
    expect_event(passive, RDMA_CM_EVENT_DISCONNECTED);
    must(ibv_destroy_qp(server->qp));
    rdma_destroy_qp(server);
    EXPECT_EQ(server->recv_cq, nullptr);
}

TEST_F(VerbsMisuse, TooManyNotificationsAreAcknowledged) {
    connect();
    ibv_ack_cq_events(take_notification(), 5);
    rdma_destroy_qp(client);
    EXPECT_EQ(client->recv_cq, nullptr);
}

TEST_F(VerbsMisuse, NotificationIsAcknowledgedOnlyAfterItsQueueHasGone) {
    connect();
    ibv_cq* queue = take_notification();
    rdma_destroy_qp(client);
    EXPECT_EQ(queue->cq_context, client);
    ibv_ack_cq_events(queue, 1);
}

TEST_F(VerbsMisuse, AnotherThreadNeverAcknowledges) {
    connect();
    std::jthread([&] { take_notification(); }).join();
    ::testing::internal::CaptureStderr();
    rdma_destroy_qp(client);
    EXPECT_NE(::testing::internal::GetCapturedStderr().find("ibv_destroy_cq: another thread took an event"),
              std::string::npos);
}

TEST_F(VerbsMisuse, ChannelAndContextAreClosedUnderTheirWaiters) {
    listen();
    ibv_context* context = must(ibv_open_device(listener->verbs->device));
    ibv_comp_channel* channel = must(ibv_create_comp_channel(context));
    ibv_cq* queue = nullptr;
    void* queue_context = nullptr;
    EXPECT_TRUE(sleeps_through([&] { ibv_get_cq_event(channel, &queue, &queue_context); },
                               [&] { must(ibv_destroy_comp_channel(channel)); }));
    ibv_async_event event{};
    EXPECT_TRUE(
        sleeps_through([&] { ibv_get_async_event(context, &event); }, [&] { must(ibv_close_device(context)); }));
}

TEST_F(VerbsMisuse, ObjectsOutliveTheirContext) {
    listen();
    ibv_context* context = must(ibv_open_device(listener->verbs->device));
    ibv_cq* queue = must(ibv_create_cq(context, 4, nullptr, nullptr, 0));
    must(ibv_close_device(context));
    ibv_wc work{};
    EXPECT_EQ(ibv_poll_cq(queue, 1, &work), -EBADF);
    EXPECT_EQ(ibv_destroy_cq(queue), 0);
}

TEST_F(VerbsMisuse, ContextServesAForkedChildButItsObjectsDoNot) {
    connect();
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_EQ(failure(rdma_post_recvv(client, nullptr, nullptr, 0)), EBADF);
        ibv_cq* queue = must(ibv_create_cq(client->verbs, 4, nullptr, nullptr, 0));
        ibv_qp_init_attr wanted = small_queue_pair();
        wanted.send_cq = wanted.recv_cq = queue;
        EXPECT_EQ(failure(ibv_create_qp(client->pd, &wanted)), EBADF);
        EXPECT_NE(ibv_create_qp(must(ibv_alloc_pd(client->verbs)), &wanted), nullptr);
        EXPECT_EQ(ibv_destroy_qp(client->qp) | ibv_destroy_cq(client->send_cq) | ibv_close_device(client->verbs), 0);
    }));
    EXPECT_EQ(carried(client, server, 3), 3U);
}

}  // namespace
}  // namespace rdmx::test
