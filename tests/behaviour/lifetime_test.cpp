// Ownership: orders of destruction, fences, empty handles, leaks and fork.

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <numeric>
#include <thread>

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;
using Lifetime = DeviceTest;

using Releases = std::vector<std::function<void()>>;

template <class... Handles>
Releases releases_of(Handles&... handles) {
    return {[&handles] { handles = {}; }...};
}

TEST_F(Lifetime, EveryOrderOfDestructionFreesTheQueues) {
    const std::size_t before = open_descriptors();
    std::array<std::size_t, 4> order{0, 1, 2, 3};
    for (bool more = true; more; more = std::ranges::next_permutation(order).found) {
        CompletionChannel channel = device.create_completion_channel().value();
        Queues queues(device, {.completions = {.channel = &channel}, .memory_size = 64});
        const Releases releases = releases_of(channel, queues.domain, queues.completions, queues.queue_pair);
        for (const std::size_t index : order) {
            releases[index]();
            if (!queues.queue_pair) continue;
            EXPECT_TRUE(succeeds(queues.queue_pair.post(Receive{.local = queues.memory.slice()})));
        }
        EXPECT_EQ(open_descriptors(), before);
    }
}

// Rotations in both directions put each handle first, last, and both before and after each other one.
TEST_F(Lifetime, AnyHandleOfAConnectionMayGoFirstAndThePeerIsTold) {
    constexpr std::size_t handles = 8;
    Service service = listen();
    for (std::size_t round = 0; round < 2 * handles; ++round) {
        SCOPED_TRACE(round);
        Testbed own;
        auto [client, server] = establish(own.dial(service.address), service);
        Releases releases = releases_of(own.context, own.device, client.channel, client.id, client.domain,
                                        client.completions, client.queue_pair, client.memory);
        std::ranges::rotate(releases, releases.begin() + static_cast<std::ptrdiff_t>(round % handles));
        if (round >= handles) std::ranges::reverse(releases);
        for (const auto& release : releases) release();
        EXPECT_NO_THROW(static_cast<void>(close_reason(server.channel)));
    }
}

TEST_F(Lifetime, ConnectionOutlivesItsContextDeviceDomainsChannelsAndListener) {
    Pair pair = Testbed().connect();
    for (Side* side : {&pair.client, &pair.server}) {
        side->domain = {};
        side->channel = {};
    }
    EXPECT_TRUE(works(pair));
}

TEST_F(Lifetime, ExplicitDestroyIsBusyWhileChildrenExist) {
    Queues queues(device);
    EXPECT_TRUE(fails(queues.completions.destroy(), Errc::busy));
    EXPECT_TRUE(fails(queues.domain.destroy(), Errc::busy));
    EXPECT_TRUE(no_completion(queues.completions));
    EXPECT_TRUE(succeeds(queues.domain.allocate(1)));

    EXPECT_TRUE(succeeds(queues.queue_pair.destroy()));
    EXPECT_TRUE(succeeds(queues.completions.destroy()));
    EXPECT_TRUE(succeeds(queues.memory.destroy()));
    EXPECT_TRUE(fails(queues.domain.destroy(), Errc::busy));
    EXPECT_TRUE(succeeds(queues.scratch.destroy()));
    EXPECT_TRUE(succeeds(queues.domain.destroy()));

    EXPECT_FALSE(queues.domain || queues.completions || queues.queue_pair || queues.memory);
    EXPECT_TRUE(queues.memory.bytes().empty());
    EXPECT_TRUE(fails(queues.queue_pair.post(Receive{}), Errc::invalid_argument, {"empty"}));
    EXPECT_TRUE(fails(queues.domain.destroy(), Errc::invalid_argument, {"empty"}));
}

TEST_F(Lifetime, DestroyedRegionIsNoLongerWritten) {
    Pair pair = connect();
    Bytes buffer(64);
    MemoryRegion region = pair.server.domain.register_memory(buffer, Access::remote_write).value();
    const Write write{.local = pair.client.memory.slice(0, 64), .remote = region.remote()};
    fill(pair.client.memory.bytes(), 1);
    pair.client.complete(write);
    ASSERT_TRUE(delivers(pair.client, pair.server));

    region = {};
    fill(pair.client.memory.bytes(), 2);
    pair.client.queue_pair.post(write).value();
    EXPECT_TRUE(eventually([&] { return pair.client.queue_pair.state().value() == QueuePairState::error; }));
    EXPECT_TRUE(holds_pattern(buffer, 1));
}

TEST_F(Lifetime, DestroyedQueuePairNeitherFillsItsReceivesNorCompletesThem) {
    Service service = listen();
    Side impatient = unresolved();
    impatient.id.set_ack_timeout(10ms).value();
    impatient.resolve(service.address);
    impatient.id.connect(impatient.queue_pair, {.retry_count = 1}).value();
    auto [client, server] = establish(std::move(impatient), service);
    server.queue_pair.post(Receive{.local = server.memory.slice()}).value();

    server.queue_pair = {};
    // Completions from before the destruction returned may be there.
    std::array<Completion, 4> earlier{};
    for (const Completion& completion : server.completions.poll(earlier).value()) EXPECT_FALSE(completion.ok());
    fill(client.memory.bytes(), 1);
    if (client.queue_pair.post(Send{.local = client.memory.slice(0, 64)})) {
        QueuePair& sender = client.queue_pair;
        EXPECT_TRUE(eventually([&sender] { return sender.state().value() != QueuePairState::ready_to_send; }));
    }
    EXPECT_TRUE(all_zero(server.memory.bytes()));
    EXPECT_TRUE(no_completion(server.completions));
}

