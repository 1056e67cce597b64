// The verbs layer on devices that no test machine has, and the mock's side of the data path.

#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

MockOptions small_device() {
    MockOptions options = mock_on(Transport::roce);
    DeviceLimits& limits = options.devices[0].limits;
    limits.max_queue_depth = 100;
    limits.max_slices = 3;
    limits.max_completion_queue_capacity = 300;
    limits.max_region_size = 8192;
    limits.max_initiator_depth = 4;
    limits.max_responder_resources = 8;
    options.devices[0].max_inline_bytes = 101;
    return options;
}

TEST(Capacity, ARefusalNamesTheFieldTheRequestAndTheLimit) {
    MockedId rig(small_device());
    rig.resolve();
    const MockUsage before = rig.mock.usage();
    const auto over = [](const auto& result, std::string_view request, std::string_view limit) {
        EXPECT_TRUE(fails(result, Errc::limit_exceeded, {request, limit}));
    };
    const auto create = [&](const QueuePairCapacity& capacity) {
        return rig.domain.create_queue_pair(rig.completions, {.capacity = capacity});
    };
    over(create({.inline_bytes = 220}), "inline_bytes is 220", "at most 101");
    over(create({.inline_bytes = 102}), "inline_bytes is 102", "at most 101");
    over(create({.inline_bytes = UINT32_MAX}), "inline_bytes is 4294967295", "at most 101");
    over(create({.send_depth = 101}), "send_depth is 101", "at most 100");
    over(create({.receive_depth = 101}), "receive_depth is 101", "at most 100");
    over(create({.send_slices = 4}), "send_slices is 4", "at most 3");
    over(create({.receive_slices = 4}), "receive_slices is 4", "at most 3");
    over(rig.device.create_completion_queue({.capacity = 301}), "capacity is 301", "at most 300");
    over(rig.device.create_completion_queue({.vector = 2}), "vector is 2", "at most 1");
    over(rig.domain.allocate(8193), "8193", "at most 8192");
    over(rig.id.connect(rig.queue_pair, {.initiator_depth = 5}), "initiator_depth is 5", "at most 4");
    over(rig.id.connect(rig.queue_pair, {.responder_resources = 9}), "responder_resources is 9", "at most 8");
    over(rig.id.connect(rig.queue_pair, {.retry_count = 8}), "retry_count is 8", "at most 7");
    over(rig.queue_pair.modify({.initiator_depth = 5}), "initiator_depth is 5", "at most 4");
    EXPECT_EQ(rig.mock.usage(), before);

    EXPECT_EQ(create({100, 100, 3, 3, 101})->capacity().inline_bytes, 101U);
    rig.id.connect(rig.queue_pair).value();
    EXPECT_EQ(rig.take<cm::Established>().depths, (cm::ReadDepths{8, 4}));
}

TEST(Capacity, AFailureAtAnyStepOfMakingAQueuePairLeaksNothing) {
    MockedId rig;
    const MockUsage before = rig.mock.usage();
    for (const Command command : {Command::create_qp, Command::modify_qp}) {
        rig.mock.fail(command, ENOMEM);
        EXPECT_TRUE(fails(rig.domain.create_queue_pair(rig.completions), Errc::out_of_resources));
        EXPECT_EQ(rig.mock.usage(), before);
    }
    rig.mock.edit_reply(Command::create_qp, [](Bytes& reply) { reply.resize(48); });
    EXPECT_FALSE(rig.domain.create_queue_pair(rig.completions)) << "the reply lacks the send ring";
    EXPECT_EQ(rig.mock.usage(), before);
}

