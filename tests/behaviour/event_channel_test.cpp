// How events are delivered: handlers, pulling, readiness, waits, migration and threads.

#include <atomic>
#include <list>
#include <memory>
#include <stdexcept>
#include <thread>

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

class Events : public DeviceTest {
public:
    /// An id on `channel` whose AddressResolved is on its way.
    [[nodiscard]] cm::Id resolving_id() const {
        cm::Id id = channel.create_id().value();
        id.resolve_address(address.with_port(7471)).value();
        return id;
    }

    cm::EventChannel channel = new_channel();
};

TEST_F(Events, HandlersAloneCarryManyConnectionsOnOneChannel) {
    constexpr std::size_t count = 12;
    struct End {
        Queues queues;
        cm::Id id;
    };
    std::list<End> ends;
    std::size_t closed = 0;
    const auto remove_when_closed = [&](std::list<End>::iterator end) {
        end->id.on<cm::Closed>([&ends, &closed, end](const cm::Closed& event) {
            EXPECT_TRUE(succeeds(event.reason));
            ++closed;
            ends.erase(end);
        });
    };

    cm::Id listener = channel.create_id().value();
    listener.on<cm::ConnectRequest>([&](cm::ConnectRequest request) {
        const auto end = ends.insert(ends.end(), {Queues(request.device().value(), {.memory_size = 64}), {}});
        end->id = request.accept(end->queues.queue_pair, {.private_data = request.private_data()}).value();
        remove_when_closed(end);
    });
    listener.listen(address).value();
    for (std::size_t i = 0; i < count; ++i) {
        const auto end = ends.insert(ends.end(), {Queues(device, {.memory_size = 64}), channel.create_id().value()});
        end->id.on<cm::AddressResolved>([end](cm::AddressResolved) { end->id.resolve_route().value(); });
        end->id.on<cm::RouteResolved>(
            [end, i](cm::RouteResolved) { end->id.connect(end->queues.queue_pair, {pattern(8, i)}).value(); });
        end->id.on<cm::Established>([end, i](const cm::Established& event) {
            EXPECT_TRUE(carries(event.private_data, pattern(8, i)));
            end->id.disconnect().value();
        });
        remove_when_closed(end);
        end->id.resolve_address(listener.local_address().value()).value();
    }
    EXPECT_TRUE(dispatch_until({&channel}, [&] { return ends.empty(); }));
    EXPECT_EQ(closed, 2 * count);
}

TEST_F(Events, HandlerRunsOnlyInsideTheChannelAndMayBeMoveOnly) {
    cm::Id handled = channel.create_id().value();
    int seen = 0;
    handled.on<cm::AddressResolved>([&seen](cm::AddressResolved) { seen = -1; });
    handled.on<cm::AddressResolved>([&seen, own = std::make_unique<int>(7)](cm::AddressResolved) { seen = *own; });
    handled.resolve_address(address.with_port(7471)).value();
    ASSERT_TRUE(becomes_readable(channel.fd()));
    EXPECT_EQ(seen, 0);

    cm::Id pulled = resolving_id();
    pulled.set_user_data(99);
    const cm::Event event = channel.next(patience).value();
    EXPECT_EQ(seen, 7);
    EXPECT_EQ(event.key(), pulled.key());
    EXPECT_NE(event.key(), handled.key());
    EXPECT_EQ(event.user_data(), 99U);
    EXPECT_EQ(event.get_if<cm::Closed>(), nullptr);
}

TEST_F(Events, DescriptorIsReadableExactlyWhileSomethingIsUndelivered) {
    auto [client, server] = connect();
    EXPECT_FALSE(readable_now(server.channel.fd()));
    client.id.disconnect().value();
    ASSERT_TRUE(becomes_readable(server.channel.fd()));
    next<cm::Disconnected>(server.channel);
    // Closed is the library's own, so nothing in the kernel is holding the descriptor ready.
    EXPECT_TRUE(readable_now(server.channel.fd()));
    next<cm::Closed>(server.channel);
    server.id = {};
    EXPECT_EQ(server.channel.dispatch().value(), 0U);
    EXPECT_FALSE(readable_now(server.channel.fd()));
}

