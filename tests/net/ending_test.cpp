// Closing, failing and abandoning.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "net/fixture.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

using Ending = NetTest;

TEST_F(Ending, CloseFromEitherSideDeliversWhatWasSentFirst) {
    for (const bool by_client : {true, false}) {
        Ends pair = ends();
        pair.client.send("hello", patience).wait().value();
        EXPECT_EQ(text_of(pair.server), "hello");
        Connection& closer = by_client ? pair.client : pair.server;
        Connection& other = by_client ? pair.server : pair.client;
        auto last = closer.send("last words");
        auto receiving = closer.receive();
        auto closing = closer.close(patience);
        EXPECT_TRUE(fails(closer.send("too late").wait(), Errc::disconnected));
        EXPECT_TRUE(succeeds(closing.wait()));
        ASSERT_TRUE(last.ready() && receiving.ready());
        EXPECT_TRUE(succeeds(last.wait()));
        EXPECT_TRUE(fails(receiving.wait(), Errc::disconnected));

        EXPECT_EQ(text_of(other), "last words");
        EXPECT_TRUE(fails(other.receive(patience).wait(), Errc::disconnected, {"the peer has closed"}));
        EXPECT_TRUE(succeeds(other.close().wait()));
        EXPECT_TRUE(succeeds(closer.close().wait()));
    }
}

TEST_F(Ending, BothSidesCloseAtOnce) {
    auto [client, server] = ends();
    std::array closes{client.close(patience), server.close(patience), client.close(patience)};
    for (auto& closing : closes) EXPECT_TRUE(succeeds(closing.wait()));
    EXPECT_TRUE(fails(client.status(), Errc::disconnected));
    EXPECT_TRUE(fails(server.status(), Errc::disconnected));
}

TEST_F(Ending, CloseThatThePeerIgnoresEndsAtItsDeadlineOrOnAStop) {
    Loop frozen = new_loop();
    Ends first = ends_across(frozen);
    Ends second = ends_across(frozen);
    std::stop_source stop;
    auto closing = second.client.close(stop.get_token());
    if (iwarp()) {
        // The peer's kernel answers for it.
        EXPECT_TRUE(succeeds(first.client.close(patience).wait()));
        EXPECT_TRUE(succeeds(closing.wait()));
    } else {
        EXPECT_TRUE(fails(first.client.close(moment).wait(), Errc::timed_out, {"before the peer answered"}));
        while_asleep([&] { EXPECT_TRUE(fails(closing.wait(), Errc::cancelled)); }, [&] { stop.request_stop(); });
    }
    EXPECT_TRUE(fails(first.server.receive(patience).wait(), Errc::disconnected));
    EXPECT_TRUE(fails(second.server.receive(patience).wait(), Errc::disconnected));
}

TEST_F(Ending, CloseWithManyRequestsPendingFinishesEachOnceAndThenItself) {
    for (const ReceiveMode mode : {ReceiveMode::pooled, ReceiveMode::shared}) {
        const ConnectionOptions options{.send_depth = 16, .receive_depth = 128, .receive_mode = mode};
        auto [client, server] = ends(options, options);
        const Buffer memory = client.domain().allocate(128).value();
        fill(memory.bytes(), 1);
        std::vector<Pending<>> sends(128);
        std::vector<Pending<Message>> receives(128);
        for (std::size_t i = 0; i < 128; ++i) {
            sends[i] = client.send(memory.slice(i, 1));
            receives[i] = client.receive();
        }
        EXPECT_TRUE(succeeds(client.close(patience).wait()));
        for (std::size_t i = 0; i < 128; ++i) {
            ASSERT_TRUE(sends[i].ready() && receives[i].ready());
            EXPECT_TRUE(succeeds(sends[i].wait()));
            EXPECT_TRUE(fails(receives[i].wait(), Errc::disconnected));
            EXPECT_TRUE(same_bytes(bytes_of(server), memory.slice(i, 1).bytes()));
        }
        EXPECT_TRUE(fails(server.receive(patience).wait(), Errc::disconnected));
    }
}

