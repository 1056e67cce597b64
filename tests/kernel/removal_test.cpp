// Devices that come and go. Every test ends with the deletion finished while the handles are still alive.

#include <array>
#include <atomic>
#include <thread>

#include "kernel/guest.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

using Removal = SpareDeviceTest;

template <class T>
::testing::AssertionResult says_removed(const T& result) {
    return fails(result, Errc::device_removed);
}

TEST_F(Removal, LiveConnectionClosesOnceAndItsHandlesSayWhy) {
    const Testbed bed(spare_address);
    Pair elsewhere = connect();
    Pair pair = bed.connect();
    fill(pair.client.memory.bytes(), 1);
    pair.client.queue_pair.post(Receive{.local = pair.client.memory.slice()}).value();
    start_deletion();
    for (Side* side : {&pair.client, &pair.server}) {
        const Result<> reason = close_reason(side->channel);
        // The second end may hear of the first one's close before it hears of the removal.
        if (side == &pair.client) {
            EXPECT_TRUE(fails(reason, Errc::device_removed, {spare_name}));
        }
    }
    ASSERT_TRUE(deletion_finishes());

    Side& client = pair.client;
    std::array<Completion, 1> space{};
    EXPECT_TRUE(no_event(client.channel));
    EXPECT_FALSE(readable_now(client.channel.fd()));
    EXPECT_TRUE(bed.device.removed());
    EXPECT_TRUE(says_removed(bed.device.port()));
    EXPECT_TRUE(says_removed(client.domain.allocate(1)));
    EXPECT_TRUE(says_removed(client.completions.poll(space)));
    EXPECT_TRUE(says_removed(client.completions.wait(space, patience)));
    EXPECT_TRUE(says_removed(client.queue_pair.post(Send{})));
    EXPECT_TRUE(says_removed(client.queue_pair.post(Receive{})));
    EXPECT_TRUE(says_removed(client.queue_pair.state()));
    EXPECT_TRUE(holds_pattern(client.memory.bytes(), 1));
    EXPECT_TRUE(succeeds(client.queue_pair.destroy()));
    EXPECT_TRUE(fails(bed.context.open_device(spare_name), Errc::no_device));
    EXPECT_TRUE(works(elsewhere));
}

TEST_F(Removal, ThreadThatPostsAndPollsMeanwhileGetsAnErrorAndNoFault) {
    const Testbed bed(spare_address);
    Pair pair = bed.connect();
    cm::EventChannel watcher = bed.new_channel();
    std::atomic<bool> started{false};
    std::jthread spinner([&](const std::stop_token& stop) {
        std::array<Completion, 8> space{};
        const Write write{.local = pair.client.memory.slice(0, 8), .remote = pair.server.memory.remote()};
        while (!stop.stop_requested()) {
            static_cast<void>(pair.client.queue_pair.post(write));
            const auto polled = pair.client.completions.poll(space);
            if (!polled) {
                EXPECT_TRUE(says_removed(polled));
                return;
            }
            if (!polled->empty()) started = true;
        }
        ADD_FAILURE() << "polling never failed";
    });
    ASSERT_TRUE(eventually([&started] { return started.load(); }));
    start_deletion();
    EXPECT_TRUE(dispatch_until({&watcher}, [&bed] { return bed.device.removed(); }));
    ASSERT_TRUE(deletion_finishes());
    spinner.join();
}

TEST_F(Removal, EveryKindOfWaitNoticesByItself) {
    std::array<Completion, 1> space{};
    const auto in_new_context = [this] { return Testbed(spare_address).device; };
    CompletionQueue queue = in_new_context().create_completion_queue().value();
    CompletionChannel channel = in_new_context().create_completion_channel().value();
    AsyncEventChannel monitor = in_new_context().create_async_event_channel().value();
    {
        const std::jthread on_queue([&] { EXPECT_TRUE(says_removed(queue.wait(space, patience))); });
        const std::jthread on_channel([&] { EXPECT_TRUE(says_removed(channel.next(patience))); });
        start_deletion();
        Result<AsyncEvent> event = monitor.next(patience);
        while (event) event = monitor.next(patience);
        EXPECT_TRUE(says_removed(event));
    }
    EXPECT_TRUE(deletion_finishes());
}

