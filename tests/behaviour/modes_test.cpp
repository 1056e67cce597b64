// The less usual ways to use an id: external queue pairs, manual ids, datagram look-up, and no worker threads.

#include <array>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

/// RDMA_CM_EVENT_*
enum RawNumber : std::uint8_t {
    raw_address_resolved = 0,
    raw_route_resolved = 2,
    raw_connect_request = 4,
    raw_connect_response = 5,
    raw_rejected = 8,
    raw_established = 9,
    raw_disconnected = 10,
};

cm::RawEvent next_raw(cm::EventChannel& channel, RawNumber number) {
    auto event = next<cm::RawEvent>(channel);
    EXPECT_EQ(event.number, number) << "with status " << event.status;
    return event;
}

/// What an application does with a queue pair of its own; `source` is an Id or a ConnectRequest.
template <class Source>
void bring_up(QueuePair& queue_pair, const Source& source) {
    using enum QueuePairState;
    for (const QueuePairState state : {init, ready_to_receive, ready_to_send}) {
        queue_pair.modify(source.queue_pair_attributes(state).value()).value();
    }
}

cm::ExternalQueuePair external(const Queues& queues) { return {.number = queues.queue_pair.number()}; }

class Modes : public DeviceTest {
public:
    static constexpr QueuesOptions for_datagrams{.queue_pair = {.type = QueuePairType::datagram}};

    [[nodiscard]] Side manual_client(const Address& peer) const {
        Side side = unresolved(PortSpace::tcp, {.manual = true});
        static_cast<Queues&>(side) = Queues(device);
        side.id.resolve_address(peer).value();
        next_raw(side.channel, raw_address_resolved);
        side.id.resolve_route().value();
        next_raw(side.channel, raw_route_resolved);
        return side;
    }

    /// Whether the device has datagrams. If not, a look-up must have said so.
    [[nodiscard]] bool looks_up_services() {
        if (device.capabilities().datagrams) return true;
        cm::Id id = service.channel.create_id(PortSpace::udp).value();
        resolve(service.channel, id, service.address);
        EXPECT_TRUE(fails(id.connect(cm::ExternalQueuePair{}), Errc::not_supported, {"datagrams"}));
        return false;
    }

    Service service = listen();
};

TEST_F(Modes, ApplicationMovesTheConnectingQueuePair) {
    const Bytes welcome = pattern(20, 1);
    Side client = client_of(service.address);
    EXPECT_TRUE(fails(client.id.queue_pair_attributes(QueuePairState::ready_to_send), Errc::invalid_state));
    client.queue_pair.modify(client.id.queue_pair_attributes(QueuePairState::init).value()).value();
    client.id.connect(external(client)).value();
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request, {.accept = {.private_data = welcome}});
    if (iwarp()) {
        EXPECT_TRUE(carries(next<cm::Established>(client.channel).private_data, welcome));
    } else {
        const auto response = next<cm::ConnectResponse>(client.channel);
        EXPECT_TRUE(carries(response.private_data, welcome));
        EXPECT_EQ(response.peer.queue_pair, server.queue_pair.number());
        EXPECT_EQ(client.queue_pair.state().value(), QueuePairState::init);
        bring_up(client.queue_pair, client.id);
        client.id.establish().value();
        next<cm::Established>(client.channel);
    }
    next<cm::Established>(server.channel);
    EXPECT_TRUE(delivers(client, server));
    fill(client.memory.bytes(), 2);
    server.complete(Read{.local = server.memory.slice(), .remote = client.memory.remote()});
    EXPECT_TRUE(holds_pattern(server.memory.bytes(), 2));
    fill(server.memory.bytes(), 3);
    client.complete(Read{.local = client.memory.slice(), .remote = server.memory.remote()});
    EXPECT_TRUE(holds_pattern(client.memory.bytes(), 3));
}

TEST_F(Modes, ApplicationMovesTheAcceptingQueuePair) {
    Side client = dial(service.address);
    auto request = next<cm::ConnectRequest>(service.channel);
    Queues server(device, {.queue_pair = {.initialize = false}});
    bring_up(server.queue_pair, request);
    const cm::Id id = request.accept(external(server)).value();
    next<cm::Established>(client.channel);
    next<cm::Established>(service.channel);
    EXPECT_TRUE(delivers(client, server));
    EXPECT_TRUE(delivers(server, client));
    fill(server.memory.bytes(), 1);
    client.complete(Read{.local = client.memory.slice(), .remote = server.memory.remote()});
    EXPECT_TRUE(holds_pattern(client.memory.bytes(), 1));
}

