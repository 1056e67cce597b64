// What real adapters and networks do to connections, listeners and datagram sockets, scripted on the mock.

#include <netinet/in.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#include <cerrno>

#include <rdmx/testing/mock.hpp>

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

using testing::Command;
using testing::EventNumber;

struct MockedLoop {
    explicit MockedLoop(const testing::MockOptions& options = {}) : mock(options) {}

    /// The body of the latest command of that kind.
    template <class Request>
    Request last(Command command) const {
        constexpr std::size_t header_size = 8;
        Request request{};
        const Bytes bytes = mock.commands(command).at(mock.commands(command).size() - 1).bytes;
        std::memcpy(&request, &bytes.at(header_size), std::min(sizeof request, bytes.size() - header_size));
        return request;
    }
    bool runs_until(Command command, std::size_t count) {
        return step_until({&loop}, [&] { return mock.commands(command).size() >= count; });
    }
    Pending<Connection> dial(const ConnectionOptions& options = {}) {
        return rdmx::connect(loop, "192.0.2.2:1", options);
    }

    testing::Mock mock;
    Loop loop = Loop::create(mock.context()).value();
    const Address here = Address::parse("192.0.2.1:7471").value();
};

const testing::MockEvent request_event{.number = EventNumber::connect_request};

TEST(AdaptersOnTheMock, ListenerListensAgainAfterItsBondFailsOver) {
    MockedLoop rig;
    Listener listener = Listener::listen(rig.loop, rig.here).value();
    rig.mock.deliver(rig.here, {.number = EventNumber::addr_change});
    ASSERT_TRUE(rig.runs_until(Command::listen, 2));
    rig.mock.deliver(rig.here, request_event);
    EXPECT_TRUE(succeeds(listener.accept({}, patience).wait()));
}

TEST(AdaptersOnTheMock, ListenerThatCannotGetItsPortBackSaysSo) {
    MockedLoop rig;
    Listener listener = Listener::listen(rig.loop, rig.here).value();
    rig.mock.fail(Command::listen, EADDRINUSE, testing::always);
    rig.mock.deliver(rig.here, {.number = EventNumber::addr_change});
    EXPECT_TRUE(fails(listener.accept({}, patience).wait(), Errc::address_in_use, {"accept on"}));
}

TEST(AdaptersOnTheMock, ReplyNamesTheVendorOfTheRequestAndGrantsNothingThatTheDeviceLacks) {
    MockedLoop rig;
    Listener listener = Listener::listen(rig.loop, rig.here).value();
    testing::MockEvent offer = request_event;
    offer.peer.parameters.ece = {.vendor_id = 0x15b3, .options = 6};
    rig.mock.deliver(rig.here, offer);
    EXPECT_TRUE(succeeds(listener.accept({}, patience).wait()));
    EXPECT_EQ(rig.last<rdma_ucm_accept>(Command::accept).ece.vendor_id, 0x15b3U);
    EXPECT_EQ(rig.last<rdma_ucm_accept>(Command::accept).ece.attr_mod, 0U);
}

TEST(AdaptersOnTheMock, FatalErrorOfTheDeviceEndsAnIdleConnection) {
    MockedLoop rig;
    Connection connection = rig.dial().wait().value();
    rig.mock.deliver(connection.domain().device(), AsyncEventKind::device_fatal);
    EXPECT_TRUE(fails(connection.receive(patience).wait(), Errc::device_removed, {"mock0", "fatal error"}));
    EXPECT_TRUE(succeeds(connection.domain().allocate(1)));
    EXPECT_TRUE(succeeds(rig.dial().wait()));
}

TEST(AdaptersOnTheMock, RefusedPostIsNotCalledAFullQueue) {
    MockedLoop rig;
    Connection connection = rig.dial().wait().value();
    rig.mock.fail(Command::post_send, ENOMEM);
    EXPECT_TRUE(fails(connection.send("x", patience).wait(), Errc::out_of_resources));
    EXPECT_FALSE(connection.status().error().retryable());
}

TEST(AdaptersOnTheMock, InputOutputErrorOfAHealthyDeviceEndsOnlyThatConnection) {
    MockedLoop rig;
    Connection struck = rig.dial().wait().value();
    Connection spared = rig.dial().wait().value();
    rig.mock.fail(Command::post_send, EIO);
    EXPECT_TRUE(fails(struck.send("x", patience).wait(), Errc::system_error, {"errno 5"}));
    EXPECT_TRUE(succeeds(spared.send("x", patience).wait()));
}

TEST(AdaptersOnTheMock, KeepaliveOnIwarpAvoidsTheKeyZero) {
    MockedLoop rig({.devices = {{.transport = Transport::iwarp}}});
    Connection connection = rig.dial({.keepalive = 3ms}).wait().value();
    ASSERT_TRUE(rig.runs_until(Command::post_send, 1));
    const std::vector<testing::PostedRequest> sent = rig.mock.sent(connection);
    ASSERT_FALSE(sent.empty());
    EXPECT_EQ(sent[0].kind, CompletionKind::read);
    EXPECT_NE(sent[0].remote.key, 0U);
}

TEST(AdaptersOnTheMock, SendThatIwarpCutsOffIsNotBlamed) {
    MockedLoop rig({.devices = {{.transport = Transport::iwarp}}});
    Connection connection = rig.dial().wait().value();
    rig.mock.withhold(Command::post_send);
    auto sending = connection.send("x");
    rig.mock.complete_send(connection.queue_pair(), {.status = CompletionStatus::local_operation_error});
    rig.mock.peer_disconnects(connection.id());
    EXPECT_TRUE(fails(sending.wait(), Errc::disconnected, {"the peer has closed it"}));
}