TEST_F(Removal, BoundListenerIsToldAndAnUnansweredRequestFails) {
    const Testbed bed(spare_address);
    Service service = bed.listen();
    Side client = bed.dial(service.address);
    auto request = next<cm::ConnectRequest>(service.channel);
    Queues queues(request.device().value());
    start_deletion();
    EXPECT_EQ(next_event(service.channel, cm::EventKind::device_removed).key(), service.id.key());
    EXPECT_FALSE(close_reason(client.channel));
    EXPECT_TRUE(says_removed(request.accept(queues.queue_pair)));
    ASSERT_TRUE(deletion_finishes());
    EXPECT_TRUE(no_event(service.channel));
    EXPECT_TRUE(says_removed(service.id.listen()));
}

TEST_F(Removal, ListenerThatNeverOpenedTheDeviceIsTold) {
    Service service = listen(spare_address);
    start_deletion();
    next<cm::DeviceRemoved>(service.channel);
    ASSERT_TRUE(deletion_finishes());
    EXPECT_TRUE(no_event(service.channel));
}

TEST_F(Removal, WildcardListenerServesAgainWhenTheDeviceReturns) {
    Service service = listen(Address::any(AddressFamily::ipv4));
    const Address target = spare_address.with_port(service.address.port());
    Device previous;
    std::size_t descriptors = 0;
    for (int round = 0; round < 3; ++round) {
        SCOPED_TRACE(round);
        if (round != 0) add_spare();
        Pair pair = establish(dial(target), service);
        EXPECT_TRUE(works(pair));
        const Device current = context.open_device(spare_name).value();
        EXPECT_TRUE(pair.server.id.device().value() == current);
        EXPECT_FALSE(current == previous);
        previous = pair.client.id.device().value();

        start_deletion();
        EXPECT_TRUE(dispatch_until({&service.channel}, [&current] { return current.removed(); }));
        ASSERT_TRUE(deletion_finishes());
        EXPECT_TRUE(no_event(service.channel));
        if (round == 0) descriptors = open_descriptors();
        EXPECT_LE(open_descriptors(), descriptors);
    }
    Pair on_the_first_device = connect(service);
    EXPECT_TRUE(works(on_the_first_device));
}

using TwoDevices = SpareDeviceTest;

TEST_F(TwoDevices, EachAddressFindsItsOwnAndTheirQueuesDoNotMix) {
    EXPECT_EQ(context.devices().value().size(), 2U);
    Service service = listen(Address::any(AddressFamily::ipv4));
    Queues of_the_first(device);
    Side client = client_of(spare_address.with_port(service.address.port()));
    EXPECT_EQ(client.id.device_info().value().name, spare_name);
    EXPECT_TRUE(fails(client.id.connect(of_the_first.queue_pair), Errc::invalid_argument, {spare_name}));
    EXPECT_TRUE(fails(client.domain.create_queue_pair(of_the_first.completions), Errc::invalid_argument));
    client.id.connect(client.queue_pair).value();

    Pair second = establish(std::move(client), service);
    Pair first = connect(service);
    EXPECT_EQ(second.server.id.device_info().value().name, spare_name);
    EXPECT_EQ(first.server.id.device_info().value().name, device.info().name);
    EXPECT_TRUE(works(first));
    EXPECT_TRUE(works(second));
}

TEST_F(TwoDevices, PortEventsReachTheMonitorOfTheirDevice) {
    AsyncEventChannel other = device.create_async_event_channel().value();
    const Device spare = context.open_device(spare_name).value();
    AsyncEventChannel monitor = spare.create_async_event_channel().value();
    const auto port_of_next = [&monitor](AsyncEventKind kind) {
        AsyncEvent event = monitor.next(patience).value();
        while (event.kind != kind) event = monitor.next(patience).value();
        return event.port;
    };
    shell("ip link set spare0 down");
    EXPECT_EQ(port_of_next(AsyncEventKind::port_error), 1);
    EXPECT_EQ(spare.port().value().state, PortState::down);
    shell("ip link set spare0 up");
    EXPECT_EQ(port_of_next(AsyncEventKind::port_active), 1);
    EXPECT_FALSE(other.try_next().value());
}

}  // namespace
}  // namespace rdmx::test
