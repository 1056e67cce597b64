// The handshake, and every way in which a connection ends.

#include <algorithm>
#include <array>
#include <string>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class Connection : public DeviceTest {
public:
    /// Half of the ten seconds for which software iWARP blocks whoever destroys an id in mid-handshake.
    static constexpr std::chrono::seconds unblocked{5};

    Service service = listen();
};

TEST_F(Connection, PrivateDataOfEveryLengthUpToTheLimitArrives) {
    const cm::PrivateDataLimits limits = service.id.private_data_limits().value();
    EXPECT_EQ(limits, (iwarp() ? cm::PrivateDataLimits{251, 251, 251} : cm::PrivateDataLimits{56, 196, 148}));
    for (const std::size_t most : {0U, 1U, 255U}) {
        SCOPED_TRACE(most);
        const Bytes hello = pattern(std::min(most, limits.connect), 1);
        const Bytes welcome = pattern(std::min(most, limits.accept), 2);
        Side client = dial(service.address, {.private_data = hello});
        auto request = next<cm::ConnectRequest>(service.channel);
        EXPECT_TRUE(carries(request.private_data(), hello));
        EXPECT_EQ(request.private_data().size(), iwarp() ? hello.size() : limits.connect);

        Side server = accept(request, {.accept = {.private_data = welcome}});
        EXPECT_TRUE(carries(next<cm::Established>(client.channel).private_data, welcome));
        EXPECT_TRUE(next<cm::Established>(server.channel).private_data.empty());
        EXPECT_TRUE(delivers(client, server));
    }
}

TEST_F(Connection, TooMuchPrivateDataIsRefusedBeforeAnythingIsSent) {
    Side client = client_of(service.address);
    const cm::PrivateDataLimits limits = client.id.private_data_limits().value();
    const auto names = [](const auto& result, std::size_t limit) {
        return fails(result, Errc::limit_exceeded, {std::to_string(limit + 1), std::to_string(limit)});
    };
    EXPECT_TRUE(
        names(client.id.connect(client.queue_pair, {.private_data = pattern(limits.connect + 1, 1)}), limits.connect));
    EXPECT_TRUE(fails(service.channel.next(moment), Errc::timed_out));
    EXPECT_TRUE(no_event(client.channel));

    client.id.connect(client.queue_pair).value();
    auto request = next<cm::ConnectRequest>(service.channel);
    Queues queues(device);
    EXPECT_TRUE(
        names(request.accept(queues.queue_pair, {.private_data = pattern(limits.accept + 1, 1)}), limits.accept));
    EXPECT_TRUE(names(request.reject(pattern(limits.reject + 1, 1)), limits.reject));
    const cm::Id accepted = request.accept(queues.queue_pair).value();
    next<cm::Established>(client.channel);
    EXPECT_TRUE(delivers(client, queues));
    EXPECT_TRUE(fails(request.reject(), Errc::invalid_state, {"answered"}));
}

TEST_F(Connection, UnsuitableQueuePairOrOptionIsRefusedAndTheIdStaysUsable) {
    Pair earlier = connect(service);
    Queues foreign(Testbed().device);
    QueuePair empty;
    Side client = client_of(service.address);
    EXPECT_TRUE(fails(client.id.connect(empty), Errc::invalid_argument, {"empty"}));
    EXPECT_TRUE(fails(client.id.connect(foreign.queue_pair), Errc::invalid_argument, {"device()"}));
    EXPECT_TRUE(fails(client.id.connect(earlier.client.queue_pair), Errc::invalid_state, {"another connection"}));
    EXPECT_TRUE(fails(client.id.connect(client.queue_pair, {.timeout = 0ms}), Errc::invalid_argument, {"timeout"}));
    EXPECT_TRUE(fails(client.id.connect(client.queue_pair, {.retry_count = 8}), Errc::limit_exceeded, {"retry_count"}));
    EXPECT_TRUE(fails(client.id.connect(client.queue_pair, {.initiator_depth = 255}), Errc::limit_exceeded,
                      {"initiator_depth", std::to_string(device.limits().max_initiator_depth)}));
    client.id.connect(client.queue_pair).value();
    Pair pair = establish(std::move(client), service);
    EXPECT_TRUE(works(pair));
    EXPECT_TRUE(works(earlier));
}

