// Batches, signalling, refused requests, failed requests and flushes.

#include <array>
#include <string>
#include <vector>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using Posting = DeviceTest;

/// Fails the test unless the queue's next completions are flushes of these requests, in order.
void expect_flushed(CompletionQueue& queue, std::initializer_list<std::uint64_t> ids) {
    for (const std::uint64_t id : ids) {
        const Completion completion = next_completion(queue);
        EXPECT_EQ(completion.id(), id);
        EXPECT_EQ(completion.status(), CompletionStatus::flushed);
        EXPECT_TRUE(fails(completion.result(), Errc::flushed));
    }
    EXPECT_TRUE(no_completion(queue));
}

TEST_F(Posting, MixedBatchRunsInOrderAndCanBePostedAgain) {
    auto [client, server] = connect();
    std::array<WorkRequest, 3> batch{
        Write{.local = client.memory.slice(0, 100), .remote = server.memory.remote(), .id = 1},
        Read{.local = client.memory.slice(100, 100), .remote = server.memory.remote(), .id = 2},
        Send{.local = client.memory.slice(100, 100), .id = 3, .fence = true}};
    for (const std::size_t seed : {1U, 2U}) {
        fill(client.memory.bytes().first(100), seed);
        server.queue_pair.post(Receive{.local = server.memory.slice(200, 100)}).value();
        const BatchResult outcome = client.queue_pair.post(batch);
        EXPECT_TRUE(succeeds(outcome));
        EXPECT_EQ(outcome.posted(), 3U);
        for (const std::uint64_t id : {1U, 2U, 3U}) EXPECT_EQ(next_success(client.completions).id(), id);
        next_success(server.completions);
        EXPECT_TRUE(holds_pattern(client.memory.bytes().subspan(100, 100), seed));
        EXPECT_TRUE(holds_pattern(server.memory.bytes().subspan(200, 100), seed));
    }
    EXPECT_TRUE(succeeds(client.queue_pair.post(std::span<WorkRequest>())));
}

TEST_F(Posting, OnlySignalledRequestsComplete) {
    auto [client, server] = connect();
    fill(client.memory.bytes().first(80), 1);
    for (std::size_t i = 0; i < 10; ++i) {
        const Write write{client.memory.slice(i * 8, 8), server.memory.remote(i * 8, 8), i, {}, i % 5 == 4};
        client.queue_pair.post(write).value();
    }
    EXPECT_EQ(next_success(client.completions).id(), 4U);
    EXPECT_EQ(next_success(client.completions).id(), 9U);
    EXPECT_TRUE(delivers(client, server));
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(80), 1));
}

TEST_F(Posting, BatchThatOverfillsTheSendQueueResumesWithNothingSentTwice) {
    constexpr std::size_t count = 100;
    auto [client, server] = connect({.client = {.queue_pair = {.capacity = {.send_depth = 4}}},
                                     .server = {.queue_pair = {.capacity = {.receive_depth = count + 1}}}});
    fill(client.memory.bytes().first(count * 4), 1);
    std::vector<WorkRequest> sends;
    std::vector<Receive> receives;
    for (std::size_t i = 0; i < count; ++i) {
        sends.emplace_back(Send{.local = client.memory.slice(i * 4, 4), .id = i});
        receives.push_back({.local = server.memory.slice(i * 4, 4), .id = i});
    }
    ASSERT_EQ(server.queue_pair.post(receives).posted(), count);

    int refusals = 0;
    for (std::size_t done = 0; done < count;) {
        const BatchResult outcome = client.queue_pair.post(std::span(sends).subspan(done));
        ASSERT_GT(outcome.posted(), 0U) << outcome.error().message();
        if (!outcome) {
            ASSERT_TRUE(fails(outcome, Errc::queue_full, {"send_depth"}));
            ++refusals;
        }
        for (std::size_t i = 0; i < outcome.posted(); ++i) ASSERT_EQ(next_success(client.completions).id(), done++);
    }
    EXPECT_GT(refusals, 0);
    for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(next_success(server.completions).id(), i);
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(count * 4), 1));
    EXPECT_TRUE(delivers(client, server));
}

TEST_F(Posting, BatchOfReceivesStopsWhereTheQueueIsFull) {
    Queues queues(device, {.queue_pair = {.capacity = {.receive_depth = 70}}});
    const std::uint32_t depth = queues.queue_pair.capacity().receive_depth;
    const std::vector<Receive> receives(2 * depth + 3, {.local = queues.memory.slice()});
    const BatchResult outcome = queues.queue_pair.post(receives);
    EXPECT_TRUE(fails(outcome, Errc::queue_full, {"receive_depth"}));
    EXPECT_TRUE(outcome.error().retryable());
    // libibverbs repeats what the driver says, and rxe on Linux 6.1 does not say that it has rounded up.
    EXPECT_GE(outcome.posted(), depth);
    EXPECT_TRUE(device.provider() == VerbsProvider::libibverbs || outcome.posted() == depth) << outcome.posted();
    EXPECT_TRUE(fails(queues.queue_pair.post(receives.front()), Errc::queue_full));
}

