// Listeners and connections while their device or their network fails.

#include <algorithm>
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
            // A client may hear of its server's end before it hears of the removal. Soft-RoCE in Linux 7.3 can also
            // fail a request while the device is still listed.
            if (failure.code() != Errc::disconnected &&
                failure.completion_status() != CompletionStatus::local_operation_error) {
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

using NetAddresses = SpareDeviceTest;

TEST_F(NetAddresses, ListenerFollowsItsAddressToAnotherDeviceAndADatagramSocketEnds) {
    shell("ip address add 203.0.113.1/24 dev eth0");
    const Address moving = Address::parse("203.0.113.1").value();
    Loop loop = Loop::create(context).value();
    ASSERT_TRUE(eventually([&] { return Listener::listen(loop, moving).has_value(); }));
    Listener listener = Listener::listen(loop, moving).value();
    auto socket = DatagramSocket::open(loop, moving);
    ASSERT_EQ(socket.has_value(), device.capabilities().datagrams);

    shell("ip address delete 203.0.113.1/24 dev eth0 && ip address add 203.0.113.1/24 dev spare0");
    Ends pair = connect_ends(loop, listener, {.timeout = patience, .retries = 100, .retry_delay = 20ms});
    EXPECT_EQ(pair.server.domain().device().info().name, spare_name);
    if (socket) {
        EXPECT_TRUE(fails(socket->receive(patience).wait(), Errc::address_unavailable, {"left its interface"}));
    }
    shell("ip address delete 203.0.113.1/24 dev spare0");
}

TEST_F(NetAddresses, NamedDeviceGivesNoSourceOfAnotherNamespace) {
    if (iwarp()) GTEST_SKIP() << "iWARP lists no addresses to choose from";
    // The other namespace's address is more like the peer's than this one's is.
    shell(
        "ip netns add pod && ip link add pod0 link spare0 type macvlan && ip link set pod0 netns pod && "
        "ip -n pod link set pod0 up && ip -n pod address add 192.0.2.77/24 dev pod0");
    const Device spare = context.open_device(spare_name).value();
    const Gid foreign = Address::parse("192.0.2.77").value().gid();
    ASSERT_TRUE(eventually([&] { return std::ranges::count(spare.gids(1).value(), foreign, &GidEntry::gid) != 0; }));
    Loop loop = Loop::create(context).value();
    const auto outcome = rdmx::connect(loop, "192.0.2.78:1", {.timeout = 200ms, .device = spare_name}).wait();
    EXPECT_NE(outcome.error().code(), Errc::address_unavailable) << outcome.error().message();
    shell("ip -n pod link delete pod0 && ip netns delete pod");
}

TEST_F(NetAddresses, UnequalMtusAgreeOnTheSmaller) {
    if (iwarp()) GTEST_SKIP() << "TCP agrees on a segment size by itself";
    const bool survives = linux_version() >= std::pair(6, 12);
    // The two ends of one veth pair, which drops what is too long for its receiver.
    shell(
        "sysctl -qw net.ipv4.conf.spare0.accept_local=1 net.ipv4.conf.spare1.accept_local=1 && "
        "ip link set spare1 mtu 9000 && ip address add 198.51.100.2/24 dev spare1 && "
        "rdma link add jumbo type rxe netdev spare1");
    {
        Loop loop = Loop::create(context).value();
        Listener listener = Listener::listen(loop, spare_address, {.agree_on_mtu = true}).value();
        ConnectionOptions options{.max_message_size = 16'384, .receive_depth = 1};
        const ConnectionOptions accepting = options;
        options.device = "jumbo";
        options.retries = 10;
        auto [client, server] = connect_ends(loop, listener, options, accepting);
        EXPECT_EQ(client.domain().device().port(1).value().active_mtu, Mtu::bytes_4096);
        const Bytes large = pattern(16'384, 1);
        ASSERT_TRUE(succeeds(client.send(large, patience).wait()));
        EXPECT_TRUE(same_bytes(bytes_of(server), large));

        listener = Listener::listen(loop, spare_address).value();
        Ends unequal = connect_ends(loop, listener, options, accepting);
        EXPECT_TRUE(succeeds(unequal.client.send("small", patience).wait()));
        if (survives) {
            EXPECT_TRUE(fails(unequal.client.send(large, 200ms).wait(), Errc::timed_out, {"4096", "MTU"}));
            // Soft-RoCE flushes the send, and no reason follows.
            unequal = connect_ends(loop, listener, options, accepting);
            EXPECT_TRUE(fails(unequal.client.send(large, patience).wait(), Errc::connection_lost, {"4096", "MTU"}));
        }
    }
    shell("rdma link delete jumbo && ip address delete 198.51.100.2/24 dev spare1 && ip link set spare1 mtu 1500");
    if (!survives) GTEST_SKIP() << "no packet over the MTU was sent, since that can lock up Linux 6.1";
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
