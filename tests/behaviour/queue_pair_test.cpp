// Queue pairs of every type without the connection manager.

#include <array>
#include <string>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class QueuePairs : public DeviceTest {
public:
    /// Whether the device connects queue pairs of this type by itself. If not, it must have said so.
    [[nodiscard]] bool offers(QueuePairType type) const {
        const DeviceCapabilities& has = device.capabilities();
        Queues probe(device);
        if (type == QueuePairType::reliable) {
            if (!iwarp()) return true;
            EXPECT_TRUE(fails(probe.queue_pair.endpoint(), Errc::not_supported, {"connection manager"}));
            EXPECT_TRUE(fails(probe.queue_pair.connect({}), Errc::not_supported, {"connection manager"}));
            return false;
        }
        if (type == QueuePairType::datagram ? has.datagrams : has.unreliable_connected) return true;
        EXPECT_TRUE(fails(probe.domain.create_queue_pair(probe.completions, {.type = type}), Errc::not_supported));
        return false;
    }

    [[nodiscard]] Queues make(QueuePairType type) const { return Queues(device, {.queue_pair = {.type = type}}); }

    static void link(Queues& one, Queues& other, const EndpointOptions& options = {},
                     const std::optional<Gid>& gid = {}) {
        const auto from_one = one.queue_pair.endpoint(gid).value().encode();
        const auto from_other = other.queue_pair.endpoint(gid).value().encode();
        one.queue_pair.connect(Endpoint::decode(from_other).value(), options).value();
        other.queue_pair.connect(Endpoint::decode(from_one).value(), options).value();
    }

    static AddressHandle handle_for(Queues& from, Queues& to, const std::optional<Gid>& gid = {}) {
        from.queue_pair.activate().value();
        to.queue_pair.activate().value();
        const Destination destination = from.queue_pair.destination(to.queue_pair.endpoint(gid).value()).value();
        return from.domain.create_address_handle(destination).value();
    }
};

TEST_F(QueuePairs, ReliableOnesConnectWithGidAndMtuChosenForThem) {
    if (!offers(QueuePairType::reliable)) GTEST_SKIP() << "iWARP connects only through the connection manager";
    Queues one(device);
    Queues other(device, {.queue_pair = {.initialize = false}});
    link(one, other, {.ack_timeout = 1s, .retry_count = 5, .receiver_not_ready_delay = 1ms});
    EXPECT_TRUE(delivers(one, other));
    fill(one.memory.bytes(), 1);
    other.complete(Read{.local = other.memory.slice(), .remote = one.memory.remote()});
    EXPECT_TRUE(holds_pattern(other.memory.bytes(), 1));

    const QueuePairAttributes attributes = one.queue_pair.attributes().value();
    EXPECT_EQ(attributes.state, QueuePairState::ready_to_send);
    EXPECT_EQ(attributes.remote_queue_pair, other.queue_pair.number());
    EXPECT_EQ(attributes.path_mtu, device.port().value().active_mtu);
    EXPECT_EQ(attributes.retry_count, 5);
    EXPECT_EQ(attributes.ack_timeout, 4096ns * (1 << 18));
    EXPECT_EQ(attributes.receiver_not_ready_delay, 1280us);
    EXPECT_FALSE(attributes.qkey);
}

TEST_F(QueuePairs, EveryGidOfThePortCanBeChosen) {
    if (!offers(QueuePairType::reliable)) GTEST_SKIP() << "iWARP connects only through the connection manager";
    for (const GidEntry& entry : device.gids().value()) {
        SCOPED_TRACE(entry.gid.to_string());
        Queues one(device);
        Queues other(device);
        link(one, other, {}, entry.gid);
        // Within an InfiniBand subnet the LID is enough.
        const Route route = one.queue_pair.attributes()->route.value_or(Route{});
        EXPECT_TRUE(route.global ? route.global->gid == entry.gid : infiniband() && route.lid == device.port()->lid);
        EXPECT_TRUE(delivers(one, other));
    }
    EXPECT_TRUE(fails(make(QueuePairType::reliable).queue_pair.endpoint(Gid::parse("2001:db8:ffff::9").value()),
                      Errc::address_unavailable, {"2001:db8:ffff::9"}));
}