TEST_F(Events, DeadlineOfAnIdWakesAnOuterLoop) {
    const Service silent = listen();
    Side client = dial(silent.address, {.timeout = 50ms});
    Result<> reason;
    client.id.on<cm::Closed>([&reason](const cm::Closed& closed) { reason = closed.reason; });
    EXPECT_TRUE(dispatch_until({&client.channel}, [&reason] { return !reason; }));
    EXPECT_TRUE(fails(reason, Errc::timed_out));
}

TEST_F(Events, IdDestroyedInItsOwnHandlerGetsNothingMore) {
    Pair pair = connect();
    cm::Id& id = pair.server.id;
    const auto capture = std::make_shared<int>(0);
    id.on<cm::Disconnected>([&id, capture](cm::Disconnected) {
        id = {};
        ++*capture;
    });
    id.on<cm::Closed>([](const cm::Closed&) { ADD_FAILURE() << "an event reached a destroyed id"; });
    pair.client.id.disconnect().value();
    EXPECT_TRUE(dispatch_until({&pair.server.channel}, [&id] { return !id; }));
    EXPECT_EQ(*capture, 1);
    EXPECT_EQ(capture.use_count(), 1);
    EXPECT_TRUE(succeeds(close_reason(pair.client.channel)));
    EXPECT_FALSE(pair.server.channel.try_next().value());
}

TEST_F(Events, HeldEventOutlivesItsIdAndItsChannel) {
    Service service = listen();
    const Bytes hello = pattern(40, 1);
    Side client = dial(service.address, {.private_data = hello});
    cm::Event held = next_event(service.channel, cm::EventKind::connect_request);
    EXPECT_EQ(held.key(), service.id.key());
    service = {};

    cm::ConnectRequest& request = *held.get_if<cm::ConnectRequest>();
    EXPECT_TRUE(carries(request.private_data(), hello));
    Side server = accept(request, {.accept = {.private_data = hello}});
    const cm::Event established = next_event(client.channel, cm::EventKind::established);
    EXPECT_TRUE(delivers(client, server));
    client = {};
    EXPECT_TRUE(carries(established.get_if<cm::Established>()->private_data, hello));
}

TEST_F(Events, HandlerMayDestroyItsChannel) {
    cm::Id id = resolving_id();
    id.on<cm::AddressResolved>([this](cm::AddressResolved) { channel = {}; });
    EXPECT_TRUE(succeeds(channel.run(patience)));
    EXPECT_EQ(id.peer_address().value(), address.with_port(7471));
}

TEST_F(Events, ExceptionLeavesTheRemainingEventsQueued) {
    auto [client, server] = connect();
    server.id.on<cm::Disconnected>([](cm::Disconnected) { throw std::domain_error("from a handler"); });
    client.id.disconnect().value();
    EXPECT_THROW(static_cast<void>(server.channel.run(patience)), std::domain_error);
    EXPECT_TRUE(readable_now(server.channel.fd()));
    EXPECT_TRUE(succeeds(next<cm::Closed>(server.channel).reason));
}

TEST_F(Events, WaitsEndAtADeadlineAStopOrACancellationAndLoseNothing) {
    const auto start = Clock::now();
    EXPECT_TRUE(fails(channel.next(moment), Errc::timed_out));
    EXPECT_TRUE(fails(channel.run(moment), Errc::timed_out));
    EXPECT_GE(Clock::now() - start, 2 * moment);

    std::stop_source stop_next;
    while_asleep([&] { EXPECT_TRUE(fails(channel.next({patience, stop_next.get_token()}), Errc::cancelled)); },
                 [&] { stop_next.request_stop(); });
    std::stop_source stop_run;
    while_asleep([&] { EXPECT_TRUE(succeeds(channel.run({patience, stop_run.get_token()}))); },
                 [&] { stop_run.request_stop(); });

    const std::size_t before = open_descriptors();
    const std::stop_source never;
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(channel.next({patience, never.get_token()})); }));
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(channel.run(patience)); }));
    EXPECT_LE(open_descriptors(), before);

    const cm::Id id = resolving_id();
    ASSERT_TRUE(becomes_readable(channel.fd()));
    EXPECT_EQ(channel.next({0s, stop_next.get_token()}).value().key(), id.key());
}

