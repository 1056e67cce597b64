// What the public calls of the connection manager write, and in which order.

#include <atomic>

#include "unit/mock_fixture.hpp"
#include "verbs/device_impl.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

std::uint64_t uid_of(const cm::Id& id) { return static_cast<std::uint64_t>(id.key()); }

TEST(CmCalls, AnActiveSideWritesTheKernelsBytes) {
    MockedId rig;
    const cm::Id first = std::exchange(rig.id, rig.channel.create_id().value());
    const Bytes hello = pattern(56, 1);
    rig.id.resolve_address(address_of("192.0.2.2:258"), {.source = address_of("192.0.2.1"), .timeout = 1500ms}).value();
    rig.take<cm::AddressResolved>();
    rig.id.resolve_route(700ms).value();
    rig.take<cm::RouteResolved>();
    rig.id
        .connect(rig.queue_pair, {.private_data = hello,
                                  .responder_resources = 4,
                                  .initiator_depth = 5,
                                  .retry_count = 6,
                                  .receiver_not_ready_retry_count = 3})
        .value();
    rig.take<cm::Established>();
    rig.id.disconnect().value();
    const std::uint64_t uid = uid_of(rig.id);
    rig.id = {};

    const auto wrote = [&](Command command, const CmBytes& expected) {
        EXPECT_TRUE(expected.matches(rig.last(command).bytes)) << to_string(command);
    };
    wrote(Command::create_id, CmBytes(0, 24, 4).u64(0, uid).pointer(8).u16(16, 0x106).octets(18, {2}));
    wrote(Command::resolve_addr, CmBytes(21, 272, 0)
                                     .u32(0, 1)
                                     .u32(4, 1500)
                                     .u16(8, 16)
                                     .u16(10, 16)
                                     .u16(16, 2)
                                     .octets(20, {192, 0, 2, 1})
                                     .u16(144, 2)
                                     .octets(146, {1, 2, 192, 0, 2, 2}));
    wrote(Command::get_event, CmBytes(12, 8, 336).pointer(0));
    wrote(Command::resolve_route, CmBytes(4, 8, 0).u32(0, 1).u32(4, 700));
    wrote(Command::query, CmBytes(19, 16, 280).pointer(0).u32(8, 1));
    wrote(Command::connect, CmBytes(6, 288, 0)
                                .u32(0, rig.queue_pair.number())
                                .put(8, hello)
                                .octets(264, {56, 0, 4, 5, 1, 6, 3, 1})
                                .u32(272, 1));
    wrote(Command::init_qp_attr, CmBytes(11, 16, 144).pointer(0).u32(8, 1).u32(12, 3));
    wrote(Command::accept, CmBytes(8, 296, 0).u32(280, 1));
    wrote(Command::disconnect, CmBytes(10, 4, 0).u32(0, 1));
    wrote(Command::destroy_id, CmBytes(1, 16, 4).pointer(0).u32(8, 1));
}

TEST(CmCalls, APassiveSideWritesTheKernelsBytes) {
    MockedId rig;
    const auto wrote = [&](Command command, const CmBytes& expected) {
        EXPECT_TRUE(expected.matches(rig.last(command).bytes)) << to_string(command);
    };
    const Bytes reply = pattern(148, 2);
    cm::Id listener = rig.channel.create_id().value();
    listener.listen(address_of("[2001:db8::1]:258"), {.backlog = 9}).value();
    wrote(Command::bind, CmBytes(20, 136, 0)
                             .u32(0, 1)
                             .u16(4, 28)
                             .u16(8, 10)
                             .octets(10, {1, 2})
                             .octets(16, {0x20, 1, 0x0d, 0xb8})
                             .octets(31, {1}));
    wrote(Command::listen, CmBytes(7, 8, 0).u32(0, 1).u32(4, 9));

    rig.mock.peer_connects(listener);
    rig.take<cm::ConnectRequest>().reject(reply).value();
    wrote(Command::reject, CmBytes(9, 264, 0).u32(0, 2).octets(4, {148, 28}).put(8, reply));

    rig.mock.peer_connects(listener, {.parameters = {.depths = {4, 200}}});
    rig.mock.withhold(Command::accept);
    cm::Id peer = rig.take<cm::ConnectRequest>()
                      .accept({.number = 0x123456, .shared_receive_queue = true}, {.private_data = reply})
                      .value();
    wrote(Command::accept, CmBytes(8, 296, 0)
                               .u64(0, uid_of(peer))
                               .u32(8, 0x123456)
                               .put(16, reply)
                               .octets(272, {148, 1, 4, 128, 1, 7, 7, 1})
                               .u32(280, 2));
    peer.notify_established().value();
    wrote(Command::notify, CmBytes(15, 8, 0).u32(0, 2).u32(4, 4));

    cm::EventChannel other = cm::EventChannel::create(rig.mock.context()).value();
    peer.migrate(other).value();
    const auto migration = rig.last(Command::migrate_id);
    EXPECT_EQ(migration.error, 0) << "the mock checks that the descriptor is the old channel's";
    wrote(Command::migrate_id,
          CmBytes(18, 16, 4).pointer(0).u32(8, 2).u32(12, number_at<std::uint32_t>(migration.bytes, 20)));
    next<cm::Established>(other);
}