TEST(GidChoice, ASparseTableGivesTheRoutableVersionTwoEntry) {
    const auto entry = [](std::uint32_t index, std::string_view gid, GidType type) {
        return GidEntry{.gid = Gid::parse(gid).value(), .index = index, .type = type};
    };
    MockOptions options = mock_on(Transport::roce);
    options.devices[0].ports[0].gids = {
        entry(0, "fe80::1", GidType::roce_v1),           entry(1, "fe80::1", GidType::roce_v2),
        entry(4, "2001:db8::1", GidType::roce_v1),       entry(5, "2001:db8::1", GidType::roce_v2),
        entry(10, "::ffff:192.0.2.1", GidType::roce_v1), entry(13, "::ffff:192.0.2.1", GidType::roce_v2)};
    MockedId rig(options);
    EXPECT_EQ(rig.device.gids().value(), options.devices[0].ports[0].gids);
    EXPECT_EQ(rig.queue_pair.endpoint()->gid.to_string(), "::ffff:192.0.2.1");

    const auto index_for = [&](std::optional<Gid> own, std::string_view peer) {
        QueuePair queue_pair = rig.domain.create_queue_pair(rig.completions).value();
        queue_pair.endpoint(own).value();
        queue_pair.connect({.gid = Gid::parse(peer).value(), .queue_pair = 9}).value();
        return queue_pair.attributes()->route.value_or(Route{}).global.value_or(GlobalRoute{}).source_gid_index;
    };
    EXPECT_EQ(index_for(std::nullopt, "::ffff:192.0.2.2"), 13);
    EXPECT_EQ(index_for(Gid::parse("2001:db8::1").value(), "2001:db8::2"), 5);
    EXPECT_EQ(index_for(Gid::parse("fe80::1").value(), "fe80::2"), 1);
    EXPECT_TRUE(fails(rig.queue_pair.endpoint(Gid::parse("2001:db8::9").value()), Errc::address_unavailable,
                      {"2001:db8::9", "::ffff:192.0.2.1"}));
}

TEST(DeviceChoice, AnIdFindsItsDeviceAmongEqualOrZeroGuids) {
    for (const Transport transport : {Transport::roce, Transport::infiniband, Transport::iwarp}) {
        for (const bool indexes : {true, false}) {
            // With neither an index nor a GUID, only RoCE's GID tables tell which device has an address.
            if (!indexes && transport != Transport::roce) continue;
            for (const std::uint64_t guid : {0U, 7U}) {
                const Mock mock({.devices = {{.name = "first", .transport = transport, .guid = guid},
                                             {.name = "second",
                                              .transport = transport,
                                              .guid = guid,
                                              .ports = {{.addresses = {}}, {.addresses = {"198.51.100.1"}}}}},
                                 .device_indexes = indexes});
                const cm::EventChannel channel = cm::EventChannel::create(mock.context()).value();
                const auto place_of = [&](std::string_view address) {
                    cm::Id id = channel.create_id().value();
                    id.bind(address_of(address)).value();
                    return id.device()->info().name + ':' + std::to_string(id.device_port().value());
                };
                EXPECT_EQ(place_of("198.51.100.1"), "second:2") << guid << ' ' << indexes;
                EXPECT_EQ(place_of("192.0.2.1"), "first:1") << guid << ' ' << indexes;
                EXPECT_TRUE(fails(channel.create_id()->device(), Errc::invalid_state, {"no device yet"}));
            }
        }
    }
}

TEST(DeviceChoice, TheDefaultIsTheFirstWithAnActivePort) {
    const Mock mock({.devices = {{.name = "down", .ports = {{.state = PortState::down}}}, {.name = "up"}}});
    EXPECT_EQ(mock.context().backend(), Backend::mock);
    EXPECT_EQ(mock.context().open_device()->info().name, "up");
    EXPECT_TRUE(fails(mock.context().open_device("other"), Errc::no_device, {"down", "up"}));
}