TEST_F(Events, MigrationTakesHandlersAndUndeliveredEventsAlong) {
    auto [client, server] = connect();
    bool closed = false;
    server.id.on<cm::Closed>([&closed](const cm::Closed&) { closed = true; });
    client.id.disconnect().value();
    next<cm::Disconnected>(server.channel);
    server.id.migrate(channel).value();
    EXPECT_FALSE(readable_now(server.channel.fd()));
    EXPECT_TRUE(dispatch_until({&channel}, [&closed] { return closed; }));
}

TEST_F(Events, MigrationWakesAWaiterForAnEventThatWasStillUnread) {
    Pair pair = connect();
    pair.client.id.disconnect().value();
    ASSERT_TRUE(becomes_readable(pair.server.channel.fd()));
    while_asleep([&] { next<cm::Disconnected>(channel); }, [&] { pair.server.id.migrate(channel).value(); });
    EXPECT_TRUE(no_event(pair.server.channel));
}

TEST_F(Events, IdMigratesFromADestroyedChannelButNotToAnotherContext) {
    Pair pair = connect();
    cm::EventChannel foreign = Testbed().new_channel();
    EXPECT_TRUE(fails(pair.server.id.migrate(foreign), Errc::invalid_argument, {"Context"}));
    EXPECT_TRUE(succeeds(pair.server.id.migrate(pair.server.channel)));
    pair.server.channel = {};
    pair.server.id.migrate(channel).value();
    EXPECT_TRUE(works(pair));
    pair.client.id.disconnect().value();
    EXPECT_TRUE(succeeds(close_reason(channel)));
}

TEST_F(Events, ListenerMigratesWithItsUnreadRequests) {
    Service service = listen();
    Side early = dial(service.address);
    ASSERT_TRUE(becomes_readable(service.channel.fd()));
    service.id.migrate(channel).value();
    EXPECT_TRUE(no_event(service.channel));
    service.channel = std::move(channel);

    Queues queues(device);
    const cm::Id accepted = next<cm::ConnectRequest>(service.channel).accept(queues.queue_pair).value();
    next<cm::Established>(early.channel);
    EXPECT_EQ(next_event(service.channel, cm::EventKind::established).key(), accepted.key());
    EXPECT_TRUE(delivers(early, queues));
    Pair later = connect(service);
    EXPECT_TRUE(works(later));
}

TEST_F(Events, IdsAreUsedFromManyThreadsWhileOneRunsTheChannel) {
    std::list<std::pair<Queues, cm::Id>> accepted;
    cm::Id listener = channel.create_id().value();
    listener.on<cm::ConnectRequest>([&](cm::ConnectRequest request) {
        auto& [queues, id] = accepted.emplace_back(Queues(device, {.memory_size = 64}), cm::Id());
        id = request.accept(queues.queue_pair).value();
    });
    listener.listen(address).value();
    const Address target = listener.local_address().value();
    const std::jthread runner([this](const std::stop_token& stop) { EXPECT_TRUE(succeeds(channel.run(stop))); });

    const auto live_once = [&] {
        const auto steps = std::make_shared<std::atomic<int>>(0);
        const auto count = [steps](const auto&) { ++*steps; };
        const auto reaches = [&steps](int step) { return eventually([&] { return *steps == step; }); };
        Queues queues(device, {.memory_size = 64});
        cm::Id id = channel.create_id().value();
        id.on<cm::AddressResolved>(count);
        id.on<cm::RouteResolved>(count);
        id.on<cm::Established>(count);
        id.on<cm::Closed>(count);
        EXPECT_TRUE(id.resolve_address(target) && reaches(1) && id.resolve_route() && reaches(2) &&
                    id.connect(queues.queue_pair) && reaches(3) && id.disconnect() && reaches(4))
            << "after step " << *steps;
        static_cast<void>(resolving_id());
    };
    const std::array users{std::jthread(live_once), std::jthread(live_once), std::jthread(live_once),
                           std::jthread(live_once)};
}

}  // namespace
}  // namespace rdmx::test