TEST_F(Posting, BatchStopsAtABadRequestAndWhatWentBeforeIsSent) {
    Pair pair = connect();
    Side& client = pair.client;
    const Write good{.local = client.memory.slice(0, 8), .remote = pair.server.memory.remote(), .id = 1};
    const std::vector<Slice> too_many(client.queue_pair.capacity().send_slices + 1, client.memory.slice(0, 1));
    for (const WorkRequest& bad : {WorkRequest(), WorkRequest(Send{.local = too_many})}) {
        std::array<WorkRequest, 4> batch{good, good, bad, good};
        const BatchResult outcome = client.queue_pair.post(batch);
        EXPECT_FALSE(outcome);
        EXPECT_EQ(outcome.posted(), 2U);
        EXPECT_EQ(next_success(client.completions).id(), 1U);
        EXPECT_EQ(next_success(client.completions).id(), 1U);
        EXPECT_TRUE(works(pair));
    }
}

TEST_F(Posting, MalformedRequestsAreRefusedAndTheConnectionLives) {
    Pair pair = connect();
    QueuePair& queue_pair = pair.client.queue_pair;
    const QueuePairCapacity capacity = queue_pair.capacity();
    const Slice local = pair.client.memory.slice();
    const RemoteBuffer remote = pair.server.memory.remote();
    const std::vector<Slice> many(std::max(capacity.send_slices, capacity.receive_slices) + 1, local.slice(0, 1));

    EXPECT_TRUE(fails(queue_pair.post(Write{local, remote.slice(0, 8)}), Errc::invalid_argument, {"smaller"}));
    EXPECT_TRUE(fails(queue_pair.post(Read{local, remote.slice(0, 8)}), Errc::invalid_argument, {"smaller"}));
    EXPECT_TRUE(fails(queue_pair.post(FetchAdd{local.slice(0, 4), remote}), Errc::invalid_argument, {"8"}));
    EXPECT_TRUE(fails(queue_pair.post(FetchAdd{local.slice(0, 8), remote.slice(1, 8)}), Errc::invalid_argument));
    EXPECT_TRUE(fails(queue_pair.post(Send{.immediate = 1, .invalidate = 1}), Errc::invalid_argument));
    EXPECT_TRUE(fails(queue_pair.post(SendTo{}), Errc::invalid_argument));
    EXPECT_TRUE(fails(queue_pair.post(Send{.local = many}), Errc::limit_exceeded, {"send_slices"}));
    EXPECT_TRUE(fails(queue_pair.post(Receive{.local = many}), Errc::limit_exceeded, {"receive_slices"}));
    EXPECT_TRUE(fails(queue_pair.post(Send{.local = local.slice(0, capacity.inline_bytes + 1), .inline_data = true}),
                      Errc::limit_exceeded, {"inline_bytes", std::to_string(capacity.inline_bytes)}));
    EXPECT_TRUE(works(pair));
}

TEST_F(Posting, SendBeforeConnectingIsRefusedAndNotSentLater) {
    Service service = listen();
    Side client = client_of(service.address);
    EXPECT_TRUE(fails(client.queue_pair.post(Send{.id = 1}), Errc::invalid_state, {"connect"}));
    client.id.connect(client.queue_pair).value();
    Pair pair = establish(std::move(client), service);
    EXPECT_TRUE(works(pair));
}

TEST_F(Posting, RegionIsClosedToThePeerUnlessAsked) {
    auto [client, server] = connect();
    const MemoryRegion closed = server.domain.allocate(64).value();
    fill(closed.bytes(), 1);
    client.queue_pair.post(Receive{.id = 2}).value();
    client.queue_pair.post(Read{.local = client.memory.slice(0, 64), .remote = closed.remote(), .id = 1}).value();

    const Completion first = next_completion(client.completions);
    const Completion second = next_completion(client.completions);
    const Completion& read = first.id() == 1 ? first : second;
    EXPECT_EQ(first.id() + second.id(), 3U);
    EXPECT_FALSE(first.ok() || second.ok());
    EXPECT_TRUE(all_zero(client.memory.bytes()));
    // An iWARP peer answers by ending the connection, so the status depends on what is noticed first.
    if (!iwarp()) {
        EXPECT_EQ(read.status(), CompletionStatus::remote_access_error);
        EXPECT_TRUE(fails(read.result(), Errc::work_failed, {"remote_read"}));
        EXPECT_EQ(read.result().error().completion_status(), CompletionStatus::remote_access_error);
        EXPECT_EQ(client.queue_pair.state().value(), QueuePairState::error);
    }
}

