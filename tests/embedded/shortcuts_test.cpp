// What the device leaves out or puts off to be fast must never be lost.

#include <sys/socket.h>

#include <memory>
#include <tuple>
#include <vector>

#include "embedded/backoff.hpp"
#include "embedded/cm/cm_events.hpp"
#include "embedded/fabric/link.hpp"
#include "embedded/peer.hpp"

namespace rdmx::test {
namespace {

using embedded::Acknowledgement;
using embedded::Link;

/// Node 1's link to node 2, which polls. Node 1 has sent a message, so the two are in conversation.
class Withholding : public ::testing::Test {
protected:
    Withholding() {
        ring.reader_awake = 1;
        send();
    }

    std::uint64_t send() {
        EXPECT_NE(link.reserve_send(0), nullptr);
        const std::uint64_t carried = link.begin_send();
        link.commit(embedded::Packet{});
        return carried;
    }

    std::vector<embedded::PacketKind> read() {
        std::vector<embedded::PacketKind> kinds;
        while (reader.next(last) != nullptr) kinds.push_back(last.kind);
        return kinds;
    }

    static constexpr Acknowledgement owed{2U << 15U | 0x7FFFU, 1U << 15U | 5U, 0xFF'FFFE, 200};
    Mapping memory = Mapping::anonymous(sizeof(embedded::LinkMemory)).value();
    embedded::Ring& ring = reinterpret_cast<embedded::LinkMemory*>(memory.bytes().data())->front();
    embedded::RingReader reader{ring};
    Link link{Link::Side::connecting, 2, std::move(memory),
              embedded::Socket(UniqueFd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)))};
    embedded::Packet last;
};

TEST_F(Withholding, NextSendCarriesItAndOnlyThatOne) {
    link.acknowledge(owed);
    EXPECT_EQ(send(), owed.as_word());
    EXPECT_EQ(send(), 0U);
    EXPECT_EQ(read(), std::vector(3, embedded::PacketKind::send));
    EXPECT_EQ(reader.take_pending_ack(), 0U);
}

TEST_F(Withholding, NoOtherPacketOvertakesIt) {
    using Kind = embedded::PacketKind;
    link.acknowledge(owed);
    link.send({.kind = Kind::handshake});
    EXPECT_EQ(read(), (std::vector{Kind::send, Kind::acknowledge, Kind::handshake}));
    send();
    link.acknowledge(owed);
    ASSERT_NE(link.reserve(0), nullptr);
    EXPECT_EQ(read(), (std::vector{Kind::send, Kind::acknowledge}));
    EXPECT_EQ(std::tie(last.destination, last.source, last.sequence, last.attempt),
              std::tie(owed.destination, owed.source, owed.sequence, owed.attempt));
}

TEST_F(Withholding, ReaderCanTakeItAfterTheEarlierPacketsAndItThenGoesNoMore) {
    link.acknowledge(owed);
    EXPECT_EQ(reader.take_pending_ack(), 0U);
    EXPECT_EQ(read().size(), 1U);
    EXPECT_EQ(reader.take_pending_ack(), owed.as_word());
    EXPECT_EQ(send(), 0U);
}

TEST_F(Withholding, PeerThatSleepsGetsAPacket) {
    ring.reader_awake = 0;
    link.acknowledge(owed);
    EXPECT_EQ(read().back(), embedded::PacketKind::acknowledge);
}

TEST_F(Withholding, PeerThatGetsNoAnswersGetsAPacket) {
    link.acknowledge(owed);
    link.acknowledge(owed);
    EXPECT_EQ(read().size(), 3U);
}

TEST(Shortcuts, ReaderFindsAWaitingWriterBeforeTheRingIsEmpty) {
    for (const std::uint32_t size : {0U, 81U, 5000U, embedded::Ring::max_payload}) {
        const auto ring = std::make_unique<embedded::Ring>();
        embedded::RingWriter writer(*ring);
        embedded::RingReader reader(*ring);
        embedded::Packet packet{.size = size};
        for (int lap = 0; lap < 20; ++lap) {
            while (writer.reserve(size) != nullptr) writer.commit(packet);
            ring->writer_wants_room = 1;
            do {
                ASSERT_NE(reader.next(packet), nullptr) << size;
            } while (!reader.release());
        }
    }
}

TEST(Shortcuts, DiscardingAnIdsEventsLooksAtNoOthers) {
    embedded::CmEvents events(Signal::create().value());
    for (std::uint32_t serial = 0; serial < 6; ++serial) events.push({.counted_for = serial % 2, .child = serial});
    std::vector<std::uint64_t> seen;
    const auto all_but_three = [&seen](const embedded::CmEvent& event) { return seen.emplace_back(event.child) != 3; };
    EXPECT_EQ(events.discard(1, all_but_three), 2U);
    while (const auto event = events.pop()) seen.push_back(event->child);
    EXPECT_EQ(seen, (std::vector<std::uint64_t>{1, 3, 5, 0, 2, 3, 4}));
}

TEST(Shortcuts, LingeringThatFailsGrowsRareAndOneSuccessRestoresIt) {
    embedded::Backoff backoff;
    const auto skipped = [&backoff] {
        int count = 0;
        while (!backoff.due()) ++count;
        return count;
    };
    for (const int expected : {0, 1, 3, 7, 15, 31, 63, 63}) {
        backoff.note_failure();
        EXPECT_EQ(skipped(), expected);
    }
    backoff.note_success();
    backoff.note_failure();
    EXPECT_EQ(skipped(), 0);
}

}  // namespace
}  // namespace rdmx::test
