// Connections on an embedded device that is made to fail, whichever back end the other tests use.

#include <stdexcept>

#include <rdmx/testing/faults.hpp>

#include "net/fixture.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

/// The server's context suffers the faults; the client has a sound one.
class NetFaults : public ::testing::Test {
public:
    Ends both_ends(const ConnectionOptions& options = {}) {
        auto accepting = listener.accept();
        auto connecting = connect(client_loop, listener.local_address(), options);
        if (!run_both_until([&] { return connecting.ready(); })) throw std::runtime_error("the connect stalled");
        return {connecting.wait().value(), accepting.wait().value()};
    }
    bool run_both_until(const std::function<bool()>& condition) {
        return step_until({&client_loop, &server_loop}, condition);
    }

    testing::Faults faults;
    Loop server_loop = Loop::create(faults.context()).value();
    Listener listener = Listener::listen(server_loop, "127.0.0.1:0").value();
    Loop client_loop =
        Loop::create(Context::open({.backend = Backend::embedded, .verbs = VerbsProvider::native}).value()).value();
};

TEST_F(NetFaults, ServerAnswersAFirstMessageThoughTheHandshakesEndIsLost) {
    if (server_loop.domain().value().device().info().transport == Transport::iwarp) {
        GTEST_SKIP() << "iWARP's handshake ends with the reply";
    }
    faults.drop(testing::Step::ready);
    auto [client, server] = both_ends();
    server_loop.spawn(echo(std::move(server)));
    auto sending = client.send("first");
    auto answer = client.receive();
    ASSERT_TRUE(run_both_until([&] { return answer.ready(); }));
    EXPECT_EQ(answer.wait().value().text(), "first");
    EXPECT_EQ(faults.strikes(), 1U);
}

TEST_F(NetFaults, SilentHostEndsAnIdleConnectionOnlyWithKeepalive) {
    Ends trusting = both_ends();
    Ends watchful = both_ends({.keepalive = 300ms});
    faults.silence();
    EXPECT_TRUE(fails(watchful.client.receive(patience).wait(), Errc::connection_lost));
    EXPECT_TRUE(succeeds(trusting.client.status()));
}

TEST_F(NetFaults, ListenerOutlivesTwentyRemovalsAndLeaksNoDescriptor) {
    std::size_t descriptors = 0;
    for (int round = 0; round < 20; ++round) {
        auto [client, server] = both_ends({.timeout = patience, .retries = 1000, .retry_delay = 2ms});
        client.send("load", patience).wait().value();
        EXPECT_EQ(text_of(server), "load");
        if (round == 1) descriptors = open_descriptors();
        if (round == 19) {
            EXPECT_TRUE(eventually([&] { return open_descriptors() <= descriptors; }));
        }
        auto receiving = server.receive(patience);
        faults.remove_device();
        EXPECT_TRUE(fails(receiving.wait(), Errc::device_removed));
        server_loop.sleep(moment).wait().value();
        faults.restore_device();
    }
}

}  // namespace
}  // namespace rdmx::test
