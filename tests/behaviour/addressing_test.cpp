// Binding, listening, resolving, and the options of an id.

#include <algorithm>
#include <string>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class Addressing : public DeviceTest {
public:
    [[nodiscard]] cm::Id new_id(PortSpace space = PortSpace::tcp) const { return channel.create_id(space).value(); }

    /// Connects to a listener on `local`, and checks what both ends know of each other.
    void expect_connection_on(const Address& local) const {
        Service service = listen(local);
        EXPECT_NE(service.address.port(), 0);
        EXPECT_EQ(service.address.with_port(0), local);
        Pair pair = connect(service);
        EXPECT_TRUE(works(pair));
        EXPECT_EQ(pair.client.id.peer_address().value(), service.address);
        EXPECT_EQ(pair.server.id.local_address().value().to_string(), service.address.to_string());
        EXPECT_EQ(pair.server.id.peer_address().value().to_string(),
                  pair.client.id.local_address().value().to_string());
        EXPECT_TRUE(pair.client.id.device().value() == device);
        EXPECT_TRUE(pair.server.id.device().value() == device);
    }

    cm::EventChannel channel = new_channel();
};

TEST_F(Addressing, ConnectsOverIpv4) { expect_connection_on(address); }

TEST_F(Addressing, ConnectsOverIpv6) { expect_connection_on(ipv6_address()); }

TEST_F(Addressing, ConnectsOverLinkLocalIpv6) { expect_connection_on(link_local_address()); }

TEST_F(Addressing, IdHasADeviceOnceItIsBoundToOnesAddress) {
    cm::Id id = new_id();
    EXPECT_TRUE(fails(id.device(), Errc::invalid_state, {"no device yet"}));
    id.bind(address).value();
    EXPECT_EQ(id.device_info().value().name, device.info().name);
    EXPECT_EQ(id.device_port().value(), 1);
    EXPECT_NE(id.local_address().value().port(), 0);
    EXPECT_TRUE(fails(id.bind(address), Errc::invalid_state));
}

TEST_F(Addressing, UnboundListenerTakesTheWildcardAndHasNoDevice) {
    Service service{.channel = new_channel(), .id = {}, .address = {}};
    service.id = service.channel.create_id().value();
    service.id.listen({.backlog = 4}).value();
    service.address = service.id.local_address().value();
    EXPECT_EQ(service.address.with_port(0), Address::any(AddressFamily::ipv4));
    EXPECT_TRUE(fails(service.id.device(), Errc::invalid_state));
    Pair pair = connect(service);
    EXPECT_TRUE(works(pair));
    EXPECT_EQ(pair.server.id.local_address().value(), address.with_port(service.address.port()));
}

TEST_F(Addressing, PortInUseIsRefusedUntilItsOwnerHasGone) {
    Service service = listen();
    const std::string port = std::to_string(service.address.port());
    cm::Id id = new_id();
    const char* advice = context.backend() == Backend::embedded ? "RDMX_FABRIC" : "rdma resource show";
    EXPECT_TRUE(fails(id.bind(service.address), Errc::address_in_use, {port, advice}));
    EXPECT_TRUE(fails(id.listen(Address::any(address.family(), service.address.port())), Errc::address_in_use, {port}));
    EXPECT_TRUE(succeeds(new_id(PortSpace::udp).bind(service.address)));
    service.id = {};
    EXPECT_TRUE(succeeds(id.listen(service.address)));
}

TEST_F(Addressing, ReuseAddressSharesAPortButNotBetweenListeners) {
    cm::Id first = new_id();
    cm::Id second = new_id();
    first.set_reuse_address(true).value();
    second.set_reuse_address(true).value();
    first.bind(address).value();
    const Address shared = first.local_address().value();
    EXPECT_TRUE(succeeds(second.bind(shared)));
    EXPECT_TRUE(fails(new_id().bind(shared), Errc::address_in_use));
    EXPECT_TRUE(fails(first.set_reuse_address(false), Errc::invalid_state, {"before bind"}));

    second = {};
    EXPECT_TRUE(succeeds(first.listen()));
    cm::Id third = new_id();
    third.set_reuse_address(true).value();
    EXPECT_TRUE(fails(third.listen(shared), Errc::address_in_use));
}

