// Each fault of rdmx::testing::Faults, between a context that suffers it and one that does not.

#include <cerrno>
#include <vector>

#include "embedded/faulty_bed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;
using testing::always;
using testing::Command;
using testing::EventNumber;
using testing::Step;

class InjectedFaults : public ::testing::Test, public FaultyBed {
protected:
    Testbed peer{on_own_fabric()};
};

std::optional<std::uint16_t> reason_of_rejection(Side& side) {
    return close_reason(side.channel).error().reject_reason();
}

/// Which of 64 numbered datagrams arrive.
std::vector<std::uint32_t> datagrams_through(const Testbed& from, const FaultyBed& to) {
    const QueuesOptions options{.queue_pair = {.type = QueuePairType::datagram}};
    Queues sender(from.device, options);
    Queues receiver(to.device, options);
    sender.queue_pair.activate().value();
    receiver.queue_pair.activate().value();
    const Destination destination = sender.queue_pair.destination(receiver.queue_pair.endpoint().value()).value();
    const AddressHandle handle = sender.domain.create_address_handle(destination).value();
    for (std::uint32_t number = 0; number < 64; ++number) {
        receiver.queue_pair.post(Receive{.local = receiver.memory.slice()}).value();
        sender.complete(SendTo{.to = &handle, .immediate = number});
    }
    std::vector<std::uint32_t> arrived;
    std::array<Completion, 64> space;
    EXPECT_TRUE(eventually([&] {
        for (const Completion& done : receiver.completions.poll(space).value()) arrived.push_back(*done.immediate());
        return arrived.size() + to.faults.strikes() == 64;
    }));
    return arrived;
}

TEST_F(InjectedFaults, FailsTheChosenOccurrencesOfACommand) {
    faults.fail(Command::alloc_pd, ENOMEM, {.after = 1, .times = 2});
    faults.fail(Command::alloc_pd, EPERM, {.after = 1});
    std::vector<int> errors;
    for (int i = 0; i < 5; ++i) {
        const auto domain = device.create_protection_domain();
        errors.push_back(domain ? 0 : domain.error().system_errno());
    }
    EXPECT_EQ(errors, (std::vector{0, ENOMEM, ENOMEM, EPERM, 0}));
    EXPECT_EQ(faults.strikes(), 3U);
}

TEST_F(InjectedFaults, FailedConnectAndFailedPostHaveNoEffect) {
    Service service = peer.listen();
    Side client = client_of(service.address);
    faults.fail(Command::connect, ENOBUFS);
    EXPECT_EQ(client.id.connect(client.queue_pair).error().system_errno(), ENOBUFS);
    client.id.connect(client.queue_pair).value();
    Pair pair = peer.establish(std::move(client), service);
    EXPECT_TRUE(no_event(service.channel));

    faults.fail(Command::post_send, ENOMEM);
    EXPECT_TRUE(fails(pair.client.queue_pair.post(Send{}), Errc::queue_full));
    EXPECT_TRUE(works(pair));
}

TEST_F(InjectedFaults, DelaysACommandThatThenSucceedsOrFails) {
    faults.delay(Command::alloc_pd, 40ms, always);
    faults.fail(Command::alloc_pd, EIO, {.after = 1});
    const auto start = Clock::now();
    EXPECT_TRUE(succeeds(device.create_protection_domain()));
    EXPECT_FALSE(device.create_protection_domain());
    EXPECT_GE(Clock::now() - start, 80ms);
}

TEST_F(InjectedFaults, RejectsEachStepWhicheverEndHasTheRule) {
    const std::array<std::pair<const Testbed*, const Testbed*>, 3> ends{{{this, &peer}, {&peer, this}, {this, this}}};
    for (const auto& [active, passive] : ends) {
        Service service = passive->listen();
        faults.reject(Step::request, 8);
        Side refused = active->dial(service.address);
        EXPECT_TRUE(fails(close_reason(refused.channel), Errc::connection_refused));
        EXPECT_TRUE(no_event(service.channel));

        for (const Step step : {Step::reply, Step::ready}) {
            faults.reject(step);
            Side client = active->dial(service.address);
            auto request = next<cm::ConnectRequest>(service.channel);
            Side server = passive->accept(request);
            if (step == Step::ready) next<cm::Established>(client.channel);
            EXPECT_EQ(reason_of_rejection(client), 28);
            EXPECT_EQ(reason_of_rejection(server), 28);
        }
        Pair pair = passive->establish(active->dial(service.address), service);
        EXPECT_TRUE(works(pair));
    }
    EXPECT_EQ(faults.strikes(), 9U);
}

