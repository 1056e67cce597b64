// What becomes of the kernel's events: their types, their delivery, and deadlines.

#include <stdexcept>

#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

TEST(CmEvent, AFailedResolutionKeepsItsErrnoAndCanBeTriedAgain) {
    MockedId rig;
    rig.mock.answer(Command::resolve_addr, {.number = EventNumber::addr_error, .status = -ETIMEDOUT});
    rig.mock.answer(Command::resolve_route, {.number = EventNumber::route_error, .status = -ENETUNREACH});
    rig.id.resolve_address("192.0.2.2:7471").value();
    const Error address = rig.take<cm::AddressError>().error;
    EXPECT_EQ(address.system_errno(), ETIMEDOUT);
    EXPECT_EQ(address.stage(), Stage::resolve_address);
    rig.id.resolve_address("[2001:db8::2]:7471").value();
    rig.take<cm::AddressResolved>();
    rig.id.resolve_route().value();
    const Error route = rig.take<cm::RouteError>().error;
    EXPECT_TRUE(fails(route, Errc::unreachable, {"[2001:db8::2]:7471"}));
    EXPECT_EQ(route.stage(), Stage::resolve_route);
    rig.id.resolve_route().value();
    EXPECT_EQ(rig.events(), "route_resolved");
}

TEST(CmEvent, AnAccessViolationIsTheReasonEvenIfThePeersDisconnectIsReadFirst) {
    MockedId rig;
    rig.connect();
    rig.mock.deliver(rig.queue_pair, AsyncEventKind::queue_pair_access_error);
    rig.mock.peer_disconnects(rig.id);
    EXPECT_TRUE(fails(close_reason(rig.channel), Errc::connection_lost, {"the peer's access"}));
}

TEST(CmEvent, ARequestIsDecodedFromTheKernelsOffsets) {
    MockedId rig;
    rig.mock.edit_reply(Command::get_event, [](Bytes& reply) {
        const std::uint32_t queue_pair = 0x123456;
        std::memcpy(&reply[20], &queue_pair, 4);
        reply[28] = std::byte{0xa1};
        reply[28 + 254] = std::byte{0xa2};
        const std::array<std::uint8_t, 7> tail{255, 1, 4, 5, 0, 6, 3};
        std::memcpy(&reply[284], tail.data(), tail.size());
        reply.resize(324);
    });
    const cm::ConnectRequest request = rig.request({.from = "192.0.2.9:99"});
    ASSERT_EQ(request.private_data().size(), 255U);
    EXPECT_EQ(request.private_data().front(), std::byte{0xa1});
    EXPECT_EQ(request.private_data().back(), std::byte{0xa2});
    const cm::PeerParameters& peer = request.peer();
    EXPECT_EQ(peer.queue_pair, 0x123456U);
    EXPECT_TRUE(peer.shared_receive_queue);
    EXPECT_EQ(peer.depths, (cm::ReadDepths{4, 5}));
    EXPECT_FALSE(peer.flow_control);
    EXPECT_EQ(peer.retry_count, 6);
    EXPECT_EQ(peer.receiver_not_ready_retry_count, 3);
    EXPECT_EQ(request.peer_address().value(), address_of("192.0.2.9:99"));
    EXPECT_EQ(request.local_address().value(), address_of("192.0.2.1:7471"));
    EXPECT_TRUE(request.device().value() == rig.device);
}