TEST_F(QueuePairs, ResetOneCanBeConnectedAgain) {
    if (!offers(QueuePairType::reliable)) GTEST_SKIP() << "iWARP connects only through the connection manager";
    Queues reused(device);
    for (int round = 0; round < 2; ++round) {
        Queues fresh(device);
        link(reused, fresh);
        EXPECT_TRUE(delivers(reused, fresh));
        EXPECT_TRUE(delivers(fresh, reused));
        EXPECT_TRUE(fails(reused.queue_pair.connect(fresh.queue_pair.endpoint().value()), Errc::invalid_state));
        reused.queue_pair.modify({.state = QueuePairState::reset}).value();
        EXPECT_TRUE(fails(reused.queue_pair.post(Receive{}), Errc::invalid_state, {"reset"}));
    }
}

TEST_F(QueuePairs, RefusedTransitionNamesWhatIsMissingAndChangesNothing) {
    if (!offers(QueuePairType::reliable)) GTEST_SKIP() << "iWARP connects only through the connection manager";
    Queues one(device);
    Queues other(device);
    QueuePair& queue_pair = one.queue_pair;
    EXPECT_TRUE(fails(queue_pair.modify({.state = QueuePairState::ready_to_receive, .path_mtu = Mtu::bytes_256}),
                      Errc::invalid_argument, {"route", "remote_queue_pair", "receive_psn"}));
    EXPECT_TRUE(fails(queue_pair.modify({.state = QueuePairState::ready_to_send}), Errc::invalid_argument, {"init"}));
    EXPECT_TRUE(fails(queue_pair.modify({.state = QueuePairState::init, .qkey = 1}), Errc::invalid_argument, {"qkey"}));
    const Endpoint peer = other.queue_pair.endpoint().value();
    EXPECT_TRUE(fails(queue_pair.connect(peer), Errc::invalid_state, {"endpoint()"}));
    queue_pair.endpoint().value();
    EXPECT_TRUE(fails(queue_pair.connect(peer, {.retry_count = 8}), Errc::limit_exceeded, {"retry_count", "7"}));
    EXPECT_TRUE(fails(queue_pair.activate(), Errc::invalid_state));
    link(one, other);
    EXPECT_TRUE(delivers(one, other));
}

TEST_F(QueuePairs, PeerThatHasGoneIsReportedAndTheRestIsFlushed) {
    if (!offers(QueuePairType::reliable)) GTEST_SKIP() << "iWARP connects only through the connection manager";
    Queues one(device);
    Queues other(device);
    link(one, other, {.ack_timeout = 5ms, .retry_count = 1});
    other = {};
    std::array<WorkRequest, 2> batch{Send{.id = 1}, Send{.id = 2}};
    one.queue_pair.post(batch).value();
    const Completion failed = next_completion(one.completions);
    EXPECT_EQ(failed.id(), 1U);
    EXPECT_EQ(failed.status(), CompletionStatus::retries_exceeded);
    EXPECT_TRUE(fails(failed.result(), Errc::connection_lost, {"does not answer"}));
    EXPECT_EQ(next_completion(one.completions).status(), CompletionStatus::flushed);
}

TEST_F(QueuePairs, UnreliableOnesSendAndWriteButDoNotRead) {
    if (!offers(QueuePairType::unreliable)) GTEST_SKIP() << "the device has no unreliable connections";
    Queues one = make(QueuePairType::unreliable);
    Queues other = make(QueuePairType::unreliable);
    link(one, other);
    fill(one.memory.bytes(), 1);
    one.complete(Write{.local = one.memory.slice(0, 3000), .remote = other.memory.remote()});
    EXPECT_TRUE(delivers(one, other));
    EXPECT_TRUE(holds_pattern(other.memory.bytes().first(3000), 1));
    EXPECT_TRUE(fails(one.queue_pair.post(Read{one.memory.slice(), other.memory.remote()}), Errc::invalid_argument,
                      {"reliable"}));
    EXPECT_TRUE(delivers(other, one));
}

