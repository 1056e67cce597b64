// The mock as the peer of a Connection and a Listener, and its shared receive queues.

#include "mock_fixture.hpp"

namespace rdmx::test {
namespace {

class MockAsPeer : public ::testing::TestWithParam<std::tuple<Transport, ReceiveMode>> {};

TEST_P(MockAsPeer, ConnectsAsksAndDisconnects) {
    const auto [transport, mode] = GetParam();
    Mock mock(mock_on(transport));
    {
        Loop loop = Loop::create(mock.context()).value();
        Listener listener = Listener::listen(loop, "0.0.0.0:7471").value();
        const Bytes hello = pattern(8, 1), question = pattern(100, 2);
        mock.peer_connects(listener.id(), {.private_data = hello});
        IncomingConnection request = listener.next_request(patience).wait().value();
        EXPECT_TRUE(same_bytes(request.private_data().first(hello.size()), hello));
        Connection connection = request.accept(loop, {.receive_mode = mode}).value();

        mock.complete_receive(connection.queue_pair(), {.data = question});
        const auto asked = connection.receive(patience).wait().value();
        EXPECT_TRUE(same_bytes(asked.bytes(), question));
        EXPECT_TRUE(succeeds(connection.send(hello, patience).wait()));
        EXPECT_TRUE(same_bytes(mock.sent(connection).back().data, hello));

        mock.peer_disconnects(connection.id());
        EXPECT_TRUE(fails(connection.receive(patience).wait(), Errc::disconnected));
    }
    EXPECT_EQ(mock.usage(), MockUsage{});
}

INSTANTIATE_TEST_SUITE_P(Each, MockAsPeer,
                         ::testing::Combine(::testing::Values(Transport::roce, Transport::infiniband, Transport::iwarp),
                                            ::testing::Values(ReceiveMode::pooled, ReceiveMode::shared)));

TEST(MockSharedQueue, ServesItsQueuePairsInOrderAndTellsOfItsLimitAndOfTheirEnd) {
    MockedId rig;
    SharedReceiveQueue shared = rig.domain.create_shared_receive_queue({.depth = 4}).value();
    const MemoryRegion memory = rig.domain.allocate(64).value();
    QueuePair first = rig.domain.create_queue_pair(rig.completions, {.shared_receive_queue = &shared}).value();
    QueuePair second = rig.domain.create_queue_pair(rig.completions, {.shared_receive_queue = &shared}).value();
    for (std::uint64_t id = 1; id <= 3; ++id) shared.post(Receive{memory.slice(), id}).value();
    shared.arm(2).value();
    EXPECT_EQ(shared.limit().value(), 2U);

    rig.mock.complete_receive(second, {.data = pattern(5, 3)});
    EXPECT_EQ(next_success(rig.completions).id(), 1U);
    EXPECT_FALSE(shared.try_next_event().value());
    rig.mock.complete_receive(first);
    EXPECT_EQ(next_success(rig.completions).id(), 2U);
    EXPECT_EQ(shared.try_next_event().value().value().kind, AsyncEventKind::shared_receive_limit_reached);
    EXPECT_EQ(shared.limit().value(), 0U);

    first.modify({.state = QueuePairState::error}).value();
    EXPECT_EQ(first.try_next_event().value().value().kind, AsyncEventKind::last_receive_reached);
    EXPECT_TRUE(no_completion(rig.completions));
    EXPECT_EQ(rig.mock.receives(second).size(), 1U);
    rig.mock.deliver(second, AsyncEventKind::shared_receive_queue_error);
    EXPECT_EQ(shared.try_next_event().value().value().kind, AsyncEventKind::shared_receive_queue_error);
    EXPECT_TRUE(fails(shared.resize(8), Errc::not_supported));
}

TEST(MockExpect, GivesTheErrorOfAFailedCompletionAndOfARemoval) {
    MockedId rig;
    rig.connect();
    rig.mock.deliver(rig.queue_pair, rdmx::testing::MockCompletion{.status = CompletionStatus::remote_access_error});
    EXPECT_TRUE(fails(rig.channel.expect(rig.completions, patience), Errc::work_failed));
    rig.mock.remove_device("mock0");
    EXPECT_TRUE(fails(rig.channel.expect<cm::Closed>(patience), Errc::device_removed));
}

}  // namespace
}  // namespace rdmx::test
