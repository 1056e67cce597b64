// Waiting for completions and asynchronous events.

#include <array>
#include <set>
#include <stdexcept>
#include <stop_token>

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class Completions : public DeviceTest {
public:
    /// A connection whose server's queue notifies `channel`, with `user_data`.
    [[nodiscard]] Pair connect_to_channel(std::uint64_t user_data) const {
        Pair pair = connect({.server = {.completions = {.channel = &channel}}});
        pair.server.completions.set_user_data(user_data);
        return pair;
    }

    static void send_one(Pair& pair, bool solicited = false) {
        pair.server.queue_pair.post(Receive{.local = pair.server.memory.slice(), .id = 8}).value();
        pair.client.complete(Send{.local = pair.client.memory.slice(0, 8), .solicited = solicited});
    }

    CompletionChannel channel = device.create_completion_channel().value();
    std::array<Completion, 4> space{};
};

TEST_F(Completions, EmptyQueueIsNoErrorAndPollFillsNoMoreThanItsSpace) {
    Queues queues(device);
    EXPECT_TRUE(queues.completions.poll(space).value().empty());
    for (std::uint64_t id = 0; id < 6; ++id) queues.queue_pair.post(Receive{queues.memory.slice(), id}).value();
    queues.queue_pair.modify({.state = QueuePairState::error}).value();
    EXPECT_TRUE(queues.completions.poll({}).value().empty());
    for (std::uint64_t id = 0; id < 6;) {
        const std::span<Completion> done = queues.completions.wait(space, patience).value();
        EXPECT_EQ(done.data(), space.data());
        EXPECT_LE(done.size(), space.size());
        for (const Completion& completion : done) EXPECT_EQ(completion.id(), id++);
    }
}

TEST_F(Completions, SendsAndReceivesReportToTheirOwnQueues) {
    Service service = listen();
    Side separate = client_of(service.address);
    CompletionQueue receives = device.create_completion_queue().value();
    separate.queue_pair = separate.domain.create_queue_pair(separate.completions, receives).value();
    separate.id.connect(separate.queue_pair).value();
    auto [client, server] = establish(std::move(separate), service);
    EXPECT_TRUE(delivers(client, server));
    client.queue_pair.post(Receive{.local = client.memory.slice(), .id = 3}).value();
    server.complete(Send{});
    EXPECT_EQ(next_success(receives).id(), 3U);
    EXPECT_TRUE(no_completion(client.completions));
}

TEST_F(Completions, WaitSleepsUntilOneArrivesEveryTime) {
    Pair pair = connect();
    for (int round = 0; round < 3; ++round) {
        while_asleep([&] { EXPECT_EQ(pair.server.completions.wait(space, patience).value().front().id(), 8U); },
                     [&] { send_one(pair); });
    }
}

TEST_F(Completions, WaitEndsAtItsDeadlineOrOnAStopWithNothingLost) {
    Pair pair = connect();
    CompletionQueue& queue = pair.server.completions;
    const auto start = Clock::now();
    EXPECT_TRUE(fails(queue.wait(space, moment), Errc::timed_out));
    EXPECT_GE(Clock::now() - start, moment);

    std::stop_source stop;
    while_asleep([&] { EXPECT_TRUE(fails(queue.wait(space, {patience, stop.get_token()}), Errc::cancelled)); },
                 [&] { stop.request_stop(); });
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(queue.wait(space, patience)); }));

    send_one(pair);
    EXPECT_TRUE(eventually([&] { return queue.wait(space, {0s, stop.get_token()}).has_value(); }));
    EXPECT_TRUE(works(pair));
}

TEST_F(Completions, ChannelWaitsEndAtTheirDeadlineOrOnAStop) {
    AsyncEventChannel monitor = device.create_async_event_channel().value();
    EXPECT_TRUE(fails(channel.next(moment), Errc::timed_out));
    EXPECT_TRUE(fails(monitor.next(moment), Errc::timed_out));
    std::stop_source stop;
    while_asleep([&] { EXPECT_TRUE(fails(channel.next({patience, stop.get_token()}), Errc::cancelled)); },
                 [&] { stop.request_stop(); });
    EXPECT_TRUE(fails(monitor.next(stop.get_token()), Errc::cancelled));
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(channel.next(patience)); }));
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(monitor.next(patience)); }));
}

TEST_F(Completions, WaitsThatCannotWorkAreRefused) {
    CompletionQueue shared = device.create_completion_queue({.channel = &channel}).value();
    EXPECT_TRUE(fails(shared.wait(space, patience), Errc::invalid_state, {"channel"}));
    EXPECT_TRUE(fails(device.create_completion_queue().value().wait({}, patience), Errc::invalid_argument));

    const std::size_t before = open_descriptors();
    CompletionQueue polled = device.create_completion_queue({.polled_only = true}).value();
    EXPECT_LE(open_descriptors(), before);
    EXPECT_TRUE(fails(polled.wait(space, patience), Errc::invalid_state, {"polled_only"}));
    EXPECT_TRUE(fails(polled.arm(), Errc::invalid_state, {"polled_only"}));
}