TEST(CmCalls, EachOptionHasItsNumberAndItsExactLength) {
    MockedId rig;
    const auto wrote = [&](std::uint32_t name, auto value) {
        const auto command = rig.last(Command::set_option);
        EXPECT_TRUE(CmBytes(14, 24, 0).pointer(0).u32(16, name).u32(20, sizeof value).matches(command.bytes)) << name;
        EXPECT_EQ(number_at<decltype(value)>(command.option_value, 0), value) << name;
    };
    rig.id.set_type_of_service(0x68).value();
    wrote(0, std::uint8_t{0x68});
    rig.id.set_reuse_address(true).value();
    wrote(1, 1);
    rig.id.set_ipv6_only(true).value();
    wrote(2, 1);
    rig.id.set_ack_timeout(60ms).value();
    wrote(3, std::uint8_t{14});
}

class InfinibandSequence : public ::testing::TestWithParam<Transport> {
protected:
    MockedId rig{mock_on(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(On, InfinibandSequence, ::testing::Values(Transport::infiniband, Transport::roce),
                         [](const auto& test) { return test.param == Transport::roce ? "Roce" : "Infiniband"; });

TEST_P(InfinibandSequence, TheActiveSideMovesItsQueuePairAfterTheResponseAndThenConfirms) {
    rig.steps();
    rig.begin_connect();
    EXPECT_EQ(rig.steps(), "RESOLVE_ADDR RESOLVE_ROUTE CONNECT");
    const Bytes welcome = pattern(5, 1);
    rig.mock.peer_accepts(rig.id, {.private_data = welcome, .parameters = {.queue_pair = 0x777, .depths = {4, 8}}});
    const auto established = rig.take<cm::Established>();
    EXPECT_EQ(rig.steps(), "init rtr rts ACCEPT");
    EXPECT_EQ(established.private_data.size(), 196U);
    EXPECT_TRUE(carries(established.private_data, welcome));
    EXPECT_EQ(established.depths, (cm::ReadDepths{4, 8}));

    const QueuePairAttributes attributes = rig.queue_pair.attributes().value();
    EXPECT_EQ(attributes.access, Access::remote_write | Access::remote_read | Access::remote_atomic);
    EXPECT_EQ(attributes.remote_queue_pair, 0x777U);
    EXPECT_EQ(attributes.responder_resources, 4);
    EXPECT_EQ(attributes.initiator_depth, 8);
    EXPECT_EQ(attributes.receiver_not_ready_delay, 640us);

    rig.id.disconnect().value();
    EXPECT_EQ(rig.events(), "disconnected closed");
    EXPECT_TRUE(rig.steps().starts_with("error DISCONNECT"));
}

TEST_P(InfinibandSequence, ThePassiveSideMovesItsQueuePairBeforeAcceptingAndAnswersADisconnect) {
    cm::ConnectRequest request = rig.request({.parameters = {.depths = {4, 0}}});
    rig.steps();
    const cm::Id peer = request.accept(rig.queue_pair).value();
    EXPECT_EQ(rig.steps(), "init rtr rts ACCEPT");
    EXPECT_EQ(rig.take<cm::Established>().depths, (cm::ReadDepths{4, 0}));
    rig.mock.peer_disconnects(peer);
    EXPECT_EQ(rig.events(), "disconnected closed");
    EXPECT_EQ(rig.steps(), "error DISCONNECT");
}

TEST_P(InfinibandSequence, TheFirstMessageEstablishesAConnectionWhoseConfirmationWasLost) {
    rig.mock.withhold(Command::accept);
    const cm::Id peer = rig.request().accept(rig.queue_pair).value();
    EXPECT_EQ(rig.events(), "");
    rig.steps();
    rig.mock.deliver(rig.queue_pair, AsyncEventKind::communication_established);
    EXPECT_TRUE(readable_now(rig.channel.fd()));
    rig.take<cm::Established>();
    EXPECT_EQ(rig.steps(), "NOTIFY");
    rig.mock.deliver(rig.queue_pair, AsyncEventKind::communication_established);
    EXPECT_EQ(rig.events(), "");
    EXPECT_EQ(rig.steps(), "");
}

TEST_P(InfinibandSequence, AnExternalQueuePairIsMovedByItsOwner) {
    rig.resolve();
    rig.steps();
    rig.id.connect({.number = rig.queue_pair.number()}).value();
    EXPECT_EQ(rig.take<cm::ConnectResponse>().peer.queue_pair, 0x4242U);
    EXPECT_EQ(rig.steps(), "CONNECT");
    for (const auto state : {QueuePairState::init, QueuePairState::ready_to_receive, QueuePairState::ready_to_send}) {
        rig.queue_pair.modify(rig.id.queue_pair_attributes(state).value()).value();
    }
    rig.id.establish().value();
    EXPECT_EQ(rig.events(), "established");
    EXPECT_EQ(rig.steps(), "init rtr rts ACCEPT");
}

TEST_P(InfinibandSequence, ADatagramLookUpActivatesTheQueuePairAndLeavesItUsable) {
    MockedId client(mock_on(GetParam()), PortSpace::udp);
    client.resolve();
    client.steps();
    client.id.connect(client.queue_pair).value();
    EXPECT_EQ(client.steps(), "init rtr rts CONNECT");
    const auto service = client.take<cm::ServiceResolved>();
    EXPECT_EQ(service.destination.queue_pair, 0x4242U);
    EXPECT_EQ(service.destination.qkey, 0x01234567U);
    EXPECT_EQ(service.destination.route.global.has_value(), GetParam() == Transport::roce);
    EXPECT_EQ(service.private_data.size(), 136U);
    EXPECT_TRUE(succeeds(client.take<cm::Closed>().reason));

    client.id = {};
    const AddressHandle to = client.domain.create_address_handle(service.destination).value();
    client.queue_pair.post(SendTo{.to = &to}).value();
    EXPECT_EQ(client.mock.sent(client.queue_pair).at(0).destination, service.destination);
    next_success(client.completions);
}

TEST_P(InfinibandSequence, AnsweringADatagramLookUpEndsAtOnce) {
    MockedId server(mock_on(GetParam()), PortSpace::udp);
    const Bytes question = pattern(180, 3);
    cm::ConnectRequest request = server.request({.private_data = question});
    EXPECT_TRUE(same_bytes(request.private_data(), question));
    server.steps();
    const cm::Id peer = request.accept(server.queue_pair).value();
    EXPECT_EQ(server.steps(), "init rtr rts ACCEPT");
    EXPECT_EQ(server.events(), "closed");
    EXPECT_EQ(server.queue_pair.state().value(), QueuePairState::ready_to_send);
}

TEST_P(InfinibandSequence, TooMuchPrivateDataIsRefusedBeforeAnythingIsSent) {
    rig.resolve();
    cm::ConnectRequest request = rig.request();
    rig.steps();
    EXPECT_TRUE(
        fails(rig.id.connect(rig.queue_pair, {.private_data = pattern(57, 1)}), Errc::limit_exceeded, {"57", "56"}));
    EXPECT_TRUE(
        fails(request.accept(rig.queue_pair, {.private_data = pattern(197, 1)}), Errc::limit_exceeded, {"196"}));
    EXPECT_TRUE(fails(request.reject(pattern(149, 1)), Errc::limit_exceeded, {"148"}));
    EXPECT_EQ(rig.steps(), "");
    const cm::Id peer = request.accept(rig.queue_pair, {.private_data = pattern(196, 1)}).value();
    EXPECT_EQ(rig.events(), "established");
}

TEST_P(InfinibandSequence, AFailureAtAnyStepOfAHandshakeClosesOnceAndTellsThePeer) {
    const std::initializer_list<std::pair<Command, std::size_t>> failures = {
        {Command::init_qp_attr, 0}, {Command::init_qp_attr, 1}, {Command::init_qp_attr, 2}, {Command::modify_qp, 0},
        {Command::modify_qp, 1},    {Command::modify_qp, 2},    {Command::accept, 0}};
    for (const bool passive : {false, true}) {
        for (const auto& [command, after] : failures) {
            SCOPED_TRACE(::testing::Message() << to_string(command) << " after " << after << ", passive " << passive);
            MockedId side(mock_on(GetParam()));
            // A batch writes its failed command again, to learn the errno.
            side.mock.fail(command, ENOMEM, {.after = after, .times = command == Command::accept ? 1U : 2U});
            if (passive) {
                side.id = side.request().accept(side.queue_pair).value();
            } else {
                side.resolve();
                side.id.connect(side.queue_pair).value();
            }
            const Error error = side.take<cm::ConnectError>().error;
            EXPECT_EQ(error.system_errno(), ENOMEM) << error.message();
            EXPECT_EQ(error.stage(), passive ? Stage::accept : Stage::connect);
            EXPECT_EQ(side.events(), "closed");
            EXPECT_EQ(side.queue_pair.state().value(), QueuePairState::error);
            EXPECT_EQ(side.mock.usage().ids, passive ? 1U : 0U);
        }
    }
}

TEST(IwarpSequence, TheDriverMovesTheQueuePairAndTheActiveSideSendsNoAccept) {
    MockedId rig(mock_on(Transport::iwarp));
    rig.steps();
    rig.begin_connect();
    const Bytes welcome = pattern(5, 1);
    rig.mock.peer_accepts(rig.id, {.private_data = welcome});
    EXPECT_TRUE(same_bytes(rig.take<cm::Established>().private_data, welcome));
    EXPECT_EQ(rig.steps(), "RESOLVE_ADDR RESOLVE_ROUTE MODIFY_QP CONNECT");
    EXPECT_TRUE(succeeds(rig.queue_pair.post(Send{})));
    rig.steps();
    rig.id.disconnect().value();
    EXPECT_EQ(rig.steps(), "sqd DISCONNECT");
    EXPECT_EQ(rig.events(), "disconnected closed");
}

TEST(IwarpSequence, ThePassiveSideOnlyAcceptsAndLeavesADisconnectUnanswered) {
    MockedId rig(mock_on(Transport::iwarp));
    cm::ConnectRequest request = rig.request();
    rig.steps();
    const cm::Id peer = request.accept(rig.queue_pair).value();
    EXPECT_EQ(rig.steps(), "MODIFY_QP ACCEPT");
    EXPECT_EQ(rig.events(), "established");
    rig.mock.peer_disconnects(peer);
    EXPECT_EQ(rig.events(), "disconnected closed");
    EXPECT_TRUE(rig.mock.commands(Command::disconnect).empty());
}

// Each driver reports the agreed depths in its own way. The mock's event has each in the other's place.
TEST(IwarpSequence, TheAgreedDepthsAreReadAsTheDriverReportsThem) {
    const auto agreed = [](provider::HandshakeQuirks quirks) {
        MockedId rig(mock_on(Transport::iwarp));
        const_cast<provider::HandshakeQuirks&>(detail::Internal::peek<DeviceImpl>(rig.device)->handshake_quirks()) =
            quirks;
        rig.begin_connect();
        rig.mock.peer_accepts(rig.id, {.parameters = {.depths = {4, 0}}});
        const cm::ReadDepths depths = rig.take<cm::Established>().depths;
        EXPECT_EQ(rig.queue_pair.post(Read{}).has_value(), depths.initiator_depth != 0);
        return depths;
    };
    EXPECT_EQ(agreed({.swaps_established_depths = true}), (cm::ReadDepths{4, 0}));
    EXPECT_EQ(agreed({.reports_established_depths = true}), (cm::ReadDepths{0, 4}));
    EXPECT_EQ(agreed({}), (cm::ReadDepths{16, 16}));
}

TEST(IwarpSequence, AReplyThatSiwCannotUseIsRetryableAndExplained) {
    MockedId rig(mock_on(Transport::iwarp));
    const_cast<provider::HandshakeQuirks&>(detail::Internal::peek<DeviceImpl>(rig.device)->handshake_quirks()) = {
        .fragile_first_message = true};
    rig.begin_connect();
    rig.mock.deliver(rig.id, {.number = EventNumber::connect_error, .status = -EINVAL});
    const Error error = close_reason(rig.channel).error();
    EXPECT_TRUE(fails(error, Errc::connection_lost, {"first message"}));
    EXPECT_TRUE(error.retryable());
}

TEST(IwarpSequence, AClosedPortFailsTheCommandAndArrivesAsAnEvent) {
    MockedId rig(mock_on(Transport::iwarp));
    rig.mock.fail(Command::connect, ECONNREFUSED);
    rig.resolve();
    rig.id.connect(rig.queue_pair).value();
    EXPECT_TRUE(
        fails(rig.take<cm::Rejected>().error, Errc::connection_refused, {"192.0.2.2:7471", "nobody is listening"}));
    EXPECT_EQ(rig.events(), "closed");
}

TEST(IwarpSequence, AConnectThatBlocksHoldsUpNeitherItsDeadlineNorDestruction) {
    MockedId rig({.devices = {{.transport = Transport::iwarp}}});
    const auto released = std::make_shared<std::atomic<bool>>(false);
    rig.mock.before(Command::connect, [released] { released->wait(false); });
    rig.resolve();
    rig.id.connect(rig.queue_pair, {.timeout = moment}).value();
    EXPECT_TRUE(fails(close_reason(rig.channel), Errc::timed_out));
    rig.id = {};
    rig.queue_pair = {};
    EXPECT_EQ(rig.mock.usage().ids, 1U);
    *released = true;
    released->notify_all();
    EXPECT_TRUE(eventually([&] { return rig.mock.usage().ids == 0; }));
}

TEST(ManualId, CarriesCommandsAndRawEventsAndDoesNothingElse) {
    Mock mock;
    cm::EventChannel channel = cm::EventChannel::create(mock.context()).value();
    cm::Id id = channel.create_id(PortSpace::tcp, {.manual = true}).value();
    id.resolve_address(address_of("192.0.2.2:7471")).value();
    EXPECT_EQ(next<cm::RawEvent>(channel).number, 0U);
    id.resolve_route().value();
    EXPECT_EQ(next<cm::RawEvent>(channel).number, 2U);
    id.connect({.number = 9}, {.responder_resources = 200}).value();
    const auto response = next<cm::RawEvent>(channel);
    EXPECT_EQ(response.number, 5U);
    EXPECT_EQ(response.peer.depths.responder_resources, 200);
    EXPECT_EQ(id.queue_pair_attributes(QueuePairState::ready_to_receive)->receiver_not_ready_delay, 655360us);
    EXPECT_TRUE(mock.commands(Command::accept).empty());
    id.establish().value();
    mock.deliver(id, {.number = EventNumber::disconnected, .status = -ETIMEDOUT});
    EXPECT_EQ(next<cm::RawEvent>(channel).status, -110);
    EXPECT_TRUE(no_event(channel));
    EXPECT_TRUE(mock.commands(Command::disconnect).empty());
    EXPECT_TRUE(mock.commands(Command::get_context).empty());
    EXPECT_EQ(id.resolve_route().error().system_errno(), EINVAL) << "the kernel judges the state";
}

TEST(ManualId, AListenersRequestIsAManualId) {
    Mock mock;
    cm::EventChannel channel = cm::EventChannel::create(mock.context()).value();
    cm::Id listener = channel.create_id(PortSpace::tcp, {.manual = true}).value();
    listener.listen().value();
    mock.peer_connects(listener);
    auto request = next<cm::RawEvent>(channel);
    EXPECT_EQ(request.number, 4U);
    request.request.accept({.number = 9}).value();
    const cm::Event established = next_event(channel, cm::EventKind::raw);
    EXPECT_EQ(established.key(), request.request.key());
    EXPECT_EQ(established.get_if<cm::RawEvent>()->number, 9U);
    EXPECT_EQ(mock.usage(), (MockUsage{.channels = 1, .ids = 2}));
}

}  // namespace
}  // namespace rdmx::test
