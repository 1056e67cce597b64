// The embedded device as an InfiniBand adapter.

#include <rdmx/mad/path_query.hpp>

#include "embedded/faulty_bed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;
using testing::Administrator;

class OnInfiniband : public ::testing::Test, public FaultyBed {
public:
    OnInfiniband() : FaultyBed({.context = {.transport = Transport::infiniband}}) {}

    [[nodiscard]] Queues queues(QueuePairType type, std::uint8_t port, std::uint16_t pkey_index = 0) const {
        return Queues(device, {.queue_pair = {.type = type, .port = port, .pkey_index = pkey_index}});
    }

    /// What becomes of a write between two new queue pairs, when the writer sees its peer's endpoint as `tamper` left
    /// it.
    static CompletionStatus write_between(Queues from, Queues to, std::uint32_t size = 8,
                                          void (*tamper)(Endpoint&) = nullptr) {
        const Endpoint own = from.queue_pair.endpoint().value();
        Endpoint peer = to.queue_pair.endpoint().value();
        if (tamper != nullptr) tamper(peer);
        from.queue_pair.connect(peer, {.ack_timeout = 1ms, .retry_count = 1}).value();
        to.queue_pair.connect(own).value();
        from.queue_pair.post(Write{.local = from.memory.slice(0, size), .remote = to.memory.remote()}).value();
        return next_completion(from.completions).status();
    }

    /// The receive's completion, if the datagram arrives. Within a context that is decided when the send completes.
    static std::optional<Completion> send_datagram(Queues& from, const Destination& destination, Queues& to,
                                                   std::uint32_t size = 8) {
        const AddressHandle handle = from.domain.create_address_handle(destination).value();
        to.queue_pair.post(Receive{.local = to.memory.slice(0, 8192)}).value();
        from.complete(SendTo{.local = from.memory.slice(0, size), .to = &handle});
        std::array<Completion, 1> space{};
        return to.completions.poll(space).value().empty() ? std::nullopt : std::optional(space[0]);
    }

    [[nodiscard]] Queues active(std::uint8_t port, std::uint16_t pkey_index = 0) const {
        Queues made = queues(QueuePairType::datagram, port, pkey_index);
        made.queue_pair.activate().value();
        return made;
    }

    [[nodiscard]] Error route_error(std::chrono::milliseconds timeout) const {
        Side side = unresolved();
        side.id.resolve_address(address.with_port(9)).value();
        next<cm::AddressResolved>(side.channel);
        side.id.resolve_route(timeout).value();
        return next<cm::RouteError>(side.channel).error;
    }
};

TEST_F(OnInfiniband, HasTwoPortsWithTheirOwnLidsGidsAndPartitions) {
    EXPECT_EQ(device.info().transport, Transport::infiniband);
    ASSERT_EQ(device.info().port_count, 2);
    const PortInfo second = device.port(2).value();
    EXPECT_EQ(std::tuple(second.transport, second.lid, second.subnet_manager_lid, second.global_route_required),
              std::tuple(Transport::infiniband, 3, 1, false));
    EXPECT_EQ(device.port(1)->lid, 2);
    EXPECT_EQ(device.gids(2)->at(0).gid.to_string(), "fe80::272:646d:7800:2");
    EXPECT_EQ(device.pkeys(1).value(), (std::vector<std::uint16_t>{0xffff, 0x8001, 0x0002}));
    EXPECT_EQ(device.pkeys(2).value(), (std::vector<std::uint16_t>{0xffff, 0x8002, 0x8001}));
}

TEST_F(OnInfiniband, ARequestGoesWhereItsLidSays) {
    using enum CompletionStatus;
    constexpr auto reliable = QueuePairType::reliable;
    EXPECT_EQ(write_between(queues(reliable, 1), queues(reliable, 2)), success);
    EXPECT_EQ(write_between(queues(reliable, 1), queues(reliable, 2), 8, [](Endpoint& peer) { peer.lid = 2; }),
              retries_exceeded);
    EXPECT_EQ(write_between(queues(reliable, 1), queues(reliable, 1), 8, [](Endpoint& peer) { peer.lid = 9; }),
              retries_exceeded);
}