TEST_F(Modes, NotifyEstablishesWithoutTheLastMessageOfTheHandshake) {
    Side client = client_of(service.address);
    client.id.connect(external(client)).value();
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request);
    if (!iwarp()) {
        next<cm::ConnectResponse>(client.channel);
        bring_up(client.queue_pair, client.id);
        EXPECT_TRUE(no_event(server.channel));
    }
    EXPECT_TRUE(succeeds(server.id.notify_established()));
    next<cm::Established>(server.channel);
    EXPECT_TRUE(succeeds(server.id.notify_established()));
    if (iwarp()) next<cm::Established>(client.channel);
    EXPECT_TRUE(delivers(client, server));
    EXPECT_TRUE(no_event(server.channel));
    if (iwarp()) GTEST_SKIP() << "iWARP's handshake has no last message to leave out";
}

TEST_F(Modes, ResponseWithNoHandlerIsTurnedDown) {
    Side client = client_of(service.address);
    std::optional<Result<>> outcome;
    client.id.on<cm::Closed>([&outcome](const cm::Closed& closed) { outcome = closed.reason; });
    client.id.on<cm::Established>([&outcome](const cm::Established&) { outcome.emplace(); });
    client.id.connect(external(client)).value();
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request);
    ASSERT_TRUE(dispatch_until({&client.channel}, [&outcome] { return outcome.has_value(); }));
    EXPECT_EQ(outcome.value_or(Result<>()).has_value(), iwarp());
    if (iwarp()) GTEST_SKIP() << "iWARP has no ConnectResponse";
    EXPECT_TRUE(fails(close_reason(server.channel), Errc::rejected));
}

TEST_F(Modes, ManualIdConnectsWithRawEventsAndNothingIsAnsweredForIt) {
    const Bytes welcome = pattern(20, 1);
    Side client = manual_client(service.address);
    EXPECT_TRUE(fails(client.id.connect(client.queue_pair), Errc::invalid_argument, {"ExternalQueuePair"}));
    client.id.connect(external(client), {.responder_resources = 1, .initiator_depth = 1}).value();
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request, {.accept = {.private_data = welcome}});
    EXPECT_TRUE(
        carries(next_raw(client.channel, iwarp() ? raw_established : raw_connect_response).private_data, welcome));
    if (!iwarp()) {
        bring_up(client.queue_pair, client.id);
        client.id.establish().value();
    }
    next<cm::Established>(server.channel);
    EXPECT_TRUE(delivers(client, server));

    server.id.disconnect().value();
    next_raw(client.channel, raw_disconnected);
    if (!iwarp()) {
        EXPECT_TRUE(fails(server.channel.next(moment), Errc::timed_out));
        EXPECT_EQ(client.queue_pair.state().value(), QueuePairState::ready_to_send);
        client.id.disconnect().value();
    }
    EXPECT_TRUE(succeeds(close_reason(server.channel)));
}

TEST_F(Modes, ManualListenerHandsOverIdsToAcceptOrReject) {
    cm::EventChannel channel = new_channel();
    cm::Id listener = channel.create_id(PortSpace::tcp, {.manual = true}).value();
    listener.listen(address).value();
    const Bytes hello = pattern(20, 1);

    Side unwanted = manual_client(listener.local_address().value());
    unwanted.id.connect(external(unwanted)).value();
    next_raw(channel, raw_connect_request).request.reject(hello).value();
    const cm::RawEvent rejection = next_raw(unwanted.channel, raw_rejected);
    EXPECT_TRUE(iwarp() ? rejection.status == -ECONNREFUSED || rejection.status == -ECONNRESET
                        : rejection.status == 28);
    EXPECT_TRUE(carries(rejection.private_data, hello));
    EXPECT_FALSE(unwanted.channel.try_next().value());

    Side client = dial(listener.local_address().value(), {.private_data = hello});
    cm::RawEvent request = next_raw(channel, raw_connect_request);
    EXPECT_TRUE(carries(request.private_data, hello));
    Queues server(device);
    bring_up(server.queue_pair, request.request);
    request.request.accept(external(server)).value();
    next<cm::Established>(client.channel);
    next_raw(channel, raw_established);
    EXPECT_TRUE(delivers(client, server));
}