TEST_F(InjectedFaults, RejectsALookUp) {
    const QueuesOptions options{.queue_pair = {.type = QueuePairType::datagram}};
    Service service = peer.listen({}, PortSpace::udp);
    for (const Step step : {Step::lookup_request, Step::lookup_reply}) {
        faults.reject(step);
        Side client = client_of(service.address, options);
        client.id.connect(client.queue_pair).value();
        if (step == Step::lookup_reply) {
            auto request = next<cm::ConnectRequest>(service.channel);
            static_cast<void>(peer.accept(request, {.server = options}));
        }
        EXPECT_EQ(reason_of_rejection(client), 2);
    }
}

TEST_F(InjectedFaults, DroppedRequestEndsAtTheDevicesOwnTimeout) {
    FaultyBed hasty({.handshake_timeout = 30ms});
    Service service = peer.listen();
    hasty.faults.drop(Step::request);
    Side client = hasty.dial(service.address, {.timeout = 10min});
    EXPECT_EQ(close_reason(client.channel).error().system_errno(), ETIMEDOUT);
    EXPECT_TRUE(no_event(service.channel));
}

TEST_F(InjectedFaults, DroppedReadyLeavesOnlyTheAcceptingEndWaiting) {
    Service service = peer.listen();
    faults.drop(Step::ready);
    Side client = dial(service.address);
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = peer.accept(request);
    next<cm::Established>(client.channel);
    EXPECT_TRUE(delivers(client, server));
    EXPECT_TRUE(no_event(server.channel));
    server.id.notify_established().value();
    next<cm::Established>(server.channel);
}

TEST_F(InjectedFaults, DroppedDisconnectEndsAtTheDeadline) {
    for (const Step step : {Step::disconnect_request, Step::disconnect_reply}) {
        Pair pair = connect_across(*this, peer);
        faults.drop(step);
        pair.client.id.disconnect(step == Step::disconnect_request ? moment : 500ms).value();
        if (step == Step::disconnect_reply) {
            EXPECT_TRUE(succeeds(close_reason(pair.server.channel)));
        }
        EXPECT_TRUE(fails(close_reason(pair.client.channel), Errc::timed_out));
    }
}

TEST_F(InjectedFaults, PostponedStepsArriveLate) {
    for (const Step step : {Step::request, Step::reply, Step::ready}) faults.postpone(step, 30ms);
    const auto start = Clock::now();
    Pair pair = connect_across(*this, peer);
    EXPECT_GE(Clock::now() - start, 90ms);
    EXPECT_TRUE(works(pair));
}

TEST_F(InjectedFaults, ReplacedResolutionFailsAndCanBeTriedAgain) {
    faults.replace(EventNumber::addr_resolved, EventNumber::addr_error, -ETIMEDOUT);
    faults.replace(EventNumber::route_resolved, EventNumber::route_error, -ENETUNREACH);
    Side side = unresolved();
    side.id.resolve_address(address.with_port(7471)).value();
    EXPECT_EQ(next<cm::AddressError>(side.channel).error.system_errno(), ETIMEDOUT);
    side.id.resolve_address(address.with_port(7471)).value();
    next<cm::AddressResolved>(side.channel);
    side.id.resolve_route().value();
    EXPECT_EQ(next<cm::RouteError>(side.channel).error.system_errno(), ENETUNREACH);
    side.id.resolve_route().value();
    next<cm::RouteResolved>(side.channel);
}

TEST_F(InjectedFaults, DeliversEveryConnectionEventToTheNamedIdAlone) {
    Side manual = unresolved(PortSpace::tcp, {.manual = true});
    Side other = unresolved(PortSpace::tcp, {.manual = true});
    for (std::uint32_t number = 0; number < 20; ++number) {
        if (needs_more_than_an_id(EventNumber{number})) continue;
        faults.deliver(manual.id, EventNumber{number}, -7);
        const auto event = next<cm::RawEvent>(manual.channel);
        EXPECT_EQ(event.number, number);
        EXPECT_EQ(event.status, -7);
    }
    EXPECT_TRUE(no_event(other.channel));
}

