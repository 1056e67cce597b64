// connect(), Listener and IncomingConnection.

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include <rdmx/testing/mock.hpp>

#include "net/fixture.hpp"
#include "support/process.hpp"
#include "support/sanitized.hpp"

namespace rdmx::test {
namespace {

using Connecting = NetTest;

TEST_F(Connecting, ServerSeesAddressAndPrivateDataBeforeItAccepts) {
    const Bytes hello = pattern(40, 1);
    const Bytes welcome = pattern(100, 2);
    auto connecting = dial({.private_data = hello, .read_depth = 4});
    IncomingConnection request = listener.next_request(patience).wait().value();
    EXPECT_TRUE(carries(request.private_data(), hello));
    EXPECT_EQ(request.local_address(), listener.local_address());
    EXPECT_TRUE(request.device().value() == device);
    EXPECT_FALSE(connecting.ready());

    const Bytes too_much = pattern(255, 3);
    EXPECT_TRUE(fails(request.accept(loop, {.private_data = too_much}), Errc::limit_exceeded, {"private data"}));
    Connection server = request.accept(loop, {.private_data = welcome}).value();
    EXPECT_TRUE(fails(request.accept(loop), Errc::invalid_state, {"answered"}));
    Connection client = connecting.wait().value();
    EXPECT_TRUE(carries(client.private_data(), welcome));
    EXPECT_TRUE(carries(server.private_data(), hello));
    EXPECT_EQ(client.peer_address(), listener.local_address());
    EXPECT_EQ(request.peer_address().with_port(0), client.local_address().with_port(0));
    EXPECT_EQ(client.read_depths(), (cm::ReadDepths{4, 4}));
    EXPECT_TRUE(succeeds(client.send("hi").wait()));
    EXPECT_EQ(text_of(server), "hi");
}

TEST_F(Connecting, AcceptRefusesTheOptionsOfConnect) {
    EXPECT_TRUE(
        fails(listener.accept({.source = address}, patience).wait(), Errc::invalid_argument, {"for connect()"}));
}

TEST_F(Connecting, TheAckTimeoutReachesBothEnds) {
    constexpr std::chrono::nanoseconds timeout{4096 << 14};
    Service service = listen();
    auto connecting = rdmx::connect(loop, service.address, {.ack_timeout = timeout});
    ASSERT_TRUE(eventually([&] { return loop.step() && readable_now(service.channel.fd()); }));
    const auto attributes =
        next<cm::ConnectRequest>(service.channel).queue_pair_attributes(QueuePairState::ready_to_send);
    ASSERT_EQ(attributes.value().ack_timeout.has_value(), !iwarp());
    if (iwarp()) GTEST_SKIP() << "iWARP leaves retransmission to TCP";
    EXPECT_GE(attributes->ack_timeout, timeout);
    EXPECT_LE(attributes->ack_timeout, timeout * 4);
}

TEST_F(Connecting, RejectionKeepsItsPrivateDataAndIsNotRetried) {
    const Bytes excuse = pattern(20, 1);
    auto connecting = dial({.retries = 5, .retry_delay = 1ms});
    EXPECT_TRUE(succeeds(listener.next_request(patience).wait().value().reject(excuse)));
    const auto outcome = connecting.wait();
    ASSERT_TRUE(fails(outcome, Errc::rejected));
    EXPECT_TRUE(carries(outcome.error().private_data(), excuse));
    EXPECT_TRUE(fails(listener.next_request(moment).wait(), Errc::timed_out));
}

TEST_F(Connecting, DroppedRequestsAndThoseBeyondTheBacklogAreRejected) {
    listener = Listener::listen(loop, address, {.backlog = 1}).value();
    auto dropped = dial();
    EXPECT_TRUE(succeeds(listener.next_request(patience).wait()));
    EXPECT_FALSE(dropped.wait().has_value());

    auto first = dial();
    auto second = dial();
    ASSERT_TRUE(step_until({&loop}, [&] { return first.ready() || second.ready(); }));
    const Connection server = listener.accept({}, patience).wait().value();
    EXPECT_NE(first.wait().has_value(), second.wait().has_value());
}

TEST_F(Connecting, RetriesUntilTheServerListens) {
    const Address service = listener.local_address();
    listener = {};
    EXPECT_TRUE(fails(rdmx::connect(loop, service).wait(), Errc::connection_refused, {service.to_string()}));
    auto connecting = rdmx::connect(loop, service, {.timeout = patience, .retries = 1000, .retry_delay = 2ms});
    loop.sleep(100ms).wait().value();
    EXPECT_FALSE(connecting.ready());
    listener = Listener::listen(loop, service).value();
    const Connection server = listener.accept({}, patience).wait().value();
    EXPECT_TRUE(succeeds(connecting.wait()));
}

TEST_F(Connecting, WaitsEndAtTheirDeadlineOrOnAStopFromAnotherThread) {
    EXPECT_TRUE(fails(listener.accept({}, moment).wait(), Errc::timed_out, {"accept on"}));
    // The listener's loop is not running, so the peer is frozen.
    Loop other = new_loop({.poll_time = 0us});
    const Address frozen = listener.local_address();
    EXPECT_TRUE(fails(rdmx::connect(other, frozen, {.timeout = 300ms}).wait(), Errc::timed_out, {frozen.to_string()}));

    std::stop_source first;
    while_asleep(
        [&] {
            EXPECT_TRUE(
                fails(rdmx::connect(other, frozen, {.timeout = 1h}, first.get_token()).wait(), Errc::cancelled));
        },
        [&] { first.request_stop(); });
    Listener idle = Listener::listen(other, address).value();
    std::stop_source second;
    while_asleep([&] { EXPECT_TRUE(fails(idle.accept({}, second.get_token()).wait(), Errc::cancelled)); },
                 [&] { second.request_stop(); });
    EXPECT_TRUE(fails(idle.accept({}, second.get_token()).wait(), Errc::cancelled));
}

TEST_F(Connecting, DestroyingTheListenerEndsItsWaits) {
    auto accepting = listener.accept();
    listener = {};
    EXPECT_TRUE(fails(accepting.wait(), Errc::cancelled, {"listener has been destroyed"}));
}

TEST_F(Connecting, BadOptionsAreNamed) {
    EXPECT_TRUE(fails(dial({.timeout = 0ms}).wait(), Errc::invalid_argument, {"timeout"}));
    EXPECT_TRUE(fails(dial({.max_message_size = 0}).wait(), Errc::invalid_argument, {"max_message_size"}));
    EXPECT_TRUE(fails(dial({.send_depth = 1U << 30U}).wait(), Errc::limit_exceeded, {"send_depth", "at most"}));
    EXPECT_TRUE(fails(dial({.device = "nonesuch"}).wait(), Errc::no_device, {"nonesuch"}));
    const Domain empty;
    EXPECT_TRUE(fails(dial({.domain = &empty}).wait(), Errc::invalid_argument, {"empty"}));
    const Domain foreign = Domain::create(Testbed().device).value();
    EXPECT_TRUE(fails(dial({.domain = &foreign}).wait(), Errc::invalid_argument, {"another Context"}));
    EXPECT_TRUE(fails(rdmx::connect(loop, "[::1").wait(), Errc::invalid_argument, {"[::1"}));
    EXPECT_TRUE(fails(rdmx::connect(loop, Address()).wait(), Errc::invalid_argument));
    EXPECT_TRUE(fails(rdmx::connect(loop, address.with_port(0)).wait(), Errc::invalid_argument, {"no port"}));
    EXPECT_TRUE(fails(Listener::listen(loop, listener.local_address()), Errc::address_in_use));
    EXPECT_TRUE(fails(Listener::listen(loop, address, {.backlog = 0}), Errc::invalid_argument, {"backlog"}));
    EXPECT_TRUE(fails(Connection().send("x").wait(), Errc::invalid_argument, {"empty"}));
    EXPECT_TRUE(fails(Listener().accept().wait(), Errc::invalid_argument, {"empty"}));
}

TEST_F(Connecting, DeviceAndSourceCanBeChosen) {
    loop.spawn(serve_echoes(loop, listener));
    for (const ConnectionOptions& options : {ConnectionOptions{.device = device.info().name}, {.source = address}}) {
        Connection client = dial(options).wait().value();
        EXPECT_TRUE(client.domain().device() == device);
        EXPECT_EQ(round_trip(client, "chosen"), "chosen");
    }
}

TEST_F(Connecting, FirstMessageThatOvertakesTheHandshakeArrivesWhole) {
    Loop other = new_loop();
    auto connecting = dial();
    Connection server = listener.next_request(patience).wait().value().accept(other).value();
    Connection client = connecting.wait().value();
    const Bytes first = pattern(4096, 1);
    client.send(first, patience).wait().value();

    // The server's loop has not run since the accept, so it has not seen the end of the handshake.
    ASSERT_EQ(server.read_depths(), cm::ReadDepths{});
    auto answer = server.send("answer");
    EXPECT_TRUE(same_bytes(bytes_of(server), first));
    EXPECT_TRUE(succeeds(answer.wait()));
    EXPECT_EQ(text_of(client), "answer");
}

Task<> adopt_request(Loop& loop, IncomingConnection request, const Domain& domain, std::thread::id& where) {
    where = std::this_thread::get_id();
    co_await echo(request.accept(loop, {.domain = &domain}).value());
}

TEST_F(Connecting, RequestsAreHandedToLoopsOnOtherThreadsThatShareADomain) {
    const Domain domain = loop.domain(device.info().name).value();
    std::array workers{new_loop(), new_loop()};
    std::array<std::thread::id, 2> served_on;
    for (std::size_t i = 0; i < workers.size(); ++i) {
        const std::jthread thread([&](const std::stop_token& stop) { EXPECT_TRUE(succeeds(workers[i].run(stop))); });
        auto connecting = dial();
        workers[i].spawn(
            adopt_request(workers[i], listener.next_request(patience).wait().value(), domain, served_on[i]));
        Connection client = connecting.wait().value();
        EXPECT_EQ(round_trip(client, "across"), "across");
        EXPECT_TRUE(client.domain() == domain);
        EXPECT_EQ(served_on[i], thread.get_id());
        EXPECT_TRUE(succeeds(client.close(patience).wait()));
    }
}

TEST_F(Connecting, BlockingConnectNeedsNoLoop) {
    loop.spawn(serve_echoes(loop, listener));
    const std::string peer = listener.local_address().to_string();
    const std::jthread server([&](const std::stop_token& stop) { EXPECT_TRUE(succeeds(loop.run(stop))); });
    Connection client = rdmx::connect(peer).value();
    EXPECT_EQ(round_trip(client, "alone"), "alone");
    // Only within one context are two handles of a device equal.
    EXPECT_TRUE(rdmx::connect(peer).value().domain().device() == client.domain().device());
    EXPECT_TRUE(succeeds(client.close(patience).wait()));
}

TEST_F(Connecting, BlockingConnectionsOutnumberTheLoopsOfOneContext) {
    if (context.backend() != Backend::embedded) GTEST_SKIP() << "no device plays a part in this limit";
    rlimit descriptors{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &descriptors), 0);
    if (descriptors.rlim_max < 8192) GTEST_SKIP() << "the hard limit on descriptors is under 8192";
    descriptors.rlim_cur = descriptors.rlim_max;
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &descriptors), 0);
    loop.spawn(serve_echoes(loop, listener));
    const std::string peer = listener.local_address().to_string();
    const std::jthread server([&](const std::stop_token& stop) { EXPECT_TRUE(succeeds(loop.run(stop))); });
    std::vector<Connection> clients(260);
    for (Connection& client : clients) client = rdmx::connect(peer).value();
    EXPECT_EQ(round_trip(clients.back(), "last"), "last");

    std::vector<Loop> loops;
    Result<Loop> made = Loop();
    while (loops.size() <= 500 && (made = Loop::create(context))) loops.push_back(std::move(*made));
    EXPECT_TRUE(fails(made, Errc::out_of_resources, {"250 loops", "another context"}));
}

