// Changing queues that are in use: flushing, pausing, recovering, resizing and migrating.

#include <unistd.h>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

class QueueControl : public DeviceTest {
public:
    static bool raises(QueuePair& queue_pair, AsyncEventKind kind) {
        return eventually([&] {
            const auto event = queue_pair.try_next_event().value();
            return event && event->kind == kind;
        });
    }

    /// Whether the device has datagrams. If not, it must have said so.
    bool start_datagrams() {
        const QueuesOptions options{.queue_pair = {.type = QueuePairType::datagram}};
        if (!device.capabilities().datagrams) {
            const Queues queues(device);
            EXPECT_TRUE(
                fails(queues.domain.create_queue_pair(queues.completions, options.queue_pair), Errc::not_supported));
            return false;
        }
        from = Queues(device, options);
        to = Queues(device, options);
        from.queue_pair.activate().value();
        to.queue_pair.activate().value();
        destination = from.queue_pair.destination(to.queue_pair.endpoint().value()).value();
        return true;
    }

    void expect_datagram_arrives() {
        const AddressHandle handle = from.domain.create_address_handle(destination).value();
        EXPECT_EQ(handle.destination(), destination);
        to.queue_pair.post(Receive{to.memory.slice()}).value();
        from.complete(SendTo{.local = from.memory.slice(0, 10), .to = &handle});
        EXPECT_EQ(next_success(to.completions).size(), datagram_header_size + 10);
    }

    Queues from;
    Queues to;
    Destination destination;
};

TEST_F(QueueControl, FlushingGivesBackEveryReceive) {
    Queues queues(device);
    for (std::uint64_t id = 0; id < 3; ++id) queues.queue_pair.post(Receive{queues.memory.slice(), id}).value();
    queues.queue_pair.flush().value();
    for (std::uint64_t id = 0; id < 3; ++id) {
        const Completion done = next_completion(queues.completions);
        EXPECT_EQ(done.id(), id);
        EXPECT_EQ(done.status(), CompletionStatus::flushed);
    }
    EXPECT_TRUE(succeeds(queues.queue_pair.flush()));
    EXPECT_TRUE(succeeds(Queues(device, {.queue_pair = {.initialize = false}}).queue_pair.flush()));
}

TEST_F(QueueControl, ASimilarQueuePairSharesTheQueuesAndStartsUnconnected) {
    Service service = listen();
    Side client = client_of(service.address, {.queue_pair = {.capacity = {.send_depth = 100, .send_slices = 3}}});
    const QueuePair model = std::exchange(client.queue_pair, client.queue_pair.create_similar().value());
    EXPECT_NE(client.queue_pair.number(), model.number());
    EXPECT_GE(client.queue_pair.capacity().send_depth, 100U);
    EXPECT_GE(client.queue_pair.capacity().send_slices, 3U);
    client.id.connect(client.queue_pair).value();
    Pair pair = establish(std::move(client), service);
    EXPECT_TRUE(works(pair));
    EXPECT_LE(pair.client.queue_pair.create_similar().value().state().value(), QueuePairState::init);
}

// On iWARP that state closes the connection, and meanwhile siw refuses its doorbell.
TEST_F(QueueControl, SendThatMeetsADrainedQueuePairIsTakenOrFlushed) {
    for (int round = 0; round < 10; ++round) {
        auto [client, server] = connect();
        client.queue_pair.modify({.state = QueuePairState::drained}).value();
        const Result<> posted = client.queue_pair.post(Send{.local = client.memory.slice(0, 8)});
        EXPECT_TRUE(posted || fails(posted, Errc::flushed)) << posted.error().message();
    }
}

TEST_F(QueueControl, APausedQueuePairHoldsItsSendsAndResumesWithNewAttributes) {
    if (!device.capabilities().pause) {
        EXPECT_TRUE(iwarp() || device.provider() == VerbsProvider::libibverbs);
        GTEST_SKIP() << "the device cannot pause a queue pair";
    }
    Pair pair = connect();
    QueuePair& paused = pair.client.queue_pair;
    paused.modify({.state = QueuePairState::drained, .notify_when_drained = true}).value();
    EXPECT_TRUE(raises(paused, AsyncEventKind::send_queue_drained));
    fill(pair.client.memory.bytes(), 1);
    paused.post(Write{.local = pair.client.memory.slice(0, 100), .remote = pair.server.memory.remote()}).value();
    paused.modify({.retry_count = 3}).value();
    EXPECT_TRUE(delivers(pair.server, pair.client));
    EXPECT_TRUE(all_zero(pair.server.memory.bytes()));

    paused.modify({.state = QueuePairState::ready_to_send}).value();
    next_success(pair.client.completions);
    EXPECT_TRUE(holds_pattern(pair.server.memory.bytes().first(100), 1));
    EXPECT_EQ(paused.attributes().value().retry_count, 3);
    EXPECT_TRUE(fails(paused.modify({.state = QueuePairState::ready_to_send, .retry_count = 4}), Errc::invalid_argument,
                      {"retry_count"}));
}