TEST_F(Addressing, AddressFamilyOnlyDecidesWhetherAnIpv6WildcardTakesIpv4) {
    for (const bool only : {false, true}) {
        SCOPED_TRACE(only);
        Service service{.channel = new_channel(), .id = {}, .address = {}};
        service.id = service.channel.create_id().value();
        service.id.set_ipv6_only(only).value();
        service.id.listen(Address::any(AddressFamily::ipv6)).value();
        const std::uint16_t port = service.id.local_address().value().port();
        Pair over_ipv6 = establish(dial(ipv6_address().with_port(port)), service);
        EXPECT_TRUE(works(over_ipv6));
        if (only) {
            Side refused = dial(address.with_port(port));
            EXPECT_FALSE(close_reason(refused.channel));
            EXPECT_TRUE(no_event(service.channel));
            EXPECT_TRUE(succeeds(new_id().bind(Address::any(AddressFamily::ipv4, port))));
        } else if (iwarp()) {
            // The kernel finds no device for the IPv4-mapped address that TCP gives it, and turns the peer away.
            Side refused = dial(address.with_port(port));
            EXPECT_TRUE(fails(close_reason(refused.channel), Errc::rejected));
        } else {
            Pair over_ipv4 = establish(dial(address.with_port(port)), service);
            EXPECT_TRUE(works(over_ipv4));
        }
    }
}

TEST_F(Addressing, TypeOfServiceAndAckTimeoutReachTheQueuePair) {
    Service service = listen();
    Side client = unresolved();
    client.id.set_ack_timeout(2s).value();
    client.id.set_type_of_service(0x68).value();
    client.resolve(service.address);
    EXPECT_TRUE(fails(client.id.set_type_of_service(0), Errc::invalid_state, {"resolve_route"}));
    client.id.connect(client.queue_pair).value();
    Pair pair = establish(std::move(client), service);
    EXPECT_TRUE(works(pair));
    EXPECT_TRUE(fails(new_id(PortSpace::udp).set_ack_timeout(2s), Errc::invalid_argument));

    if (iwarp()) GTEST_SKIP() << "on iWARP both belong to TCP, and no query shows them";
    const QueuePairAttributes attributes = pair.client.queue_pair.attributes().value();
    EXPECT_EQ(attributes.ack_timeout, 4096ns * (1 << 19));
    if (infiniband()) GTEST_SKIP() << "on InfiniBand the subnet administrator maps the type of service";
    EXPECT_EQ(attributes.route.value_or(Route{}).global.value_or(GlobalRoute{}).traffic_class, 0x68);
}

TEST_F(Addressing, SourceAddressAndPortAreTheOnesThePeerSees) {
    Service service = listen();
    cm::Id id = new_id();
    id.bind(address).value();
    const Address source = id.local_address().value();
    id = new_id();
    resolve(channel, id, service.address, {.source = source});
    Queues queues(device);
    id.connect(queues.queue_pair).value();
    EXPECT_EQ(next<cm::ConnectRequest>(service.channel).peer_address().value(), source);
}