TEST(Transition, ARefusalNamesTheAttributeThatIsMissingOrOutOfPlace) {
    MockedId rig;
    using Field = std::pair<std::string_view, void (*)(QueuePairAttributes&)>;
    const auto needs_each = [&](const QueuePairAttributes& whole, std::initializer_list<Field> fields) {
        for (const auto& [name, remove] : fields) {
            QueuePairAttributes lacking = whole;
            remove(lacking);
            const Result<> refused = rig.queue_pair.modify(lacking);
            EXPECT_TRUE(refused.error().message().ends_with("also needs " + std::string(name)))
                << refused.error().message();
        }
        QueuePairAttributes surplus = whole;
        surplus.qkey = 1;
        const Result<> refused = rig.queue_pair.modify(surplus);
        EXPECT_TRUE(refused.error().message().ends_with("does not take qkey")) << refused.error().message();
        EXPECT_TRUE(succeeds(rig.queue_pair.modify(whole)));
    };
    EXPECT_NE(rig.queue_pair.modify({.state = QueuePairState::ready_to_send})
                  .error()
                  .message()
                  .find("cannot go from init to ready_to_send"),
              std::string_view::npos);
    rig.queue_pair.modify({.state = QueuePairState::reset}).value();
    needs_each({.state = QueuePairState::init, .access = Access::local, .port = 1, .pkey_index = 0},
               {{"access", [](auto& set) { set.access.reset(); }},
                {"port", [](auto& set) { set.port.reset(); }},
                {"pkey_index", [](auto& set) { set.pkey_index.reset(); }}});
    needs_each({.state = QueuePairState::ready_to_receive,
                .route = Route{.global = GlobalRoute{}},
                .path_mtu = Mtu::bytes_1024,
                .remote_queue_pair = 9,
                .receive_psn = 0,
                .responder_resources = 1,
                .receiver_not_ready_delay = 1ms},
               {{"route", [](auto& set) { set.route.reset(); }},
                {"path_mtu", [](auto& set) { set.path_mtu.reset(); }},
                {"remote_queue_pair", [](auto& set) { set.remote_queue_pair.reset(); }},
                {"receive_psn", [](auto& set) { set.receive_psn.reset(); }},
                {"responder_resources", [](auto& set) { set.responder_resources.reset(); }},
                {"receiver_not_ready_delay", [](auto& set) { set.receiver_not_ready_delay.reset(); }}});
    needs_each({.state = QueuePairState::ready_to_send,
                .send_psn = 0,
                .initiator_depth = 1,
                .ack_timeout = 1ms,
                .retry_count = 7,
                .receiver_not_ready_retry_count = 7},
               {{"send_psn", [](auto& set) { set.send_psn.reset(); }},
                {"initiator_depth", [](auto& set) { set.initiator_depth.reset(); }},
                {"ack_timeout", [](auto& set) { set.ack_timeout.reset(); }},
                {"retry_count", [](auto& set) { set.retry_count.reset(); }},
                {"receiver_not_ready_retry_count", [](auto& set) { set.receiver_not_ready_retry_count.reset(); }}});
}

class MockQueues : public ::testing::Test {
protected:
    MockQueues() { rig.connect(); }

    MockedId rig;
    MemoryRegion region = rig.domain.allocate(64).value();
    RemoteBuffer remote{.address = 0x1000, .key = 0x77, .size = 64};
};

TEST_F(MockQueues, ShowWhatWasPostedAndCompleteItUnlessUnsignalled) {
    fill(region.bytes(), 1);
    std::array<WorkRequest, 3> batch{
        Send{.local = region.slice(0, 8), .id = 1, .signalled = false, .inline_data = true},
        Write{.local = region.slice(), .remote = remote, .id = 2, .immediate = 0x01020304},
        CompareSwap{.local = region.slice(0, 8), .remote = remote, .expected = 5, .desired = 6, .id = 3}};
    rig.queue_pair.post(batch).value();
    const auto sent = rig.mock.sent(rig.queue_pair);
    ASSERT_EQ(sent.size(), 3U);
    EXPECT_TRUE(same_bytes(sent[0].data, region.bytes().first(8)));
    EXPECT_TRUE(same_bytes(sent[1].data, region.bytes()));
    EXPECT_EQ(sent[1].remote, remote);
    EXPECT_EQ(sent[1].immediate, 0x01020304U);
    EXPECT_EQ(std::pair(sent[2].compare_or_add, sent[2].swap), std::pair(std::uint64_t{5}, std::uint64_t{6}));
    EXPECT_EQ(next_success(rig.completions).kind(), CompletionKind::write);
    EXPECT_EQ(next_success(rig.completions).id(), 3U);
    EXPECT_EQ(rig.mock.commands(Command::post_send).size(), 1U);
}

