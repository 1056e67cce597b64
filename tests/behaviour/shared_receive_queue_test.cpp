// One pool of receives for many queue pairs.

#include <algorithm>
#include <array>
#include <vector>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

class SharedReceives : public DeviceTest {
public:
    static constexpr std::uint32_t slot_size = 100'000;

    /// A connection whose accepting end takes its receives from `shared`.
    struct Member {
        Side client;
        QueuePair queue_pair;
        cm::Id id;
    };

    Member join() {
        Member member{dial(service.address),
                      domain.create_queue_pair(completions, {.shared_receive_queue = &shared}).value(),
                      {}};
        member.id = next<cm::ConnectRequest>(service.channel).accept(member.queue_pair).value();
        next<cm::Established>(member.client.channel);
        next<cm::Established>(service.channel);
        return member;
    }

    /// Only the first slots have memory of their own.
    [[nodiscard]] Receive slot(std::uint64_t id) const { return {memory.slice(id % 8 * slot_size, slot_size), id}; }
    void post_slots(std::uint64_t from, std::uint64_t to) {
        for (std::uint64_t id = from; id < to; ++id) shared.post(slot(id)).value();
    }

    /// Sends a message, which must use up the receive with this id.
    void expect_slot(Member& member, std::uint64_t id) {
        fill(member.client.memory.bytes().first(64), id);
        member.client.complete(Send{.local = member.client.memory.slice(0, 64)});
        const Completion done = next_success(completions);
        EXPECT_EQ(done.id(), id);
        EXPECT_EQ(done.queue_pair(), member.queue_pair.number());
        EXPECT_TRUE(holds_pattern(memory.slice(id % 8 * slot_size, done.size()).bytes(), id));
    }

    Service service = listen();
    ProtectionDomain domain = device.create_protection_domain().value();
    CompletionQueue completions = device.create_completion_queue().value();
    MemoryRegion memory = domain.allocate(std::size_t{8} * slot_size).value();
    SharedReceiveQueue shared = domain.create_shared_receive_queue({.depth = 7}).value();
};

TEST_F(SharedReceives, ServeSeveralConnectionsInTheOrderPosted) {
    std::array members{join(), join()};
    const std::array batch{slot(0), slot(1), slot(2)};
    EXPECT_EQ(shared.post(batch).posted(), 3U);
    for (std::uint64_t id = 0; id < 40; ++id) {
        expect_slot(members.at(id % 2), id);
        post_slots(id + 3, id + 4);
    }
    EXPECT_FALSE(shared.number());
    EXPECT_EQ(members[0].queue_pair.capacity().receive_depth, 0U);
    EXPECT_TRUE(fails(members[0].queue_pair.post(slot(0)), Errc::invalid_argument, {"SharedReceiveQueue"}));
}

TEST_F(SharedReceives, KeepLongMessagesOfTwoConnectionsApart) {
    std::array members{join(), join()};
    post_slots(0, 2);
    std::vector<MemoryRegion> sources;
    for (Member& member : members) {
        sources.push_back(member.client.domain.allocate(slot_size).value());
        fill(sources.back().bytes(), member.queue_pair.number());
        member.client.queue_pair.post(Send{.local = sources.back().slice()}).value();
    }
    for (Member& member : members) {
        const Completion done = next_success(completions);
        EXPECT_TRUE(holds_pattern(memory.slice(done.id() * slot_size, slot_size).bytes(), done.queue_pair()));
        next_success(member.client.completions);
    }
}

TEST_F(SharedReceives, AreAnnouncedInTheHandshake) {
    if (iwarp()) GTEST_SKIP() << "iWARP's handshake has no such flag";
    Side client = client_of(service.address);
    QueuePair queue_pair = domain.create_queue_pair(completions, {.shared_receive_queue = &shared}).value();
    client.id.connect(queue_pair).value();
    EXPECT_TRUE(next<cm::ConnectRequest>(service.channel).peer().shared_receive_queue);
    const Side plain = dial(service.address);
    EXPECT_FALSE(next<cm::ConnectRequest>(service.channel).peer().shared_receive_queue);
}

