#include "support/pooled.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class Pool : public DeviceTest {
public:
    /// Its connections have a short time-wait.
    Pair connect_pooled(Pooled& pooled) {
        Side client = unresolved();
        client.id.set_ack_timeout(67ms).value();
        client.resolve(service.address);
        return pooled.connect(*this, std::move(client), service);
    }

    Service service = listen();
};

TEST_F(Pool, AQueuePairServesAgainAsIfNewOnceItHasRested) {
    Pooled pooled(device, {.size = 1, .least_time_wait = 300ms});
    Pair first = connect_pooled(pooled);
    const std::uint32_t number = first.server.queue_pair.number();
    first.server.queue_pair.set_user_data(7);
    first.server.queue_pair.post(Receive{.local = pooled.memory.slice(), .id = 1}).value();
    close_in_order(first);
    const Clock::time_point dropped = Clock::now();
    first.server.queue_pair = {};
    if (iwarp()) {
        EXPECT_EQ(pooled.pool.counts().value().unused, 0U);
        GTEST_SKIP() << "a pool reuses no queue pair on iWARP";
    }

    QueuePair again = pooled.take_reused();
    EXPECT_GE(Clock::now() - dropped, 300ms);
    EXPECT_EQ(again.number(), number);
    EXPECT_EQ(again.user_data(), 0U);
    EXPECT_EQ(again.state().value(), QueuePairState::init);
    EXPECT_FALSE(again.try_next_event().value());

    again.post(Receive{.local = pooled.memory.slice(), .id = 2}).value();
    Side client = dial(service.address);
    const cm::Id accepted = next<cm::ConnectRequest>(service.channel).accept(again).value();
    next<cm::Established>(client.channel);
    fill(client.memory.bytes(), 3);
    client.complete(Send{.local = client.memory.slice(0, 100)});
    EXPECT_EQ(next_success(pooled.completions).id(), 2U);
    EXPECT_TRUE(holds_pattern(pooled.memory.bytes().first(100), 3));
}

TEST_F(Pool, AQueuePairRestsWhileItsCompletionsHaveNotBeenPolled) {
    Pooled pooled(device, {.size = 1, .least_time_wait = 0ms});
    Pair pair = connect_pooled(pooled);
    const auto time_wait = pair.server.queue_pair.attributes()->ack_timeout.value_or(0ns);
    pair.server.queue_pair.post(Receive{.local = pooled.memory.slice(), .id = 1}).value();
    close_in_order(pair);
    pair.server.queue_pair = {};

    const Clock::time_point rested = Clock::now() + time_wait;
    ASSERT_TRUE(eventually([&] { return Clock::now() > rested; }));
    const QueuePair other = pooled.pool.take().value();
    const QueuePairPoolCounts counts = pooled.pool.counts().value();
    EXPECT_EQ(counts.created, 2U);
    EXPECT_EQ(counts.reused, 0U);
    EXPECT_EQ(counts.unused, iwarp() ? 0U : 1U);
}

TEST_F(Pool, OnlyAnOrderlyCloseBringsAQueuePairBackAndOnlyUpToTheSize) {
    Pooled pooled(device, {.size = 1});
    connect_pooled(pooled).server = {};
    static_cast<void>(pooled.pool.take().value());
    EXPECT_EQ(pooled.pool.counts().value().unused, 0U);

    std::array pairs{connect_pooled(pooled), connect_pooled(pooled), connect_pooled(pooled)};
    for (Pair& pair : pairs) close_in_order(pair);
    EXPECT_TRUE(succeeds(pairs[0].server.queue_pair.destroy()));
    EXPECT_EQ(pooled.pool.counts().value().unused, 0U);
    for (Pair& pair : pairs) pair.server.queue_pair = {};
    EXPECT_EQ(pooled.pool.counts().value().unused, iwarp() ? 0U : 1U);
}

TEST_F(Pool, ItsQueuePairsMayOutliveItAndItKeepsItsParents) {
    Pooled pooled(device, {.size = 2});
    Pair pair = connect_pooled(pooled);
    EXPECT_TRUE(fails(pooled.completions.destroy(), Errc::busy));
    pooled.pool = {};
    close_in_order(pair);
    pair.server.queue_pair = {};
    EXPECT_TRUE(succeeds(pooled.completions.destroy()));
    EXPECT_TRUE(fails(pooled.pool.take(), Errc::invalid_argument, {"empty"}));
}

TEST_F(Pool, BadOptionsAreRefused) {
    const Queues queues(device);
    const auto refused = [&](const QueuePairPoolOptions& options, Errc code, std::string_view phrase) {
        return fails(queues.domain.create_queue_pair_pool(queues.completions, options), code, {phrase});
    };
    EXPECT_TRUE(refused({.size = 0}, Errc::invalid_argument, "size"));
    EXPECT_TRUE(refused({.size = SIZE_MAX}, Errc::limit_exceeded, "size"));
    EXPECT_TRUE(refused({.queue_pair = {.type = QueuePairType::datagram}}, Errc::invalid_argument, "only reliable"));
    EXPECT_TRUE(refused({.queue_pair = {.capacity = {.send_depth = UINT32_MAX}}}, Errc::limit_exceeded, "send_depth"));
    EXPECT_TRUE(refused({.least_time_wait = -1ms}, Errc::invalid_argument, "least_time_wait"));
}

}  // namespace
}  // namespace rdmx::test