TEST_F(Connection, RequestShowsWhatThePeerOffered) {
    const Side client = dial(service.address, {.responder_resources = 3, .initiator_depth = 5, .retry_count = 4});
    const auto request = next<cm::ConnectRequest>(service.channel);
    EXPECT_EQ(request.peer().depths, (cm::ReadDepths{.responder_resources = 5, .initiator_depth = 3}));
    EXPECT_EQ(request.local_address().value(), service.address);
    EXPECT_EQ(request.device_port().value(), 1);
    EXPECT_TRUE(request.device().value() == device);
    // MPA carries neither.
    if (!iwarp()) {
        EXPECT_EQ(request.peer().queue_pair, client.queue_pair.number());
        EXPECT_EQ(request.peer().retry_count, 4);
    }
}

/// Queues 64 reads, which must all finish; or with no depth, be refused with the reason.
void expect_reads(Side& reader, Side& owner) {
    constexpr std::size_t count = 64;
    constexpr std::size_t size = 16;
    fill(owner.memory.bytes().first(count * size), owner.queue_pair.number());
    std::vector<WorkRequest> reads;
    reads.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
        reads.emplace_back(Read{reader.memory.slice((count + i) * size, size), owner.memory.remote(i * size, size), i});
    }
    const BatchResult outcome = reader.queue_pair.post(reads);
    if (reader.established.depths.initiator_depth == 0) {
        EXPECT_TRUE(fails(outcome, Errc::invalid_state, {"initiator_depth is 0"}));
        return;
    }
    ASSERT_TRUE(succeeds(outcome));
    for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(next_success(reader.completions).id(), i);
    EXPECT_TRUE(holds_pattern(reader.memory.bytes().subspan(count * size, count * size), owner.queue_pair.number()));
}

TEST_F(Connection, ReadDepthsAreAgreedWhateverEachSideAsks) {
    using Depth = std::optional<std::uint8_t>;
    struct Case {
        Depth client_serves, client_reads, server_serves, server_reads;
        std::uint8_t agreed_serves, agreed_reads;  // Seen from the client.
    };
    for (const Case& each :
         {Case{{}, {}, {}, {}, 16, 16}, Case{4, 16, {}, {}, 4, 16}, Case{{}, {}, 4, 1, 1, 4}, Case{4, 4, 16, 16, 4, 4},
          Case{0, 4, {}, {}, 0, 4}, Case{{}, {}, 0, 4, 4, 0}, Case{0, 0, {}, {}, 0, 0}}) {
        SCOPED_TRACE(::testing::Message() << "serving " << +each.agreed_serves << ", reading " << +each.agreed_reads);
        Pair pair = connect(
            service, {.connect = {.responder_resources = each.client_serves, .initiator_depth = each.client_reads},
                      .accept = {.responder_resources = each.server_serves, .initiator_depth = each.server_reads}});
        const auto [serves, reads] = pair.client.established.depths;
        EXPECT_EQ(serves, each.agreed_serves);
        // siw serves all the reads that the peer asked for, whatever the accepting side wanted.
        EXPECT_TRUE(reads == each.agreed_reads || (iwarp() && reads == each.client_reads.value_or(16))) << +reads;
        EXPECT_EQ(pair.server.established.depths, (cm::ReadDepths{reads, serves}));
        EXPECT_EQ(pair.client.queue_pair.attributes().value().initiator_depth, reads);
        expect_reads(pair.client, pair.server);
        expect_reads(pair.server, pair.client);
        EXPECT_TRUE(works(pair));
    }
}