TEST(CmEvent, ADatagramAnswerIsDecodedFromTheKernelsOffsets) {
    MockedId rig(mock_on(Transport::roce), PortSpace::udp);
    rig.begin_connect();
    rig.mock.peer_accepts(rig.id);
    rig.mock.edit_reply(Command::get_event, [](Bytes& reply) {
        const std::array<std::uint32_t, 2> numbers{0x123456, 0x0a0b0c0d};
        const std::array<std::uint8_t, 33> route{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9,   0,
                                                 0,    0,    0, 2, 3, 4, 0, 5, 5, 6, 7, 8, 1, 1, 0, 0xa1};
        std::memcpy(&reply[20], numbers.data(), 8);
        std::memcpy(&reply[28], route.data(), route.size());
        reply[316] = std::byte{1};
    });
    const auto service = rig.take<cm::ServiceResolved>();
    const GlobalRoute global{
        .gid = Gid::parse("fe80::9").value(), .source_gid_index = 2, .hop_limit = 3, .traffic_class = 4};
    const Route route{.global = global, .lid = 0x505, .service_level = 6, .source_path_bits = 7, .rate_code = 8};
    EXPECT_EQ(service.destination, (Destination{route, 0x123456, 0x0a0b0c0d}));
    EXPECT_EQ(service.private_data, Bytes{std::byte{0xa1}});
}

TEST(CmEvent, EachEndOfAHandshakeHasItsTypeAndItsCode) {
    struct Case {
        Transport transport;
        PortSpace space;
        std::uint32_t number;
        std::int32_t status;
        cm::EventKind kind;
        Errc code;
    };
    using enum Transport;
    using enum PortSpace;
    using Kind = cm::EventKind;
    for (const Case& one :
         std::initializer_list<Case>{{roce, tcp, 8, 8, Kind::rejected, Errc::connection_refused},
                                     {roce, tcp, 8, 28, Kind::rejected, Errc::rejected},
                                     {roce, tcp, 7, -ETIMEDOUT, Kind::unreachable, Errc::timed_out},
                                     {roce, tcp, 8, 0, Kind::connect_error, Errc::protocol_error},
                                     {roce, tcp, 6, INT32_MIN, Kind::connect_error, Errc::protocol_error},
                                     {roce, udp, 7, 1, Kind::rejected, Errc::connection_refused},
                                     {roce, udp, 7, 2, Kind::rejected, Errc::rejected},
                                     {roce, udp, 1, -EINVAL, Kind::connect_error, Errc::invalid_argument},
                                     {iwarp, tcp, 8, -ECONNREFUSED, Kind::rejected, Errc::rejected},
                                     {iwarp, tcp, 8, -ECONNRESET, Kind::rejected, Errc::rejected},
                                     {iwarp, tcp, 6, -ENOMEM, Kind::connect_error, Errc::out_of_resources}}) {
        SCOPED_TRACE(::testing::Message() << "event " << one.number << ", status " << one.status);
        MockedId rig(mock_on(one.transport), one.space);
        rig.begin_connect();
        const Bytes why = pattern(9, 1);
        rig.mock.deliver(rig.id,
                         {.number = EventNumber{one.number}, .status = one.status, .peer = {.private_data = why}});
        next_event(rig.channel, one.kind);
        const Error error = rig.take<cm::Closed>().reason.error();
        EXPECT_TRUE(fails(error, one.code, {"connect to 192.0.2.2:7471"}));
        EXPECT_EQ(error.stage(), Stage::connect);
        EXPECT_EQ(error.reject_reason().value_or(0), std::max(one.status, 0));
        EXPECT_TRUE(one.code != Errc::rejected || carries(error.private_data(), why));
    }
}

TEST(CmEvent, NoticesLeaveAConnectionAsItIs) {
    MockedId rig;
    rig.connect();
    rig.mock.deliver(rig.id, {.number = EventNumber{14}});
    rig.mock.deliver(rig.id, {.number = EventNumber{7}, .status = -ETIMEDOUT});
    rig.mock.deliver(rig.id, {.number = EventNumber{18}, .status = -7});
    rig.take<cm::AddressChanged>();
    rig.take<cm::Unreachable>();
    const auto unknown = rig.take<cm::RawEvent>();
    EXPECT_EQ(unknown.number, 18U);
    EXPECT_EQ(unknown.status, -7);
    EXPECT_EQ(rig.queue_pair.state().value(), QueuePairState::ready_to_send);
    rig.mock.peer_disconnects(rig.id);
    rig.mock.deliver(rig.id, {.number = EventNumber{15}});
    EXPECT_EQ(rig.events(), "disconnected closed timewait_exit");
}

