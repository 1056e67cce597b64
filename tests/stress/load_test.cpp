// Many connections: in turn, at once, on several threads, under signals, and over a bad network.

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/text.hpp"
#include "stress/conversation.hpp"
#include "stress/footprint.hpp"

namespace rdmx::test {
namespace {

using Load = StressTest;

/// Whole conversations with the numbers from `first` on.
Tally cycle(Loop& loop, const Address& server, std::uint64_t first, std::uint32_t count, std::uint32_t at_once = 16,
            const ConnectionOptions& options = lean_options(), Parting parting = Parting::any_way) {
    Tally tally;
    EXPECT_TRUE(succeeds(run_each(loop, count, at_once, [&](std::uint32_t i) {
        return converse(loop, server, first + i, tally, options, parting);
    })));
    EXPECT_EQ(tally.conversations, count);
    return tally;
}

TEST_F(Load, ConnectAndCloseCyclesLoseNothingAndDoNotGrow) {
    const std::uint32_t half = amount({4000, 100'000, 120, 5000}) / 2;
    const Server server;
    Loop loop = Loop::create(open_context()).value();
    Tally tally = cycle(loop, server.address(), 0, half);
    ASSERT_TRUE(server.saw(tally));
    const std::size_t heap_halfway = heap_in_use();
    const std::size_t descriptors_halfway = footprint().at("descriptors");
    tally += cycle(loop, server.address(), half, half);
    ASSERT_TRUE(server.saw(tally));
    // Pools may still reach a new peak. In the long form, the smallest block leaked by each cycle would exceed this.
    EXPECT_TRUE(eventually([&] { return heap_in_use() < heap_halfway + (1U << 20U); })) << heap_in_use() - heap_halfway;
    EXPECT_TRUE(eventually([&] { return footprint().at("descriptors") <= descriptors_halfway; }));
    report(to_string(tally));
}

TEST_F(Load, HeldConnectionsAllWorkAndAllEnd) {
    const std::uint32_t count = amount({2000, 10'000, 100, 2000});
    const Server server;
    Loop loop = Loop::create(open_context()).value();
    Tally tally;
    std::vector<Conversation> held;
    held.reserve(count);
    for (std::uint32_t i = 0; i < count; ++i) held.emplace_back(i, tally);
    ASSERT_TRUE(
        succeeds(run_each(loop, count, 64, [&](std::uint32_t i) { return held[i].open(loop, server.address()); })));
    ASSERT_EQ(server.ledger.open(), count);
    if (on_kernel()) {
        EXPECT_GE(footprint().at("kernel queue pairs"), 2 * count);
    }
    ASSERT_TRUE(succeeds(run_each(loop, count, count, [&](std::uint32_t i) { return held[i].exchange(i % 16 == 0); })));
    // The kernel has room for 512 connection messages, and the rest would wait seconds to be sent again.
    const std::uint32_t at_once = on_kernel() ? 128 : count;
    ASSERT_TRUE(succeeds(run_each(loop, count, at_once, [&](std::uint32_t i) { return held[i].finish(); })));
    EXPECT_EQ(tally.conversations, count);
    EXPECT_TRUE(server.saw(tally));
    report(to_string(tally));
}

TEST_F(Load, ThreadsShareAContextAndADomain) {
    constexpr std::uint32_t thread_count = 4;
    const std::uint32_t each = amount({2000, 40'000, 60, 2000}) / thread_count;
    const Server server(thread_count);
    const Testbed bed(stress_options());
    const Domain domain = Domain::create(bed.device).value();
    std::array<Tally, thread_count> tallies;
    std::vector<std::jthread> threads(thread_count);
    for (std::uint32_t i = 0; i < thread_count; ++i) {
        threads[i] = std::jthread([&, i] {
            Loop loop = Loop::create(bed.context).value();
            ConnectionOptions options = lean_options();
            options.domain = &domain;
            tallies.at(i) = cycle(loop, server.address(), std::uint64_t{i} * each, each, 4, options);
        });
    }
    threads.clear();
    Tally total;
    for (const Tally& tally : tallies) total += tally;
    EXPECT_TRUE(server.saw(total));
    report(to_string(total));
}

/// Interrupts every thread of the process, again and again, with a signal that restarts nothing.
class Storm {
public:
    Storm() {
        struct sigaction action{};
        action.sa_handler = [](int /*signal*/) { ++handled; };
        sigaction(SIGUSR1, &action, nullptr);
        thread_ = std::jthread([](const std::stop_token& stop) {
            while (!stop.stop_requested()) blow();
        });
    }

    static inline std::atomic<std::uint64_t> handled{0};

private:
    static void blow() {
        std::vector<long> others;
        std::error_code changed;
        for (std::filesystem::directory_iterator task("/proc/self/task", changed), end; task != end;
             task.increment(changed)) {
            const long thread = std::stol(task->path().filename());
            if (thread != gettid()) others.push_back(thread);
        }
        for (int gust = 0; gust < 16; ++gust) {
            for (const long thread : others) syscall(SYS_tgkill, getpid(), thread, SIGUSR1);
            std::this_thread::sleep_for(std::chrono::microseconds(on_kernel() ? 500 : 20));
        }
    }

    std::jthread thread_;
};

TEST_F(Load, StormOfSignalsFailsNoCallAndShortensNoWait) {
    constexpr std::uint32_t each = 10;
    const std::uint32_t rounds = amount({50, 1000, 2, 50});
    const Storm storm;
    Tally total;
    for (std::uint32_t round = 0; round < rounds && !HasFailure(); ++round) {
        const Server server;
        Loop loop = Loop::create(open_context(), {.poll_time = {}}).value();
        const Tally tally = cycle(loop, server.address(), std::uint64_t{round} * each, each, 2);
        EXPECT_TRUE(server.saw(tally));
        total += tally;
    }
    const Testbed bed(stress_options());
    const auto lasts_its_time = [](const auto& wait) {
        const Clock::time_point deadline = Clock::now() + moment;
        return fails(wait(deadline), Errc::timed_out) && Clock::now() >= deadline;
    };
    EXPECT_TRUE(lasts_its_time([&](auto until) { return Loop::create(bed.context)->run(until); }));
    EXPECT_TRUE(lasts_its_time([&](auto until) { return bed.new_channel().next(until); }));
    EXPECT_TRUE(lasts_its_time([&](auto until) { return bed.device.create_completion_channel()->next(until); }));
    EXPECT_GT(footprint().size(), 0U);  // On a kernel device this goes through netlink, and throws if that fails.
    EXPECT_GT(Storm::handled, total.conversations);
    report(concat(to_string(total), "; ", Storm::handled.load(), " signals"));
}

using GuestNetwork = StressTest;

// guest.sh puts the second address on another device, and netem between the two.
TEST_F(GuestNetwork, LossAndDelayLoseAndRepeatNothing) {
    const Server server(1, Address::parse("192.0.2.2").value());
    Loop loop = Loop::create(open_context()).value();
    ConnectionOptions options = lean_options();
    options.source = device_address();
    options.ack_timeout = std::chrono::milliseconds(130);
    const Tally tally = cycle(loop, server.address(), 0, amount({0, 0, 12, 1000}), 64, options, Parting::always_closes);
    EXPECT_TRUE(server.saw(tally));
    report(to_string(tally));
}

}  // namespace
}  // namespace rdmx::test
