// What the device costs: at rest, and with many connections.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <thread>

#include "embedded/node.hpp"
#include "embedded/peer.hpp"
#include "embedded/platform.hpp"
#include "support/process.hpp"
#include "support/sanitized.hpp"

namespace rdmx::test {
namespace {

// How often the other threads of this process have gone to sleep, and their processor time in microseconds.
std::pair<long, long> work_of_other_threads() {
    const auto of = [](int who) {
        rusage usage{};
        getrusage(who, &usage);
        const long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
        return std::pair(usage.ru_nvcsw, seconds * 1'000'000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    };
    const auto all = of(RUSAGE_SELF);
    const auto own = of(RUSAGE_THREAD);
    return {all.first - own.first, all.second - own.second};
}

TEST(Scale, IdleDeviceNeverWakes) {
    const Testbed here = own_testbed();
    const Testbed there = own_testbed();
    Service service = there.listen();
    Pair pair = there.establish(here.dial(service.address), service);
    for (int i = 0; i < 1000; ++i) ASSERT_TRUE(no_completion(pair.server.completions));
    ASSERT_TRUE(works(pair));
    // A sanitizer's own thread wakes ten times a second; one that stood by would wake a thousand times.
    EXPECT_TRUE(eventually([] {
        const auto before = work_of_other_threads();
        std::this_thread::sleep_for(std::chrono::milliseconds(300));
        const auto after = work_of_other_threads();
        return after.first - before.first <= 4 && after.second - before.second < 2000;
    }));
    EXPECT_TRUE(works(pair));
}

TEST(Scale, IdlePeersAreNotPolledAndAreStillHeard) {
    const auto platform =
        embedded::Platform::create({.fabric = std::string(on_own_fabric().fabric.value_or(""))}).value();
    embedded::Node& node = platform->node();
    std::deque<Testbed> peers;
    for (int i = 0; i < 8; ++i) {
        const std::uint32_t number = Queues(peers.emplace_back(Address(), on_own_fabric()).device).queue_pair.number();
        const embedded::Node::Locked locked(node);
        ASSERT_NE(node.fabric.route(embedded::node_of(number)), nullptr);
    }
    EXPECT_TRUE(eventually([&] { return !node.fabric.crowded(); }));

    const Testbed hub = own_testbed();
    Service service = hub.listen();
    std::deque<Pair> pairs;
    for (const Testbed& peer : peers) pairs.push_back(hub.establish(peer.dial(service.address), service));
    // The pauses straddle the time after which a link rests.
    for (int round = 0; round < 40; ++round) {
        const auto end = Clock::now() + std::chrono::microseconds(250) * round;
        while (Clock::now() < end) ASSERT_TRUE(no_completion(pairs.front().server.completions));
        for (Pair& pair : pairs) ASSERT_TRUE(works(pair));
    }
}

constexpr std::uint32_t many = fewer_if_sanitized(10'000);

// One process's ends of many connections, each with the default queues.
struct Crowd : Testbed {
    Crowd() : Testbed(Address(), on_own_fabric()) {}

    QueuePair& add_queue_pair() {
        QueuePair& made = queue_pairs.emplace_back(domain.create_queue_pair(completions).value());
        made.post(Receive{.local = memory.slice(), .id = queue_pairs.size()}).value();
        return made;
    }

    void expect_cheap_and_working(const Wire& wire) {
        wire.tell();
        wire.hear();
        for (QueuePair& queue_pair : queue_pairs) queue_pair.post(Send{.signalled = false}).value();
        std::vector<bool> heard(many + 1);
        for (std::uint32_t i = 0; i < many; ++i) heard.at(next_success(completions).id()) = true;
        EXPECT_EQ(std::count(heard.begin(), heard.end(), true), many);
        EXPECT_LE(open_descriptors(), descriptors_before + 8);
        const std::size_t each = (resident_bytes() - resident_before) / many;
        std::printf("%zu resident bytes for each connection\n", each);
#ifndef RDMX_TEST_SANITIZED  // Its shadow memory is several times the program's own.
        EXPECT_LT(each, 64U << 10U);
#endif
        wire.tell();
        wire.hear();
    }

    cm::EventChannel channel = new_channel();
    ProtectionDomain domain = device.create_protection_domain().value();
    CompletionQueue completions = device.create_completion_queue({.capacity = 2 * many}).value();
    MemoryRegion memory = domain.allocate(64).value();
    std::vector<QueuePair> queue_pairs;
    std::vector<cm::Id> ids;
    std::size_t descriptors_before = open_descriptors();
    std::size_t resident_before = resident_bytes();
};

TEST(Scale, TenThousandConnectionsTakeAFewDescriptorsAndLittleMemory) {
    constexpr cm::HandshakeOptions unhurried{.timeout = std::chrono::minutes(1)};
    Peer peer([&](const Wire& wire) {
        Crowd server;
        cm::Id listener = server.channel.create_id().value();
        listener.listen(server.address, {.backlog = 16}).value();
        wire.tell(listener.local_address().value());
        for (std::uint32_t established = 0; established < many;) {
            cm::Event event = server.channel.next(patience).value();
            if (auto* request = event.get_if<cm::ConnectRequest>()) {
                server.ids.push_back(request->accept(server.add_queue_pair(), unhurried).value());
            } else {
                ASSERT_NE(event.get_if<cm::Established>(), nullptr);
                ++established;
            }
        }
        server.expect_cheap_and_working(wire);
        _exit(std::fflush(nullptr) != 0 || ::testing::Test::HasFailure() ? 1 : 0);
    });
    Crowd client;
    const auto address = peer.hear<Address>();
    constexpr std::uint32_t in_flight = many / 20;
    for (std::uint32_t made = 0; made < many; made += in_flight) {
        for (std::uint32_t i = made; i < made + in_flight; ++i) {
            resolve(client.channel, client.ids.emplace_back(client.channel.create_id().value()), address);
        }
        for (std::uint32_t i = made; i < made + in_flight; ++i) {
            client.ids[i].connect(client.add_queue_pair(), unhurried).value();
        }
        for (std::uint32_t i = 0; i < in_flight; ++i) next<cm::Established>(client.channel);
    }
    client.expect_cheap_and_working(peer);
    EXPECT_TRUE(peer.passes());
    for (std::uint32_t closed = 0; closed < many;) {
        if (client.channel.next(patience)->get_if<cm::Closed>() != nullptr) ++closed;
    }
}

}  // namespace
}  // namespace rdmx::test