TEST_F(OnInfiniband, PartitionsAreEnforcedByKeyAndNotByIndex) {
    struct Case {
        std::uint16_t own_index;
        std::uint8_t port;
        std::uint16_t index;
        bool meet;
    };
    // The first port's third key is a limited member's.
    for (const Case each : {Case{1, 1, 1, true},
                            {0, 1, 1, false},
                            {1, 2, 1, false},
                            {1, 2, 2, true},
                            {2, 2, 1, true},
                            {2, 1, 2, false}}) {
        SCOPED_TRACE(::testing::Message() << each.own_index << " to " << +each.port << '/' << each.index);
        EXPECT_EQ(write_between(queues(QueuePairType::reliable, 1, each.own_index),
                                queues(QueuePairType::reliable, each.port, each.index)),
                  each.meet ? CompletionStatus::success : CompletionStatus::retries_exceeded);
        Queues from = active(1, each.own_index);
        Queues to = active(each.port, each.index);
        const Destination destination = from.queue_pair.destination(to.queue_pair.endpoint().value()).value();
        EXPECT_EQ(send_datagram(from, destination, to).has_value(), each.meet);
    }
    EXPECT_FALSE(queues(QueuePairType::reliable, 1).queue_pair.modify({.pkey_index = 3}).has_value());
}

TEST_F(OnInfiniband, ADatagramNeedsNoGlobalHeaderAndCanBeAnsweredEitherWay) {
    for (const bool global : {false, true}) {
        Queues from = active(2);
        Queues to = active(1);
        Destination destination{.route = {.port = 2, .lid = 2, .service_level = 5},
                                .queue_pair = to.queue_pair.number()};
        if (global) destination.route.global = {.gid = device.gids(1)->at(0).gid};
        const std::optional<Completion> received = send_datagram(from, destination, to);
        if (!received) FAIL() << "it did not arrive";
        const Destination back = to.queue_pair.sender(*received, to.memory.bytes()).value();
        EXPECT_EQ(std::tuple(back.route.lid, back.route.service_level, back.route.global.has_value()),
                  std::tuple(3, 5, global));
        EXPECT_TRUE(send_datagram(to, back, from).has_value());
    }
}

TEST_F(OnInfiniband, PacketsOverThePathsMtuAreLostAndTheConnectionManagerKeepsWithinIt) {
    constexpr auto reliable = QueuePairType::reliable;
    EXPECT_EQ(write_between(queues(reliable, 1), queues(reliable, 1), 4096), CompletionStatus::success);
    EXPECT_EQ(write_between(queues(reliable, 1), queues(reliable, 2), 2048), CompletionStatus::success);
    EXPECT_EQ(write_between(queues(reliable, 1), queues(reliable, 2), 2049), CompletionStatus::retries_exceeded);

    Service service = listen(Address::parse("127.2.0.1").value());
    Pair pair = connect(service);
    EXPECT_EQ(std::pair(pair.client.id.device_port().value(), pair.server.id.device_port().value()),
              (std::pair<std::uint8_t, std::uint8_t>(1, 2)));
    const QueuePairAttributes set = pair.client.queue_pair.attributes().value();
    EXPECT_EQ(set.route, (Route{.port = 1, .lid = 3}));
    EXPECT_EQ(set.path_mtu, Mtu::bytes_2048);
    EXPECT_EQ(device.port(1)->active_mtu, Mtu::bytes_4096);
    pair.client.complete(Write{.local = pair.client.memory.slice(), .remote = pair.server.memory.remote()});
}

