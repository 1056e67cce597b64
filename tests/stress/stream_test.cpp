// Streams whose reads and writes are cut short at random, and whose peers are killed.

#include "base/text.hpp"
#include "embedded/peer.hpp"
#include "stress/conversation.hpp"
#include "stress/footprint.hpp"

namespace rdmx::test {
namespace {

using StreamLoad = StressTest;

StreamOptions any_buffers(Dice& dice) {
    return {.send_buffer_size = 4096U << dice.below(5), .receive_buffer_size = 4096U << dice.below(5)};
}

/// Often over before the operation is.
Wait any_wait(Dice& dice) { return dice.below(3) == 0 ? Wait(std::chrono::microseconds(dice.below(200))) : Wait(); }

Task<> echo_bytes(Stream stream, Dice dice) {
    Bytes block(dice.magnitude(16) + 100);
    for (;;) {
        const Result<std::size_t> count = co_await stream.read_some(block);
        if (count.value_or(0) == 0) break;
        const Result<> written = co_await stream.write(std::span(block).first(*count));
        if (!written) break;
    }
    static_cast<void>(co_await stream.close(patience));
}

Task<> serve_streams(Loop& loop, Listener listener) {
    for (Dice dice(0);;) {
        const StreamOptions options = any_buffers(dice);
        Result<Stream> stream = co_await Stream::accept(listener, options);
        if (stream) loop.spawn(echo_bytes(std::move(*stream), Dice(dice.next())));
    }
}

void be_server(const Wire& client) {
    Loop loop = Loop::create(open_context()).value();
    Listener listener = Listener::listen(loop, device_address()).value();
    client.tell(listener.local_address());
    loop.run(serve_streams(loop, std::move(listener)));
}

/// Reads or writes all of `bytes` in pieces, going on from wherever a deadline has cut one short.
Task<Result<>> in_pieces(Stream& stream, bool reads, std::span<std::byte> bytes, Dice dice, std::uint64_t& cuts) {
    while (!bytes.empty()) {
        const auto piece = bytes.first(std::min<std::size_t>(bytes.size(), dice.magnitude(17)));
        const Wait wait = any_wait(dice);
        Pending<> moving = reads ? stream.read(piece, wait) : stream.write(piece, wait);
        const Result<> moved = co_await moving;
        if (!moved && !moved.error().retryable()) co_return moved;
        if (!moved) ++cuts;
        bytes = bytes.subspan(moved ? piece.size() : moved.error().transferred());
    }
    if (reads) co_return {};
    co_return co_await stream.shutdown(patience);
}

struct Totals {
    std::uint64_t bytes = 0;
    std::uint64_t cuts = 0;
};

Task<Result<>> have_echoed(Loop& loop, Address server, std::uint32_t number, Totals& totals) {
    Dice dice(number);
    const StreamOptions options = any_buffers(dice);
    Result<Stream> stream = co_await Stream::connect(loop, server, options, patience);
    if (!stream) co_return stream.error();
    Bytes sent = pattern(dice.magnitude(on_kernel() ? 17 : 19), number);
    Bytes echoed(sent.size());
    auto both = when_all(in_pieces(*stream, false, sent, Dice(dice.next()), totals.cuts),
                         in_pieces(*stream, true, echoed, Dice(dice.next()), totals.cuts));
    const auto [written, read] = co_await both;
    RDMX_CO_TRY(written);
    RDMX_CO_TRY(read);
    EXPECT_TRUE(same_bytes(echoed, sent));
    const Result<std::size_t> more = co_await stream->read_some(echoed, patience);
    RDMX_CO_TRY(more);
    EXPECT_EQ(*more, 0U);
    totals.bytes += sent.size();
    note_progress();
    if (dice.below(4) == 0) co_return {};
    co_return co_await stream->close(patience);
}

TEST_F(StreamLoad, DeadlinesLoseNoByteAndAKilledServerEndsEveryStream) {
    const std::uint32_t count = amount({300, 20'000, 24, 1000});
    Peer server(be_server);
    const auto address = server.hear<Address>();
    Loop loop = Loop::create(open_context()).value();
    Totals totals;
    ASSERT_TRUE(
        succeeds(run_each(loop, count, 8, [&](std::uint32_t i) { return have_echoed(loop, address, i, totals); })));
    EXPECT_GT(totals.cuts, 0U);

    // Nobody reads these, so both directions fill up.
    const Bytes flood = pattern(1U << 20U, 0);
    std::vector<Stream> streams;
    std::vector<Pending<>> writes;
    for (int i = 0; i < 4; ++i) {
        streams.push_back(Stream::connect(loop, address, {}, patience).wait().value());
        writes.push_back(streams.back().write(flood, patience));
    }
    server.kill();
    for (Pending<>& write : writes) {
        const Result<> outcome = write.wait();
        ASSERT_FALSE(outcome);
        EXPECT_FALSE(outcome.error().retryable()) << outcome.error();
    }
    report(concat(count, " streams echoed ", totals.bytes, " bytes, with ", totals.cuts, " calls cut short"));
}

}  // namespace
}  // namespace rdmx::test