TEST(CmEvent, MulticastEventsHaveTheirTypesAndAnErrorMayCarryZero) {
    MockOptions options = mock_on(Transport::infiniband);
    options.devices[0].limits.max_multicast_groups = 2;
    MockedId rig(options, PortSpace::udp);
    const Address first = address_of("233.252.0.1");
    const Address second = address_of("233.252.0.2");
    rig.id.bind(address_of("192.0.2.1")).value();
    rig.mock.answer(Command::join_mcast, {.number = EventNumber{12}});
    rig.mock.answer(Command::join_mcast, {.number = EventNumber{13}});
    rig.id.join(first).value();
    rig.id.join(second, {.send_only = true}).value();
    EXPECT_TRUE(CmBytes(22, 152, 4)
                    .pointer(0)
                    .u64(8, static_cast<std::uint64_t>(rig.id.key()))
                    .u16(20, 16)
                    .u16(22, 1)
                    .u16(24, 2)
                    .octets(28, {233, 252, 0, 2})
                    .matches(rig.last(Command::join_mcast).bytes));

    const auto joined = rig.take<cm::MulticastJoined>();
    EXPECT_EQ(joined.group, first);
    EXPECT_EQ(joined.destination.queue_pair, 0xffffffU);
    const auto failed = rig.take<cm::MulticastError>();
    EXPECT_EQ(failed.group, second);
    EXPECT_EQ(failed.error.code(), Errc::protocol_error);
    EXPECT_TRUE(CmBytes(17, 16, 4).pointer(0).u32(8, 1).matches(rig.last(Command::leave_mcast).bytes));
}

TEST(CmEvent, ARedirectedLookUpIsARejectionThatSaysSo) {
    MockedId rig(mock_on(Transport::infiniband), PortSpace::udp);
    rig.begin_connect();
    rig.mock.deliver(rig.id, {.number = EventNumber::unreachable, .status = 4});
    const Error error = rig.take<cm::Rejected>().error;
    EXPECT_TRUE(fails(error, Errc::rejected, {"redirected"}));
    EXPECT_EQ(error.reject_reason(), 4);
}

TEST(CmEvent, TheIpoibPortSpaceIsForDatagramsOnInfiniband) {
    MockedId rig(mock_on(Transport::infiniband), PortSpace::ipoib);
    EXPECT_TRUE(CmBytes(0, 24, 4)
                    .u64(0, static_cast<std::uint64_t>(rig.id.key()))
                    .pointer(8)
                    .u16(16, 2)
                    .octets(18, {4})
                    .matches(rig.last(Command::create_id).bytes));
    rig.resolve();
    rig.id.connect(cm::ExternalQueuePair{}).value();
    EXPECT_EQ(rig.events(), "service_resolved closed");
}

TEST(CmEvent, RemovalClosesTheConnectionAndTheDeviceEvenIfTheKernelSaysNothing) {
    for (const auto removal : {rdmx::testing::Removal::announced, rdmx::testing::Removal::silent}) {
        MockedId rig;
        rig.connect();
        rig.mock.remove_device("mock0", removal);
        EXPECT_TRUE(readable_now(rig.channel.fd()));
        rig.take<cm::DeviceRemoved>();
        EXPECT_TRUE(fails(rig.take<cm::Closed>().reason, Errc::device_removed, {"mock0"}));
        EXPECT_EQ(rig.events(), "");
        EXPECT_EQ(rig.mock.usage(), MockUsage{.channels = 1});
        EXPECT_TRUE(fails(rig.queue_pair.post(Send{}), Errc::device_removed));
        rig.mock.add_device({});
        EXPECT_FALSE(rig.mock.context().open_device().value() == rig.device);
    }
}

struct IdSituation {
    const char* name;
    bool connecting;  ///< It owes exactly one Closed.
    void (*reach)(MockedId& rig);
};

