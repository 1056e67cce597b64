// Orders of calls that are legal but rare.

#include <sys/resource.h>

#include <thread>

#include "support/process.hpp"
#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

TEST(HardCorners, AnAddressHandleOfARemovedDeviceIsRefusedAfterItReturns) {
    MockedId rig(mock_on(Transport::roce), PortSpace::udp);
    const AddressHandle stale =
        rig.domain.create_address_handle(rig.queue_pair.destination(rig.queue_pair.endpoint().value()).value()).value();
    rig.mock.remove_device("mock0");
    rig.mock.add_device({});
    const Device device = rig.mock.context().open_device().value();
    const CompletionQueue completions = device.create_completion_queue().value();
    QueuePair fresh =
        device.create_protection_domain()->create_queue_pair(completions, {.type = QueuePairType::datagram}).value();
    fresh.activate().value();
    EXPECT_TRUE(fails(fresh.post(SendTo{.to = &stale}), Errc::invalid_argument, {"removed"}));
    EXPECT_TRUE(rig.mock.sent(fresh).empty());
}

TEST(HardCorners, AStoppableWaitWorksWithNoDescriptorToSpare) {
    MockedId rig;
    rlimit limit{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    const std::stop_source stop;
    // The sanitizers need descriptors to look at a type for the first time.
    EXPECT_TRUE(fails(rig.channel.next({moment, stop.get_token()}), Errc::timed_out));
    const rlimit none{3, limit.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    const auto outcome = rig.channel.next({moment, stop.get_token()});
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_TRUE(fails(outcome, Errc::timed_out));
}

TEST(HardCorners, AHandlerThatWaitsOnItsOwnChannelIsWokenByAnotherThread) {
    MockedId rig;
    rig.begin_connect();
    cm::Id other = rig.channel.create_id().value();
    bool woken = false;
    other.on<cm::AddressResolved>([&](const auto&) {
        // Abandoning a handshake queues Closed with no event from the device.
        while_asleep([&] { woken = rig.channel.next(patience)->is<cm::Closed>(); },
                     [&] { rig.id.disconnect().value(); });
    });
    other.resolve_address("192.0.2.2:1").value();
    rig.channel.dispatch().value();
    EXPECT_TRUE(woken);
}

TEST(HardCorners, ClosedFollowsAnIdThatMigratesFromADestroyedChannel) {
    MockedId rig;
    rig.begin_connect();
    rig.id.disconnect().value();
    rig.channel = cm::EventChannel::create(rig.mock.context()).value();
    rig.id.migrate(rig.channel).value();
    EXPECT_EQ(rig.events(), "closed");
}

TEST(HardCorners, AnExternalQueuePairGetsDepthsThatItsDeviceHas) {
    MockOptions options = mock_on(Transport::roce);
    options.devices[0].limits.max_responder_resources = 4;
    MockedId rig(options);
    const cm::ConnectRequest request = rig.request({.parameters = {.queue_pair = 7, .depths = {100, 100}}});
    EXPECT_EQ(request.queue_pair_attributes(QueuePairState::ready_to_receive)->responder_resources, 4);
}

TEST(HardCorners, EstablishedRepeatsThePrivateDataOfTheResponse) {
    MockedId rig;
    rig.resolve();
    rig.mock.withhold(Command::connect);
    rig.id.connect(cm::ExternalQueuePair{7}).value();
    const Bytes greeting = pattern(9, 1);
    rig.mock.peer_accepts(rig.id, {.private_data = greeting});
    rig.take<cm::ConnectResponse>();
    rig.id.establish().value();
    EXPECT_TRUE(carries(rig.take<cm::Established>().private_data, greeting));
}

}  // namespace
}  // namespace rdmx::test