TEST_F(InjectedFaults, DeliveredRequestComesFromAPeerThatNeverAnswers) {
    Service service = listen(Address::any(AddressFamily::ipv4));
    faults.deliver(service.id, EventNumber::connect_request);
    auto request = next<cm::ConnectRequest>(service.channel);
    Side server = accept(request, {.accept = {.timeout = moment}});
    EXPECT_TRUE(fails(close_reason(server.channel), Errc::timed_out));
}

TEST_F(InjectedFaults, MulticastEventsConcernTheIdsGroup) {
    Side side = unresolved(PortSpace::udp);
    side.id.bind(address).value();
    EXPECT_THROW(faults.deliver(side.id, EventNumber::multicast_error), Exception);
    const Address group = Address::parse("239.1.2.3").value();
    faults.replace(EventNumber::multicast_join, EventNumber::multicast_error, -ETIMEDOUT);
    side.id.join(group).value();
    EXPECT_EQ(next<cm::MulticastError>(side.channel).error.system_errno(), ETIMEDOUT);
    side.id.join(group).value();
    next<cm::MulticastJoined>(side.channel);
    faults.deliver(side.id, EventNumber::multicast_error, -ENETRESET);
    EXPECT_EQ(next<cm::MulticastError>(side.channel).error.system_errno(), ENETRESET);
}

TEST_F(InjectedFaults, DeliversEveryAsynchronousEvent) {
    Queues queues(device);
    const auto shared = queues.domain.create_shared_receive_queue().value();
    AsyncEventChannel events = device.create_async_event_channel().value();
    for (std::uint32_t number = 0; AsyncEventKind{number} <= AsyncEventKind::gid_changed; ++number) {
        faults.deliver(AsyncEventKind{number});
        const AsyncEvent event = events.next(patience).value();
        EXPECT_EQ(event.kind, AsyncEventKind{number});
        if (event.kind == AsyncEventKind::port_error) {
            EXPECT_EQ(event.port, 1);
        }
    }
    EXPECT_FALSE(events.try_next().value());
}

TEST_F(InjectedFaults, FatalEventFlushesOneQueuePairAndEndsItsConnection) {
    Pair struck = connect_across(*this, peer);
    Pair spared = connect_across(*this, peer);
    struck.client.queue_pair.post(Receive{}).value();
    faults.deliver(struck.client.queue_pair, AsyncEventKind::queue_pair_fatal);
    EXPECT_EQ(next_completion(struck.client.completions).status(), CompletionStatus::flushed);
    std::optional<Result<>> reason;
    struck.client.id.on<cm::Closed>([&](const cm::Closed& closed) { reason = closed.reason; });
    ASSERT_TRUE(dispatch_until({&struck.client.channel, &struck.server.channel}, [&] { return reason.has_value(); }));
    EXPECT_TRUE(fails(*reason, Errc::connection_lost, {"queue_pair_fatal"}));
    EXPECT_TRUE(works(spared));
}

TEST_F(InjectedFaults, LosesTheChosenDatagrams) {
    faults.lose_datagrams({.after = 2, .times = 60});
    EXPECT_EQ(datagrams_through(peer, *this), (std::vector<std::uint32_t>{0, 1, 62, 63}));
}

TEST_F(InjectedFaults, SeedDecidesWhichDatagramsAreLostInBothForms) {
    const auto survivors = [this](std::uint64_t seed) {
        FaultyBed lossy({.seed = seed});
        lossy.faults.lose_datagrams(always, 0.25);
        return datagrams_through(peer, lossy);
    };
    const auto first = survivors(7);
    EXPECT_GT(first.size(), 36U);
    EXPECT_LT(first.size(), 60U);
    EXPECT_EQ(survivors(7), first);
    EXPECT_NE(survivors(8), first);
    EXPECT_EQ(datagrams_through(peer, FaultyBed({.rules = "lose_datagrams chance=0.25; seed 7"})), first);
}