TEST_F(QueueControl, ADatagramQueuePairRecoversFromAFailedSend) {
    if (!start_datagrams()) GTEST_SKIP() << "the device has no datagrams";
    const AddressHandle handle = from.domain.create_address_handle(destination).value();
    from.queue_pair
        .post(SendTo{.local = Slice(from.memory.bytes().first(8), from.memory.local_key() ^ 1U), .to = &handle})
        .value();
    EXPECT_FALSE(next_completion(from.completions).ok());
    EXPECT_TRUE(eventually([&] { return from.queue_pair.state().value() >= QueuePairState::send_error; }));
    if (context.backend() == Backend::embedded) {
        EXPECT_EQ(from.queue_pair.state().value(), QueuePairState::send_error);
    }
    from.queue_pair.activate().value();
    expect_datagram_arrives();
}

TEST_F(QueueControl, AQueuePairTakesTheQKeyOfADestination) {
    if (!start_datagrams()) GTEST_SKIP() << "the device has no datagrams";
    EXPECT_FALSE(destination.privileged());
    destination.qkey = 0x1111;
    to.queue_pair.modify({.qkey = destination.qkey}).value();
    expect_datagram_arrives();
}

TEST_F(QueueControl, AQueuePairTakesAPrivilegedQKey) {
    if (!start_datagrams()) GTEST_SKIP() << "the device has no datagrams";
    destination.qkey = 0x8000'2222;
    EXPECT_TRUE(destination.privileged());
    if (const Result<> taken = from.queue_pair.modify({.qkey = destination.qkey}); !taken) {
        EXPECT_NE(geteuid(), 0U);
        EXPECT_TRUE(fails(taken, Errc::permission_denied, {"CAP_NET_RAW"}));
        GTEST_SKIP() << "a privileged Q_Key needs CAP_NET_RAW";
    }
    to.queue_pair.modify({.qkey = destination.qkey}).value();
    expect_datagram_arrives();
}

TEST_F(QueueControl, GroupsAreCountedAndDoNotHoldUpDestruction) {
    const Destination group{
        .route = {.global = GlobalRoute{.gid = {{0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2}}},
                  .lid = 0xc001}};
    if (!device.capabilities().multicast) {
        EXPECT_TRUE(fails(Queues(device).queue_pair.attach(group), Errc::not_supported));
        GTEST_SKIP() << "the device has no multicast";
    }
    EXPECT_TRUE(fails(Queues(device).queue_pair.attach(group), Errc::invalid_state, {"datagram"}));
    ASSERT_TRUE(start_datagrams());
    EXPECT_TRUE(fails(to.queue_pair.attach(destination), Errc::invalid_argument));
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(succeeds(to.queue_pair.attach(group)));
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(succeeds(to.queue_pair.detach(group)));
    EXPECT_TRUE(fails(to.queue_pair.detach(group), Errc::invalid_state, {"not attached"}));
    EXPECT_TRUE(succeeds(to.queue_pair.attach(group)));
    EXPECT_TRUE(succeeds(to.queue_pair.destroy()));
}

TEST_F(QueueControl, ACompletionQueueKeepsItsCompletionsThroughAResize) {
    Pair pair = connect({.client = {.completions = {.capacity = 7}}});
    CompletionQueue& completions = pair.client.completions;
    if (!device.capabilities().resize_completion_queue) {
        EXPECT_TRUE(fails(completions.resize(50), Errc::not_supported));
        GTEST_SKIP() << "the device cannot resize a completion queue";
    }
    const auto write = [&pair](std::uint64_t id) {
        pair.client.queue_pair.post(Write{.remote = pair.server.memory.remote(), .id = id}).value();
    };
    for (std::uint64_t id = 0; id < 6; ++id) write(id);
    EXPECT_EQ(next_success(completions).id(), 0U);
    completions.resize(50).value();
    EXPECT_GE(completions.capacity(), 50U);
    for (std::uint64_t id = 6; id < 50; ++id) write(id);
    for (std::uint64_t id = 1; id < 50; ++id) EXPECT_EQ(next_success(completions).id(), id);
    EXPECT_TRUE(fails(completions.resize(0), Errc::invalid_argument));
}

