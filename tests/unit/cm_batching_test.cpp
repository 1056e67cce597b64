// Commands of several ids that are written together, and what each id hears when one of them fails.

#include <sys/epoll.h>

#include <array>

#include "base/unique_fd.hpp"
#include "support/process.hpp"
#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

/// Three ids whose AddressResolved have been read, and of which the first has been delivered.
class CmBatching : public ::testing::Test, public MockedId {
protected:
    CmBatching() {
        for (cm::Id& one : ids) {
            one = channel.create_id().value();
            one.resolve_address("192.0.2.2:7471").value();
        }
        take<cm::AddressResolved>();
    }

    void resolve_routes() {
        ids[0].resolve_route().value();
        take<cm::AddressResolved>();
        ids[1].resolve_route().value();
        take<cm::AddressResolved>();
        ids[2].resolve_route().value();
    }

    std::array<cm::Id, 3> ids;
};

TEST_F(CmBatching, ARouteWaitsOnlyUntilTheLastEventHasBeenTaken) {
    ids[0].resolve_route().value();
    take<cm::AddressResolved>();
    EXPECT_TRUE(mock.commands(Command::resolve_route).empty());
    take<cm::AddressResolved>();
    EXPECT_EQ(mock.commands(Command::resolve_route).size(), 1U);
    EXPECT_TRUE(readable_now(channel.fd()));
    EXPECT_EQ(next_event(channel, cm::EventKind::route_resolved).key(), ids[0].key());
}

TEST(CmQueuedRoute, ThatFailsAmongOthersIsAnEventWithItsErrno) {
    for (const std::size_t failing : {0U, 1U}) {
        SCOPED_TRACE(failing);
        MockedId rig;
        std::array<cm::Id, 3> own;
        for (cm::Id& one : own) (one = rig.channel.create_id().value()).resolve_address("192.0.2.2:7471").value();
        // The errno of any but the first is lost, so that command is written again.
        rig.mock.fail(Command::resolve_route, ENOMEM, {.after = failing, .times = failing + 1});
        for (cm::Id& one : own) one.on<cm::AddressResolved>([&one](auto) { one.resolve_route().value(); });
        const cm::Event event = next_event(rig.channel, cm::EventKind::route_error);
        EXPECT_EQ(event.key(), own.at(failing).key());
        EXPECT_EQ(event.get_if<cm::RouteError>()->error.system_errno(), ENOMEM);
        EXPECT_EQ(rig.events(), "route_resolved route_resolved");
        EXPECT_TRUE(succeeds(own.at(failing).resolve_route()));
    }
}

TEST_F(CmBatching, AWaitingRouteIsWrittenBeforeItsIdGoesOrMoves) {
    cm::EventChannel other = cm::EventChannel::create(mock.context()).value();
    ids[0].resolve_route().value();
    ids[0].migrate(other).value();
    next<cm::RouteResolved>(other);
    take<cm::AddressResolved>();
    ids[1].resolve_route().value();
    steps();
    ids[1] = {};
    EXPECT_EQ(steps(), "RESOLVE_ROUTE DESTROY_ID");
    EXPECT_EQ(events(), "address_resolved");
}

TEST_F(CmBatching, AWaitingRouteIsWrittenWhenTheOtherEventsGoWithTheirIds) {
    ids[0].resolve_route().value();
    ids[1] = {};
    ids[2] = {};
    EXPECT_EQ(mock.commands(Command::resolve_route).size(), 1U);
    EXPECT_EQ(events(), "route_resolved");
}

TEST_F(CmBatching, AConfirmationThatFailsAmongOthersEndsOnlyItsOwnConnection) {
    resolve_routes();
    EXPECT_EQ(events(), "route_resolved route_resolved route_resolved");
    std::array<QueuePair, 3> pairs;
    for (std::size_t i = 0; i < ids.size(); ++i) {
        pairs.at(i) = domain.create_queue_pair(completions).value();
        ids.at(i).connect(pairs.at(i)).value();
    }
    mock.fail(Command::accept, EINVAL, {.after = 1});
    EXPECT_EQ(next_event(channel, cm::EventKind::established).key(), ids[0].key());
    EXPECT_TRUE(fails(take<cm::ConnectError>().error, Errc::connection_lost));
    EXPECT_EQ(next_event(channel, cm::EventKind::closed).key(), ids[1].key());
    EXPECT_EQ(next_event(channel, cm::EventKind::established).key(), ids[2].key());
    EXPECT_EQ(mock.commands(Command::accept).size(), 3U);
    EXPECT_EQ(pairs[1].state().value(), QueuePairState::error);
}

TEST_F(CmBatching, AnIdsEventsKeepTheirOrderAroundItsQueuedCommand) {
    resolve_routes();
    events();
    ids[0].connect(queue_pair).value();
    mock.deliver(ids[0], {.number = EventNumber::addr_change});
    EXPECT_EQ(events(), "established address_changed");
}

TEST_F(CmBatching, AnEdgeTriggeredWaiterHearsOfEachEventThatTheLibraryMakes) {
    resolve_routes();
    events();
    for (cm::Id& one : ids) {
        mock.withhold(Command::connect);
        one.connect({.number = 9}).value();
    }
    const UniqueFd outer(epoll_create1(EPOLL_CLOEXEC));
    epoll_event edge{.events = EPOLLIN | EPOLLET, .data = {}};
    ASSERT_EQ(epoll_ctl(outer.get(), EPOLL_CTL_ADD, channel.fd(), &edge), 0);
    for (cm::Id& one : ids) {
        one.disconnect().value();
        EXPECT_EQ(epoll_wait(outer.get(), &edge, 1, 0), 1);
        EXPECT_EQ(channel.dispatch().value(), 1U);
    }
}

TEST(CmChannel, TakesThreeDescriptors) {
    const Mock mock;
    const std::size_t before = open_descriptors();
    const cm::EventChannel channel = cm::EventChannel::create(mock.context()).value();
    EXPECT_EQ(open_descriptors() - before, 3U);
}

}  // namespace
}  // namespace rdmx::test