TEST_F(InjectedFaults, SilenceUsesUpTheRetriesOfBothEndsAndHidesAListener) {
    Service service = listen();
    Side client = peer.unresolved();
    client.id.set_ack_timeout(1ms).value();
    client.resolve(service.address);
    client.id.connect(client.queue_pair).value();
    Pair pair = establish(std::move(client), service);
    pair.server.queue_pair.modify({.state = QueuePairState::drained}).value();
    pair.server.queue_pair.modify({.ack_timeout = 1ms}).value();
    pair.server.queue_pair.modify({.state = QueuePairState::ready_to_send}).value();
    faults.silence();
    for (const auto& [from, to] : {std::pair(&pair.server, &pair.client), std::pair(&pair.client, &pair.server)}) {
        from->queue_pair.post(Write{.local = from->scratch.slice(), .remote = to->memory.remote()}).value();
    }
    EXPECT_EQ(next_completion(pair.client.completions).status(), CompletionStatus::retries_exceeded);
    EXPECT_EQ(next_completion(pair.server.completions).status(), CompletionStatus::retries_exceeded);
    Side late = peer.dial(service.address, {.timeout = moment});
    EXPECT_TRUE(fails(close_reason(late.channel), Errc::timed_out));
    EXPECT_TRUE(no_event(service.channel));
}

TEST_F(InjectedFaults, ConnectionOutlivesAShortSilenceAndRepeatsNothing) {
    Pair pair = connect_across(*this, peer);
    const auto add_one = [](Side& from, Side& to) {
        from.queue_pair.post(FetchAdd{.local = from.scratch.slice(0, 8), .remote = to.memory.remote(), .add = 1})
            .value();
    };
    for (int i = 0; i < 2; ++i) {
        add_one(pair.client, pair.server);
        add_one(pair.server, pair.client);
        faults.silence();
    }
    faults.resume();
    for (Side* side : {&pair.client, &pair.server, &pair.client, &pair.server}) next_success(side->completions);
    EXPECT_EQ(pair.client.memory.bytes()[0], std::byte{2});
    EXPECT_EQ(pair.server.memory.bytes()[0], std::byte{2});
}

TEST_F(InjectedFaults, RemovedDeviceEndsBothEndsAndReturnsAsANewOne) {
    Pair pair = connect_across(*this, peer);
    faults.remove_device();
    next<cm::DeviceRemoved>(pair.client.channel);
    EXPECT_TRUE(fails(close_reason(pair.client.channel), Errc::device_removed));
    EXPECT_TRUE(succeeds(close_reason(pair.server.channel)));
    EXPECT_TRUE(fails(pair.client.queue_pair.post(Send{}), Errc::device_removed));
    EXPECT_TRUE(context.devices().value().empty());

    faults.restore_device();
    EXPECT_TRUE(fails(device.create_protection_domain(), Errc::device_removed));
    Pair again = connect_across(*this, peer);
    EXPECT_TRUE(works(again));
}

TEST_F(InjectedFaults, LimitsAreReportedAndEnforced) {
    const FaultyBed small(
        {.limits = {.max_regions = 2, .max_queue_pairs = 2, .max_slices = 3, .max_inline_bytes = 16}});
    EXPECT_EQ(small.device.limits().max_queue_pairs, 2U);
    EXPECT_EQ(small.device.limits().max_slices, 3U);
    Queues queues(small.device);
    EXPECT_FALSE(queues.domain.allocate(64));
    EXPECT_FALSE(queues.domain.create_queue_pair(queues.completions, {.capacity = {.inline_bytes = 17}}));
    const auto second = queues.domain.create_queue_pair(queues.completions, {.capacity = {.inline_bytes = 16}});
    EXPECT_TRUE(succeeds(second));
    EXPECT_TRUE(fails(queues.domain.create_queue_pair(queues.completions), Errc::out_of_resources));
}

TEST_F(InjectedFaults, MisuseThrows) {
    const Side foreign = peer.client_of(address.with_port(7471));
    EXPECT_THROW(faults.fail(Command::connect, 0), Exception);
    EXPECT_THROW(faults.fail(Command::unknown, EIO), Exception);
    EXPECT_THROW(faults.delay(Command::connect, -1ms), Exception);
    EXPECT_THROW(faults.lose_datagrams(always, 1.5), Exception);
    EXPECT_THROW(faults.reject(Step::disconnect_request), Exception);
    EXPECT_THROW(faults.deliver(foreign.id, EventNumber::disconnected), Exception);
    EXPECT_THROW(faults.deliver(foreign.queue_pair, AsyncEventKind::queue_pair_fatal), Exception);
    EXPECT_THROW(faults.deliver(unresolved().id, EventNumber::connect_request), Exception);
    EXPECT_THROW(testing::Faults({.context = {.backend = Backend::kernel}}), Exception);
    EXPECT_THROW(testing::Faults({.limits = {.max_inline_bytes = 1U << 20U}}), Exception);
}

}  // namespace
}  // namespace rdmx::test