TEST_F(Connecting, DaemonCanListenAgainOnceItsParentHasGone) {
    const Address service = listener.local_address();
    listener = {};
    std::array<int, 2> verdict{};
    ASSERT_EQ(pipe(verdict.data()), 0);
    EXPECT_TRUE(passes_in_child([&] {
        Loop inherited = Loop::create().value();
        const Listener first = Listener::listen(inherited, service).value();
        if (fork() != 0) _exit(0);
        Loop own = Loop::create().value();
        const bool listens = eventually([&] { return Listener::listen(own, service).has_value(); });
        _exit(write(verdict[1], &listens, 1) == 1 ? 0 : 1);
    }));
    close(verdict[1]);
    bool listens = false;
    EXPECT_EQ(read(verdict[0], &listens, 1), 1);
    EXPECT_TRUE(listens);
    close(verdict[0]);
}

TEST_F(Connecting, FirstMessageArrivesAtOnceWhicheverSideSendsIt) {
    Loop other = new_loop({.poll_time = 0us});
    Listener service = Listener::listen(other, address).value();
    for (int round = 0; round < 20; ++round) {
        const bool server_first = round % 2 == 0;
        const auto talk = [](Result<Connection> end, bool first) {
            ASSERT_TRUE(succeeds(end));
            // The peer's close can overtake the acknowledgement, so it is the peer that checks the arrival.
            const auto say = [&end] {
                const Result<> sent = end->send("hello", patience).wait();
                EXPECT_TRUE(sent ? succeeds(sent) : fails(sent, Errc::disconnected));
            };
            if (first) say();
            ASSERT_TRUE(succeeds(end->receive(patience).wait()));
            if (!first) say();
            static_cast<void>(end->close(patience).wait());
        };
        const std::jthread server([&] { talk(service.accept({.receive_depth = 1}, patience).wait(), server_first); });
        talk(rdmx::connect(loop, service.local_address(), {.send_depth = 1, .receive_depth = 1}).wait(), !server_first);
    }
}

