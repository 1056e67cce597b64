// Waiting for one step after another, and handlers that are set before a request is accepted.

#include <atomic>
#include <thread>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using Expecting = DeviceTest;

TEST_F(Expecting, AnEventGivesItsValueAndOthersArePassedOver) {
    Pair pair = connect();
    pair.client.id.disconnect().value();
    EXPECT_TRUE(succeeds(pair.server.channel.expect<cm::Closed>(patience).value().reason));
}

TEST_F(Expecting, AFailedHandshakeGivesItsOwnError) {
    Service service = listen();
    Side client = dial(service.address);
    service.channel.expect<cm::ConnectRequest>(patience).value().reject(pattern(8, 1)).value();
    EXPECT_TRUE(fails(client.channel.expect<cm::Established>(patience), Errc::rejected));
}

TEST_F(Expecting, ADeadlineOrAStopEndsEitherWaitAndLosesNothing) {
    Pair pair = connect();
    const std::stop_source stop;
    stop.request_stop();
    EXPECT_TRUE(fails(pair.server.channel.expect<cm::Closed>(moment), Errc::timed_out));
    EXPECT_TRUE(fails(pair.server.channel.expect(pair.server.completions, moment), Errc::timed_out));
    EXPECT_TRUE(fails(pair.server.channel.expect(pair.server.completions, stop.get_token()), Errc::cancelled));
    EXPECT_TRUE(works(pair));
}

TEST_F(Expecting, ACompletionComesBeforeTheEndAndFlushesAreDropped) {
    Pair pair = connect();
    Side& server = pair.server;
    for (std::uint64_t id = 1; id <= 3; ++id) server.queue_pair.post(Receive{server.memory.slice(), id}).value();
    bool told = false;
    server.id.on<cm::Disconnected>([&told](auto) { told = true; });
    const std::jthread peer([&] {
        pair.client.complete(Send{.local = pair.client.memory.slice(0, 5)});
        // On iWARP a send completes before it has arrived.
        pair.client.complete(
            Read{.local = pair.client.memory.slice(0, 1), .remote = server.memory.remote().slice(0, 1)});
        pair.client.id.disconnect().value();
    });
    EXPECT_EQ(server.channel.expect(server.completions, patience).value().size(), 5U);
    EXPECT_TRUE(fails(server.channel.expect(server.completions, patience), Errc::disconnected));
    EXPECT_TRUE(told);
}

TEST_F(Expecting, AQueueThatCannotBeWaitedForIsRefused) {
    cm::EventChannel channel = new_channel();
    CompletionQueue polled = device.create_completion_queue({.polled_only = true}).value();
    CompletionQueue empty;
    EXPECT_TRUE(fails(channel.expect(polled), Errc::invalid_state, {"polled_only"}));
    EXPECT_TRUE(fails(channel.expect(empty), Errc::invalid_argument));
}

TEST_F(Expecting, HandlersOfARequestMissNothingThatAnotherThreadDispatches) {
    Service service = listen();
    Side client = dial(service.address);
    auto request = service.channel.expect<cm::ConnectRequest>(patience).value();
    Queues queues(request.device().value());
    std::atomic<int> established = 0, closed = 0;
    request.on<cm::Established>([&](const auto&) { ++established; });
    request.on<cm::Closed>([&](const auto&) { ++closed; });
    const std::jthread dispatcher([&](const std::stop_token& stop) { service.channel.run(stop).value(); });

    const cm::Id id = request.accept(queues.queue_pair).value();
    client.channel.expect<cm::Established>(patience).value();
    EXPECT_TRUE(eventually([&] { return established == 1; }));
    client.id.disconnect().value();
    EXPECT_TRUE(eventually([&] { return closed == 1; }));
}

}  // namespace
}  // namespace rdmx::test