TEST_F(Connection, ClosedPortIsConnectionRefused) {
    service.id = {};
    Side client = client_of(service.address);
    client.queue_pair.post(Receive{.local = client.memory.slice()}).value();
    client.id.connect(client.queue_pair).value();
    const Error error = next<cm::Rejected>(client.channel).error;
    EXPECT_TRUE(fails(error, Errc::connection_refused, {service.address.to_string(), "nobody is listening"}));
    EXPECT_EQ(error.stage(), Stage::connect);
    EXPECT_TRUE(error.retryable());
    EXPECT_TRUE(iwarp() ? error.system_errno() == ECONNREFUSED : error.reject_reason() == 8);
    EXPECT_TRUE(fails(next<cm::Closed>(client.channel).reason, Errc::connection_refused));
    EXPECT_EQ(next_completion(client.completions).status(), CompletionStatus::flushed);
    EXPECT_TRUE(no_event(client.channel));
}

TEST_F(Connection, RejectionKeepsItsPrivateData) {
    Side client = dial(service.address);
    auto request = next<cm::ConnectRequest>(service.channel);
    const Bytes excuse = pattern(request.private_data_limits().value().reject, 1);
    request.reject(excuse).value();
    const Error error = next<cm::Rejected>(client.channel).error;
    EXPECT_TRUE(fails(error, Errc::rejected, {service.address.to_string()}));
    EXPECT_EQ(error.stage(), Stage::connect);
    EXPECT_FALSE(error.retryable());
    EXPECT_TRUE(iwarp() ? error.system_errno() != 0 : error.reject_reason() == 28);
    EXPECT_TRUE(same_bytes(error.private_data(), excuse));
    EXPECT_TRUE(same_bytes(next<cm::Closed>(client.channel).reason.error().private_data(), excuse));
    EXPECT_TRUE(no_event(service.channel));
}

TEST_F(Connection, RequestThatIsDroppedOrHasNoHandlerIsRejected) {
    Side dropped = dial(service.address);
    next<cm::ConnectRequest>(service.channel);
    EXPECT_TRUE(fails(close_reason(dropped.channel), Errc::rejected));

    Side unhandled = dial(service.address);
    ASSERT_TRUE(becomes_readable(service.channel.fd()));
    EXPECT_EQ(service.channel.dispatch().value(), 1U);
    EXPECT_TRUE(fails(close_reason(unhandled.channel), Errc::rejected));

    Side unread = dial(service.address);
    ASSERT_TRUE(becomes_readable(service.channel.fd()));
    service.id = {};
    EXPECT_TRUE(fails(close_reason(unread.channel), Errc::rejected));
}

TEST_F(Connection, SilentPeerTimesOut) {
    const auto start = Clock::now();
    Side client = dial(service.address, {.timeout = 100ms});
    const Error error = next<cm::Unreachable>(client.channel).error;
    EXPECT_GE(Clock::now() - start, 100ms);
    EXPECT_LT(Clock::now() - start, unblocked);
    EXPECT_TRUE(fails(error, Errc::timed_out, {service.address.to_string(), "100 ms"}));
    EXPECT_EQ(error.stage(), Stage::connect);
    EXPECT_EQ(error.system_errno(), ETIMEDOUT);
    EXPECT_TRUE(fails(next<cm::Closed>(client.channel).reason, Errc::timed_out));
    EXPECT_TRUE(no_event(client.channel));
}

TEST_F(Connection, DestroyingEverythingInMidHandshakeDoesNotBlock) {
    for (const bool id_first : {true, false}) {
        Service silent = listen();
        Side client = Testbed().dial(silent.address);
        client.queue_pair.post(Receive{.local = client.memory.slice()}).value();
        ASSERT_TRUE(becomes_readable(silent.channel.fd()));
        const auto start = Clock::now();
        if (id_first) client.id = {};
        client.queue_pair = {};
        client = {};
        EXPECT_LT(Clock::now() - start, unblocked);
    }
}

