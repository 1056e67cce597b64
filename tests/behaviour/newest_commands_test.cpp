// The commands of Linux 6.18. An older kernel must say that it lacks them.

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

class NewestCommands : public DeviceTest {
protected:
    [[nodiscard]] bool is_too_old() const {
        return context.backend() == Backend::kernel && linux_version() < std::pair(6, 18);
    }
};

TEST_F(NewestCommands, OwnEventsComeInOrderAndWakeAWaiter) {
    Side side = unresolved();
    const Result<> posted = side.id.post_event(UINT64_MAX - 1, -7);
    if (is_too_old()) {
        EXPECT_TRUE(fails(posted, Errc::not_supported, {"Linux 6.18"}));
        return;
    }
    ASSERT_TRUE(succeeds(posted));
    side.id.post_event(2).value();
    const auto first = next<cm::UserEvent>(side.channel);
    EXPECT_EQ(first.value, UINT64_MAX - 1);
    EXPECT_EQ(first.status, -7);
    EXPECT_EQ(next<cm::UserEvent>(side.channel).value, 2U);
    while_asleep([&] { EXPECT_EQ(side.channel.expect<cm::UserEvent>(patience)->value, 3U); },
                 [&] { side.id.post_event(3).value(); });

    Pair pair = connect();
    pair.server.id.post_event(4).value();
    EXPECT_EQ(next<cm::UserEvent>(pair.server.channel).value, 4U);
    EXPECT_TRUE(works(pair));
}

TEST_F(NewestCommands, OwnEventsOfAListenerStrandNoRequest) {
    if (is_too_old()) GTEST_SKIP() << "posting an event needs Linux 6.18";
    Side server = unresolved();
    server.id.listen(address, {.backlog = 1}).value();
    server.id.post_event(1).value();
    const Side client = dial(server.id.local_address().value());
    EXPECT_EQ(next<cm::UserEvent>(server.channel).value, 1U);
    EXPECT_TRUE(succeeds(server.channel.expect<cm::ConnectRequest>(patience)));
}

TEST_F(NewestCommands, ServicesAreFoundOnlyOnInfiniband) {
    Side side = unresolved(PortSpace::ib);
    EXPECT_TRUE(fails(side.id.query_services({}), Errc::invalid_argument, {"63 bytes"}));
    EXPECT_TRUE(
        fails(side.id.query_services({.name = "store"}), is_too_old() ? Errc::not_supported : Errc::invalid_state));
    side.id.bind(address).value();
    if (is_too_old() || !infiniband()) {
        EXPECT_TRUE(fails(side.id.query_services({.name = "store"}), Errc::not_supported,
                          {is_too_old() ? "6.18" : "InfiniBand"}));
        return;
    }
    side.id.query_services({.name = "no-such-service"}).value();
    EXPECT_TRUE(fails(side.channel.expect<cm::ServicesFound>(patience), Errc::address_unavailable, {"no record"}));
    if (context.backend() != Backend::embedded) return;  // A real administrator has no record of this listener.

    const Gid gid = device.gids(1)->front().gid;
    Service service = listen(Address::infiniband(gid), PortSpace::ib);
    side.id.query_services({.id = service.address.service_id()}).value();
    const auto found = next<cm::ServicesFound>(side.channel);
    ASSERT_EQ(found.records.size(), 1U);
    EXPECT_EQ(found.records[0].address, service.address);
}

}  // namespace
}  // namespace rdmx::test
