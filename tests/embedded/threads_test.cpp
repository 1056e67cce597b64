// Threads that move data within one context hold only a part of its lock; see embedded/shards.hpp.

#include <atomic>
#include <deque>
#include <thread>

#include "embedded/peer.hpp"
#include "support/sanitized.hpp"

namespace rdmx::test {
namespace {

using Threads = EmbeddedTest;

constexpr std::size_t size = 256;

void exercise(Queues& from, Queues& to, std::size_t seed) {
    const Slice source = from.memory.slice(0, size);
    const Slice back = from.memory.slice(size, size);
    fill(source.bytes(), seed);
    to.queue_pair.post(Receive{.local = to.memory.slice(0, size), .id = seed}).value();
    from.complete(Send{.local = source});
    ASSERT_EQ(next_success(to.completions).id(), seed);
    ASSERT_TRUE(holds_pattern(to.memory.bytes().first(size), seed));
    from.complete(Write{.local = source, .remote = to.memory.remote(size, size)});
    from.complete(Read{.local = back, .remote = to.memory.remote(size, size)});
    ASSERT_TRUE(holds_pattern(back.bytes(), seed));
}

TEST_F(Threads, MoreThanThereAreShardsMoveDataWhileObjectsComeAndGo) {
    constexpr int count = 10;
    std::deque<Pair> pairs;
    for (int i = 0; i < count; ++i) pairs.push_back(connect());
    std::atomic<int> running = count;
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (Pair& pair : pairs) {
        threads.emplace_back([&] {
            for (std::size_t round = 0; round < fewer_if_sanitized(2500); ++round) {
                exercise(pair.client, pair.server, round);
                exercise(pair.server, pair.client, round + 1);
            }
            --running;
        });
    }
    do {
        Pair passing = connect();
        EXPECT_TRUE(works(passing));
    } while (running != 0);
}

TEST_F(Threads, QueueInAShardStillFailsFlushesAndNotifies) {
    const CompletionChannel channel = device.create_completion_channel().value();
    Pair pair = connect({.server = {.completions = {.channel = &channel}}});
    exercise(pair.client, pair.server, 1);
    std::jthread([&] { exercise(pair.client, pair.server, 2); }).join();

    pair.server.completions.arm().value();
    pair.server.queue_pair.post(Receive{}).value();
    pair.client.complete(Send{});
    EXPECT_TRUE(readable_now(channel.fd()));
    next_success(pair.server.completions);

    pair.client.queue_pair
        .post(Write{.local = pair.client.memory.slice(0, 8), .remote = pair.server.scratch.remote(0, 8)})
        .value();
    EXPECT_EQ(next_completion(pair.client.completions).status(), CompletionStatus::remote_access_error);
    pair.client.queue_pair.post(Receive{}).value();
    EXPECT_EQ(next_completion(pair.client.completions).status(), CompletionStatus::flushed);
}

}  // namespace
}  // namespace rdmx::test