TEST_F(Connection, AbandonedHandshakeClosesBothEnds) {
    Side client = dial(service.address);
    auto request = next<cm::ConnectRequest>(service.channel);
    client.id.disconnect().value();
    EXPECT_TRUE(fails(next<cm::Closed>(client.channel).reason, Errc::cancelled));

    Side server = accept(request, {.accept = {.timeout = 2s}});
    cm::Event event = server.channel.next(patience).value();
    // On iWARP nothing confirms the reply, so the accepting side can be connected for a moment.
    EXPECT_TRUE(iwarp() || !event.is<cm::Established>());
    while (!event.is<cm::Closed>()) event = server.channel.next(patience).value();
    EXPECT_TRUE(no_event(client.channel));
    EXPECT_TRUE(no_event(server.channel));
}

TEST_F(Connection, EitherSideOrBothMayDisconnectAndEachGetsOneClosed) {
    for (const auto& [by_client, by_server] : {std::pair{true, false}, {false, true}, {true, true}}) {
        SCOPED_TRACE(::testing::Message() << "client " << by_client << ", server " << by_server);
        Pair pair = connect(service);
        EXPECT_TRUE(works(pair));
        if (by_client) pair.client.id.disconnect().value();
        if (by_server) pair.server.id.disconnect().value();
        for (Side* side : by_client ? std::array{&pair.server, &pair.client} : std::array{&pair.client, &pair.server}) {
            next<cm::Disconnected>(side->channel);
            EXPECT_TRUE(succeeds(next<cm::Closed>(side->channel).reason));
            EXPECT_EQ(side->queue_pair.state().value(), QueuePairState::error);
            EXPECT_TRUE(succeeds(side->id.disconnect()));
            EXPECT_TRUE(fails(side->id.connect(side->queue_pair), Errc::invalid_state, {"new one"}));
        }
        EXPECT_TRUE(no_event(pair.client.channel));
        EXPECT_TRUE(no_event(pair.server.channel));
    }
}

TEST_F(Connection, MessageSentJustBeforeDisconnectingArrives) {
    auto [client, server] = connect(service);
    fill(client.memory.bytes(), 1);
    server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
    client.complete(Send{.local = client.memory.slice()});
    client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(server.channel)));
    EXPECT_EQ(next_success(server.completions).size(), client.memory.size());
    EXPECT_TRUE(holds_pattern(server.memory.bytes(), 1));
}

TEST_F(Connection, DisconnectEndsInTimeThoughThePeerIgnoresIt) {
    auto [client, server] = connect(service);
    client.id.disconnect(100ms).value();
    const Result<> reason = close_reason(client.channel);
    // On iWARP the peer's kernel answers for it.
    EXPECT_TRUE(iwarp() ? succeeds(reason) : fails(reason, Errc::timed_out, {"100 ms"}));
    EXPECT_TRUE(no_event(client.channel));
    EXPECT_TRUE(succeeds(close_reason(server.channel)));
}

TEST_F(Connection, TimewaitExitIsTheOnlyEventAfterClosed) {
    auto [client, server] = connect(service);
    client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(server.channel)));
    EXPECT_TRUE(succeeds(close_reason(client.channel)));
    if (iwarp()) {
        EXPECT_TRUE(fails(client.channel.next(moment), Errc::timed_out));
    } else {
        EXPECT_EQ(client.channel.next(patience).value().kind(), cm::EventKind::timewait_exit);
    }
}

TEST_F(Connection, QueuePairDestroyedFirstLeavesAnIdThatStillCloses) {
    auto [client, server] = connect(service);
    client.queue_pair = {};
    EXPECT_TRUE(succeeds(client.id.disconnect()));
    EXPECT_NO_THROW(static_cast<void>(close_reason(server.channel)));
    EXPECT_NO_THROW(static_cast<void>(close_reason(client.channel)));
    EXPECT_TRUE(no_event(client.channel));
}

}  // namespace
}  // namespace rdmx::test