TEST_F(MockQueues, AFailedRequestFlushesTheRest) {
    rig.mock.withhold(Command::post_send, always);
    rig.queue_pair.post(Receive{.local = region.slice(), .id = 9}).value();
    for (const std::uint64_t id : {1U, 2U, 3U})
        rig.queue_pair.post(Read{.local = region.slice(), .remote = remote, .id = id}).value();
    EXPECT_TRUE(no_completion(rig.completions));
    rig.mock.complete_send(rig.queue_pair, {.data = pattern(64, 2)});
    EXPECT_EQ(next_success(rig.completions).size(), 64U);
    EXPECT_TRUE(holds_pattern(region.bytes(), 2));
    rig.mock.complete_send(rig.queue_pair, {.status = CompletionStatus::retries_exceeded});
    EXPECT_EQ(next_completion(rig.completions).status(), CompletionStatus::retries_exceeded);
    EXPECT_TRUE(fails(next_completion(rig.completions).result(), Errc::flushed));
    EXPECT_EQ(next_completion(rig.completions).id(), 9U);
    EXPECT_THROW(rig.mock.complete_send(rig.queue_pair), Exception);
}

TEST_F(MockQueues, AMessageFillsTheOldestReceiveAndMustFit) {
    rig.queue_pair.post(Receive{.local = region.slice(0, 8), .id = 1}).value();
    rig.queue_pair.post(Receive{.local = region.slice(8, 8), .id = 2}).value();
    EXPECT_EQ(rig.mock.receives(rig.queue_pair).at(1).local.at(0).bytes().data(), &region.bytes()[8]);
    rig.mock.complete_receive(rig.queue_pair, {.data = pattern(5, 1), .immediate = 7});
    const Completion received = next_success(rig.completions);
    EXPECT_EQ(received.immediate(), 7U);
    EXPECT_TRUE(holds_pattern(region.bytes().first(received.size()), 1));
    rig.mock.complete_receive(rig.queue_pair, {.data = pattern(9, 1)});
    EXPECT_EQ(next_completion(rig.completions).status(), CompletionStatus::local_length_error);
    EXPECT_TRUE(all_zero(region.bytes().subspan(16)));
}

TEST_F(MockQueues, MemoryThatIsNoLongerRegisteredIsNotTouched) {
    const Slice stale = region.slice();
    region = {};
    rig.queue_pair.post(Send{.local = stale}).value();
    EXPECT_EQ(next_completion(rig.completions).status(), CompletionStatus::local_protection_error);
}

TEST_F(MockQueues, AnArmedQueueNotifiesOnceAndEventsReachTheirOwners) {
    CompletionChannel channel = rig.device.create_completion_channel().value();
    CompletionQueue queue = rig.device.create_completion_queue({.channel = &channel}).value();
    QueuePair queue_pair = rig.domain.create_queue_pair(queue).value();
    queue.set_user_data(5);
    queue.arm().value();
    EXPECT_FALSE(readable_now(channel.fd()));
    for (const std::uint64_t id : {1U, 2U}) rig.mock.deliver(queue_pair, {.id = id});
    EXPECT_EQ(channel.next(patience)->user_data, 5U);
    EXPECT_EQ(channel.try_next().value().has_value(), false);

    AsyncEventChannel monitor = rig.device.create_async_event_channel().value();
    rig.mock.deliver(rig.device, AsyncEventKind::port_error);
    rig.mock.deliver(queue_pair, AsyncEventKind::send_queue_drained);
    EXPECT_EQ(monitor.next(patience)->port, 1);
    EXPECT_EQ(monitor.next(patience)->queue_pair, queue_pair.number());
    EXPECT_EQ(queue_pair.try_next_event()->value_or(AsyncEvent{}).kind, AsyncEventKind::send_queue_drained);
}

TEST_F(MockQueues, EveryKindOfEventReachesTheMonitor) {
    using enum AsyncEventKind;
    AsyncEventChannel monitor = rig.device.create_async_event_channel().value();
    for (const AsyncEventKind kind : {queue_pair_request_error, path_migration_error, shared_receive_queue_error}) {
        rig.mock.deliver(rig.queue_pair, kind);
        EXPECT_EQ(monitor.next(patience).value().kind, kind);
    }
    for (const AsyncEventKind kind :
         {lid_changed, pkey_changed, subnet_manager_changed, client_reregister, gid_changed, device_fatal}) {
        rig.mock.deliver(rig.device, kind);
        const AsyncEvent event = monitor.next(patience).value();
        EXPECT_EQ(event.kind, kind);
        EXPECT_EQ(event.port, kind == device_fatal ? 0 : 1);
    }
}

