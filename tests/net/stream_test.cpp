// Streams between two ends of this library.

#include <array>
#include <thread>

#include "net/stream_fixture.hpp"

namespace rdmx::test {
namespace {

using Streams = StreamTest;
using StreamMessages = StreamTest;
using StreamEnding = StreamTest;

constexpr std::size_t beyond_buffers = (5 * small_buffer) + 17;

TEST_F(Streams, CarryAnySizeBothWaysAtOnce) {
    for (const StreamOptions& options : {small_buffers, StreamOptions{.receive_buffer_size = 40'000}}) {
        auto [client, server] = streams(options, small_buffers);
        EXPECT_EQ(client.local_address(), server.peer_address());
        for (const std::size_t size : {0U, 1U, 64U, 65U, 1023U, 1024U, 4097U, 70'001U}) {
            const Bytes there = pattern(size, size);
            const Bytes back = pattern(size, size + 1);
            auto asking = client.write(there, patience);
            auto answering = server.write(back, patience);
            EXPECT_TRUE(same_bytes(read_exactly(server, size), there));
            EXPECT_TRUE(same_bytes(read_exactly(client, size), back));
            EXPECT_TRUE(succeeds(asking.wait()));
            EXPECT_TRUE(succeeds(answering.wait()));
        }
    }
}

TEST_F(Streams, AcceptingSideMaySpeakFirst) {
    auto connecting = Stream::connect(loop, listener.local_address());
    IncomingConnection request = listener.next_request(patience).wait().value();
    Stream server = Stream::accept(loop, request).value();
    auto greeting = server.write("ready");
    Stream client = connecting.wait().value();
    EXPECT_EQ(read_text(client, 5), "ready");
    EXPECT_TRUE(succeeds(greeting.wait()));
}

TEST_F(Streams, GatherWritesJoinTheirPartsAndNeverMix) {
    auto [client, server] = streams();
    const Bytes whole = pattern(2 * beyond_buffers, 1);
    std::vector<Pending<>> writes;
    for (const std::size_t start : {std::size_t{0}, beyond_buffers}) {
        const auto half = std::span(whole).subspan(start, beyond_buffers);
        const std::vector<std::span<const std::byte>> parts{
            {}, half.first(3), {}, half.subspan(3, 9000), half.subspan(9003), {}};
        writes.push_back(client.write(parts));
    }
    EXPECT_TRUE(same_bytes(read_exactly(server, whole.size()), whole));
    for (Pending<>& write : writes) EXPECT_TRUE(succeeds(write.wait()));
}

TEST_F(Streams, ManySmallWritesNeedNoReaderUntilTheBufferIsFull) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(1000, 2);
    for (const std::byte& byte : bytes) client.write({&byte, 1}, patience).wait().value();
    EXPECT_TRUE(same_bytes(read_exactly(server, bytes.size()), bytes));
}

TEST_F(Streams, PeerWhoseLoopStandsStillIsNotOverrun) {
    Loop other = new_loop();
    auto connecting = Stream::connect(loop, listener.local_address());
    IncomingConnection request = listener.next_request(patience).wait().value();
    Stream server = Stream::accept(other, request).value();
    Stream client = connecting.wait().value();
    const Bytes bytes = pattern(600, 3);
    std::vector<Pending<>> writes;
    for (const std::byte& byte : bytes) writes.push_back(client.write({&byte, 1}));
    ASSERT_TRUE(runs_until([&] { return client.counters().bytes_sent >= 200; }));
    EXPECT_TRUE(fails(read_one(client, 20ms), Errc::timed_out));
    EXPECT_FALSE(writes.back().ready());

    Bytes got(bytes.size());
    auto reading = server.read(got);
    ASSERT_TRUE(step_until({&loop, &other}, [&] { return reading.ready(); }));
    EXPECT_TRUE(succeeds(reading.wait()));
    EXPECT_TRUE(same_bytes(got, bytes));
}

TEST_F(Streams, SlowReaderHoldsTheWriterUpAndTheCountersShowIt) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(beyond_buffers, 4);
    auto writing = client.write(bytes);
    ASSERT_TRUE(runs_until([&] { return server.counters().unread_bytes == small_buffer; }));
    EXPECT_TRUE(fails(read_one(client, 10ms), Errc::timed_out));
    EXPECT_FALSE(writing.ready());
    EXPECT_EQ(client.counters().bytes_sent, small_buffer);
    EXPECT_EQ(client.counters().queued_bytes, bytes.size() - small_buffer);
    EXPECT_GE(client.counters().oldest_send_age, 10ms);
    EXPECT_GE(loop.counters().streams.oldest_send_age, 10ms);

    EXPECT_TRUE(same_bytes(read_exactly(server, bytes.size()), bytes));
    EXPECT_TRUE(succeeds(writing.wait()));
    EXPECT_EQ(server.counters().bytes_received, bytes.size());
    EXPECT_EQ(server.counters().unread_bytes, 0U);
    EXPECT_EQ(client.counters().queued_bytes, 0U);
    EXPECT_EQ(client.counters().oldest_send_age, 0ms);
}

TEST_F(Streams, InterruptedWriteSaysHowManyBytesWent) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(beyond_buffers, 5);
    const Error late = client.write(bytes, 0s).wait().error();
    EXPECT_TRUE(fails(late, Errc::timed_out, {"write to"}));
    EXPECT_TRUE(late.retryable());
    EXPECT_EQ(late.transferred(), client.counters().bytes_sent);

    const std::stop_source stop;
    auto writing = client.write(std::span(bytes).subspan(late.transferred()), stop.get_token());
    const Bytes first = read_exactly(server, 2 * small_buffer);
    stop.request_stop();
    const Error stopped = writing.wait().error();
    EXPECT_TRUE(fails(stopped, Errc::cancelled, {"(after "}));
    EXPECT_EQ(client.write("no", stop.get_token()).wait().error().transferred(), 0U);

    writing = client.write(std::span(bytes).subspan(late.transferred() + stopped.transferred()));
    EXPECT_TRUE(same_bytes(first, std::span(bytes).first(first.size())));
    EXPECT_TRUE(same_bytes(read_exactly(server, bytes.size() - first.size()), std::span(bytes).subspan(first.size())));
    EXPECT_TRUE(succeeds(writing.wait()));
}

TEST_F(Streams, InterruptedReadSaysHowManyBytesCame) {
    auto [client, server] = streams();
    client.write("abc").wait().value();
    ASSERT_TRUE(runs_until([&] { return server.counters().unread_bytes == 3; }));
    Bytes buffer(10);
    const Error late = server.read(buffer, 1ms).wait().error();
    EXPECT_TRUE(fails(late, Errc::timed_out));
    EXPECT_EQ(late.transferred(), 3U);
    client.write("def").wait().value();
    EXPECT_EQ(read_text(server, 3), "def");
}

TEST_F(Streams, ReadSomeThatNobodyTakesLosesNothing) {
    auto [client, server] = streams();
    Bytes buffer(10);
    auto reading = server.read_some(buffer);
    client.write("abc").wait().value();
    ASSERT_TRUE(runs_until([&] { return reading.ready(); }));
    reading = {};
    EXPECT_EQ(server.read_some({}).wait().value(), 0U);
    EXPECT_EQ(read_text(server, 3), "abc");
}

TEST_F(Streams, ReadsAreServedInOrder) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(3, 6);
    Bytes got(3);
    std::vector<Pending<std::size_t>> reads;
    for (std::byte& byte : got) reads.push_back(server.read_some({&byte, 1}, patience));
    client.write(bytes).wait().value();
    for (; !reads.empty(); reads.pop_back()) EXPECT_EQ(reads.back().wait().value(), 1U);
    EXPECT_TRUE(same_bytes(got, bytes));
    EXPECT_EQ(server.counters().unread_bytes, 0U);
}

Task<> echo_stream(Listener& listener) {
    Stream stream = (co_await Stream::accept(listener, small_buffers, patience)).value();
    Bytes buffer(3000);
    while (const std::size_t count = (co_await stream.read_some(buffer, patience)).value()) {
        (co_await stream.write(std::span(buffer).first(count), patience)).value();
    }
    (co_await stream.close(patience)).value();
}

TEST_F(Streams, LoopSumsTheCountersOfWhatIsOpen) {
    auto [client, server] = streams();
    Ends plain = ends();
    client.write("abc").wait().value();
    server.write("de").wait().value();
    plain.client.send("four").wait().value();
    TaskGroup group(loop);
    group.spawn(echo_stream(listener));
    ASSERT_TRUE(runs_until([&] {
        const LoopCounters now = loop.counters();
        return now.streams.unread_bytes == 5 && now.connections.unread == 1 && now.operations == 1;
    }));
    const LoopCounters counters = loop.counters();
    EXPECT_EQ(counters.open_streams, 2U);
    EXPECT_EQ(counters.open_connections, 2U);
    EXPECT_EQ(counters.tasks, 1U);
    EXPECT_EQ(counters.streams.bytes_sent, 5U);
    EXPECT_EQ(counters.connections.bytes_received, 4U);

    plain = {};
    group.cancel();
    EXPECT_EQ(loop.counters().open_connections, 0U);
    EXPECT_EQ(loop.counters().tasks, 0U);
    EXPECT_EQ(loop.counters().operations, 0U);
    loop.spawn(echo(Connection()));
    EXPECT_EQ(loop.counters().tasks, 1U);
}

TEST_F(Streams, BlockingClientTalksToATask) {
    const Bytes bytes = pattern(50'000, 7);
    Bytes got;
    std::jthread client([&, peer = listener.local_address().to_string()] {
        Stream stream = Stream::connect(peer).value();
        stream.write(bytes, patience).wait().value();
        stream.shutdown(patience).wait().value();
        got = read_exactly(stream, bytes.size());
        EXPECT_EQ(read_one(stream).value(), 0U);
        EXPECT_TRUE(succeeds(stream.close(patience).wait()));
    });
    loop.run(echo_stream(listener));
    client.join();
    EXPECT_TRUE(same_bytes(got, bytes));
}

TEST_F(Streams, RefuseBadOptionsAndEmptyHandles) {
    EXPECT_TRUE(fails(Stream::connect(loop, listener.local_address(), {.send_buffer_size = 4095}).wait(),
                      Errc::invalid_argument, {"send_buffer_size is 4095", "4 KiB"}));
    EXPECT_TRUE(fails(Stream::accept(listener, {.receive_buffer_size = UINT32_MAX}).wait(), Errc::invalid_argument,
                      {"receive_buffer_size", "1 GiB"}));
    EXPECT_TRUE(fails(Stream::accept(listener, {.device = "x"}).wait(), Errc::invalid_argument, {"for connect()"}));
    EXPECT_TRUE(fails(Stream::connect(loop, Address()).wait(), Errc::invalid_argument));
    Stream empty;
    EXPECT_TRUE(fails(empty.write("x").wait(), Errc::invalid_argument));
    EXPECT_TRUE(fails(empty.read_message(1).wait(), Errc::invalid_argument));
    EXPECT_TRUE(fails(empty.status(), Errc::invalid_argument));
    EXPECT_EQ(empty.counters().bytes_sent, 0U);
}

TEST_F(StreamMessages, KeepTheirBoundsAndOrder) {
    auto [client, server] = streams();
    std::vector<Bytes> messages;
    for (const std::size_t size : {0U, 1U, 1003U, 0U, 30'000U, 56U, 57U}) messages.push_back(pattern(size, size));
    for (const Bytes& message : messages) client.write_message(message).detach().value();
    for (const Bytes& message : messages) EXPECT_TRUE(same_bytes(next_message(server), message));
    EXPECT_EQ(client.counters().messages_sent, messages.size());
    EXPECT_EQ(server.counters().messages_received, messages.size());
}

TEST_F(StreamMessages, HaveABigEndianPrefixOfEightBytes) {
    auto [client, server] = streams();
    const Bytes body = pattern(0x102, 8);
    const std::array<std::span<const std::byte>, 2> parts{std::span(body).first(2), std::span(body).subspan(2)};
    client.write_message(parts).wait().value();
    EXPECT_EQ(read_text(server, 8), std::string("\0\0\0\0\0\0\1\2", 8));
    EXPECT_TRUE(same_bytes(read_exactly(server, body.size()), body));
}

TEST_F(StreamMessages, OverTheLimitStayUnread) {
    auto [client, server] = streams();
    client.write_message("12345").wait().value();
    EXPECT_TRUE(fails(server.read_message(4, patience).wait(), Errc::limit_exceeded, {"5 bytes", "limit is 4"}));
    EXPECT_EQ(server.read_message(5).wait().value().size(), 5U);
    client.write(std::string(8, '\xff')).wait().value();
    EXPECT_TRUE(fails(server.read_message(1 << 20, patience).wait(), Errc::limit_exceeded));
    EXPECT_TRUE(fails(server.read_message(SIZE_MAX).wait(), Errc::out_of_resources));
}

TEST_F(StreamMessages, GoWholeOrNotAtAll) {
    auto [client, server] = streams();
    // The buffer fills inside the prefix of the message that follows.
    const Bytes filler = pattern(small_buffer - 8 - 3, 9);
    client.write_message(filler, patience).wait().value();
    Bytes begun = pattern(beyond_buffers, 10);
    auto writing = client.write_message(begun);
    ASSERT_TRUE(runs_until([&] { return client.counters().bytes_sent == small_buffer; }));
    writing = {};
    std::ranges::fill(begun, std::byte{});
    const Error dropped = client.write_message("never", 1ms).wait().error();
    EXPECT_TRUE(fails(dropped, Errc::timed_out));
    EXPECT_EQ(dropped.transferred(), 0U);
    writing = client.write_message("last");

    EXPECT_TRUE(same_bytes(next_message(server), filler));
    EXPECT_TRUE(same_bytes(next_message(server), pattern(beyond_buffers, 10)));
    EXPECT_EQ(next_message(server).size(), 4U);
    EXPECT_TRUE(succeeds(client.write_message(begun, 0s).wait()));
    EXPECT_TRUE(same_bytes(next_message(server), begun));
}

TEST_F(StreamMessages, AbandonedReadsLoseNothing) {
    auto [client, server] = streams();
    client.write(std::string_view("\0\0\0\0\0\0\0\4ab", 10)).wait().value();
    ASSERT_TRUE(runs_until([&] { return server.counters().unread_bytes == 10; }));
    EXPECT_TRUE(fails(server.read_message(4, 1ms).wait(), Errc::timed_out));
    EXPECT_TRUE(fails(read_one(server), Errc::invalid_state, {"read_message()"}));

    auto first = server.read_message(4);
    auto second = server.read_message(4);
    client.write("cd").wait().value();
    client.write_message("").wait().value();
    ASSERT_TRUE(runs_until([&] { return second.ready(); }));
    second = {};
    first = {};
    EXPECT_TRUE(same_bytes(next_message(server), std::as_bytes(std::span(std::string_view("abcd")))));
    EXPECT_TRUE(next_message(server).empty());
    EXPECT_TRUE(fails(server.read_message(4, 0s).wait(), Errc::timed_out));
}

TEST_F(StreamMessages, EndBetweenThemIsToldFromAnEndInsideOne) {
    auto [client, server] = streams();
    client.shutdown(patience).wait().value();
    EXPECT_TRUE(fails(server.read_message(9, patience).wait(), Errc::disconnected));
    server.write(std::string_view("\0\0\0\0\0\0\0\4ab", 10)).wait().value();
    server.shutdown(patience).wait().value();
    EXPECT_TRUE(fails(client.read_message(9, patience).wait(), Errc::protocol_error, {"inside a message"}));
}

TEST_F(StreamEnding, HalfCloseFollowsTheWritesAndLeavesTheOtherWayOpen) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(beyond_buffers, 11);
    auto writing = client.write(bytes);
    static_cast<void>(client.shutdown());
    EXPECT_TRUE(fails(client.write("late").wait(), Errc::invalid_state, {"shutdown()"}));
    Bytes got(bytes.size() + 1);
    const Error early = server.read(got, patience).wait().error();
    EXPECT_TRUE(fails(early, Errc::disconnected));
    EXPECT_TRUE(same_bytes(std::span(got).first(early.transferred()), bytes));
    EXPECT_EQ(read_one(server).value(), 0U);

    writing = server.write(bytes);
    auto shutting = server.shutdown(patience);
    EXPECT_TRUE(same_bytes(read_exactly(client, bytes.size()), bytes));
    EXPECT_EQ(read_one(client).value(), 0U);
    EXPECT_TRUE(succeeds(shutting.wait()));
    EXPECT_TRUE(succeeds(client.close(patience).wait()));
    EXPECT_TRUE(succeeds(server.close(patience).wait()));
}

TEST_F(StreamEnding, CloseDeliversWhatWasWritten) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(beyond_buffers, 12);
    auto writing = client.write(bytes);
    auto closing = client.close(patience);
    EXPECT_TRUE(fails(client.write("late").wait(), Errc::disconnected));
    EXPECT_TRUE(same_bytes(read_exactly(server, bytes.size() - 100), std::span(bytes).first(bytes.size() - 100)));
    EXPECT_TRUE(succeeds(closing.wait()));
    EXPECT_TRUE(succeeds(writing.wait()));
    EXPECT_TRUE(fails(client.status(), Errc::disconnected));
    client = {};

    EXPECT_TRUE(same_bytes(read_exactly(server, 100), std::span(bytes).last(100)));
    EXPECT_EQ(read_one(server).value(), 0U);
    const Error refused = server.write("x").wait().error();
    EXPECT_TRUE(fails(refused, Errc::disconnected, {"the peer has closed it"}));
    EXPECT_FALSE(refused.retryable());
    EXPECT_TRUE(succeeds(server.close(patience).wait()));
}

TEST_F(StreamEnding, BothMayCloseAtOnce) {
    auto [client, server] = streams();
    auto closing = client.close(patience);
    EXPECT_TRUE(succeeds(server.close(patience).wait()));
    EXPECT_TRUE(succeeds(closing.wait()));
    EXPECT_TRUE(succeeds(client.close().wait()));
}

TEST_F(StreamEnding, CloseGivesUpAPeerThatDoesNotRead) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(beyond_buffers, 13);
    auto writing = client.write(bytes);
    ASSERT_TRUE(runs_until([&] { return server.counters().unread_bytes == small_buffer; }));
    EXPECT_TRUE(fails(client.close(5ms).wait(), Errc::timed_out, {"the peer is not reading"}));
    const Error cut = writing.wait().error();
    EXPECT_EQ(cut.transferred(), small_buffer);
    EXPECT_FALSE(cut.retryable());

    ASSERT_TRUE(runs_until([&] { return !server.status(); }));
    EXPECT_TRUE(same_bytes(read_exactly(server, small_buffer), std::span(bytes).first(small_buffer)));
    EXPECT_TRUE(fails(read_one(server), Errc::connection_lost));
}

TEST_F(StreamEnding, DestroyingFailsWhatWaitsAndThePeerSeesTheLoss) {
    auto [client, server] = streams();
    const Bytes bytes = pattern(beyond_buffers, 14);
    auto writing = client.write(bytes);
    auto reading = client.read_message(1);
    auto closing = client.close(patience);
    ASSERT_TRUE(runs_until([&] { return server.counters().unread_bytes == small_buffer; }));
    client = {};
    EXPECT_TRUE(fails(writing.wait(), Errc::cancelled));
    EXPECT_TRUE(fails(reading.wait(), Errc::cancelled));
    EXPECT_TRUE(fails(closing.wait(), Errc::cancelled));
    ASSERT_TRUE(runs_until([&] { return !server.status(); }));
    EXPECT_TRUE(fails(server.status(), Errc::connection_lost));
    EXPECT_TRUE(fails(server.close().wait(), Errc::connection_lost));
}

TEST_F(StreamEnding, DestroyingAfterAnAbandonedWriteOrByAnExceptionIsALossToo) {
    auto [client, server] = streams();
    EXPECT_TRUE(fails(client.write(pattern(beyond_buffers, 15), 0s).wait(), Errc::timed_out));
    client = {};
    StreamEnds other = streams();
    const auto drop = [](Stream own) { own.read_message(1, 0s).wait().value(); };
    EXPECT_THROW(drop(std::move(other.client)), Exception);
    for (const Stream* const peer : {&server, &other.server}) {
        ASSERT_TRUE(runs_until([&] { return !peer->status(); }));
        EXPECT_TRUE(fails(peer->status(), Errc::connection_lost));
    }
}

TEST_F(StreamEnding, ResultsOutliveTheStream) {
    auto [client, server] = streams();
    client.write_message("one").wait().value();
    client.write("2").wait().value();
    std::byte byte{};
    auto message = server.read_message(3);
    auto reading = server.read_some({&byte, 1});
    ASSERT_TRUE(runs_until([&] { return reading.ready(); }));
    server = {};
    EXPECT_EQ(message.wait().value().size(), 3U);
    EXPECT_EQ(reading.wait().value(), 1U);
}

TEST_F(StreamEnding, KeepaliveLeavesAnIdleStreamAlone) {
    auto [client, server] = streams({.keepalive = 1500ms});
    EXPECT_TRUE(fails(read_one(client, 600ms), Errc::timed_out));
    server.write("here").wait().value();
    EXPECT_EQ(read_text(client, 4), "here");
}

}  // namespace
}  // namespace rdmx::test
