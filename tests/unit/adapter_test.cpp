// What real adapters do, and no software device shows.

#include <rdmx/cm/path_record.hpp>

#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

MockOptions two_infiniband_ports(PortState first) {
    MockOptions options = mock_on(Transport::infiniband);
    options.devices[0].ports = {{.addresses = {"198.51.100.1"}, .state = first, .lid = 0x11},
                                {.pkeys = {0xffff, 0x8001}, .mtu = Mtu::bytes_4096, .lid = 0x22}};
    return options;
}

TEST(Adapter, AQueuePairTakesTheFirstActivePortAndOneThatIsDownIsNamed) {
    MockedId rig(two_infiniband_ports(PortState::down));
    EXPECT_EQ(rig.queue_pair.attributes()->port, 2);
    EXPECT_EQ(rig.queue_pair.endpoint()->lid, 0x22);
    QueuePair on_first = rig.domain.create_queue_pair(rig.completions, {.port = 1}).value();
    EXPECT_TRUE(fails(on_first.endpoint(), Errc::unreachable, {"port 1 of", "subnet manager"}));
    EXPECT_TRUE(fails(rig.domain.create_queue_pair(rig.completions, {.port = 3}), Errc::invalid_argument, {"port"}));
}

TEST(Adapter, InfinibandEndpointsConnectByLidWithTheSmallerMtu) {
    MockedId rig(two_infiniband_ports(PortState::down));
    Endpoint peer = rig.queue_pair.endpoint().value();
    EXPECT_EQ(peer.mtu, Mtu::bytes_4096);
    peer.lid = 0x345;
    peer.mtu = Mtu::bytes_2048;
    rig.queue_pair.connect(peer, {.service_level = 3}).value();
    const QueuePairAttributes set = rig.queue_pair.attributes().value();
    EXPECT_EQ(set.route, (Route{.port = 2, .lid = 0x345, .service_level = 3}));
    EXPECT_EQ(set.path_mtu, Mtu::bytes_2048);
}

TEST(Adapter, AnIdMovesItsQueuePairToItsOwnPort) {
    MockedId rig(two_infiniband_ports(PortState::active));
    EXPECT_EQ(rig.queue_pair.attributes()->port, 1);
    rig.id.bind(address_of("192.0.2.1")).value();
    rig.connect();
    EXPECT_EQ(rig.id.device_port().value(), 2);
    EXPECT_EQ(rig.queue_pair.attributes()->port, 2);
    EXPECT_EQ(rig.id.paths()->at(0).source_lid, 0x22);
}

TEST(Adapter, ADatagramQueuePairThatIsActiveOnAnotherPortIsRefused) {
    MockedId rig(two_infiniband_ports(PortState::active), PortSpace::udp);
    rig.queue_pair.activate().value();
    rig.id.bind(address_of("192.0.2.1")).value();
    rig.resolve();
    EXPECT_TRUE(fails(rig.id.connect(rig.queue_pair), Errc::invalid_argument, {"active on port 1", "on port 2"}));
}

TEST(Adapter, APartitionIsKeptByASimilarQueuePairAndThroughRecovery) {
    const MockedId rig(two_infiniband_ports(PortState::down));
    QueuePair first =
        rig.domain.create_queue_pair(rig.completions, {.type = QueuePairType::datagram, .pkey_index = 1}).value();
    EXPECT_EQ(first.create_similar()->attributes()->pkey_index, 1);
    first.flush().value();
    first.activate().value();
    EXPECT_EQ(first.attributes()->pkey_index, 1);
}

TEST(Adapter, ASubnetAdministratorsRefusalIsAnUnreachablePeer) {
    MockedId rig(mock_on(Transport::infiniband));
    rig.mock.answer(Command::resolve_route, {.number = EventNumber::route_error, .status = -EINVAL});
    rig.id.resolve_address("192.0.2.2:7471").value();
    rig.take<cm::AddressResolved>();
    rig.id.resolve_route().value();
    EXPECT_TRUE(fails(rig.take<cm::RouteError>().error, Errc::unreachable, {"subnet administrator", "partition"}));
}

TEST(Adapter, AnIwarpResetWithNoAnswerIsAClosedPort) {
    MockedId rig(mock_on(Transport::iwarp));
    rig.begin_connect();
    rig.mock.deliver(rig.id, {.number = EventNumber::rejected, .status = -ECONNRESET});
    EXPECT_TRUE(fails(rig.take<cm::Rejected>().error, Errc::connection_refused, {"nobody is listening"}));
}

TEST(Adapter, OnlyIwarpOpensTheTargetOfAReadToThePeer) {
    constexpr std::size_t access_offset = 44;
    constexpr std::uint32_t remote_write = 2;
    for (const Transport transport : {Transport::iwarp, Transport::roce}) {
        const MockedId rig(mock_on(transport));
        const MemoryRegion memory = rig.domain.allocate(64, Access::read_target).value();
        EXPECT_EQ(number_at<std::uint32_t>(rig.last(Command::reg_mr).bytes, access_offset) & remote_write,
                  transport == Transport::iwarp ? remote_write : 0U);
    }
}

TEST(Adapter, ADisassociatedDeviceEndsItsConnectionsAndLeaksNothing) {
    MockedId rig(mock_on(Transport::infiniband));
    rig.connect();
    // The kernel cuts the process off, and does not wait for it.
    for (const Command command :
         {Command::alloc_pd, Command::dealloc_pd, Command::modify_qp, Command::destroy_qp, Command::destroy_cq})
        rig.mock.fail(command, EIO, always);
    rig.mock.deliver(rig.device, AsyncEventKind::device_fatal);
    rig.mock.remove_device("mock0");
    EXPECT_TRUE(fails(rig.device.create_protection_domain(), Errc::device_removed));
    EXPECT_TRUE(fails(close_reason(rig.channel), Errc::device_removed));
    EXPECT_TRUE(fails(rig.queue_pair.post(Send{}), Errc::device_removed));
    rig.id = {};
    EXPECT_EQ(rig.mock.usage(), MockUsage{.channels = 1});
}

TEST(Adapter, ALoopDoesNotGuessAmongDevices) {
    MockOptions options = mock_on(Transport::roce);
    options.devices.push_back({.name = "mock1", .guid = 2, .ports = {{.addresses = {"198.51.100.1"}}}});
    const Mock mock(options);
    Loop loop = Loop::create(mock.context()).value();
    EXPECT_TRUE(fails(loop.domain(), Errc::invalid_argument, {"mock0", "mock1"}));
    const Device second = mock.context().open_device("mock1").value();
    EXPECT_TRUE(loop.domain(second)->device() == second);
    EXPECT_TRUE(loop.domain("mock1")->device() == second);
}

}  // namespace
}  // namespace rdmx::test
