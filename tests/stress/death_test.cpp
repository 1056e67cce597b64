// Peers that are killed at random points, as clients and as servers.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

#include "base/text.hpp"
#include "embedded/peer.hpp"
#include "stress/conversation.hpp"
#include "stress/footprint.hpp"

namespace rdmx::test {
namespace {

using Deaths = StressTest;

/// Each process of each round has this many conversation numbers.
constexpr std::uint64_t numbers_apart = 1U << 20U;

void die_after(std::chrono::microseconds time) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    timer_t timer{};
    const itimerspec setting{.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = time.count() * 1000}};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || timer_settime(timer, 0, &setting, nullptr) != 0) {
        throw std::runtime_error("cannot set a timer");
    }
}

/// Serves the survivor and calls on it, until a moment after a chosen one of its own conversations has begun.
void be_victim(const Wire& survivor, const Address& server, std::uint32_t round) {
    Dice dice(round);
    Ledger ledger;
    Loop loop = Loop::create(open_context()).value();
    Listener listener = Listener::listen(loop, device_address()).value();
    loop.spawn(answer_all(listener, {&loop}, ledger));
    survivor.tell(listener.local_address());
    const std::uint32_t last = dice.magnitude(4) - 1;
    Tally tally;
    run_each(loop, numbers_apart, 4, [&](std::uint32_t i) {
        if (i == last) die_after(std::chrono::microseconds(1 + dice.below(on_kernel() ? 50'000 : 2000)));
        // A failed check must be heard of, though the process would not live to report it.
        if (::testing::Test::HasFailure()) _exit(1);
        return converse(loop, server, (round * numbers_apart) + i, tally);
    }).value();
}

/// Forks the victims, since the survivor has threads. It tells how each ended.
void breed_victims(const Wire& survivor, std::uint32_t rounds) {
    const auto server = survivor.hear<Address>();
    for (std::uint32_t round = 0; round < rounds; ++round) {
        survivor.hear();
        const pid_t victim = fork();
        if (victim == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            return be_victim(survivor, server, round);
        }
        int status = -1;
        waitpid(victim, &status, 0);
        survivor.tell(status);
    }
}

::testing::AssertionResult blames_the_peer(const Error& error) {
    // The kernel can destroy a dead process's regions before its queue pairs, those of its receives too.
    if (on_kernel() && (error.completion_status() == CompletionStatus::remote_access_error ||
                        error.completion_status() == CompletionStatus::remote_operation_error)) {
        return ::testing::AssertionSuccess();
    }
    switch (error.code()) {
        case Errc::disconnected:
        case Errc::connection_lost:
        case Errc::connection_refused:
        case Errc::rejected:
        case Errc::flushed: return ::testing::AssertionSuccess();
        default: return ::testing::AssertionFailure() << to_string(error.code()) << ": " << error.message();
    }
}

Task<Result<>> converse_with_victim(Loop& loop, Address victim, std::uint64_t number) {
    Tally tally;
    const Result<> outcome = co_await converse(loop, victim, number, tally);
    if (!outcome) {
        EXPECT_TRUE(blames_the_peer(outcome.error()));
    }
    co_return outcome;
}

TEST_F(Deaths, KilledPeersEndTheirOwnConnectionsAndNoOthers) {
    const std::uint32_t rounds = amount({100, 3000, 5, 200});
    Peer nursery([rounds](const Wire& wire) { breed_victims(wire, rounds); });
    ConnectionOptions options = lean_options();
    options.timeout = patience / 2;
    const Server server(1, device_address(), options);
    Loop loop = Loop::create(open_context()).value();
    // It shares its loop, queues and buffers with the connections to the victims, and its server with their calls.
    Tally tally;
    Conversation bystander(rounds * numbers_apart, tally);
    ASSERT_TRUE(succeeds(loop.run(bystander.open(loop, server.address()))));
    // The embedded device's thread may yet be about to take the server's memory file off a socket.
    const std::size_t descriptors = footprint().at("descriptors") + 1;

    nursery.tell(server.address());
    for (std::uint32_t round = 0; round < rounds && !HasFailure(); ++round) {
        SCOPED_TRACE(concat("round ", round));
        nursery.tell();
        const auto victim = nursery.hear<Address>();
        Task<Result<>> meanwhile = bystander.exchange(true);
        meanwhile.start();
        EXPECT_FALSE(run_each(loop, numbers_apart, 4, [&](std::uint32_t i) {
            return converse_with_victim(loop, victim, (round * numbers_apart) + i);
        }));
        ASSERT_TRUE(succeeds(loop.run(std::move(meanwhile))));
        const int status = nursery.hear<int>();
        ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "the victim ended with " << status;
    }
    EXPECT_TRUE(eventually([&] { return server.ledger.open() == 1; })) << server.ledger.open() << " are still open";
    EXPECT_TRUE(eventually([&] { return footprint().at("descriptors") <= descriptors; }));
    EXPECT_TRUE(succeeds(loop.run(bystander.finish())));
    const std::vector<Error> failures = server.ledger.failures();
    std::size_t unannounced = 0;
    for (const Error& failure : failures) {
        // A kernel can lose the news that a client died in mid-handshake, which then ends at its deadline.
        if (on_kernel() && failure.code() == Errc::timed_out && failure.stage() == Stage::accept) {
            ++unannounced;
        } else {
            EXPECT_TRUE(blames_the_peer(failure));
        }
    }
    // About every second victim dies in the middle of a call.
    EXPECT_GE(failures.size(), rounds / 20);
    EXPECT_TRUE(nursery.passes());
    report(concat(rounds, " peers killed; of their calls ", failures.size(), " were cut short (", unannounced,
                  " by a deadline), beside ", to_string(server.ledger.total())));
}

}  // namespace
}  // namespace rdmx::test
