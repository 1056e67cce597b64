// Gather sends, batches, fences and flushes.

#include <rdmx/testing/faults.hpp>
#include <rdmx/testing/mock.hpp>

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

using Batching = NetTest;

constexpr std::size_t piece = 100;

/// Pairs the pieces of `local` with those of `remote` in reverse.
std::vector<Transfer> crosswise(const Buffer& local, const RemoteBuffer& remote, std::size_t count) {
    std::vector<Transfer> transfers;
    transfers.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
        transfers.push_back({local.slice(i * piece, piece), remote.slice((count - 1 - i) * piece, piece)});
    }
    return transfers;
}

TEST_F(Batching, GatherSendsArriveAsOneMessageAlsoAfterWaitingTheirTurn) {
    auto [client, server] = ends({.send_depth = 1});
    const Buffer memory = client.domain().allocate(4096).value();
    fill(memory.bytes(), 1);
    std::vector<Pending<>> sends;
    std::vector<Bytes> expected;
    for (const std::size_t size : {1024U, 0U, 1U, 16U, 17U}) {
        std::vector<BufferView> views{memory.slice(3000, size), memory.slice(9, 0), memory.slice(7, size),
                                      memory.slice(2000, size), memory.slice(500, size)};
        std::vector<std::span<const std::byte>> spans;
        Bytes whole;
        for (const BufferView& view : views) {
            spans.emplace_back(view.bytes());
            whole.insert(whole.end(), view.bytes().begin(), view.bytes().end());
        }
        sends.push_back(client.send_gather(views));
        sends.push_back(client.send_gather(spans));
        expected.insert(expected.end(), 2, whole);
    }
    for (const Bytes& whole : expected) EXPECT_TRUE(same_bytes(bytes_of(server), whole));
    for (auto& send : sends) EXPECT_TRUE(succeeds(send.wait()));
}

TEST_F(Batching, BadGatherSendIsRefusedWithoutHarm) {
    auto [client, server] = ends();
    const Buffer memory = client.domain().allocate(4096).value();
    const Buffer foreign = Domain::create(device).value().allocate(8).value();
    const std::vector<BufferView> five(5, memory.slice(0, 1));
    const std::array<BufferView, 2> too_long{memory, memory.slice(0, 1)};
    const std::array<std::span<const std::byte>, 2> too_long_to_copy{memory.bytes(), memory.bytes().first(1)};
    const std::array<BufferView, 2> mixed{memory.slice(0, 1), foreign};
    EXPECT_TRUE(fails(client.send_gather(five).wait(), Errc::limit_exceeded, {"5 parts", "at most 4"}));
    EXPECT_TRUE(fails(client.send_gather(too_long).wait(), Errc::limit_exceeded, {"4097", "4096"}));
    EXPECT_TRUE(fails(client.send_gather(too_long_to_copy).wait(), Errc::limit_exceeded, {"4097", "4096"}));
    EXPECT_TRUE(fails(client.send_gather(mixed).wait(), Errc::invalid_argument, {"another Domain"}));
    client.send("first", patience).wait().value();
    EXPECT_EQ(text_of(server), "first");
}

TEST_F(Batching, BatchesOfAnyLengthMoveEveryPieceAndKeepTheirPlaceInLine) {
    for (const std::uint32_t depth : {1U, 7U}) {
        auto [client, server] = ends({.send_depth = depth});
        for (const std::size_t count : {1U, 7U, 8U, 40U}) {
            const std::size_t size = count * piece;
            const Buffer theirs = server.domain().allocate(size, Access::remote_read | Access::remote_write).value();
            const Buffer source = client.domain().allocate(size).value();
            const Buffer copy = client.domain().allocate(size, Access::read_target).value();
            fill(source.bytes(), count);
            auto before = client.send("before", patience);
            auto writing = client.write_batch(crosswise(source, theirs.remote(), count), patience);
            auto after = client.send("after", patience);
            auto reading = client.read_batch(crosswise(copy, theirs.remote(), count), patience);
            EXPECT_EQ(text_of(server), "before");
            EXPECT_EQ(text_of(server), "after");
            EXPECT_TRUE(same_bytes(theirs.bytes().first(piece), source.bytes().last(piece)));
            for (auto* one : {&reading, &after, &writing, &before}) ASSERT_TRUE(succeeds(one->wait()));
            EXPECT_TRUE(holds_pattern(copy.bytes(), count));
        }
    }
}