TEST_F(QueueControl, AQueuePairKeepsItsRequestsThroughAResize) {
    const QueuesOptions small{.queue_pair = {.capacity = {.send_depth = 2, .receive_depth = 2}}};
    Pair pair = connect({.client = small, .server = small});
    QueuePair& sender = pair.client.queue_pair;
    if (!device.capabilities().resize_queue_pair) {
        EXPECT_TRUE(fails(sender.resize(9, 9), Errc::not_supported));
        GTEST_SKIP() << "the device cannot resize a queue pair";
    }
    fill(pair.client.memory.bytes(), 1);
    const auto post_both = [&](std::uint64_t id) {
        pair.server.queue_pair.post(Receive{pair.server.memory.slice(id * 10, 10), id}).value();
        sender.post(Send{.local = pair.client.memory.slice(id * 10, 10), .id = id}).value();
    };
    sender.modify({.state = QueuePairState::drained}).value();
    for (std::uint64_t id = 0; id < 2; ++id) post_both(id);
    EXPECT_TRUE(fails(sender.resize(1, 2), Errc::invalid_argument, {"fit"}));
    EXPECT_TRUE(fails(pair.server.queue_pair.resize(2, 1), Errc::invalid_argument, {"fit"}));
    sender.resize(9, 2).value();
    pair.server.queue_pair.resize(2, 9).value();
    for (std::uint64_t id = 2; id < 9; ++id) post_both(id);
    EXPECT_TRUE(fails(sender.post(Send{}), Errc::queue_full, {"all 9 slots"}));
    sender.modify({.state = QueuePairState::ready_to_send}).value();
    for (std::uint64_t id = 0; id < 9; ++id) EXPECT_EQ(next_success(pair.server.completions).id(), id);
    EXPECT_TRUE(holds_pattern(pair.server.memory.bytes().first(90), 1));
}

TEST_F(QueueControl, BothEndsMigrateToTheAlternatePath) {
    Pair pair = connect();
    if (!device.capabilities().path_migration) {
        EXPECT_TRUE(fails(pair.client.queue_pair.modify({.alternate_path = AlternatePath{}}), Errc::not_supported));
        GTEST_SKIP() << "the device has no path migration";
    }
    AlternatePath path{.route = pair.client.queue_pair.attributes().value().route.value(),
                       .ack_timeout = std::chrono::nanoseconds(4096 << 15)};
    path.route.service_level = 3;
    for (Side* side : {&pair.client, &pair.server}) {
        side->queue_pair.modify({.alternate_path = path, .migration_state = MigrationState::rearm}).value();
        EXPECT_EQ(side->queue_pair.attributes().value().alternate_path, path);
    }
    EXPECT_TRUE(works(pair));
    EXPECT_EQ(pair.server.queue_pair.attributes().value().migration_state, MigrationState::armed);

    pair.client.queue_pair.modify({.migration_state = MigrationState::migrated}).value();
    EXPECT_TRUE(works(pair));
    for (Side* side : {&pair.client, &pair.server}) {
        EXPECT_TRUE(raises(side->queue_pair, AsyncEventKind::path_migrated));
        const QueuePairAttributes now = side->queue_pair.attributes().value();
        EXPECT_EQ(now.route, path.route);
        EXPECT_EQ(now.ack_timeout, path.ack_timeout);
        EXPECT_EQ(now.migration_state, MigrationState::migrated);
    }
}

TEST_F(QueueControl, TakesEceOptionsOnlyIfItHasSome) {
    Queues queues(device);
    const Ece own = queues.queue_pair.ece().value();
    // A device may name its vendor and still have none.
    const Ece wanted = own.vendor_id != 0 ? own : Ece{.vendor_id = 0x15b3, .options = 1};
    const Result<Ece> taken = queues.queue_pair.set_ece(wanted);
    if (taken || own.options != 0) {
        EXPECT_EQ(taken.value(), own);
    } else {
        EXPECT_TRUE(fails(taken, Errc::not_supported, {"connect without them"}));
    }
}

}  // namespace
}  // namespace rdmx::test