TEST_F(MockQueues, AQueueThatFailsNotifiesItsSharedChannelAndCannotBeArmedAgain) {
    CompletionChannel channel = rig.device.create_completion_channel().value();
    for (const bool destroyed : {false, true}) {
        CompletionQueue queue = rig.device.create_completion_queue({.capacity = 1, .channel = &channel}).value();
        QueuePair queue_pair = rig.domain.create_queue_pair(queue).value();
        queue.set_user_data(5);
        for (const std::uint64_t id : {1U, 2U}) rig.mock.deliver(queue_pair, {.id = id});
        // Somebody else reads the device's events first.
        EXPECT_EQ(rig.events(), "");
        EXPECT_TRUE(readable_now(channel.fd()));
        EXPECT_TRUE(fails(queue.arm(), Errc::invalid_state, {"overrunning its capacity of 1"}));
        if (destroyed) {
            queue_pair = {};
            queue = {};
        }
        EXPECT_EQ(channel.try_next()->value_or(Notification{}).user_data, destroyed ? 0U : 5U);
        EXPECT_FALSE(readable_now(channel.fd()));
    }
}

TEST(EmptyQueuePair, RefusesABatch) {
    std::array<WorkRequest, 1> sends{Send{}};
    const std::array<Receive, 1> receives{};
    EXPECT_TRUE(fails(QueuePair().post(sends), Errc::invalid_argument, {"empty"}));
    EXPECT_TRUE(fails(QueuePair().post(receives), Errc::invalid_argument, {"empty"}));
}

TEST_F(MockQueues, AFatalEventOfTheQueuePairEndsItsConnection) {
    rig.mock.deliver(rig.queue_pair, AsyncEventKind::queue_pair_access_error);
    EXPECT_TRUE(fails(close_reason(rig.channel), Errc::connection_lost, {"access"}));
}

TEST(MockDatagram, CarriesAHeaderThatLeadsBackToItsSender) {
    for (const auto& [own, peer] : {std::pair("192.0.2.1", "::ffff:192.0.2.2"), {"2001:db8::1", "2001:db8::2"}}) {
        MockedId rig({.devices = {{.ports = {{.addresses = {own}}}}}}, PortSpace::udp);
        const MemoryRegion region = rig.domain.allocate(64).value();
        rig.queue_pair.activate().value();
        rig.queue_pair.post(Receive{.local = region.slice()}).value();
        rig.mock.complete_receive(rig.queue_pair, {.data = pattern(24, 1)});
        const Destination sender = rig.queue_pair.sender(next_success(rig.completions), region.bytes()).value();
        EXPECT_EQ(sender.route.global.value_or(GlobalRoute{}).gid.to_string(), peer);
        EXPECT_TRUE(holds_pattern(region.bytes().subspan(40), 1));
    }
}

TEST(MockMisuse, Throws) {
    MockedId rig;
    EXPECT_THROW(rig.mock.add_device({}), Exception);
    EXPECT_THROW(rig.mock.add_device({.name = "other", .ports = {{.addresses = {"nowhere"}}}}), Exception);
    EXPECT_THROW(rig.mock.remove_device("other"), Exception);
    EXPECT_THROW(rig.mock.fail(Command::bind, -1), Exception);
    EXPECT_THROW(rig.mock.answer(Command::bind, {}), Exception);
    EXPECT_THROW(rig.mock.peer_accepts(rig.id), Exception);
    EXPECT_THROW(rig.mock.peer_connects(rig.id), Exception);
    EXPECT_THROW(rig.mock.deliver(cm::Id(), {}), Exception);
    EXPECT_THROW(rig.mock.deliver(rig.id, {.peer = {.private_data = pattern(256, 1)}}), Exception);
    EXPECT_THROW(rig.mock.complete_receive(rig.queue_pair), Exception);
    EXPECT_THROW(static_cast<void>(rig.mock.sent(QueuePair())), Exception);

    // Both mocks have an id with the same key, and a queue pair with the same number.
    const MockedId other;
    EXPECT_THROW(rig.mock.deliver(other.id, {}), Exception);
    EXPECT_THROW(static_cast<void>(rig.mock.sent(other.queue_pair)), Exception);
    EXPECT_THROW(rig.mock.deliver(other.device, AsyncEventKind::port_error), Exception);
}

}  // namespace
}  // namespace rdmx::test
