// What `retries` rides out, and what is final.

#include <cerrno>

#include <rdmx/testing/mock.hpp>

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

using Retrying = NetTest;
constexpr ConnectionOptions persistent{.timeout = patience, .receive_depth = 1, .retries = 10'000, .retry_delay = 1ms};

TEST_F(Retrying, OutlastsAFullBacklog) {
    listener = Listener::listen(loop, address, {.backlog = 1}).value();
    std::array once{dial(), dial()};
    ASSERT_TRUE(step_until({&loop}, [&] { return once[0].ready() || once[1].ready(); }));
    const Error full = once[once[0].ready() ? 0 : 1].wait().error();
    EXPECT_TRUE(fails(full, Errc::rejected, {"no reason", "backlog"}));
    EXPECT_TRUE(full.retryable());

    std::array clients{dial(persistent), dial(persistent), dial(persistent)};
    loop.sleep(moment).wait().value();
    loop.spawn(serve_echoes(loop, listener, {.receive_depth = 1}));
    for (auto& client : clients) EXPECT_TRUE(succeeds(client.wait()));
}

TEST_F(Retrying, OutlastsAServerThatStopsWithTheRequestQueued) {
    Service stopping = listen();
    auto connecting = rdmx::connect(loop, stopping.address, persistent);
    ASSERT_TRUE(eventually([&] { return loop.step() && readable_now(stopping.channel.fd()); }));
    stopping.id = {};
    ASSERT_TRUE(eventually([&] {
        auto restarted = Listener::listen(loop, stopping.address);
        if (restarted) listener = std::move(*restarted);
        return restarted.has_value();
    }));
    auto accepting = listener.accept({}, patience);
    EXPECT_TRUE(succeeds(connecting.wait()));
}

TEST_F(Retrying, TheApplicationsRejectionIsFinalEvenWithNoReasonOfItsOwn) {
    const Bytes zeros(4);
    const std::array<std::function<void(IncomingConnection)>, 3> ways{
        [](IncomingConnection request) { request.reject().value(); },
        [&](IncomingConnection request) { request.reject(zeros).value(); }, [](IncomingConnection /*dropped*/) {}};
    for (const auto& turn_down : ways) {
        auto connecting = dial(persistent);
        turn_down(listener.next_request(patience).wait().value());
        const auto outcome = connecting.wait();
        ASSERT_TRUE(fails(outcome, Errc::rejected));
        EXPECT_FALSE(outcome.error().retryable());
    }
}

TEST_F(Retrying, NothingOnAConnectionThatHasEndedIsRetryable) {
    if (!device.capabilities().receiver_not_ready_retry) GTEST_SKIP() << "no peer can hold up a send on iWARP";
    auto [client, server] = ends({}, {.receive_mode = ReceiveMode::lent});
    EXPECT_TRUE(client.receive(0s).wait().error().retryable());
    const Error stuck = client.send("stuck", moment).wait().error();
    for (const Error& error : {stuck, client.receive(patience).wait().error(), client.send("x").wait().error(),
                               client.status().error(), client.close().wait().error()}) {
        EXPECT_TRUE(fails(error, Errc::timed_out));
        EXPECT_FALSE(error.retryable()) << error.message();
    }
}

TEST(RetryingOnTheMock, OutlastsADeviceThatIsAwayWhetherOrNotItIsNamed) {
    for (const std::string_view name : {"", "mock0"}) {
        testing::Mock mock;
        Loop loop = Loop::create(mock.context()).value();
        ConnectionOptions options = persistent;
        options.device = name;
        mock.withhold(testing::Command::connect);
        auto connecting = rdmx::connect(loop, "192.0.2.2:1", options);
        ASSERT_TRUE(step_until({&loop}, [&] { return !mock.commands(testing::Command::connect).empty(); }));
        mock.remove_device("mock0");
        EXPECT_TRUE(rdmx::connect(loop, "192.0.2.2:1", {.device = name}).wait().error().retryable());
        loop.sleep(moment).wait().value();
        EXPECT_FALSE(connecting.ready());
        mock.add_device({});
        EXPECT_TRUE(succeeds(connecting.wait()));
    }
}

TEST(RetryingOnTheMock, ADomainWhoseDeviceHasGoneIsFinal) {
    testing::Mock mock;
    Loop loop = Loop::create(mock.context()).value();
    const Domain domain = loop.domain().value();
    mock.remove_device("mock0");
    mock.add_device({});
    ConnectionOptions options = persistent;
    options.domain = &domain;
    EXPECT_TRUE(fails(rdmx::connect(loop, "192.0.2.2:1", options).wait(), Errc::device_removed, {"new Domain"}));
    EXPECT_EQ(mock.commands(testing::Command::resolve_route).size(), 1U);
}

TEST(RetryingOnTheMock, ABusySubnetAdministratorIsAskedAgainWithoutRetries) {
    testing::Mock mock({.devices = {{.transport = Transport::infiniband}}});
    Loop loop = Loop::create(mock.context()).value();
    const testing::MockEvent busy{.number = testing::EventNumber::route_error, .status = -EINVAL};
    mock.answer(testing::Command::resolve_route, busy, {.times = 3});
    EXPECT_TRUE(succeeds(rdmx::connect(loop, "192.0.2.2:1", {.retry_delay = 1ms}).wait()));
    mock.answer(testing::Command::resolve_route, busy, testing::always);
    EXPECT_TRUE(fails(rdmx::connect(loop, "192.0.2.2:1", {.retry_delay = 1ms}).wait(), Errc::unreachable));
    EXPECT_EQ(mock.commands(testing::Command::resolve_route).size(), 8U);
}

TEST(Retryable, FollowsTheCodeAndTheStage) {
    const auto retryable = [](Errc code, Stage stage) { return Error(code, "a", "b", {.stage = stage}).retryable(); };
    for (const Errc code : {Errc::timed_out, Errc::connection_lost, Errc::address_unavailable, Errc::device_removed}) {
        EXPECT_TRUE(retryable(code, Stage::connect)) << to_string(code);
        for (const Stage ended : {Stage::accept, Stage::transfer, Stage::close}) EXPECT_FALSE(retryable(code, ended));
    }
    EXPECT_FALSE(retryable(Errc::device_removed, Stage::none));
    EXPECT_TRUE(retryable(Errc::queue_full, Stage::transfer));
}

}  // namespace
}  // namespace rdmx::test