using testing::Command;
constexpr ConnectionOptions tiny{.timeout = 10min, .max_message_size = 8, .send_depth = 1, .receive_depth = 1};

TEST(ConnectingOnTheMock, ThousandsFinishWhileATenthOfTheRoutesTimeOutAndOnePeerIsDead) {
    constexpr std::size_t count = fewer_if_sanitized(5000);
    testing::Mock mock;
    Loop loop = Loop::create(mock.context()).value();
    mock.withhold(Command::resolve_route);
    auto dead = rdmx::connect(loop, "192.0.2.9:1", tiny);
    ASSERT_TRUE(step_until({&loop}, [&] { return !mock.commands(Command::resolve_route).empty(); }));

    const testing::MockEvent late{.number = testing::EventNumber::route_error, .status = -ETIMEDOUT};
    for (std::size_t i = 0; i < count / 10; ++i) mock.answer(Command::resolve_route, late, {.after = 9});
    ConnectionOptions options = tiny;
    options.retries = 10;
    std::vector<Pending<Connection>> connecting(count);
    for (auto& one : connecting) one = rdmx::connect(loop, "192.0.2.2:7471", options);
    std::vector<Connection> connections;
    connections.reserve(count);
    for (auto& one : connecting) connections.push_back(one.wait().value());

    EXPECT_EQ(mock.commands(Command::resolve_route).size(), 1 + count + (count / 10));
    EXPECT_LE(mock.commands(Command::create_cq).size(), 3U);
    EXPECT_FALSE(dead.ready());
    dead = {};
    connections.clear();
    loop = {};
    EXPECT_EQ(mock.usage(), testing::MockUsage{});
}