TEST_F(Addressing, BadAddressesAreExplainedAndTheIdStaysUsable) {
    const Service service = listen();
    const Address foreign = Address::parse("203.0.113.9:7471").value();
    const Address unscoped = Address::parse("[fe80::1]:7471").value();
    cm::Id id = new_id();
    EXPECT_TRUE(fails(id.bind(foreign), Errc::address_unavailable, {"203.0.113.9", address.to_string()}));
    EXPECT_TRUE(fails(id.bind(unscoped), Errc::invalid_argument, {"scope", address.to_string()}));
    EXPECT_TRUE(fails(id.bind(Address()), Errc::invalid_argument));
    EXPECT_TRUE(fails(id.resolve_address(unscoped), Errc::invalid_argument, {"scope"}));
    EXPECT_TRUE(fails(id.resolve_address("192.0.2.1:70000"), Errc::invalid_argument, {"70000"}));
    EXPECT_TRUE(fails(id.resolve_address("[::1"), Errc::invalid_argument));
    EXPECT_TRUE(fails(id.resolve_address(""), Errc::invalid_argument));
    EXPECT_TRUE(fails(id.resolve_address(service.address, {.source = foreign}), Errc::address_unavailable));
    EXPECT_TRUE(fails(id.resolve_address(service.address, {.source = ipv6_address()}), Errc::invalid_argument));
    EXPECT_TRUE(fails(id.resolve_address(service.address, {.timeout = 0ms}), Errc::invalid_argument, {"timeout"}));
    EXPECT_TRUE(no_event(channel));

    id.resolve_address(service.address.to_string()).value();
    next<cm::AddressResolved>(channel);
    EXPECT_EQ(id.peer_address().value(), service.address);
}

TEST_F(Addressing, CallsOutOfOrderNameTheMissingStep) {
    Service service = listen();
    Queues queues(device);
    cm::Id id = new_id();
    EXPECT_TRUE(fails(id.resolve_route(), Errc::invalid_state, {"AddressResolved"}));
    EXPECT_TRUE(fails(id.connect(queues.queue_pair), Errc::invalid_state, {"resolve_route"}));
    EXPECT_TRUE(fails(id.disconnect(), Errc::invalid_state));
    EXPECT_TRUE(fails(id.establish(), Errc::invalid_state));
    EXPECT_TRUE(fails(id.reject(), Errc::invalid_state));
    EXPECT_TRUE(fails(service.id.resolve_address(service.address), Errc::invalid_state, {"listening"}));

    resolve(channel, id, service.address);
    EXPECT_TRUE(fails(id.listen(), Errc::invalid_state));
    EXPECT_TRUE(fails(id.resolve_address(service.address), Errc::invalid_state));
    EXPECT_TRUE(succeeds(id.connect(queues.queue_pair)));
    EXPECT_TRUE(fails(id.connect(queues.queue_pair), Errc::invalid_state, {"connecting"}));
    next<cm::ConnectRequest>(service.channel);
}

TEST_F(Addressing, HostNameIsLookedUpWithOrWithoutWorkers) {
    for (const bool workers : {true, false}) {
        cm::NameLookup lookup =
            cm::NameLookup::start(Context::open({.worker_threads = workers}).value(), "localhost:7471").value();
        EXPECT_TRUE(workers ? becomes_readable(lookup.fd()) : readable_now(lookup.fd()));
        const std::vector<Address> found = lookup.try_get().value().value_or(std::vector<Address>());
        ASSERT_FALSE(found.empty());
        for (const Address& each : found) EXPECT_TRUE(each.is_loopback() && each.port() == 7471) << each.to_string();
    }
    EXPECT_EQ(cm::NameLookup::start(context, "[2001:db8::5]:9").value().get(0s).value(),
              std::vector{Address::parse("[2001:db8::5]:9").value()});
    EXPECT_TRUE(fails(cm::NameLookup::start(context, "localhost:port"), Errc::invalid_argument));
}

TEST_F(Addressing, IdDestroyedWhileResolvingGetsNothing) {
    new_id().resolve_address("localhost:7471").value();
    new_id().resolve_address(address.with_port(7471)).value();
    cm::Id survivor = new_id();
    survivor.resolve_address(address.with_port(7471)).value();
    EXPECT_EQ(channel.next(patience).value().key(), survivor.key());
    EXPECT_TRUE(fails(channel.next(moment), Errc::timed_out));
}

}  // namespace
}  // namespace rdmx::test
