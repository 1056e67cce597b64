#include <net/if.h>

#include <future>

#include "discovery/guest.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace discovery;
using Links = GuestTest;
using Resources = GuestTest;
using Watch = GuestTest;

template <class Resource>
std::vector<Resource> ours(Result<std::vector<Resource>> listed) {
    std::erase_if(listed.value(),
                  [](const Resource& one) { return one.owner.process != static_cast<unsigned>(getpid()); });
    return *listed;
}

TEST_F(Links, APortNamesItsInterface) {
    const std::vector<PortStatus> ports = list_ports(name).value();
    ASSERT_EQ(ports.size(), 1U);
    EXPECT_EQ(ports[0].number, 1);
    EXPECT_EQ(ports[0].state, PortState::active);
    EXPECT_EQ(ports[0].interface, "eth0");
    EXPECT_EQ(ports[0].interface_index, if_nametoindex("eth0"));
}

TEST_F(Links, EachRefusalNamesItsCauseAndChangesNothing) {
    EXPECT_TRUE(fails(add_link(name, type, "eth1"), Errc::invalid_state, {"that name already"}));
    EXPECT_TRUE(fails(add_link("extra", type, "eth0"), Errc::invalid_state, {"of that type already"}));
    EXPECT_TRUE(fails(add_link("extra", type, "eth9"), Errc::invalid_argument, {"eth9", "no such network interface"}));
    for (const std::string& bad : {std::string(), std::string(64, 'x'), std::string("a%d"), std::string("a\0b", 3)}) {
        EXPECT_TRUE(fails(add_link(bad, type, "eth1"), Errc::invalid_argument, {"1 to 63 bytes"}));
    }
    EXPECT_TRUE(fails(delete_link("extra"), Errc::no_device, {"extra", name}));
    EXPECT_TRUE(passes_in_child([this] {
        become_nobody();
        EXPECT_TRUE(fails(add_link("extra", type, "eth1"), Errc::permission_denied, {"CAP_NET_ADMIN"}));
        EXPECT_TRUE(fails(delete_link(name), Errc::permission_denied, {"CAP_NET_ADMIN"}));
    }));
    EXPECT_EQ(list_devices().value().size(), 1U);
}

TEST_F(Resources, BothEndsOfAConnectionAreListedWithAllTheyHold) {
    const Testbed bed;
    Service service = bed.listen();
    const Pair pair = bed.connect(service);

    const auto ids = ours(list_ids(name));
    ASSERT_EQ(ids.size(), 3U);
    EXPECT_EQ(ids[0].state, IdState::listening);
    EXPECT_EQ(ids[0].local, service.address);
    EXPECT_EQ(ids[0].peer.family(), AddressFamily::none);
    EXPECT_EQ(ids[1].state, IdState::connected);
    EXPECT_EQ(ids[1].port_space, PortSpace::tcp);
    EXPECT_EQ(ids[1].peer, service.address);
    EXPECT_EQ(ids[1].queue_pair, pair.client.queue_pair.number());

    const auto queue_pairs = ours(list_queue_pairs(name));
    ASSERT_EQ(queue_pairs.size(), 2U);
    EXPECT_EQ(queue_pairs[0].number, pair.client.queue_pair.number());
    EXPECT_EQ(queue_pairs[0].kind, QueuePairKind::reliable);
    EXPECT_EQ(queue_pairs[0].state, QueuePairState::ready_to_send);
    EXPECT_EQ(queue_pairs[0].protection_domain, ours(list_protection_domains(name)).at(0).number);
    EXPECT_EQ(ours(list_protection_domains(name)).at(0).users, 3U);
    EXPECT_EQ(ours(list_completion_queues(name)).at(0).capacity, pair.client.completions.capacity());
    EXPECT_EQ(ours(list_regions(name)).at(0).size, pair.client.memory.bytes().size());
    EXPECT_EQ(ours(list_users(name)).at(0).owner.name, "rdmx-discovery-");

    const SharedReceiveQueue shared = pair.client.domain.create_shared_receive_queue().value();
    EXPECT_EQ(ours(list_shared_receive_queues(name)).at(0).protection_domain, queue_pairs[0].protection_domain);
}

TEST_F(Resources, ALongListIsWholeAndNamesTheProcessRatherThanTheThread) {
    const Device device = Context::open().value().open_device().value();
    std::async(std::launch::async, [&] {
        std::vector<ProtectionDomain> domains(1000);
        for (ProtectionDomain& domain : domains) domain = device.create_protection_domain().value();
        EXPECT_EQ(ours(list_protection_domains(name)).size(), domains.size());
    }).get();
}

::testing::AssertionResult reports(DeviceWatch& watch, ChangeKind kind, std::string_view device) {
    const DeviceChange change = watch.next(patience).value();
    if (change.kind == kind && change.device.name == device) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << change.device.name
                                         << (change.kind == ChangeKind::added ? " came" : " went");
}

TEST_F(Watch, ReportsWhatIsThereAndThenEachChangeOnce) {
    DeviceWatch watch = DeviceWatch::create().value();
    EXPECT_TRUE(readable_now(watch.fd()));
    EXPECT_TRUE(reports(watch, ChangeKind::added, name));
    EXPECT_FALSE(readable_now(watch.fd()));
    EXPECT_TRUE(fails(watch.next(moment), Errc::timed_out));

    while_asleep([&] { EXPECT_TRUE(reports(watch, ChangeKind::added, "extra")); }, [this] { add_extra(); });
    delete_link("extra").value();
    add_extra();
    EXPECT_TRUE(reports(watch, ChangeKind::removed, "extra"));
    EXPECT_TRUE(readable_now(watch.fd()));
    EXPECT_TRUE(reports(watch, ChangeKind::added, "extra"));
    EXPECT_FALSE(watch.try_next().value());
}

TEST_F(Watch, ReportsARemovalThatIsWaitingForThisProcess) {
    add_extra();
    DeviceWatch watch = DeviceWatch::create().value();
    std::future<Result<>> removal;
    Device device = Context::open().value().open_device("extra").value();
    EXPECT_TRUE(reports(watch, ChangeKind::added, "extra"));
    EXPECT_TRUE(reports(watch, ChangeKind::added, name));
    removal = std::async(std::launch::async, [] { return delete_link("extra"); });
    EXPECT_TRUE(reports(watch, ChangeKind::removed, "extra"));
    device = {};
    EXPECT_TRUE(succeeds(removal.get()));
    EXPECT_FALSE(watch.try_next().value());
}

TEST_F(Watch, AForkedChildAndAStopTakeNothingFromIt) {
    DeviceWatch watch = DeviceWatch::create().value();
    EXPECT_TRUE(passes_in_child([&] { EXPECT_TRUE(fails(watch.try_next(), Errc::inherited)); }));
    EXPECT_TRUE(reports(watch, ChangeKind::added, name));
    const std::stop_source stop;
    while_asleep([&] { EXPECT_TRUE(fails(watch.next(stop.get_token()), Errc::cancelled)); },
                 [&] { stop.request_stop(); });
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(watch.next()); }));
    EXPECT_TRUE(fails(DeviceWatch().next(), Errc::invalid_argument));
}

}  // namespace
}  // namespace rdmx::test