TEST_F(Posting, UnsignalledRequestWithAStaleKeyReportsItsFailure) {
    auto [client, server] = connect();
    fill(client.memory.bytes(), 1);
    const Slice stale(client.memory.bytes().first(2000), client.domain.allocate(64).value().local_key());
    server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
    // siw transmits inside the call, and so can report the failure there as well.
    static_cast<void>(client.queue_pair.post(Send{.local = stale, .id = 5, .signalled = false}));
    const Completion failed = next_completion(client.completions);
    EXPECT_EQ(failed.id(), 5U);
    // rxe reports it as a flush.
    const bool flushed = failed.status() == CompletionStatus::flushed;
    EXPECT_TRUE(fails(failed.result(), flushed ? Errc::flushed : Errc::work_failed));
    EXPECT_TRUE(all_zero(server.memory.bytes()));
}

TEST_F(Posting, MessageLargerThanItsReceiveFailsAndOverrunsNothing) {
    auto [client, server] = connect();
    fill(client.memory.bytes(), 1);
    server.queue_pair.post(Receive{.local = server.memory.slice(0, 16), .id = 1}).value();
    client.queue_pair.post(Send{.local = client.memory.slice(0, 17)}).value();
    const Completion failed = next_completion(server.completions);
    EXPECT_EQ(failed.id(), 1U);
    EXPECT_FALSE(failed.ok());
    EXPECT_TRUE(all_zero(server.memory.bytes().subspan(16)));
}

TEST_F(Posting, SendWaitsForALateReceive) {
    auto [client, server] = connect();
    fill(client.memory.bytes(), 1);
    client.queue_pair.post(Send{.local = client.memory.slice(0, 64)}).value();
    if (!device.capabilities().receiver_not_ready_retry) {
        EXPECT_NO_THROW(static_cast<void>(close_reason(server.channel)));
        GTEST_SKIP() << "the device does not retry a send that finds no receive";
    }
    std::array<Completion, 1> space{};
    EXPECT_TRUE(fails(client.completions.wait(space, moment), Errc::timed_out));
    server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
    next_success(client.completions);
    EXPECT_EQ(next_success(server.completions).size(), 64U);
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(64), 1));
    EXPECT_EQ(server.queue_pair.attributes().value().receiver_not_ready_delay, default_receiver_not_ready_delay);
}

TEST_F(Posting, SendWithNoReceiveFailsOnceItsRetriesRunOut) {
    auto [client, server] = connect({.accept = {.receiver_not_ready_retry_count = 1}});
    client.queue_pair.post(Send{.id = 1}).value();
    if (!device.capabilities().receiver_not_ready_retry) {
        EXPECT_NO_THROW(static_cast<void>(close_reason(client.channel)));
        GTEST_SKIP() << "the device does not retry a send that finds no receive";
    }
    const Completion failed = next_completion(client.completions);
    EXPECT_EQ(failed.status(), CompletionStatus::receiver_not_ready);
    EXPECT_TRUE(fails(failed.result(), Errc::work_failed, {"no receive posted"}));
}

TEST_F(Posting, DisconnectFlushesTheReceivesOfBothEnds) {
    auto [client, server] = connect();
    for (const std::uint64_t id : {1U, 2U, 3U}) {
        client.queue_pair.post(Receive{.local = client.memory.slice(), .id = id}).value();
        server.queue_pair.post(Receive{.local = server.memory.slice(), .id = id}).value();
    }
    client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(server.channel)));
    expect_flushed(client.completions, {1, 2, 3});
    expect_flushed(server.completions, {1, 2, 3});
}

TEST_F(Posting, DestroyingAnIdFlushesItsQueuePair) {
    auto [client, server] = connect();
    client.queue_pair.post(Receive{.local = client.memory.slice(), .id = 1}).value();
    client.id = {};
    expect_flushed(client.completions, {1});
}

TEST_F(Posting, RequestsPostedAfterTheCloseAreFlushedToo) {
    auto [client, server] = connect();
    client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(server.channel)));
    // Either the call says so or a completion does; it is never lost in silence.
    const auto expect_flush = [&queues = server](const Result<>& posted, std::uint64_t id) {
        if (posted) return expect_flushed(queues.completions, {id});
        EXPECT_TRUE(fails(posted, Errc::flushed, {"not posted"}));
        EXPECT_TRUE(no_completion(queues.completions));
    };
    expect_flush(server.queue_pair.post(Send{.local = server.memory.slice(), .id = 1}), 1);
    expect_flush(server.queue_pair.post(Receive{.local = server.memory.slice(), .id = 2}), 2);
    const std::array batch{Receive{.local = server.memory.slice(), .id = 3}};
    expect_flush(server.queue_pair.post(batch), 3);
}

}  // namespace
}  // namespace rdmx::test