TEST_F(Batching, BatchWithABadTransferDoesNothing) {
    auto [client, server] = ends();
    const Buffer theirs = server.domain().allocate(3 * piece, Access::remote_write).value();
    const Buffer source = client.domain().allocate(3 * piece).value();
    const Buffer foreign = Domain::create(device).value().allocate(piece).value();
    fill(source.bytes(), 1);
    std::vector<Transfer> transfers = crosswise(source, theirs.remote(), 3);
    transfers[2].remote.size = 99;
    EXPECT_TRUE(fails(client.write_batch(transfers).wait(), Errc::invalid_argument, {"transfer 2", "99", "100"}));
    transfers[1].local = foreign;
    EXPECT_TRUE(fails(client.write_batch(transfers).wait(), Errc::invalid_argument, {"transfer 1", "another Domain"}));
    EXPECT_TRUE(succeeds(client.write_batch({}).wait()));
    EXPECT_TRUE(succeeds(client.flush(patience).wait()));
    EXPECT_TRUE(all_zero(theirs.bytes()));
}

TEST_F(Batching, RefusedReadInTheMiddleFailsTheBatch) {
    auto [client, server] = ends({.send_depth = 8});
    const Buffer theirs = server.domain().allocate(20 * piece, Access::remote_read).value();
    const Buffer copy = client.domain().allocate(20 * piece, Access::read_target).value();
    std::vector<Transfer> transfers = crosswise(copy, theirs.remote(), 20);
    transfers[9].remote.address += 100 * piece;
    const Result<> outcome = client.read_batch(transfers, patience).wait();
    ASSERT_FALSE(outcome);
    EXPECT_NE(outcome.error().code(), Errc::timed_out);
    EXPECT_FALSE(client.status());
    EXPECT_EQ(client.counters().bytes_read + client.counters().queued + client.counters().posted, 0U);
}

// Without the fence, siw delivers the message while it still sends the answer to the read.
TEST_F(Batching, FenceKeepsAMessageFromOvertakingARead) {
    constexpr std::size_t size = 1 << 20;
    auto [client, server] = ends();
    const Buffer theirs = server.domain().allocate(size, Access::remote_read).value();
    const Buffer copy = client.domain().allocate(size, Access::read_target).value();
    fill(theirs.bytes(), 1);
    auto reading = client.read(copy, theirs.remote(), patience);
    client.fence();
    auto sending = client.send("done", patience);
    EXPECT_EQ(text_of(server), "done");
    EXPECT_TRUE(reading.ready());
    std::ranges::fill(theirs.bytes().last(4096), std::byte{});
    EXPECT_TRUE(succeeds(reading.wait()));
    EXPECT_TRUE(succeeds(sending.wait()));
    EXPECT_TRUE(holds_pattern(copy.bytes(), 1));
}

TEST_F(Batching, FlushIsReadyOnlyWhenWritesHaveLandedAndReadsHaveFinished) {
    constexpr std::size_t size = 1 << 20;
    auto [client, server] = ends();
    const Buffer theirs = server.domain().allocate(size, Access::remote_read | Access::remote_write).value();
    const Buffer ours = client.domain().allocate(size, Access::read_target).value();
    fill(ours.bytes(), 1);
    auto writing = client.write(ours, theirs.remote(), patience);
    client.flush(patience).wait().value();
    EXPECT_TRUE(same_bytes(theirs.bytes().last(piece), ours.bytes().last(piece)));
    EXPECT_TRUE(writing.ready());
    fill(theirs.bytes(), 2);
    auto reading = client.read(ours, theirs.remote(), patience);
    client.flush(patience).wait().value();
    EXPECT_TRUE(reading.ready());
    EXPECT_TRUE(holds_pattern(ours.bytes(), 2));
}

TEST_F(Batching, FlushReportsAWriteThatThePeerRefused) {
    auto [client, server] = ends();
    const Buffer closed = server.domain().allocate(8).value();
    const Buffer ours = client.domain().allocate(8).value();
    auto writing = client.write(ours, closed.remote(), patience);
    const Result<> outcome = client.flush(patience).wait();
    ASSERT_FALSE(outcome);
    EXPECT_NE(outcome.error().code(), Errc::timed_out);
}

