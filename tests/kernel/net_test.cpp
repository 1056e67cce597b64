// Listeners and connections while their device or their network fails.

#include <thread>

#include "kernel/guest.hpp"
#include "net/fixture.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

using NetRemoval = SpareDeviceTest;

/// Exchanges messages until that fails, and then counts the failure.
Task<> chatter(Connection connection, std::size_t& echoes, std::vector<Error>& failures) {
    for (;; ++echoes) {
        if (const auto sent = co_await connection.send("load"); !sent) break;
        if (const auto answer = co_await connection.receive(); !answer) break;
    }
    failures.push_back(connection.status().error());
}

TEST_F(NetRemoval, ListenersOutliveTwentyDeletionsUnderLoad) {
    Loop loop = Loop::create(context).value();
    std::array listeners{Listener::listen(loop, spare_address).value(), Listener::listen(loop, "0.0.0.0:0").value()};
    for (Listener& listener : listeners) loop.spawn(serve_echoes(loop, listener));
    std::size_t descriptors = 0;
    for (int round = 0; round < 20; ++round) {
        std::array<std::size_t, 2> echoes{};
        std::vector<Error> failures;
        for (std::size_t i = 0; i < listeners.size(); ++i) {
            const Address service = spare_address.with_port(listeners[i].local_address().port());
            auto connection = rdmx::connect(loop, service, {.timeout = patience, .retries = 100, .retry_delay = 20ms});
            loop.spawn(chatter(connection.wait().value(), echoes[i], failures));
        }
        ASSERT_TRUE(step_until({&loop}, [&] { return echoes[0] > 5 && echoes[1] > 5; }));
        if (round == 1) descriptors = open_descriptors();
        if (round > 1) {
            EXPECT_EQ(open_descriptors(), descriptors) << "in round " << round;
        }

        start_deletion();
        ASSERT_TRUE(step_until({&loop}, [&] { return failures.size() == 2; }));
        for (const Error& failure : failures) {
            // A client may hear of its server's end before it hears of the removal.
            if (failure.code() != Errc::disconnected) {
                EXPECT_TRUE(fails(failure, Errc::device_removed));
            }
        }
        // The kernel may have more to tell the listeners before it lets go.
        std::jthread running([&loop](const std::stop_token& stop) { EXPECT_TRUE(succeeds(loop.run(stop))); });
        ASSERT_TRUE(deletion_finishes());
        running = {};
        add_spare();
    }
    loop = {};
}

using NetSilence = NetTest;

TEST_F(NetSilence, KeepaliveEndsAnIdleConnectionWhosePacketsAreLost) {
    if (!iwarp()) GTEST_SKIP() << "Soft-RoCE's loopback passes no interface; rdmx-net-tests silences the peer instead";
    auto [client, server] = ends({.keepalive = 3s});
    shell("tc qdisc add dev lo root netem loss 100%");
    EXPECT_TRUE(fails(client.receive(patience).wait(), Errc::connection_lost, {"keepalive time of 3000 ms"}));
    EXPECT_TRUE(succeeds(server.status()));
    shell("tc qdisc delete dev lo root");
}

}  // namespace
}  // namespace rdmx::test