TEST(ConnectingOnTheMock, RetriesAreCountedAndTheLastErrorIsReported) {
    testing::Mock mock;
    Loop loop = Loop::create(mock.context()).value();
    mock.answer(Command::connect, {.number = testing::EventNumber::rejected, .status = 8}, testing::always);
    const auto began = Clock::now();
    const auto outcome = rdmx::connect(loop, "192.0.2.2:1", {.retries = 3, .retry_delay = 8ms}).wait();
    EXPECT_TRUE(fails(outcome, Errc::connection_refused, {"192.0.2.2:1"}));
    EXPECT_EQ(mock.commands(Command::connect).size(), 4U);
    EXPECT_GE(Clock::now() - began, (8ms + 16ms + 32ms) / 2);
}

TEST(ConnectingOnTheMock, EveryAddressOfANameIsTriedAndTheFurthestFailureReported) {
    testing::Mock mock({.devices = {{.ports = {{.addresses = {"127.0.0.1", "::1"}}}}}});
    Loop loop = Loop::create(mock.context()).value();
    const auto addresses = cm::NameLookup::start(mock.context(), "localhost:1").value().get(patience).value();
    mock.answer(Command::connect, {.number = testing::EventNumber::rejected, .status = 8}, {.times = addresses.size()});
    EXPECT_TRUE(fails(rdmx::connect(loop, "localhost:1").wait(), Errc::connection_refused));
    EXPECT_EQ(mock.commands(Command::connect).size(), addresses.size());
    EXPECT_EQ(rdmx::connect(loop, "localhost:1").wait().value().peer_address(), addresses.front());
}

