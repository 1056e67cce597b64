// A stream against a peer that writes the rsockets protocol by hand, and so can break it.

#include <array>

#include "net/stream_fixture.hpp"

namespace rdmx::test {
namespace {

constexpr std::uint32_t update_message = 4U << 29U;
constexpr std::uint32_t mapping_message = 6U << 29U;
constexpr std::uint32_t control_message = 7U << 29U;

class StreamPeer : public StreamTest {
public:
    /// Its table of two slots is at the start of `memory`, and its first buffer after that.
    [[nodiscard]] Bytes greeting() const {
        Bytes bytes{std::byte{1}, std::byte{2}, std::byte{0}, std::byte{100}, {}, {}, {}, {}};
        const RemoteBuffer table{memory.remote().address, memory.remote().key, 2};
        std::ranges::copy(table.encode(), std::back_inserter(bytes));
        std::ranges::copy(memory.remote(64, 10).encode(), std::back_inserter(bytes));
        return bytes;
    }

    void open() {
        const Bytes hello = greeting();
        auto accepting = Stream::accept(listener, small_buffers, patience);
        raw = dial({.private_data = hello}).wait().value();
        stream = accepting.wait().value();
        their_table = RemoteBuffer::decode(raw.private_data().subspan(8, 16)).value();
        their_table.size *= 16;
        their_buffer = RemoteBuffer::decode(raw.private_data().subspan(24, 16)).value();
    }

    /// The stream may end the connection before this has completed.
    void say(std::uint32_t message) {
        auto saying = iwarp() ? raw.send(std::as_bytes(std::span(&message, 1)), patience)
                              : raw.write_with_immediate({}, their_table, message, patience);
        static_cast<void>(saying.wait());
    }

    std::uint32_t hear() {
        const Message message = raw.receive(patience).wait().value();
        std::uint32_t word = message.immediate().value_or(0);
        if (iwarp()) std::memcpy(&word, message.bytes().data(), sizeof word);
        return word;
    }

    std::uint32_t hear_past_updates() {
        for (;;) {
            if (const std::uint32_t word = hear(); word >> 29U != update_message >> 29U) return word;
        }
    }

    void put(const void* bytes, std::size_t size, const RemoteBuffer& place) {
        std::memcpy(&memory.bytes()[512], bytes, size);
        raw.write(memory.slice(512, size), place, patience).wait().value();
    }

    void publish(std::size_t slot, const RemoteBuffer& buffer) {
        put(&buffer, sizeof buffer, their_table.slice(16 * slot, 16));
        say(update_message | 100U);
    }

    ::testing::AssertionResult is_rejected(std::string_view phrase) {
        return fails(read_one(stream), Errc::protocol_error, {phrase});
    }

    Buffer memory = loop.domain(device).value().allocate(1024, Access::remote_write).value();
    Connection raw;
    Stream stream;
    RemoteBuffer their_table;
    RemoteBuffer their_buffer;
};

TEST_F(StreamPeer, GetsItsBuffersFilledInOrderAndOnlyAsManySlotsAsItHas) {
    open();
    const Bytes bytes = pattern(15, 1);
    auto writing = stream.write(bytes, patience);
    publish(1, memory.remote(128, 100));
    EXPECT_EQ(hear_past_updates(), 10U);
    EXPECT_EQ(hear_past_updates(), 5U);
    EXPECT_TRUE(same_bytes(memory.bytes().subspan(64, 10), std::span(bytes).first(10)));
    EXPECT_TRUE(same_bytes(memory.bytes().subspan(128, 5), std::span(bytes).last(5)));

    std::array<RemoteBuffer, 2> slots;
    std::memcpy(slots.data(), memory.bytes().data(), sizeof slots);
    EXPECT_EQ(slots[0], RemoteBuffer());
    EXPECT_EQ(slots[1].address, their_buffer.address + their_buffer.size);
    EXPECT_TRUE(all_zero(memory.bytes().subspan(32, 32)));
    stream.shutdown(patience).wait().value();
    EXPECT_EQ(hear_past_updates(), control_message | 2U);
}

TEST_F(StreamPeer, MaySendEmptyMessagesUnknownControlsAndDataAfterItsShutdown) {
    open();
    put("abc", 3, their_buffer);
    for (const std::uint32_t message :
         {0U, control_message | 1U, update_message | 0x10064U, 2U, control_message | 2U, 1U}) {
        say(message);
    }
    EXPECT_EQ(read_text(stream, 2), "ab");
    EXPECT_EQ(read_one(stream).value(), 0U);
    EXPECT_TRUE(succeeds(stream.status()));
}

TEST_F(StreamPeer, ThatOverrunsItsBufferEndsOnlyItsOwnStream) {
    auto [client, server] = streams();
    open();
    put("abc", 3, their_buffer);
    say(3);
    say(their_buffer.size);
    EXPECT_EQ(read_text(stream, 3), "abc");
    EXPECT_TRUE(is_rejected("had room for 1021"));
    EXPECT_TRUE(fails(stream.write("x").wait(), Errc::protocol_error));
    client.write("fine").wait().value();
    EXPECT_EQ(read_text(server, 4), "fine");
}

TEST_F(StreamPeer, ThatSendsABadMessageIsRejected) {
    for (const auto& [message, phrase] :
         {std::pair(1U << 29U, "unknown type 1"), std::pair(update_message | 99U, "took back credits"),
          std::pair(mapping_message, "mapping 0")}) {
        open();
        say(message);
        EXPECT_TRUE(is_rejected(phrase));
    }
    open();
    static_cast<void>(raw.send("", patience).wait());
    EXPECT_TRUE(is_rejected(iwarp() ? "0 bytes" : "no immediate"));
}

TEST_F(StreamPeer, ThatPublishesABadBufferIsRejected) {
    open();
    publish(1, {.address = UINT64_MAX - 5, .key = 1, .size = 16});
    EXPECT_TRUE(is_rejected("beyond the last address"));
    open();
    for (const std::size_t slot : {1U, 2U, 3U, 0U}) publish(slot, memory.remote(128, 16));
    EXPECT_TRUE(is_rejected("had not been filled"));
}

TEST_F(StreamPeer, WithABadGreetingIsTurnedAwayAndTheListenerGoesOn) {
    for (const auto& [offset, value, phrase] :
         {std::tuple(0U, 2, "version 1"), std::tuple(3U, 0, "no credits"), std::tuple(23U, 1, "1 slots")}) {
        Bytes hello = greeting();
        hello[offset] = static_cast<std::byte>(value);
        auto connecting = dial({.private_data = hello});
        EXPECT_TRUE(fails(Stream::accept(listener, {}, patience).wait(), Errc::protocol_error, {"rsockets", phrase}));
        EXPECT_TRUE(fails(connecting.wait(), Errc::rejected));
    }
    open();
}

TEST_F(StreamPeer, ThatAcceptsAsAPlainConnectionFailsTheConnect) {
    auto accepting = listener.accept();
    const Error error = Stream::connect(loop, listener.local_address(), {.retries = 3}).wait().error();
    EXPECT_TRUE(fails(error, Errc::protocol_error, {"connect to", "rsockets"}));
    EXPECT_FALSE(error.retryable());
}

}  // namespace
}  // namespace rdmx::test
