// What the listings of resources show of the embedded device.

#include <unistd.h>

#include "embedded/peer.hpp"
#include "embedded/survey.hpp"

namespace rdmx::test {
namespace {

using discovery::Stall;

embedded::Survey survey() {
    return embedded::take_survey(embedded::Rendezvous(on_own_fabric().fabric.value_or(""))).value();
}

Stall stall_of(const Side& side) {
    for (const auto& each : survey().queue_pairs) {
        if (each.number == side.queue_pair.number()) return each.stall;
    }
    throw std::runtime_error("the queue pair is not listed");
}

TEST(Survey, ShowsWhoLacksReceivesUntilOneIsPosted) {
    const Testbed here = own_testbed();
    const Testbed there = own_testbed();
    Service service = there.listen();
    Pair pair = there.establish(here.dial(service.address), service);
    EXPECT_EQ(stall_of(pair.server), Stall::none);
    pair.client.queue_pair.post(Send{}).value();
    EXPECT_TRUE(eventually([&] { return stall_of(pair.client) == Stall::no_receive_at_peer; }));
    EXPECT_EQ(stall_of(pair.server), Stall::no_receive);
    pair.server.queue_pair.post(Receive{}).value();
    next_success(pair.client.completions);
    EXPECT_EQ(stall_of(pair.client), Stall::none);
    EXPECT_EQ(stall_of(pair.server), Stall::none);
}

TEST(Survey, NamesAStoppedProcessWithoutWaitingForIt) {
    const Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        const Service service = bed.listen();
        wire.tell(getpid());
        wire.tell(service.address);
        wire.spin_for();
    });
    const auto process = peer.hear<std::uint32_t>();
    const auto address = peer.hear<Address>();
    const embedded::Survey running = survey();
    ASSERT_EQ(running.ids.size(), 1U);
    EXPECT_EQ(running.ids[0].state, discovery::IdState::listening);
    EXPECT_EQ(running.ids[0].local, address);
    EXPECT_EQ(running.ids[0].owner.process, process);
    EXPECT_TRUE(running.silent.empty());
    peer.freeze();
    const embedded::Survey stopped = survey();
    EXPECT_EQ(stopped.silent.at(0).process, process);
}

}  // namespace
}  // namespace rdmx::test