TEST(ConnectingOnTheMock, NamedDeviceGivesTheSourceAddress) {
    testing::Mock mock({.devices = {{}, {.name = "second", .guid = 2, .ports = {{.addresses = {"198.51.100.1"}}}}}});
    Loop loop = Loop::create(mock.context()).value();
    const Connection connection = rdmx::connect(loop, "192.0.2.2:1", {.device = "second"}).wait().value();
    EXPECT_EQ(connection.domain().device().info().name, "second");
    EXPECT_EQ(connection.local_address().with_port(0).to_string(), "198.51.100.1");
}

TEST(ConnectingOnTheMock, ListenerOutlivesItsDeviceAndConnectionsSayWhyTheyEnded) {
    testing::Mock mock;
    Loop loop = Loop::create(mock.context()).value();
    const Listener listener = Listener::listen(loop, "192.0.2.1:7471").value();
    for (std::size_t round = 1; round <= 3; ++round) {
        Connection connection = rdmx::connect(loop, "192.0.2.2:1").wait().value();
        auto receiving = connection.receive(patience);
        mock.remove_device("mock0");
        EXPECT_TRUE(fails(receiving.wait(), Errc::device_removed, {"mock0"}));
        EXPECT_TRUE(fails(connection.send("late").wait(), Errc::device_removed));
        loop.sleep(150ms).wait().value();
        EXPECT_EQ(mock.usage().open_devices, 0U);
        mock.add_device({});
        EXPECT_TRUE(step_until({&loop}, [&] { return mock.commands(Command::listen).size() == round + 1; }));
    }
}

TEST(ConnectingOnTheMock, DeviceWithoutInlineRoomStillSends) {
    testing::Mock mock({.devices = {{.max_inline_bytes = 0}}});
    Loop loop = Loop::create(mock.context()).value();
    Connection connection = rdmx::connect(loop, "192.0.2.2:1").wait().value();
    EXPECT_TRUE(succeeds(connection.send("x", patience).wait()));
}

}  // namespace
}  // namespace rdmx::test
