// The embedded device as an iWARP adapter. The differential test compares it with siw.

#include "embedded/faulty_bed.hpp"

namespace rdmx::test {
namespace {

class OnIwarp : public ::testing::Test, public FaultyBed {
public:
    OnIwarp() : FaultyBed({.context = {.transport = Transport::iwarp}}) {}

    Pair pair = connect();
    Side& client = pair.client;
    Side& server = pair.server;
};

TEST_F(OnIwarp, AMessageThatFindsNoReceiveSucceedsAndEndsTheConnection) {
    client.queue_pair.post(Receive{.local = client.scratch.slice(), .id = 2}).value();
    EXPECT_EQ(client.complete(Send{.local = client.memory.slice(0, 8), .id = 1}).id(), 1U);
    EXPECT_EQ(next_completion(client.completions).status(), CompletionStatus::flushed);
    for (Side* side : {&client, &server}) {
        next<cm::Disconnected>(side->channel);
        EXPECT_EQ(side->queue_pair.state().value(), QueuePairState::error);
    }
}

TEST_F(OnIwarp, TheTargetOfAReadNeedsReadTarget) {
    fill(server.memory.bytes(), 3);
    const MemoryRegion open = client.domain.allocate(64, Access::read_target).value();
    client.complete(Read{.local = open.slice(), .remote = server.memory.remote()});
    EXPECT_TRUE(holds_pattern(open.bytes(), 3));

    const MemoryRegion closed = client.domain.allocate(64).value();
    client.queue_pair.post(Read{.local = closed.slice(), .remote = server.memory.remote()}).value();
    EXPECT_EQ(next_completion(client.completions).status(), CompletionStatus::local_protection_error);
    EXPECT_TRUE(all_zero(closed.bytes()));
}

TEST_F(OnIwarp, DestroyingAQueuePairEndsItsConnectionAtBothEnds) {
    client.queue_pair = {};
    next<cm::Disconnected>(client.channel);
    next<cm::Disconnected>(server.channel);
}

TEST_F(OnIwarp, OnlyTheConnectionManagerMakesAQueuePairReady) {
    Queues spare(device);
    spare.queue_pair.modify({.state = QueuePairState::ready_to_receive}).value();
    EXPECT_FALSE(spare.queue_pair.modify({.state = QueuePairState::ready_to_send}).has_value());
}

}  // namespace
}  // namespace rdmx::test
