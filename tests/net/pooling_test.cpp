#include <atomic>

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

class Pooling : public ::testing::TestWithParam<ReceiveMode> {};

// Only the library's own providers trace their commands, which is how this sees a queue pair being made.
TEST_P(Pooling, ConnectionsReuseQueuePairsAndSeeNothingOfTheEarlierOnes) {
    const auto created = std::make_shared<std::atomic<int>>(0);
    const LogSink count{[](void* counter, LogLevel /*level*/, std::string_view line) {
                            if (line.find("CREATE_QP") != std::string_view::npos)
                                ++*static_cast<std::atomic<int>*>(counter);
                        },
                        created.get()};
    const Testbed bed({.verbs = VerbsProvider::native, .log_level = LogLevel::trace, .log_sink = count});
    if (bed.iwarp()) GTEST_SKIP() << "a pool reuses no queue pair on iWARP";
    Loop loop = Loop::create(bed.context).value();
    Listener listener = Listener::listen(loop, bed.address).value();
    const ConnectionOptions options{.receive_mode = GetParam(), .queue_pair_pool = 8};
    // A shared receive queue, and so its pool, lasts as long as some connection uses it.
    const Ends lasting = connect_ends(loop, listener, options, options);

    int rounds = 0;
    const bool reused = eventually([&] {
        const int before = *created;
        Ends ends = connect_ends(loop, listener, options, options);
        const std::string text = "round " + std::to_string(++rounds);
        ends.client.send(text, patience).wait().value();
        EXPECT_EQ(text_of(ends.server), text);
        ends.server.send("never read", patience).wait().value();
        ends.client.close(patience).wait().value();
        EXPECT_TRUE(fails(ends.server.receive(patience).wait(), Errc::disconnected));
        return *created == before;
    });
    EXPECT_TRUE(reused);
    EXPECT_GT(rounds, 1);
}

INSTANTIATE_TEST_SUITE_P(With, Pooling, ::testing::Values(ReceiveMode::pooled, ReceiveMode::shared),
                         [](const auto& test) { return test.param == ReceiveMode::shared ? "Shared" : "Own"; });

}  // namespace
}  // namespace rdmx::test