TEST_F(OnInfiniband, TheAdministratorGivesPathsWithinAPartition) {
    const Gid second = device.gids(2)->at(0).gid;
    const PathRecord path = mad::query_paths(device, {.destination = second, .pkey = 0x8001}).value().at(0);
    EXPECT_EQ(std::tuple(path.source_lid, path.destination_lid, path.pkey, path.mtu),
              std::tuple(2, 3, 0x8001, Mtu::bytes_2048));
    EXPECT_TRUE(mad::query_paths(device, {.destination = device.gids(1)->at(0).gid, .pkey = 2}).value().empty());
    EXPECT_TRUE(mad::query_paths(device, {.destination = Gid::parse("fe80::9").value()}).value().empty());
}

TEST_F(OnInfiniband, AnAdministratorThatIsAbsentOrBusyFailsRoutesUntilItIsReady) {
    const mad::PathQuery query{.destination = device.gids(2)->at(0).gid};
    faults.set_administrator(Administrator::absent);
    EXPECT_EQ(route_error(moment).system_errno(), ETIMEDOUT);
    EXPECT_TRUE(fails(mad::query_paths(device, query, moment), Errc::timed_out));
    faults.set_administrator(Administrator::busy);
    EXPECT_EQ(route_error(patience).system_errno(), EINVAL);
    EXPECT_TRUE(mad::query_paths(device, query).error().retryable());
    faults.set_administrator(Administrator::ready);
    Pair pair = connect();
    EXPECT_TRUE(works(pair));
}

TEST_F(OnInfiniband, ARestartEndsMembershipsUntilTheGroupIsJoinedAgain) {
    const Address group = Address::parse("233.252.0.7").value();
    Queues sender = active(1);
    Queues member = active(1);
    Side side = unresolved(PortSpace::udp);
    side.id.bind(address).value();
    side.id.join(group).value();
    const Destination destination = next<cm::MulticastJoined>(side.channel).destination;
    EXPECT_EQ(destination.route.global.value_or(GlobalRoute{}).gid.to_string(), "ff12:401b:ffff::9fc:7");
    member.queue_pair.attach(destination).value();
    EXPECT_TRUE(send_datagram(sender, destination, member).has_value());

    faults.restart_administrator();
    EXPECT_EQ(next<cm::MulticastError>(side.channel).error.system_errno(), ENETRESET);
    EXPECT_FALSE(send_datagram(sender, destination, member).has_value());
    side.id.join(group).value();
    next<cm::MulticastJoined>(side.channel);
    EXPECT_TRUE(send_datagram(sender, destination, member).has_value());
}

TEST(Transports, OnlyInfinibandHasAnAdministrator) {
    FaultyBed roce;
    EXPECT_THROW(roce.faults.restart_administrator(), Exception);
    EXPECT_THROW(FaultyBed({.rules = "administrator busy"}), Exception);
    const FaultyBed infiniband({.context = {.transport = Transport::infiniband}, .rules = "Administrator BUSY"});
    EXPECT_FALSE(mad::query_paths(infiniband.device, {.destination = infiniband.device.gids()->at(0).gid}).has_value());
}

TEST(Transports, ContextsWithDifferentOnesDoNotMeetAndTheErrorSaysWhy) {
    for (const Transport ours : {Transport::roce, Transport::infiniband, Transport::iwarp}) {
        for (const Transport theirs : {Transport::roce, Transport::infiniband, Transport::iwarp}) {
            if (ours == theirs) continue;
            const FaultyBed client({.context = {.log_level = LogLevel::off, .transport = ours}});
            const FaultyBed server({.context = {.transport = theirs}});
            Service service = server.listen();
            Loop loop = Loop::create(client.context).value();
            EXPECT_TRUE(fails(rdmx::connect(loop, service.address).wait(), Errc::not_supported, {"RDMX_TRANSPORT"}));
            EXPECT_TRUE(no_event(service.channel));
        }
    }
}

}  // namespace
}  // namespace rdmx::test