TEST_F(SharedReceives, SayHowMuchOfABatchFitted) {
    ASSERT_GE(shared.depth(), 7U);
    const std::vector<Receive> batch(shared.depth() + 2, slot(0));
    const BatchResult outcome = shared.post(batch);
    EXPECT_EQ(outcome.posted(), shared.depth());
    EXPECT_TRUE(fails(outcome, Errc::queue_full, {"depth"}));
    EXPECT_TRUE(fails(shared.post(slot(0)), Errc::queue_full));
}

TEST_F(SharedReceives, RefuseWhatIsOverTheirLimits) {
    const std::vector<Slice> slices(shared.slices() + 1, memory.slice(0, 1));
    EXPECT_TRUE(fails(shared.post(Receive{slices}), Errc::limit_exceeded, {"slices"}));
    EXPECT_TRUE(fails(shared.arm(shared.depth() + 1), Errc::limit_exceeded, {"depth"}));
    EXPECT_TRUE(fails(domain.create_shared_receive_queue({.depth = 0}), Errc::invalid_argument, {"depth"}));
    EXPECT_TRUE(fails(domain.create_shared_receive_queue({.depth = device.limits().max_shared_receive_depth + 1}),
                      Errc::limit_exceeded, {"depth"}));
    EXPECT_TRUE(fails(domain.create_shared_receive_queue({.completions = &completions}), Errc::invalid_argument));
    EXPECT_TRUE(fails(SharedReceiveQueue().post(slot(0)), Errc::invalid_argument));
}

TEST_F(SharedReceives, TellOnceWhenTheyRunLow) {
    Member member = join();
    shared.set_user_data(77);
    post_slots(0, 6);
    shared.arm(3).value();
    EXPECT_EQ(shared.limit().value(), 3U);
    for (std::uint64_t id = 0; id < 2; ++id) expect_slot(member, id);
    EXPECT_FALSE(shared.try_next_event().value());
    for (std::uint64_t id = 2; id < 6; ++id) expect_slot(member, id);
    const AsyncEvent event = shared.try_next_event().value().value();
    EXPECT_EQ(event.kind, AsyncEventKind::shared_receive_limit_reached);
    EXPECT_EQ(event.user_data, 77U);
    EXPECT_FALSE(shared.try_next_event().value());
}

TEST_F(SharedReceives, KeepTheirReceivesThroughAResize) {
    if (!device.capabilities().resize_shared_receive_queue) {
        EXPECT_TRUE(fails(shared.resize(30), Errc::not_supported));
        GTEST_SKIP() << "the device cannot resize a shared receive queue";
    }
    Member member = join();
    post_slots(0, 7);
    expect_slot(member, 0);
    EXPECT_TRUE(fails(shared.resize(1), Errc::invalid_argument, {"fit"}));
    shared.resize(30).value();
    EXPECT_GE(shared.depth(), 30U);
    post_slots(7, 31);
    for (std::uint64_t id = 1; id < 31; ++id) expect_slot(member, id);
}

TEST_F(SharedReceives, OutliveAQueuePairThatIsFlushed) {
    std::array members{join(), join()};
    post_slots(0, 2);
    members[0].queue_pair.flush().value();
    if (device.capabilities().last_receive_event) {
        EXPECT_TRUE(eventually([&] {
            const auto event = members[0].queue_pair.try_next_event().value();
            return event && event->kind == AsyncEventKind::last_receive_reached;
        }));
    }
    expect_slot(members[1], 0);
    EXPECT_TRUE(no_completion(completions));
}

TEST_F(SharedReceives, HaveANativeObjectOnlyWithLibibverbs) {
    EXPECT_EQ(shared.native().has_value(), device.provider() == VerbsProvider::libibverbs);
}

TEST_F(SharedReceives, AreKeptAliveByTheirQueuePairs) {
    Member member = join();
    post_slots(0, 1);
    EXPECT_TRUE(fails(shared.destroy(), Errc::busy));
    shared = {};
    expect_slot(member, 0);
}

}  // namespace
}  // namespace rdmx::test