TEST(AdaptersOnTheMock, QueuePairIsBornInThePartitionOfItsId) {
    MockedLoop rig({.devices = {{.transport = Transport::infiniband, .ports = {{.pkeys = {0xffff, 0x8001}}}}}});
    rig.mock.edit_reply(
        Command::init_qp_attr, [](Bytes& reply) { reply.at(offsetof(ib_uverbs_qp_attr, pkey_index)) = std::byte{1}; },
        testing::always);
    EXPECT_TRUE(succeeds(rig.dial().wait()));
    const Bytes first = rig.mock.commands(Command::modify_qp).at(0).bytes;
    EXPECT_EQ(first.at(8 + offsetof(ib_uverbs_modify_qp, pkey_index)), std::byte{1});
}

TEST(AdaptersOnTheMock, DeviceWithoutConnectionManagerIsNamed) {
    MockedLoop rig({.devices = {{.name = "efa0", .transport = Transport::unknown}}});
    EXPECT_TRUE(fails(Listener::listen(rig.loop, "0.0.0.0:1"), Errc::not_supported, {"efa0", "connection manager"}));
    EXPECT_TRUE(fails(rig.dial({.device = "efa0"}).wait(), Errc::not_supported, {"efa0", "reliable queue pairs"}));
}

TEST(AdaptersOnTheMock, TwoDevicesWithOneAddressAreBothNamed) {
    MockedLoop rig({.devices = {{}, {.name = "twin", .guid = 2}}});
    const auto outcome = rig.dial({.device = "twin"}).wait();
    ASSERT_TRUE(fails(outcome, Errc::address_unavailable, {"both", "twin", "mock0", "192.0.2.1"}));
    EXPECT_FALSE(outcome.error().retryable());
}

TEST(AdaptersOnTheMock, ConnectAsksForSmallerPacketsUntilThePeerTakesThem) {
    MockedLoop rig({.devices = {{.ports = {{.mtu = Mtu::bytes_4096}}}}});
    const testing::MockEvent refusal{.number = EventNumber::rejected, .status = 35};
    rig.mock.answer(Command::connect, refusal, {.times = 2});
    EXPECT_TRUE(succeeds(rig.dial().wait()));
    constexpr std::size_t flags_size = 8;
    const Bytes path = rig.mock.commands(Command::set_option).at(1).option_value;
    EXPECT_EQ(PathRecord::decode(std::span(path).subspan(flags_size)).value().mtu, Mtu::bytes_1024);

    rig.mock.answer(Command::connect, refusal, testing::always);
    EXPECT_TRUE(fails(rig.dial({.retries = 5}).wait(), Errc::rejected, {"MTU"}));
    EXPECT_EQ(rig.mock.commands(Command::connect).size(), 6U);
}

testing::MockOptions with_multicast() {
    testing::MockDevice device{.transport = Transport::infiniband, .ports = {{.mtu = Mtu::bytes_4096}}};
    device.limits.max_multicast_groups = 8;
    return {.devices = {device}};
}

TEST(AdaptersOnTheMock, DatagramSocketJoinsAgainAndFollowsAGroupThatHasMoved) {
    MockedLoop rig(with_multicast());
    const Address group = Address::parse("239.1.1.1").value();
    DatagramSocket socket = DatagramSocket::open(rig.loop, rig.here).value();
    const AddressHandle everyone = socket.join(group).wait().value();

    rig.mock.answer(Command::join_mcast, {.number = EventNumber::multicast_error, .status = -ETIMEDOUT});
    rig.mock.edit_reply(
        Command::get_event,
        [](Bytes& reply) {
            if (!reply.empty()) reply.at(offsetof(rdma_ucm_event_resp, param.ud.ah_attr.dlid)) = std::byte{0x77};
        },
        testing::always);
    rig.mock.deliver(group, {.number = EventNumber::multicast_error, .status = -ENETRESET});
    ASSERT_TRUE(rig.runs_until(Command::attach_mcast, 2));
    EXPECT_EQ(rig.mock.commands(Command::join_mcast).size(), 3U);

    socket.send(everyone, "again", patience).wait().value();
    EXPECT_EQ(rig.mock.sent(socket).at(0).destination.value_or(Destination{}).route.lid & 0xffU, 0x77U);
}

TEST(AdaptersOnTheMock, DatagramOverThePathsMtuIsRefused) {
    MockedLoop rig(with_multicast());
    DatagramSocket socket = DatagramSocket::open(rig.loop, rig.here).value();
    rig.mock.edit_reply(
        Command::query,
        [](Bytes& reply) {
            constexpr std::size_t mtu_offset = 8 + 8 + 54;
            if (reply.size() == 8 + sizeof(ib_path_rec_data)) reply[mtu_offset] = std::byte{0x84};
        },
        testing::always);
    const AddressHandle peer = socket.resolve(Address::parse("192.0.2.2:1").value()).wait().value();
    EXPECT_TRUE(succeeds(socket.send(peer, Bytes(2048), patience).wait()));
    EXPECT_TRUE(fails(socket.send(peer, Bytes(2049), patience).wait(), Errc::limit_exceeded, {"path", "2048"}));
}

TEST(AdaptersOnTheMock, DatagramSocketEndsWhenItsBondFailsOver) {
    MockedLoop rig;
    DatagramSocket socket = DatagramSocket::open(rig.loop, rig.here).value();
    rig.mock.deliver(rig.here, {.number = EventNumber::addr_change});
    EXPECT_TRUE(fails(socket.receive(patience).wait(), Errc::address_unavailable, {"open a new one"}));
}

}  // namespace
}  // namespace rdmx::test