TEST_F(Modes, DatagramServiceIsLookedUpAndAnswersItsSender) {
    if (!looks_up_services()) GTEST_SKIP() << "the device has no datagrams";
    Queues server(device, for_datagrams);
    for (const Address& local : {address, ipv6_address()}) {
        SCOPED_TRACE(local.to_string());
        Service directory = listen(local, PortSpace::udp);
        Side client = client_of(directory.address, for_datagrams);
        EXPECT_EQ(client.id.private_data_limits().value(), (cm::PrivateDataLimits{180, 136, 136}));
        client.id.connect(client.queue_pair, {.private_data = pattern(180, 1)}).value();
        auto request = next<cm::ConnectRequest>(directory.channel);
        EXPECT_TRUE(same_bytes(request.private_data(), pattern(180, 1)));
        const cm::Id answered = request.accept(server.queue_pair, {.private_data = pattern(136, 2)}).value();
        EXPECT_TRUE(succeeds(next<cm::Closed>(directory.channel).reason));
        const auto found = next<cm::ServiceResolved>(client.channel);
        EXPECT_TRUE(succeeds(next<cm::Closed>(client.channel).reason));
        EXPECT_TRUE(same_bytes(found.private_data, pattern(136, 2)));
        EXPECT_EQ(found.destination.queue_pair, server.queue_pair.number());
        client.id = {};

        const AddressHandle there = client.domain.create_address_handle(found.destination).value();
        fill(client.memory.bytes().first(64), local.port() + 3U);
        server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
        client.queue_pair.post(Receive{.local = client.memory.slice(1000, 200)}).value();
        client.complete(SendTo{.local = client.memory.slice(0, 64), .to = &there});
        const Destination sender =
            server.queue_pair.sender(next_success(server.completions), server.memory.bytes()).value();
        const AddressHandle back = server.domain.create_address_handle(sender).value();
        server.complete(SendTo{.local = server.memory.slice(datagram_header_size, 64), .to = &back});
        next_success(client.completions);
        EXPECT_TRUE(same_bytes(client.memory.bytes().subspan(1000 + datagram_header_size, 64),
                               client.memory.bytes().first(64)));
    }
}

TEST_F(Modes, DatagramLookUpTellsARejectionSilenceAndAClosedPortApart) {
    if (!looks_up_services()) GTEST_SKIP() << "the device has no datagrams";
    Service directory = listen(address, PortSpace::udp);
    const auto look_up = [&](std::chrono::milliseconds timeout) {
        Side client = client_of(directory.address, for_datagrams);
        client.id.connect(client.queue_pair, {.timeout = timeout}).value();
        return client;
    };
    const auto failure_of = [&](Side client, Errc code) {
        const Result<> reason = close_reason(client.channel);
        EXPECT_TRUE(fails(reason, code, {directory.address.to_string()}));
        EXPECT_EQ(reason.error().stage(), Stage::connect);
        return reason.error();
    };

    Side unwanted = look_up(patience);
    next<cm::ConnectRequest>(directory.channel).reject(pattern(30, 1)).value();
    const Error rejection = failure_of(std::move(unwanted), Errc::rejected);
    EXPECT_EQ(rejection.reject_reason(), 2);
    EXPECT_TRUE(carries(rejection.private_data(), pattern(30, 1)));

    EXPECT_EQ(failure_of(look_up(100ms), Errc::timed_out).system_errno(), ETIMEDOUT);
    directory.id = {};
    EXPECT_EQ(failure_of(look_up(patience), Errc::connection_refused).reject_reason(), 1);
}

TEST_F(Modes, EverythingWorksWithoutWorkerThreads) {
    const Testbed bed({.worker_threads = false});
    Pair pair = bed.connect(service = bed.listen());
    EXPECT_TRUE(works(pair));
    pair.client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(pair.server.channel)));
    EXPECT_TRUE(succeeds(close_reason(pair.client.channel)));

    service.id = {};
    Side refused = bed.dial(service.address);
    EXPECT_TRUE(fails(close_reason(refused.channel), Errc::connection_refused));
}

}  // namespace
}  // namespace rdmx::test
