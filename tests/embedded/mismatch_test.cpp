// Connections on which the two ends, or an id and its events, do not fit together.

#include <cerrno>

#include "embedded/faulty_bed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;
using testing::EventNumber;

enum class Moment : std::uint8_t { connecting, accepting, established, disconnecting };

/// One end of a connection that counts what it is told.
struct Watched : Side {
    void watch(Side side) {
        static_cast<Side&>(*this) = std::move(side);
        id.on<cm::Established>([this](const auto&) { ++times_established; });
        id.on<cm::Closed>([this](const auto&) { ++times_closed; });
        queue_pair.post(Receive{}).value();
    }

    int times_established = 0;
    int times_closed = 0;
};

void strike_and_close(FaultyBed& bed, const Testbed& peer, Moment when, EventNumber event) {
    const bool passive = when == Moment::accepting;
    const Testbed& listening = passive ? bed : peer;
    Service service = listening.listen();
    Watched client;
    Watched server;
    Watched& struck = passive ? server : client;
    const std::vector channels{&client.channel, &server.channel};
    const auto strike_at = [&](Moment now) {
        for (int i = 0; i < 2 && now == when; ++i) bed.faults.deliver(struck.id, event, i * -ECONNRESET);
    };

    client.watch((passive ? peer : bed).dial(service.address));
    auto request = next<cm::ConnectRequest>(service.channel);
    strike_at(Moment::connecting);
    server.watch(listening.accept(request));
    strike_at(Moment::accepting);
    ASSERT_TRUE(dispatch_until(channels, [&] { return struck.times_established + struck.times_closed != 0; }));
    strike_at(Moment::established);
    struck.channel.dispatch().value();
    struck.id.disconnect().value();
    strike_at(Moment::disconnecting);
    ASSERT_TRUE(dispatch_until(channels, [&] { return struck.times_closed != 0; }));
    struck.channel.dispatch().value();
    struck.id = {};  // If the event misled this end, the peer learns only now.
    ASSERT_TRUE(dispatch_until(channels, [&] { return client.times_closed != 0 && server.times_closed != 0; }));

    for (Watched* end : {&client, &server}) {
        EXPECT_EQ(end->times_closed, 1);
        EXPECT_LE(end->times_established, 1);
        if (end == &struck && event == EventNumber::device_removal) continue;
        EXPECT_EQ(next_completion(end->completions).status(), CompletionStatus::flushed);
    }
}

TEST(Mismatch, AnyEventTwiceAtAnyMomentStillClosesBothEndsOnceAndFlushesThem) {
    const Testbed peer(on_own_fabric());
    for (std::uint32_t number = 0; number <= 16; ++number) {
        if (needs_more_than_an_id(EventNumber{number})) continue;
        for (const Moment when : {Moment::connecting, Moment::accepting, Moment::established, Moment::disconnecting}) {
            SCOPED_TRACE("event " + std::to_string(number) + " at moment " + std::to_string(static_cast<int>(when)));
            FaultyBed bed;
            strike_and_close(bed, peer, when, EventNumber{number});
        }
    }
}

void read_64_times(Side& from, Side& to) {
    constexpr std::size_t size = 128;
    fill(to.memory.bytes().first(64 * size), 5);
    for (std::size_t i = 0; i < 64; ++i) {
        const Result<> posted = from.queue_pair.post(Read{
            .local = from.memory.slice((64 + i) * size, size), .remote = to.memory.remote(i * size, size), .id = i});
        if (from.established.depths.initiator_depth == 0) {
            EXPECT_NE(posted.error().message().find("initiator_depth is 0"), std::string_view::npos);
            return;
        }
        posted.value();
    }
    for (std::size_t i = 0; i < 64; ++i) EXPECT_EQ(next_success(from.completions).id(), i);
    EXPECT_TRUE(holds_pattern(from.memory.bytes().subspan(64 * size, 64 * size), 5));
}

TEST(Mismatch, ReadDepthsMeetAtTheSmallerAndQueuedReadsFinishOrAreRefused) {
    for (const std::uint32_t active : {16U, 4U, 0U}) {
        for (const std::uint32_t passive : {16U, 4U, 0U}) {
            SCOPED_TRACE(std::to_string(active) + " connects to " + std::to_string(passive));
            Pair pair = connect_across(FaultyBed({.limits = {.max_read_depth = active}}),
                                       FaultyBed({.limits = {.max_read_depth = passive}}));
            const auto depth = static_cast<std::uint8_t>(std::min(active, passive));
            for (Side* end : {&pair.client, &pair.server}) {
                EXPECT_EQ(end->established.depths, (cm::ReadDepths{depth, depth}));
                EXPECT_EQ(end->queue_pair.attributes().value().initiator_depth, depth);
                EXPECT_EQ(end->queue_pair.attributes().value().responder_resources, depth);
            }
            read_64_times(pair.client, pair.server);
            read_64_times(pair.server, pair.client);
            EXPECT_TRUE(works(pair));
        }
    }
}

int source_gid_index(const Queues& end) {
    return end.queue_pair.attributes().value().route.value().global.value().source_gid_index;
}

TEST(Mismatch, EndsWithDifferentSparseGidTablesEachChooseTheirOwnVersion2Entry) {
    const Address ipv4 = Address::parse("192.0.2.7:0").value();
    const Address ipv6 = Address::parse("[2001:db8::7]:0").value();
    const FaultyBed left({.gids = {{ipv6.gid(), 200, GidType::roce_v2},
                                   {ipv6.gid(), 1, GidType::roce_v1},
                                   {ipv4.gid(), 4, GidType::roce_v1},
                                   {ipv4.gid(), 9, GidType::roce_v2}}});
    const FaultyBed right({.rules = "gid 0 fe80::7; gid 3 192.0.2.7; gid 6 192.0.2.7 roce_v1; gid 17 2001:db8::7"});
    for (const Address& address : {ipv4, ipv6}) {
        Pair pair = connect_across(left, right, address);
        EXPECT_EQ(source_gid_index(pair.client), address == ipv4 ? 9 : 200);
        EXPECT_EQ(source_gid_index(pair.server), address == ipv4 ? 3 : 17);
        EXPECT_TRUE(works(pair));
    }

    Queues one(left.device);
    Queues other(right.device);
    const Endpoint first = one.queue_pair.endpoint().value();
    one.queue_pair.connect(other.queue_pair.endpoint().value()).value();
    other.queue_pair.connect(first).value();
    EXPECT_EQ(source_gid_index(one), 9);
    EXPECT_EQ(source_gid_index(other), 3);
    EXPECT_TRUE(delivers(one, other));
    EXPECT_FALSE(left.unresolved().id.bind(Address::parse("127.0.0.1:0").value()));
}

}  // namespace
}  // namespace rdmx::test
