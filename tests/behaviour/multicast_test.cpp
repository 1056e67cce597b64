#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

constexpr QueuesOptions datagram_member{.queue_pair = {.type = QueuePairType::datagram}};

class Multicast : public DeviceTest {
protected:
    struct Member : Side {
        AddressHandle group;
    };

    void SetUp() override {
        if (device.capabilities().multicast) return;
        const cm::EventChannel channel = new_channel();
        cm::Id id = channel.create_id(PortSpace::udp).value();
        id.bind(address).value();
        EXPECT_TRUE(fails(id.join(group), Errc::not_supported, {"multicast"}));
        GTEST_SKIP() << "the device has no multicast";
    }

    [[nodiscard]] Member bound() const {
        Member member{{Queues(device, datagram_member), new_channel(), {}, {}}, {}};
        member.id = member.channel.create_id(PortSpace::udp).value();
        member.id.bind(address).value();
        return member;
    }

    [[nodiscard]] Member joined(const cm::JoinOptions& options = {}) const {
        Member member = bound();
        member.id.join(group, member.queue_pair, options).value();
        const auto event = next<cm::MulticastJoined>(member.channel);
        EXPECT_EQ(event.group, group);
        EXPECT_EQ(event.destination.queue_pair, 0xffffffU);
        member.group = member.domain.create_address_handle(event.destination).value();
        member.queue_pair.post(Receive{.local = member.memory.slice(0, 200)}).value();
        return member;
    }

    static void publish(Member& sender, std::size_t seed) {
        fill(sender.scratch.slice(0, 100).bytes(), seed);
        sender.complete(SendTo{.local = sender.scratch.slice(0, 100), .to = &sender.group});
    }

    static ::testing::AssertionResult hears(Member& member, std::size_t seed) {
        EXPECT_EQ(next_success(member.completions).size(), datagram_header_size + 100);
        const auto outcome = holds_pattern(member.memory.slice(datagram_header_size, 100).bytes(), seed);
        member.queue_pair.post(Receive{.local = member.memory.slice(0, 200)}).value();
        return outcome;
    }

    // Of the block that is set aside for documentation and tests.
    Address group = Address::parse("233.252.0.7").value();
};

TEST_F(Multicast, EveryFullMemberHearsASendOnlyMember) {
    Member first = joined();
    Member second = joined();
    Member sender = joined({.send_only = true});
    publish(sender, 1);
    EXPECT_TRUE(hears(first, 1));
    EXPECT_TRUE(hears(second, 1));
    EXPECT_TRUE(no_completion(sender.completions));
}

TEST_F(Multicast, LeavingOrDestroyingTheIdDetachesTheQueuePair) {
    Member left = joined();
    Member destroyed = joined();
    Member stayed = joined();
    Member sender = joined({.send_only = true});
    left.id.leave(group).value();
    destroyed.id = {};
    for (std::size_t seed = 1; seed <= 2; ++seed) {
        publish(sender, seed);
        EXPECT_TRUE(hears(stayed, seed));
    }
    EXPECT_TRUE(no_completion(left.completions));
    EXPECT_TRUE(no_completion(destroyed.completions));

    left.id.join(group, left.queue_pair).value();
    next<cm::MulticastJoined>(left.channel);
    publish(sender, 3);
    EXPECT_TRUE(hears(left, 3));
}

TEST_F(Multicast, TheQueuePairCanGoBeforeTheId) {
    Member member = joined();
    EXPECT_TRUE(succeeds(member.queue_pair.destroy()));
    EXPECT_TRUE(succeeds(member.completions.destroy()));
    EXPECT_TRUE(succeeds(member.id.leave(group)));
}

TEST_F(Multicast, ResolvingTheGroupFindsTheDevice) {
    cm::EventChannel channel = new_channel();
    cm::Id id = channel.create_id(PortSpace::udp).value();
    id.resolve_address(group, {.source = address}).value();
    next<cm::AddressResolved>(channel);
    id.join(group).value();
    EXPECT_EQ(next<cm::MulticastJoined>(channel).destination.qkey, default_qkey);
}

TEST_F(Multicast, BadJoinsNameTheCause) {
    Member member = bound();
    EXPECT_TRUE(fails(member.channel.create_id(PortSpace::udp)->join(group), Errc::invalid_state, {"bind it"}));
    cm::Id reliable = member.channel.create_id().value();
    reliable.bind(address).value();
    EXPECT_TRUE(fails(reliable.join(group), Errc::invalid_argument, {"datagram id"}));
    EXPECT_TRUE(fails(member.id.join(address), Errc::invalid_argument, {"not a multicast address"}));
    EXPECT_TRUE(fails(member.id.leave(group), Errc::invalid_argument, {"not in that group"}));
    member.id.join(group, member.queue_pair).value();
    EXPECT_TRUE(fails(member.id.join(group), Errc::invalid_state, {"already"}));
    EXPECT_EQ(next<cm::MulticastJoined>(member.channel).group, group);
}

}  // namespace
}  // namespace rdmx::test