TEST_F(QueuePairs, DatagramIsAnsweredThroughItsSenderOnEveryGid) {
    if (!offers(QueuePairType::datagram)) GTEST_SKIP() << "the device has no datagrams";
    Queues asker = make(QueuePairType::datagram);
    Queues answerer = make(QueuePairType::datagram);
    for (const GidEntry& entry : device.gids().value()) {
        SCOPED_TRACE(entry.gid.to_string());
        const AddressHandle there = handle_for(asker, answerer, entry.gid);
        fill(asker.memory.bytes().first(100), entry.index);
        answerer.queue_pair.post(Receive{.local = answerer.memory.slice()}).value();
        asker.complete(SendTo{.local = asker.memory.slice(0, 100), .to = &there, .immediate = 77});
        const Completion question = next_success(answerer.completions);
        EXPECT_EQ(question.size(), datagram_header_size + 100);
        EXPECT_EQ(question.immediate(), 77U);
        EXPECT_EQ(question.source_queue_pair(), asker.queue_pair.number());

        const AddressHandle back =
            answerer.domain.create_address_handle(answerer.queue_pair.sender(question, answerer.memory.bytes()).value())
                .value();
        asker.queue_pair.post(Receive{.local = asker.memory.slice(1000, 200)}).value();
        answerer.complete(SendTo{.local = answerer.memory.slice(datagram_header_size, 100), .to = &back});
        EXPECT_FALSE(next_success(asker.completions).immediate());
        EXPECT_TRUE(holds_pattern(asker.memory.bytes().subspan(1000 + datagram_header_size, 100), entry.index));
    }
}

TEST_F(QueuePairs, DatagramReachesOnlyTheNamedQueuePairWithTheRightKey) {
    if (!offers(QueuePairType::datagram)) GTEST_SKIP() << "the device has no datagrams";
    Queues sender = make(QueuePairType::datagram);
    Queues usual = make(QueuePairType::datagram);
    Queues named = make(QueuePairType::datagram);
    const AddressHandle to = handle_for(sender, usual);
    Destination miskeyed = to.destination();
    EXPECT_EQ(miskeyed.queue_pair, usual.queue_pair.number());
    ++miskeyed.qkey;
    const AddressHandle wrong = sender.domain.create_address_handle(miskeyed).value();
    named.queue_pair.activate().value();
    named.queue_pair.post(Receive{.local = named.memory.slice()}).value();
    usual.queue_pair.post(Receive{.local = usual.memory.slice()}).value();

    sender.complete(SendTo{.to = &wrong, .immediate = 1});
    sender.complete(SendTo{.to = &to, .immediate = 2, .queue_pair = named.queue_pair.number()});
    sender.complete(SendTo{.to = &to, .immediate = 3});
    EXPECT_EQ(next_success(named.completions).immediate(), 2U);
    EXPECT_EQ(next_success(usual.completions).immediate(), 3U);
}

TEST_F(QueuePairs, DatagramOverTheMtuIsRefusedAndOneAtItArrives) {
    if (!offers(QueuePairType::datagram)) GTEST_SKIP() << "the device has no datagrams";
    Queues sender = make(QueuePairType::datagram);
    Queues receiver = make(QueuePairType::datagram);
    const AddressHandle to = handle_for(sender, receiver);
    const auto mtu = static_cast<std::size_t>(device.port().value().active_mtu);
    fill(sender.memory.bytes(), 1);
    receiver.queue_pair.post(Receive{.local = receiver.memory.slice()}).value();
    EXPECT_TRUE(fails(sender.queue_pair.post(SendTo{.local = sender.memory.slice(0, mtu + 1), .to = &to}),
                      Errc::limit_exceeded, {"MTU", std::to_string(mtu)}));
    EXPECT_TRUE(fails(sender.queue_pair.post(Send{}), Errc::invalid_argument, {"SendTo"}));
    sender.complete(SendTo{.local = sender.memory.slice(0, mtu), .to = &to});
    EXPECT_EQ(next_success(receiver.completions).size(), datagram_header_size + mtu);
    EXPECT_TRUE(holds_pattern(receiver.memory.bytes().subspan(datagram_header_size, mtu), 1));
}

}  // namespace
}  // namespace rdmx::test