TEST_F(Ending, ReconnectingReusesEveryBufferAndHearsNothingOfTheOldConnection) {
    for (const ReceiveMode mode : {ReceiveMode::pooled, ReceiveMode::shared}) {
        const ConnectionOptions options{.receive_depth = 128, .receive_mode = mode};
        // This keeps the shared queue in use throughout.
        const Ends bystander = ends(options, options);
        std::size_t settled = 0;
        for (int round = 0; round < 8; ++round) {
            auto [client, server] = ends(options, options);
            client.send("round " + std::to_string(round), patience).wait().value();
            EXPECT_EQ(text_of(server), "round " + std::to_string(round));
            EXPECT_TRUE(fails(client.receive(0s).wait(), Errc::timed_out));
            // These are in flight or unread when both ends are destroyed.
            std::array stale{client.send("stale"), server.send("stale"), client.send(pattern(4096, 1))};
            client = {};
            server = {};
            for (const auto& send : stale) EXPECT_TRUE(send.ready());
            if (round == 2) settled = mapped_bytes();
        }
        // iWARP's worker threads map stacks, so there the address space says nothing.
        if (!iwarp()) {
            EXPECT_LT(mapped_bytes(), settled + (128 * 4096));
        }
    }
}

TEST_F(Ending, FirstFailureIsReportedApartFromItsFlushes) {
    auto [client, server] = ends();
    const Buffer closed_to_peers = server.domain().allocate(64).value();
    const Buffer ours = client.domain().allocate(64).value();
    auto receiving = client.receive(patience);
    auto culprit = client.read(ours, closed_to_peers.remote(), patience);
    auto bystander = client.read(ours, closed_to_peers.remote(), patience);
    const Error first = culprit.wait().error();
    EXPECT_EQ(receiving.wait().error().message(), first.message());
    EXPECT_EQ(client.close().wait().has_value(), first.code() == Errc::disconnected);
    EXPECT_EQ(client.send("later").wait().error().message(), first.message());
    EXPECT_FALSE(server.receive(patience).wait().has_value());
    if (iwarp()) {
        EXPECT_FALSE(bystander.wait().has_value());
        GTEST_SKIP() << "an iWARP peer only hangs up, so no operation is to blame";
    }
    EXPECT_TRUE(fails(first, Errc::work_failed, {"read from", "remote_access_error"}));
    EXPECT_TRUE(fails(bystander.wait(), Errc::flushed, {"remote_access_error"}));
}

TEST_F(Ending, OwnerOfMemoryIsToldOfThePeersAccessViolation) {
    for (const bool reads : {true, false}) {
        auto [client, owner] = ends();
        const Buffer closed_to_peers = owner.domain().allocate(64).value();
        const Buffer ours = client.domain().allocate(64, Access::read_target).value();
        auto access =
            reads ? client.read(ours, closed_to_peers.remote()) : client.write(ours, closed_to_peers.remote());
        EXPECT_TRUE(fails(owner.receive(patience).wait(), Errc::work_failed, {"peer's"}));
        EXPECT_TRUE(fails(owner.close().wait(), Errc::work_failed));
    }
}

TEST_F(Ending, MessageLargerThanTheReceiversLimitNamesThatLimit) {
    auto [client, server] = ends({.max_message_size = 200}, {.max_message_size = 100});
    auto sending = client.send(pattern(101, 1), patience);
    EXPECT_TRUE(fails(server.receive(patience).wait(), Errc::work_failed, {"max_message_size is 100"}));
    EXPECT_FALSE(client.receive(patience).wait().has_value());
}

TEST_F(Ending, DeadlineOrStopOnPostedWorkEndsTheConnection) {
    if (!device.capabilities().receiver_not_ready_retry) GTEST_SKIP() << "no peer can hold up a send on iWARP";
    const ConnectionOptions deaf{.receive_mode = ReceiveMode::lent};
    Ends first = ends({}, deaf);
    EXPECT_TRUE(fails(first.client.send("not posted", 0s).wait(), Errc::timed_out));
    EXPECT_TRUE(succeeds(first.client.status()));
    auto stuck = first.client.send("stuck", 200ms);
    auto behind = first.client.send("behind");
    EXPECT_TRUE(fails(stuck.wait(), Errc::timed_out, {"cannot be taken back"}));
    EXPECT_TRUE(fails(behind.wait(), Errc::flushed));
    EXPECT_TRUE(fails(first.server.receive(patience).wait(), Errc::disconnected));

    Ends second = ends({}, deaf);
    std::stop_source stop;
    while_asleep([&] { EXPECT_TRUE(fails(second.client.send("stuck", stop.get_token()).wait(), Errc::cancelled)); },
                 [&] { stop.request_stop(); });

    Ends third = ends({}, deaf);
    stuck = third.client.send("stuck");
    EXPECT_TRUE(fails(third.client.close(moment).wait(), Errc::timed_out, {"operations unfinished"}));
    EXPECT_TRUE(stuck.ready());
}

Task<> read_into(Connection& connection, BufferView local, RemoteBuffer remote) {
    (co_await connection.read(local, remote)).value();
}

Task<> receive_one(Connection& connection) { (co_await connection.receive()).value(); }