TEST_F(Batching, FlushNeedsReadsOnlyOnIwarp) {
    auto [client, server] = ends({.read_depth = 0}, {.read_depth = 0});
    client.send("x", patience).wait().value();
    const Result<> outcome = client.flush(patience).wait();
    // siw raises a depth of 0.
    if (iwarp() && client.read_depths().initiator_depth == 0) {
        EXPECT_TRUE(fails(outcome, Errc::invalid_state, {"flush", "initiator_depth is 0"}));
    } else {
        EXPECT_TRUE(succeeds(outcome));
    }
    EXPECT_TRUE(succeeds(client.status()));
}

TEST_F(Batching, CloseWaitsForALongBatchAndWhatIsFencedBehindIt) {
    auto [client, server] = ends({.send_depth = 4});
    const Buffer theirs = server.domain().allocate(30 * piece, Access::remote_read).value();
    const Buffer copy = client.domain().allocate(30 * piece, Access::read_target).value();
    auto reading = client.read_batch(crosswise(copy, theirs.remote(), 30));
    client.fence();
    auto sending = client.send("done");
    client.fence();
    EXPECT_TRUE(succeeds(client.close(patience).wait()));
    EXPECT_TRUE(succeeds(reading.wait()));
    EXPECT_TRUE(succeeds(sending.wait()));
    EXPECT_TRUE(fails(client.flush().wait(), Errc::disconnected));
}

/// A connection with a send queue of 8, whose requests complete only when the test says so.
class BatchingOnTheMock : public ::testing::Test {
public:
    BatchingOnTheMock() {
        mock.withhold(testing::Command::post_send, testing::always);
        mock.forget_commands();
    }

    std::vector<Transfer> transfers(std::size_t count) const { return crosswise(memory, {0, 9, 40 * piece}, count); }
    void complete(std::size_t count) {
        for (; count != 0; --count) mock.complete_send(connection.queue_pair());
        loop.step().value();
    }
    /// A letter for each request so far, in capitals if it is signalled.
    std::string posted() const {
        std::string letters;
        for (const testing::PostedRequest& request : mock.sent(connection)) {
            letters += (request.signalled ? "SWR" : "swr")[static_cast<std::size_t>(request.kind)];
        }
        return letters;
    }

    testing::Mock mock;
    Loop loop = Loop::create(mock.context()).value();
    Connection connection = connect(loop, "192.0.2.2:1", {.send_depth = 8}).wait().value();
    Buffer memory = connection.domain().allocate(40 * piece).value();
};

TEST_F(BatchingOnTheMock, BatchWaitsUntilItCanHaveOneDoorbellAndOneCompletion) {
    auto sending = connection.send("x");
    auto writing = connection.write_batch(transfers(8));
    EXPECT_EQ(posted(), "S");
    complete(1);
    EXPECT_EQ(posted(), "SwwwwwwwW");
    EXPECT_EQ(mock.commands(testing::Command::post_send).size(), 2U);
    complete(7);
    EXPECT_FALSE(writing.ready());
    complete(1);
    EXPECT_TRUE(succeeds(writing.wait()));
}

TEST_F(BatchingOnTheMock, LongBatchKeepsTheSendQueueFull) {
    auto reading = connection.read_batch(transfers(14));
    auto sending = connection.send("x");
    EXPECT_EQ(posted(), "rrrRrrrR");
    complete(4);
    EXPECT_EQ(posted(), "rrrRrrrRrrrR");
    complete(4);
    EXPECT_EQ(posted(), "rrrRrrrRrrrRrRS");
    complete(5);
    EXPECT_FALSE(reading.ready());
    complete(1);
    EXPECT_TRUE(succeeds(reading.wait()));
}

TEST_F(BatchingOnTheMock, AbandoningABatchEndsTheConnectionOnlyIfAPartIsPosted) {
    auto partly_posted = connection.write_batch(transfers(20));
    EXPECT_TRUE(fails(partly_posted.when_ready(moment).wait(), Errc::timed_out));
    static_cast<void>(connection.write_batch(transfers(2)));
    EXPECT_TRUE(succeeds(connection.status()));
    EXPECT_EQ(connection.counters().posted, 1U);
    EXPECT_EQ(connection.counters().queued, 0U);
    partly_posted = {};
    EXPECT_TRUE(fails(connection.status(), Errc::cancelled, {"cannot be taken back"}));
    EXPECT_FALSE(connection.queue_pair());
}

