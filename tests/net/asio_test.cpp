// Asio's own algorithms on a Stream.

#include <asio/bind_cancellation_slot.hpp>
#include <asio/io_context.hpp>
#include <asio/read.hpp>
#include <asio/read_until.hpp>
#include <asio/write.hpp>

#include <rdmx/net/asio.hpp>

#include "net/stream_fixture.hpp"

namespace rdmx::test {
namespace {

class AsioStreams : public StreamTest {
public:
    using Outcome = std::pair<asio::error_code, std::size_t>;

    static auto into(std::optional<Outcome>& outcome) {
        return [&outcome](asio::error_code code, std::size_t count) { outcome = {code, count}; };
    }
    Outcome awaited(const std::optional<Outcome>& outcome) {
        while (!outcome && io.run_one_for(patience) != 0) {
        }
        return outcome.value();
    }

    StreamEnds both = streams();
    asio::io_context io;
    AsioDriver driver{io.get_executor(), loop};
    AsioStream client{io.get_executor(), loop, std::move(both.client)};
    AsioStream server{io.get_executor(), loop, std::move(both.server)};
    std::optional<Outcome> read;
    std::optional<Outcome> written;
};

TEST_F(AsioStreams, ReadAndWriteSequencesOfBuffersUntilTheEnd) {
    const Bytes body = pattern(50'000, 1);
    const std::array<asio::const_buffer, 3> parts{asio::const_buffer("head\n", 5), asio::const_buffer(),
                                                  asio::buffer(body)};
    asio::async_write(client, parts, into(written));
    std::string text;
    asio::async_read_until(server, asio::dynamic_buffer(text), '\n', into(read));
    EXPECT_FALSE(read);
    EXPECT_EQ(awaited(read), Outcome({}, 5));

    read.reset();
    const std::size_t early = text.size();
    asio::async_read(server, asio::dynamic_buffer(text), into(read));
    EXPECT_EQ(awaited(written), Outcome({}, 5 + body.size()));
    client.stream().shutdown().detach().value();
    EXPECT_EQ(awaited(read), Outcome(asio::error::eof, 5 + body.size() - early));
    EXPECT_TRUE(same_bytes(std::as_bytes(std::span(text)).subspan(5), body));
}

TEST_F(AsioStreams, CancellingSaysHowManyBytesWentAndHarmsNothing) {
    const Bytes bytes = pattern(50'000, 2);
    asio::cancellation_signal cancel;
    asio::async_write(client, asio::buffer(bytes), asio::bind_cancellation_slot(cancel.slot(), into(written)));
    while (server.stream().counters().unread_bytes != small_buffer) ASSERT_NE(io.run_one_for(patience), 0U);
    cancel.emit(asio::cancellation_type::partial);
    EXPECT_EQ(awaited(written), Outcome(asio::error::operation_aborted, small_buffer));

    asio::async_write(client, asio::buffer(bytes) + small_buffer, into(written));
    Bytes got(bytes.size());
    asio::async_read(server, asio::buffer(got), into(read));
    EXPECT_EQ(awaited(read), Outcome({}, bytes.size()));
    EXPECT_TRUE(same_bytes(got, bytes));
}

TEST_F(AsioStreams, DestroyingAbortsAReadAndFailsThePeersWrite) {
    const Bytes bytes = pattern(50'000, 3);
    char byte = 0;
    asio::async_read(server, asio::buffer(&byte, 1), into(read));
    server.stream() = {};
    EXPECT_EQ(awaited(read), Outcome(asio::error::operation_aborted, 0));
    asio::async_write(client, asio::buffer(bytes), into(written));
    EXPECT_EQ(awaited(written).first.category(), make_error_code(Errc::disconnected).category());
}

}  // namespace
}  // namespace rdmx::test