TEST_F(Completions, ArmingGivesOneNotification) {
    Pair pair = connect_to_channel(41);
    EXPECT_TRUE(delivers(pair.client, pair.server));
    EXPECT_FALSE(readable_now(channel.fd()));

    pair.server.completions.arm().value();
    EXPECT_TRUE(delivers(pair.client, pair.server));
    EXPECT_TRUE(delivers(pair.client, pair.server));
    EXPECT_TRUE(becomes_readable(channel.fd()));
    EXPECT_EQ(channel.try_next().value().value_or(Notification{}).user_data, 41U);
    EXPECT_FALSE(channel.try_next().value());
    EXPECT_FALSE(readable_now(channel.fd()));
}

TEST_F(Completions, SharedChannelTellsItsQueuesApart) {
    std::array pairs{connect_to_channel(1), connect_to_channel(2)};
    for (Pair& pair : pairs) {
        pair.server.completions.arm().value();
        send_one(pair);
    }
    const std::set<std::uint64_t> notified{channel.next(patience).value().user_data,
                                           channel.next(patience).value().user_data};
    EXPECT_EQ(notified, (std::set<std::uint64_t>{1, 2}));
}

TEST_F(Completions, SolicitedArmingSleepsThroughOrdinaryMessages) {
    Pair pair = connect_to_channel(5);
    pair.server.completions.arm(NotifyOn::solicited).value();
    if (!iwarp()) {
        EXPECT_TRUE(delivers(pair.client, pair.server));
        EXPECT_FALSE(channel.try_next().value());
    }
    send_one(pair, true);
    EXPECT_EQ(channel.next(patience).value().user_data, 5U);
    EXPECT_EQ(next_success(pair.server.completions).id(), 8U);
    if (iwarp()) GTEST_SKIP() << "on iWARP, siw wakes for ordinary messages too";
}

TEST_F(Completions, NotificationsOfADestroyedQueueAreDropped) {
    Pair pair = connect_to_channel(1);
    pair.server.completions.arm().value();
    send_one(pair);
    ASSERT_TRUE(becomes_readable(channel.fd()));
    pair.server = {};
    EXPECT_FALSE(channel.try_next().value());
    EXPECT_FALSE(readable_now(channel.fd()));
}

TEST_F(Completions, ExceptionUnwindsThroughQueuesWithNotificationsOutstanding) {
    const std::size_t before = open_descriptors();
    const auto fail_midway = [] {
        const Testbed bed({.worker_threads = false});
        CompletionChannel shared = bed.device.create_completion_channel().value();
        const QueuesOptions on_channel{.completions = {.channel = &shared}};
        Pair pair = bed.connect({.client = on_channel, .server = on_channel});
        for (int round = 0; round < 2; ++round) {
            pair.client.completions.arm().value();
            pair.server.completions.arm().value();
            EXPECT_TRUE(works(pair));
        }
        // Taken, which libibverbs would want acknowledged; the other three stay unread.
        shared.next(patience).value();
        throw std::domain_error("the application failed");
    };
    EXPECT_THROW(fail_midway(), std::domain_error);
    EXPECT_LE(open_descriptors(), before);
}

TEST_F(Completions, OverrunIsReportedToTheQueueItsWaiterAndTheMonitor) {
    AsyncEventChannel monitor = device.create_async_event_channel().value();
    EXPECT_FALSE(readable_now(monitor.fd()));
    auto [client, server] = connect({.server = {.completions = {.capacity = 1}}});
    server.completions.set_user_data(77);
    for (std::uint32_t i = 0; i < server.completions.capacity() + 2; ++i) {
        server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
    }
    // The last may find the connection ended already.
    for (std::uint32_t i = 0; i < server.completions.capacity() + 2; ++i)
        static_cast<void>(client.queue_pair.post(Send{}));

    AsyncEvent event = monitor.next(patience).value();
    while (event.kind != AsyncEventKind::completion_queue_error) event = monitor.next(patience).value();
    EXPECT_EQ(event.user_data, 77U);
    EXPECT_EQ(server.completions.try_next_event().value().value_or(AsyncEvent{}).kind, event.kind);
    EXPECT_FALSE(client.completions.try_next_event().value());

    Result<std::span<Completion>> drained = server.completions.wait(space, patience);
    while (drained) drained = server.completions.wait(space, patience);
    EXPECT_TRUE(fails(drained, Errc::invalid_state, {"capacity"}));
}

TEST_F(Completions, EventOfAQueuePairReachesItsOwnerOnly) {
    AsyncEventChannel monitor = device.create_async_event_channel().value();
    auto [client, server] = connect();
    server.queue_pair.set_user_data(12);
    AsyncEventKind expected = AsyncEventKind::send_queue_drained;
    if (iwarp()) {
        expected = AsyncEventKind::queue_pair_access_error;
        const MemoryRegion closed = server.domain.allocate(8).value();
        client.queue_pair.post(Write{.local = client.memory.slice(0, 8), .remote = closed.remote()}).value();
        ASSERT_TRUE(becomes_readable(monitor.fd()));
    } else {
        server.queue_pair.modify({.state = QueuePairState::drained, .notify_when_drained = true}).value();
    }

    AsyncEvent seen = monitor.next(patience).value();
    while (seen.queue_pair != server.queue_pair.number()) seen = monitor.next(patience).value();
    EXPECT_EQ(seen.kind, expected);
    EXPECT_EQ(seen.user_data, 12U);
    EXPECT_EQ(server.queue_pair.try_next_event().value().value_or(AsyncEvent{}).kind, expected);
    EXPECT_FALSE(server.completions.try_next_event().value());
}

}  // namespace
}  // namespace rdmx::test