TEST_F(Lifetime, CallsOnEmptyHandlesFailClearly) {
    const auto is_empty = [](const auto& result) { return fails(result, Errc::invalid_argument, {"empty"}); };
    std::array<Completion, 1> space{};
    std::array<WorkRequest, 1> batch{Send{}};
    EXPECT_TRUE(is_empty(Context().devices()));
    EXPECT_TRUE(is_empty(Context().open_device()));
    EXPECT_TRUE(is_empty(Device().port()));
    EXPECT_TRUE(is_empty(Device().create_protection_domain()));
    EXPECT_TRUE(is_empty(ProtectionDomain().allocate(1)));
    EXPECT_TRUE(is_empty(MemoryRegion().destroy()));
    EXPECT_TRUE(is_empty(AddressHandle().destroy()));
    EXPECT_TRUE(is_empty(CompletionQueue().poll(space)));
    EXPECT_TRUE(is_empty(CompletionQueue().wait(space)));
    EXPECT_TRUE(is_empty(CompletionChannel().next()));
    EXPECT_TRUE(is_empty(AsyncEventChannel().next()));
    EXPECT_TRUE(is_empty(QueuePair().post(Send{})));
    EXPECT_TRUE(is_empty(QueuePair().post(batch)));
    EXPECT_TRUE(is_empty(QueuePair().state()));
    EXPECT_TRUE(is_empty(cm::EventChannel::create(Context())));
    EXPECT_TRUE(is_empty(cm::EventChannel().create_id()));
    EXPECT_TRUE(is_empty(cm::EventChannel().next()));
    EXPECT_TRUE(is_empty(cm::EventChannel().run()));
    EXPECT_TRUE(is_empty(cm::NameLookup().get()));
    EXPECT_TRUE(is_empty(cm::Id().listen()));
    EXPECT_TRUE(is_empty(cm::Id().disconnect()));
    EXPECT_TRUE(is_empty(device.create_protection_domain().value().create_queue_pair(CompletionQueue())));
    EXPECT_EQ(cm::EventChannel().fd(), -1);
    EXPECT_EQ(CompletionChannel().fd(), -1);
    EXPECT_EQ(Device().info().name, "");
}

TEST_F(Lifetime, MovingAHandleTakesEverythingAlong) {
    Pair pair = connect();
    pair.client.queue_pair.set_user_data(7);
    Queues taken;
    std::swap<Queues>(taken, pair.client);
    EXPECT_TRUE(fails(pair.client.queue_pair.post(Send{}), Errc::invalid_argument, {"empty"}));
    EXPECT_EQ(pair.client.memory.size(), 0U);
    EXPECT_EQ(taken.queue_pair.user_data(), 7U);
    EXPECT_TRUE(delivers(taken, pair.server));
}

TEST_F(Lifetime, NoDescriptorOrMappingIsLeft) {
    const auto live_once = [] {
        // A worker's stack stays mapped for reuse.
        const Testbed bed({.worker_threads = false});
        const AsyncEventChannel monitor = bed.device.create_async_event_channel().value();
        Pair pair = bed.connect();
        EXPECT_TRUE(works(pair));
        EXPECT_FALSE(
            pair.client.domain.create_queue_pair(pair.client.completions, {.capacity = {.inline_bytes = 9999}}));
    };
    live_once();
    const std::size_t descriptors = open_descriptors();
    // Allocators map more now and then, but a leak shows in every round.
    int growing_rounds = 0;
    constexpr int rounds = 4;
    for (int round = 0; round < rounds; ++round) {
        const std::size_t before = mapped_bytes();
        live_once();
        growing_rounds += mapped_bytes() > before ? 1 : 0;
    }
    EXPECT_LE(open_descriptors(), descriptors);
#ifdef __SANITIZE_THREAD__
    if (growing_rounds == rounds) GTEST_SKIP() << "ThreadSanitizer itself leaks a mapping in every dlopen()";
#endif
    EXPECT_LT(growing_rounds, rounds);
}

TEST_F(Lifetime, ForkedChildCannotUseOrHarmWhatItInherits) {
    Service service = listen();
    Pair idle = connect(service);
    Pair busy = connect(service);
    std::atomic<int> messages{0};
    std::jthread traffic([&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++messages) ASSERT_TRUE(works(busy));
    });
    ASSERT_TRUE(eventually([&] { return messages > 0; }));

    EXPECT_TRUE(passes_in_child([&] {
        const auto inherited = [](const auto& result) { return fails(result, Errc::inherited, {"Context"}); };
        std::array<Completion, 1> space{};
        EXPECT_TRUE(inherited(context.devices()));
        EXPECT_TRUE(inherited(device.create_protection_domain()));
        EXPECT_TRUE(inherited(service.channel.try_next()));
        EXPECT_TRUE(inherited(idle.client.id.disconnect()));
        EXPECT_TRUE(inherited(idle.client.queue_pair.post(Send{})));
        EXPECT_TRUE(inherited(idle.client.queue_pair.post(Receive{})));
        EXPECT_TRUE(inherited(idle.client.queue_pair.destroy()));
        EXPECT_TRUE(inherited(busy.server.completions.poll(space)));
        idle = {};
        busy = {};
        service = {};
        device = {};
        context = {};
    }));

    const int at_exit = messages;
    EXPECT_TRUE(eventually([&] { return messages > at_exit + 1; }));
    EXPECT_TRUE(works(idle));
    EXPECT_TRUE(no_event(idle.server.channel));
    Pair later = connect(service);
    EXPECT_TRUE(works(later));
}

TEST_F(Lifetime, ForkedChildConnectsWithANewContext) {
    Pair parents = connect();
    EXPECT_TRUE(passes_in_child([] {
        Pair own = Testbed().connect();
        EXPECT_TRUE(works(own));
    }));
    EXPECT_TRUE(works(parents));
}

}  // namespace
}  // namespace rdmx::test