constexpr std::array<IdSituation, 13> id_situations{{
    {"idle", false, [](MockedId&) {}},
    {"bound", false, [](MockedId& rig) { rig.id.bind(address_of("192.0.2.1:9")).value(); }},
    {"listening", false, [](MockedId& rig) { rig.id.listen().value(); }},
    {"resolving its address", false,
     [](MockedId& rig) {
         rig.mock.withhold(Command::resolve_addr);
         rig.id.resolve_address("192.0.2.2:9").value();
     }},
    {"address resolved", false, [](MockedId& rig) { rig.id.resolve_address("192.0.2.2:9").value(); }},
    {"resolving its route", false,
     [](MockedId& rig) {
         rig.id.resolve_address("192.0.2.2:9").value();
         rig.take<cm::AddressResolved>();
         rig.mock.withhold(Command::resolve_route);
         rig.id.resolve_route().value();
     }},
    {"route resolved", false, [](MockedId& rig) { rig.resolve(); }},
    {"connecting", true, [](MockedId& rig) { rig.begin_connect(); }},
    {"answered, with an external queue pair", true,
     [](MockedId& rig) {
         rig.resolve();
         rig.id.connect({.number = rig.queue_pair.number()}).value();
     }},
    {"accepting", true,
     [](MockedId& rig) {
         rig.mock.withhold(Command::accept);
         rig.id = rig.request().accept(rig.queue_pair).value();
     }},
    {"established", true,
     [](MockedId& rig) {
         rig.resolve();
         rig.id.connect(rig.queue_pair).value();
     }},
    {"disconnecting", true,
     [](MockedId& rig) {
         rig.id = rig.request().accept(rig.queue_pair).value();
         rig.mock.withhold(Command::disconnect);
         rig.id.on<cm::Established>([&rig](const auto&) { rig.id.disconnect(moment).value(); });
     }},
    {"closed", true,
     [](MockedId& rig) {
         rig.begin_connect();
         rig.mock.peer_rejects(rig.id);
     }},
}};

/// Delivers one event twice to an id in that situation, then ends whatever is left of its connection.
void expect_one_end(const MockOptions& options, PortSpace space, const IdSituation& situation, std::uint32_t number) {
    SCOPED_TRACE(::testing::Message() << "event " << number << " while " << situation.name);
    MockedId rig(options, space);
    situation.reach(rig);
    const bool failure = number == 1 || number == 3 || (number >= 6 && number <= 8);
    // Both are queued behind the events that lead to the situation, and read with them.
    for (int i = 0; i < 2; ++i)
        rig.mock.deliver(rig.id, {.number = EventNumber{number}, .status = failure ? -ETIMEDOUT : 0});

    int closed = 0;
    const auto drain = [&] {
        while (const auto event = rig.channel.try_next().value()) {
            if (event->key() != rig.id.key()) continue;
            EXPECT_TRUE(closed == 0 || event->is<cm::TimewaitExit>()) << to_string(event->kind()) << " after Closed";
            closed += event->is<cm::Closed>() ? 1 : 0;
        }
    };
    drain();
    static_cast<void>(rig.id.disconnect(moment));
    drain();
    if (situation.connecting && closed == 0) {
        next<cm::Closed>(rig.channel);
        ++closed;
    }
    EXPECT_EQ(closed, situation.connecting ? 1 : 0);
    rig.id = {};
    rig.listener = {};
    EXPECT_EQ(rig.mock.usage().ids, 0U);
}

TEST(CmEvent, AnyEventTwiceInAnyStateGivesExactlyTheClosedThatIsOwed) {
    const std::initializer_list<std::pair<Transport, PortSpace>> services = {
        {Transport::roce, PortSpace::tcp}, {Transport::iwarp, PortSpace::tcp}, {Transport::roce, PortSpace::udp}};
    for (const auto& [transport, space] : services) {
        SCOPED_TRACE(::testing::Message()
                     << "transport " << static_cast<int>(transport) << ", port space " << static_cast<int>(space));
        for (const IdSituation& situation : id_situations) {
            for (std::uint32_t number = 0; number <= 16; ++number)
                expect_one_end(mock_on(transport), space, situation, number);
            expect_one_end(mock_on(transport), space, situation, UINT32_MAX);
        }
    }
}

