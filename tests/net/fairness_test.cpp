// One task or one connection must not hold up the others.

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

using Fairness = NetTest;

Task<> receive_until(Connection& connection, const bool& enough, int& count) {
    for (; !enough && count < 1'000'000; ++count) static_cast<void>(co_await connection.receive());
}

Task<> set_after_a_sleep(Loop& loop, bool& flag) {
    (co_await loop.sleep(0s)).value();
    flag = true;
}

TEST_F(Fairness, TaskWhoseOperationsAreAlwaysReadyLetsTheOthersRun) {
    Connection closed = ends().client;
    static_cast<void>(closed.close(patience).wait());
    Connection empty;
    for (Connection* const connection : {&closed, &empty}) {
        bool enough = false;
        int count = 0;
        loop.run(when_all(receive_until(*connection, enough, count), set_after_a_sleep(loop, enough)));
        EXPECT_LT(count, 10'000);
    }
}

/// Two connections on a shared queue of 4, so that each may have 1 + 4 * 4 messages unread.
class SharedFairness : public NetTest {
public:
    static constexpr int unread_limit = 17;
    static constexpr ConnectionOptions shared{.receive_depth = 1, .receive_mode = ReceiveMode::shared};

    SharedFairness() {
        listener = {};
        loop = new_loop({.shared_receive_depth = 4});
        listener = Listener::listen(loop, address).value();
        slow = ends({}, shared);
        brisk = ends({}, shared);
    }

    /// The brisk one's message also shows that the loop has seen the slow one's.
    void fall_behind() {
        for (int i = 0; i < unread_limit; ++i) {
            slow.client.send(std::to_string(i), patience).wait().value();
            brisk.client.send("brisk", patience).wait().value();
            ASSERT_EQ(text_of(brisk.server), "brisk");
        }
    }

    Ends slow;
    Ends brisk;
};

TEST_F(SharedFairness, ConnectionThatNeverReadsIsEndedAndKeepsItsMessages) {
    fall_behind();
    EXPECT_TRUE(succeeds(slow.server.status()));
    const bool retries = device.capabilities().receiver_not_ready_retry;
    std::vector<Pending<>> flood(retries ? 8 : 1);
    for (auto& send : flood) send = slow.client.send("more");
    ASSERT_TRUE(step_until({&loop}, [&] { return !slow.server.status(); }));
    EXPECT_TRUE(fails(slow.server.status(), Errc::limit_exceeded, {"17 unread", "shared receive queue"}));
    brisk.client.send("still", patience).wait().value();
    EXPECT_EQ(text_of(brisk.server), "still");
    for (int i = 0; i < unread_limit; ++i) EXPECT_EQ(text_of(slow.server), std::to_string(i));
}

TEST_F(SharedFairness, ConnectionThatReadsOnlyHoldsUpItsSender) {
    if (!device.capabilities().receiver_not_ready_retry) GTEST_SKIP() << "no peer can hold up a send on iWARP";
    fall_behind();
    std::vector<Pending<>> flood(40);
    for (std::size_t i = 0; i < flood.size(); ++i) flood[i] = slow.client.send(std::to_string(unread_limit + i));
    flood[3].wait().value();
    EXPECT_FALSE(flood.back().ready());
    for (std::size_t i = 0; i < unread_limit + flood.size(); ++i) ASSERT_EQ(text_of(slow.server), std::to_string(i));
    EXPECT_TRUE(succeeds(flood.back().wait()));
}

}  // namespace
}  // namespace rdmx::test