TEST_F(Ending, DestroyingASuspendedTaskLeavesItsMemoryAlone) {
    auto [client, server] = ends();
    receive_one(client).start();
    EXPECT_TRUE(succeeds(client.status()));

    const Buffer theirs = server.domain().allocate(1 << 20, Access::remote_read).value();
    const Buffer ours = client.domain().allocate(1 << 20, Access::read_target).value();
    std::ranges::fill(theirs.bytes(), std::byte{1});
    read_into(client, ours, theirs.remote()).start();
    std::ranges::fill(ours.bytes(), std::byte{0});
    // Either the read had finished, or the connection has ended.
    if (!client.status()) {
        EXPECT_TRUE(fails(client.status(), Errc::cancelled, {"abandoned"}));
    }
    loop.sleep(100ms).wait().value();
    EXPECT_TRUE(all_zero(ours.bytes()));
}

TEST_F(Ending, KilledPeerIsReportedAtOnce) {
    const std::string service = listener.local_address().to_string();
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        auto connection = rdmx::connect(service, {.timeout = patience});
        if (connection && connection->send("alive").wait()) static_cast<void>(connection->receive(3 * patience).wait());
        _exit(1);
    }
    Connection server = listener.accept({}, patience).wait().value();
    EXPECT_EQ(text_of(server), "alive");
    kill(child, SIGKILL);
    EXPECT_TRUE(fails(server.receive(patience).wait(), Errc::disconnected, {"exited"}));
    EXPECT_EQ(waitpid(child, nullptr, 0), child);
}

TEST_F(Ending, KeepaliveNeedsNothingFromAFrozenPeer) {
    Loop frozen = new_loop();
    auto [client, server] = ends_across(frozen, {.keepalive = 3s}, {.receive_depth = 1});
    EXPECT_TRUE(fails(client.receive(3500ms).wait(), Errc::timed_out));
    client.send("awake", patience).wait().value();
    EXPECT_EQ(text_of(server), "awake");
}

TEST_F(Ending, WithKeepaliveEitherSideGivesUpASendThatNobodyAnswers) {
    if (iwarp()) GTEST_SKIP() << "TCP does the retries on iWARP";
    constexpr std::chrono::milliseconds ack_timeout{10};
    {
        Service service = listen();
        auto connecting = rdmx::connect(loop, service.address, {.keepalive = 1h, .ack_timeout = ack_timeout});
        ASSERT_TRUE(eventually([&] { return loop.step() && readable_now(service.channel.fd()); }));
        auto request = next<cm::ConnectRequest>(service.channel);
        Side server = accept(request);
        Connection client = connecting.wait().value();
        server.queue_pair = {};
        EXPECT_TRUE(fails(client.send("anybody?", patience).wait(), Errc::connection_lost));
    }
    // This peer asks for seven retries, as most programs do.
    Side client = unresolved();
    client.id.set_ack_timeout(ack_timeout).value();
    client.resolve(listener.local_address());
    client.id.connect(client.queue_pair, {.retry_count = 7}).value();
    Connection server = listener.accept({.keepalive = 1h}, patience).wait().value();
    next<cm::Established>(client.channel);
    client.queue_pair = {};
    EXPECT_TRUE(fails(server.send("anybody?", patience).wait(), Errc::connection_lost));
}

TEST_F(Ending, KeepaliveNoticesADeviceThatHasGoneSilent) {
    if (iwarp()) GTEST_SKIP() << "silencing TCP needs root; rdmx-kernel-tests does it";
    Service service = listen();
    auto connecting = rdmx::connect(loop, service.address, {.keepalive = 300ms});
    ASSERT_TRUE(eventually([&] { return loop.step() && readable_now(service.channel.fd()); }));
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request);
    Connection client = connecting.wait().value();
    // The connection manager hears nothing of this, so it tells the client nothing.
    server.queue_pair = {};
    EXPECT_TRUE(fails(client.receive(patience).wait(), Errc::connection_lost));
}

TEST_F(Ending, ForkedChildCannotUseOrHarmAConnection) {
    auto [client, server] = ends();
    auto receiving = server.receive(patience);
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_TRUE(fails(client.send("child").wait(), Errc::inherited));
        EXPECT_TRUE(fails(receiving.wait(), Errc::inherited));
        EXPECT_TRUE(fails(loop.step(), Errc::inherited));
        client = {};
        listener = {};
        loop = {};
    }));
    client.send("parent", patience).wait().value();
    EXPECT_EQ(receiving.wait().value().text(), "parent");
}

}  // namespace
}  // namespace rdmx::test