TEST(CmReading, InterruptionsAndFalseAlarmsLoseNoEvent) {
    MockedId rig;
    for (int i = 0; i < 3; ++i) rig.mock.deliver(rig.id, {.number = EventNumber::addr_change});
    rig.mock.fail(Command::get_event, EAGAIN);
    EXPECT_EQ(rig.channel.dispatch().value(), 0U);
    rig.mock.fail(Command::get_event, EINTR, {.times = 2});
    rig.mock.fail(Command::get_event, EINTR, {.after = 3});
    EXPECT_EQ(rig.channel.dispatch().value(), 1U);
    rig.mock.fail(Command::get_event, EACCES);
    EXPECT_TRUE(fails(rig.channel.dispatch(), Errc::permission_denied, {"GET_EVENT"}));
    EXPECT_TRUE(readable_now(rig.channel.fd()));
    EXPECT_EQ(rig.channel.dispatch().value(), 2U);
    EXPECT_FALSE(readable_now(rig.channel.fd()));
}

TEST(CmReading, MalformedRepliesAreSurvived) {
    MockedId rig;
    rig.mock.deliver(rig.id, {.number = EventNumber::addr_change});
    rig.mock.edit_reply(Command::get_event, [](Bytes& reply) { reply.clear(); });
    EXPECT_EQ(rig.events(), "");

    rig.id.bind(address_of("192.0.2.1:9")).value();
    rig.mock.edit_reply(Command::query, [](Bytes& reply) {
        std::fill_n(reply.begin() + 12, 4, std::byte{0xff});  // Both address sizes.
        reply.resize(4096, std::byte{0xff});
    });
    EXPECT_EQ(rig.id.local_address().value(), address_of("192.0.2.1:9"));
    EXPECT_EQ(rig.last(Command::query).reply.size(), 280U);
    rig.mock.misreport_length(Command::listen, 4);
    EXPECT_TRUE(fails(rig.id.listen(), Errc::protocol_error));
}

TEST(CmHandler, MayBeMoveOnlyAndRunsOnlyInDispatch) {
    MockedId rig;
    int seen = 0;
    rig.id.on<cm::AddressResolved>([&seen, value = std::make_unique<int>(7)](cm::AddressResolved) { seen = *value; });
    rig.id.resolve_address("192.0.2.2:9").value();
    EXPECT_EQ(seen, 0);
    EXPECT_EQ(rig.channel.dispatch().value(), 1U);
    EXPECT_EQ(seen, 7);
}

TEST(CmHandler, AnExceptionLeavesTheOtherEventsQueued) {
    MockedId rig;
    rig.connect();
    rig.id.on<cm::Disconnected>([](const auto&) { throw std::runtime_error("from a handler"); });
    rig.mock.peer_disconnects(rig.id);
    EXPECT_THROW(static_cast<void>(rig.channel.dispatch()), std::runtime_error);
    EXPECT_TRUE(readable_now(rig.channel.fd()));
    EXPECT_EQ(rig.events(), "closed");
}

TEST(CmHandler, MayDestroyItsOwnIdWhichThenHearsNothing) {
    MockedId rig;
    rig.connect();
    std::string seen;
    rig.id.on<cm::Disconnected>([&, text = std::string(100, 'x')](const auto&) {
        rig.id = {};
        seen += text;
    });
    rig.id.on<cm::Closed>([&](const auto&) { seen += "closed"; });
    rig.mock.peer_disconnects(rig.id);
    EXPECT_EQ(rig.channel.dispatch().value(), 1U);
    EXPECT_EQ(seen, std::string(100, 'x'));
    EXPECT_EQ(rig.mock.usage().ids, 0U);
    EXPECT_FALSE(readable_now(rig.channel.fd()));
}

