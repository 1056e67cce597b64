// Where the native providers make up for what rxe and siw leave undone.

#include <array>

#include "kernel/guest.hpp"

namespace rdmx::test {
namespace {

class SoftwareDriver : public ::testing::Test, public Testbed {
protected:
    SoftwareDriver() : Testbed({.verbs = VerbsProvider::native}) {}
};

void expect_flush_of(CompletionQueue& queue, const QueuePair& pair, std::uint64_t id) {
    const Completion completion = next_completion(queue);
    EXPECT_EQ(completion.id(), id);
    EXPECT_EQ(completion.status(), CompletionStatus::flushed);
    EXPECT_EQ(completion.queue_pair(), pair.number());
}

TEST_F(SoftwareDriver, RequestPostedInTheErrorStateWakesAnArmedQueue) {
    CompletionChannel channel = device.create_completion_channel().value();
    Queues queues(device, {.completions = {.channel = &channel}});
    queues.queue_pair.modify({.state = QueuePairState::error}).value();
    for (std::uint64_t id = 1; id <= 4; ++id) {
        queues.completions.arm().value();
        const Slice local = queues.memory.slice();
        (id % 2 == 0 ? queues.queue_pair.post(Send{local, id}) : queues.queue_pair.post(Receive{local, id})).value();
        EXPECT_TRUE(succeeds(channel.next(patience)));
        std::array<Completion, 4> space{};
        const auto found = queues.completions.poll(space).value();
        ASSERT_EQ(found.size(), 1U);
        EXPECT_EQ(found[0].id(), id);
        EXPECT_EQ(found[0].status(), CompletionStatus::flushed);
    }
}

TEST_F(SoftwareDriver, ReceiveIsFlushedAfterTheQueuePairHasFailedByItself) {
    auto [client, server] = connect();
    // No channel is read from here on, so only the completions tell of the failure.
    server.queue_pair.post(Receive{.local = server.memory.slice(0, 1), .id = 1}).value();
    server.queue_pair.post(Receive{.local = server.memory.slice(), .id = 2}).value();
    static_cast<void>(client.queue_pair.post(Send{.local = client.memory.slice(0, 100)}));
    EXPECT_FALSE(next_completion(server.completions).ok());
    expect_flush_of(server.completions, server.queue_pair, 2);
    for (std::uint64_t id = 3; id <= 5; ++id) {
        server.queue_pair.post(Receive{.local = server.memory.slice(), .id = id}).value();
        expect_flush_of(server.completions, server.queue_pair, id);
    }
}

TEST_F(SoftwareDriver, FencedReadWorksOrIsRefusedWithoutStallingTheQueue) {
    Pair pair = connect();
    const Result<> posted = pair.client.queue_pair.post(
        Read{.local = pair.client.memory.slice(), .remote = pair.server.memory.remote(), .fence = true});
    if (iwarp()) {
        EXPECT_TRUE(fails(posted, Errc::not_supported, {"fence"}));
    } else {
        EXPECT_EQ(next_success(pair.client.completions).kind(), CompletionKind::read);
    }
    EXPECT_TRUE(works(pair));
}

}  // namespace
}  // namespace rdmx::test