TEST_F(BatchingOnTheMock, FenceWaitsForReadsAloneAndOutlastsTheOperationBehindIt) {
    auto writing = connection.write_batch(transfers(1));
    connection.fence();
    auto reading = connection.read_batch(transfers(2));
    auto overtaking = connection.send("x");
    connection.fence();
    static_cast<void>(connection.send("abandoned"));
    auto fenced = connection.read_batch(transfers(1));
    complete(2);
    EXPECT_EQ(posted(), "WrRS");
    complete(1);
    EXPECT_EQ(posted(), "WrRSR");
}

TEST(FlushingOnTheMock, IwarpPeerGetsNoEmptyReadBehindAnother) {
    testing::Mock mock({.devices = {{.transport = Transport::iwarp}}});
    Loop loop = Loop::create(mock.context()).value();
    Connection connection = connect(loop, "192.0.2.2:1").wait().value();
    const Buffer memory = connection.domain().allocate(8, Access::read_target).value();
    mock.withhold(testing::Command::post_send, testing::always);
    auto reading = connection.read(memory, {0, 9, 8});
    auto flushing = connection.flush();
    EXPECT_FALSE(flushing.ready());
    mock.complete_send(connection.queue_pair());
    EXPECT_TRUE(succeeds(flushing.wait()));
    EXPECT_EQ(mock.sent(connection).size(), 1U);

    auto sending = connection.send("x");
    flushing = connection.flush();
    mock.complete_send(connection.queue_pair());
    mock.complete_send(connection.queue_pair(), {.status = CompletionStatus::local_protection_error});
    EXPECT_TRUE(fails(flushing.wait(), Errc::work_failed, {"empty read with data", "siw"}));
}

TEST_F(Batching, DetachedOperationsRunToTheirEnd) {
    auto [client, server] = ends({.send_depth = 4});
    const Buffer theirs = server.domain().allocate(30 * piece, Access::remote_write).value();
    const Buffer source = client.domain().allocate(30 * piece).value();
    fill(source.bytes(), 1);
    client.write_batch(crosswise(source, theirs.remote(), 30)).detach().value();
    client.flush().detach().value();
    client.fence();
    client.send_gather(std::array{source.slice(0, 1), source.slice(1, 2)}).detach().value();
    const auto flushing = client.flush();
    EXPECT_TRUE(succeeds(flushing.when_ready(patience).wait()));
    EXPECT_TRUE(holds_pattern(bytes_of(server), 1));
    EXPECT_TRUE(same_bytes(theirs.bytes().first(piece), source.bytes().last(piece)));
    EXPECT_EQ(client.counters().bytes_written, 30 * piece);
}

TEST(BatchingFaults, StoppingDetachedSendsThatHaveSucceededHarmsNothing) {
    const testing::Faults faults;
    Loop loop = Loop::create(faults.context()).value();
    Listener listener = Listener::listen(loop, "127.0.0.1:0").value();
    auto [client, server] = connect_ends(loop, listener);
    EXPECT_TRUE(succeeds(client.send("first", patience).wait()));
    // More than one poll takes.
    const std::stop_source stop;
    for (int i = 0; i < 50; ++i) client.send("x", stop.get_token()).detach().value();
    stop.request_stop();
    loop.sleep(0s).wait().value();
    EXPECT_TRUE(succeeds(client.status()));
}

TEST(BatchingFaults, BatchThatTheDeviceRefusesHalfwayEndsTheConnection) {
    const testing::Faults faults({.limits = {.max_message_size = piece}});
    Loop loop = Loop::create(faults.context()).value();
    Listener listener = Listener::listen(loop, "127.0.0.1:0").value();
    auto [client, server] = connect_ends(loop, listener);
    const Buffer memory = client.domain().allocate(2 * piece, Access::remote_write).value();
    const Transfer fits{memory.slice(0, piece), memory.remote(piece, piece)};
    const Transfer too_long{memory, memory.remote()};
    EXPECT_TRUE(fails(client.write_batch(std::array{too_long, fits}).wait(), Errc::limit_exceeded));
    EXPECT_TRUE(succeeds(client.status()));
    EXPECT_TRUE(fails(client.write_batch(std::array{fits, too_long}).wait(), Errc::limit_exceeded, {"after 1 of"}));
    EXPECT_FALSE(client.status());
}

}  // namespace
}  // namespace rdmx::test