TEST(CmHandler, WithoutOneARequestAndAResponseAreTurnedDown) {
    MockedId rig;
    rig.resolve();
    rig.id.connect({.number = 9}).value();
    rig.listener = rig.channel.create_id().value();
    rig.listener.listen().value();
    rig.mock.peer_connects(rig.listener);
    rig.steps();
    EXPECT_EQ(rig.channel.dispatch().value(), 2U);
    EXPECT_EQ(rig.steps(), "REJECT DESTROY_ID");
    EXPECT_TRUE(fails(rig.take<cm::Closed>().reason, Errc::cancelled));
}

TEST(CmHandler, AnEventThatIsReadyBehindHandledOnesIsPulledWithoutWaiting) {
    MockedId rig;
    rig.id.on<cm::AddressChanged>([](const auto&) {});
    rig.mock.deliver(rig.id, {.number = EventNumber{20}});
    rig.mock.deliver(rig.id, {.number = EventNumber::addr_change});
    rig.take<cm::RawEvent>();
    rig.mock.deliver(rig.id, {.number = EventNumber{21}});
    EXPECT_TRUE(succeeds(rig.channel.next(std::chrono::seconds(0))));
}

TEST(CmMigration, AListenerTakesItsUnreadRequestsAlong) {
    MockedId rig;
    rig.id.listen().value();
    rig.mock.peer_connects(rig.id);
    cm::EventChannel other = cm::EventChannel::create(rig.mock.context()).value();
    rig.id.migrate(other).value();
    const cm::Id peer = next<cm::ConnectRequest>(other).accept(rig.queue_pair).value();
    next<cm::Established>(other);
    EXPECT_EQ(rig.events(), "");
}

TEST(CmMigration, AnIdTakesTheEventsOfItsQueuePairAlong) {
    MockedId rig;
    rig.connect();
    rig.mock.deliver(rig.queue_pair, AsyncEventKind::queue_pair_fatal);
    // This reads the device's events, so the only copy for the id is now with its old channel.
    ASSERT_TRUE(rig.queue_pair.try_next_event().value());
    cm::EventChannel other = cm::EventChannel::create(rig.mock.context()).value();
    rig.id.migrate(other).value();
    ASSERT_TRUE(readable_now(other.fd()));
    EXPECT_TRUE(fails(close_reason(other), Errc::connection_lost));
}

TEST(CmDeadline, ASilentPeerEndsAConnectAnAcceptAndADisconnect) {
    for (const Stage stage : {Stage::connect, Stage::accept, Stage::close}) {
        MockedId rig;
        rig.mock.withhold(stage == Stage::close ? Command::disconnect : Command::accept);
        const Clock::time_point start = Clock::now();
        if (stage == Stage::connect) {
            rig.begin_connect({.timeout = moment});
        } else if (stage == Stage::accept) {
            rig.id = rig.request().accept(rig.queue_pair, {.timeout = moment}).value();
        } else {
            rig.connect();
            rig.id.disconnect(moment).value();
        }
        const Result<> reason = close_reason(rig.channel);
        EXPECT_GE(Clock::now() - start, moment);
        EXPECT_TRUE(fails(reason, Errc::timed_out, {"192.0.2.2", "20 ms"}));
        EXPECT_EQ(reason.error().stage(), stage);
        EXPECT_EQ(rig.queue_pair.state().value(), QueuePairState::error);
        EXPECT_EQ(rig.mock.usage().ids, rig.listener ? 1U : 0U);
    }
}

TEST(CmDeadline, AnAnswerThatHasArrivedBeatsIt) {
    MockedId rig;
    rig.begin_connect({.timeout = moment});
    ASSERT_TRUE(becomes_readable(rig.channel.fd()));
    rig.mock.peer_accepts(rig.id);
    EXPECT_EQ(rig.events(), "established");
    EXPECT_TRUE(fails(rig.channel.next(moment), Errc::timed_out));
}

}  // namespace
}  // namespace rdmx::test
