// Loops and tasks.

#include <stdexcept>

#include "net/fixture.hpp"
#include "support/process.hpp"
#include "support/sanitized.hpp"

namespace rdmx::test {
namespace {

using Looping = NetTest;

Task<int> at_once(int value) { co_return value; }

Task<long> sum_of(int count) {
    long sum = 0;
    for (int i = 0; i < count; ++i) sum += co_await at_once(1);
    co_return sum;
}

Task<int> note_after(Loop& loop, int delay, std::vector<int>& order) {
    (co_await loop.sleep(std::chrono::milliseconds(delay))).value();
    order.push_back(delay);
    co_return delay;
}

Task<> throw_soon(Loop& loop) {
    (co_await loop.sleep(0s)).value();
    throw std::runtime_error("from a task");
}

Task<> hold(Loop& loop, std::shared_ptr<int> held) {
    ++*held;
    (co_await loop.sleep(1h)).value();
}

TEST_F(Looping, AMillionTasksThatFinishAtOnceNeedNoStack) { EXPECT_EQ(loop.run(sum_of(1'000'000)), 1'000'000); }

TEST_F(Looping, WhenAllRunsTasksSideBySideAndKeepsTheirOrder) {
    std::vector<int> order;
    std::vector<Task<int>> tasks;
    for (const int delay : {900, 300, 600, 0}) tasks.push_back(note_after(loop, delay, order));
    EXPECT_EQ(loop.run(when_all(std::move(tasks))), (std::vector{900, 300, 600, 0}));
    EXPECT_EQ(order, (std::vector{0, 300, 600, 900}));
    EXPECT_EQ(loop.run(when_all(at_once(1), sum_of(2))), std::tuple(1, 2L));

    const auto held = std::make_shared<int>();
    EXPECT_THROW(loop.run(when_all(throw_soon(loop), hold(loop, held))), std::runtime_error);
    EXPECT_EQ(*held, 1);
    EXPECT_EQ(held.use_count(), 1);
}

TEST_F(Looping, DeadlinesExpireInOrderWhileOthersAreTakenBack) {
    const Clock::time_point start = Clock::now();
    std::vector<Pending<IncomingConnection>> waits(200);
    const auto slot = [](std::size_t rank) { return rank * 77 % 200; };
    std::vector<std::size_t> rank_of(200);
    for (std::size_t rank = 0; rank < 200; ++rank) rank_of[slot(rank)] = rank;
    // Half are due, in a shuffled order, and the other half never are.
    for (std::size_t i = 0; i < 200; ++i) {
        waits[i] =
            listener.next_request(start + (rank_of[i] < 100 ? 0h : 1h) - std::chrono::nanoseconds(200 - rank_of[i]));
    }
    for (std::size_t i = 0; i < 200; i += 3) waits[i] = {};
    loop.step().value();
    for (std::size_t i = 0; i < 200; ++i) EXPECT_EQ(waits[i].ready(), i % 3 == 0 || rank_of[i] < 100) << i;
}

TEST_F(Looping, ExceptionOfASpawnedTaskLeavesTheLoopWhichRunsAgain) {
    loop.spawn(throw_soon(loop));
    EXPECT_THROW(static_cast<void>(loop.run(patience)), std::runtime_error);
    EXPECT_TRUE(fails(loop.run(moment), Errc::timed_out));
}

TEST_F(Looping, DestroyingItDestroysItsTasksAndLeavesConnectionsUsable) {
    const std::size_t descriptors = open_descriptors();
    {
        Loop brief = new_loop();
        const auto held = std::make_shared<int>();
        auto [client, server] = ends_across(brief);
        brief.spawn(hold(brief, held));
        brief.step().value();
        brief.spawn(hold(brief, held));
        auto sleeping = brief.sleep(1h);
        brief = {};
        EXPECT_EQ(*held, 1);
        EXPECT_EQ(held.use_count(), 1);
        client.send("orphan", patience).wait().value();
        EXPECT_EQ(text_of(server), "orphan");
        server = {};
        EXPECT_TRUE(fails(sleeping.wait(), Errc::cancelled, {"loop has been destroyed"}));
        EXPECT_TRUE(fails(sleeping.wait(), Errc::invalid_argument, {"awaited before"}));
    }
    listener = {};
    loop = {};
    EXPECT_LT(open_descriptors(), descriptors);
}

Task<Result<>> block_inside(Loop& loop) { co_return loop.sleep(1h).wait(); }

TEST_F(Looping, BlockingInsideATaskIsRefused) {
    EXPECT_TRUE(fails(loop.run(block_inside(loop)), Errc::invalid_state, {"co_await"}));
}

Task<Result<>> await_sleep_of(Loop& other) {
    const Result<> slept = co_await other.sleep(1ms);
    co_return slept;
}

Task<> note_sleep_of(Loop& other, std::optional<Result<>>& outcome) { outcome = co_await await_sleep_of(other); }

TEST_F(Looping, AwaitingAnotherLoopsOperationIsRefusedUnlessBothLoopsAreDriven) {
    Loop other = new_loop();
    EXPECT_TRUE(fails(loop.run(await_sleep_of(other)), Errc::invalid_state, {"another loop"}));
    std::optional<Result<>> outcome;
    loop.spawn(note_sleep_of(other, outcome));
    ASSERT_TRUE(step_until({&loop, &other}, [&] { return outcome.has_value(); }));
    EXPECT_TRUE(succeeds(outcome.value_or(Result<>())));
}

Task<Result<>> run_inside(Loop& inner, Loop& own) { co_return inner.run(await_sleep_of(own)); }

TEST_F(Looping, AwaitingAnOperationOfTheLoopThatRunsThisOneIsRefused) {
    Loop inner = new_loop();
    EXPECT_TRUE(fails(loop.run(run_inside(inner, loop)), Errc::invalid_state, {"another loop", "abandoned"}));
}

Task<> nap_without_locals(Loop& loop, bool& woke) {
    if (!co_await loop.sleep(0s)) co_return;
    woke = true;
}

TEST_F(Looping, TaskThatTheCompilerLaysOutWronglyIsRefused) {
    bool woke = false;
    try {
        loop.run(nap_without_locals(loop, woke));
        EXPECT_TRUE(woke);
    } catch (const Exception& refusal) {
        EXPECT_TRUE(fails(refusal.error(), Errc::not_supported, {"GCC", "variable"}));
    }
}

Task<Errc> receive_for(Connection& connection, std::stop_token stop) {
    const auto message = co_await connection.receive({moment, stop});
    co_return message.error().code();
}

TEST_F(Looping, BracedWaitCanBeAwaited) {
    Ends pair = ends();
    std::stop_source stop;
    for (int i = 0; i < 3; ++i) EXPECT_EQ(loop.run(receive_for(pair.server, stop.get_token())), Errc::timed_out);
    stop.request_stop();
    EXPECT_EQ(loop.run(receive_for(pair.server, stop.get_token())), Errc::cancelled);
}

TEST_F(Looping, BlockingWaitUnwindsWhenItsThreadIsCancelled) {
    EXPECT_TRUE(unwinds_when_cancelled([&] { static_cast<void>(listener.accept().wait()); }));
    EXPECT_TRUE(succeeds(loop.sleep(0s).wait()));
}

TEST_F(Looping, EveryWayToIdleServesConnectionsAndDeadlines) {
    for (const std::chrono::microseconds poll_time : {0us, 50us, std::chrono::microseconds::max()}) {
        Loop own = new_loop({.poll_time = poll_time});
        Listener service = Listener::listen(own, address).value();
        own.spawn(serve_echoes(own, service));
        Connection client = rdmx::connect(own, service.local_address()).wait().value();
        EXPECT_EQ(round_trip(client, "idle"), "idle");
        EXPECT_TRUE(fails(client.receive(moment).wait(), Errc::timed_out));
        own = {};
    }
}

TEST_F(Looping, DescriptorStaysReadyForWhatABlockingCallLeftUndelivered) {
    auto [client, server] = ends();
    ASSERT_TRUE(step_until({&loop}, [&] { return server.read_depths() != cm::ReadDepths{}; }));
    EXPECT_TRUE(eventually([&] { return loop.step() && !readable_now(loop.fd()); }));
    loop.spawn(echo(std::move(server)));
    for (int i = 0; i < 100; ++i) {
        auto answer = client.receive();
        // This polls the queue that the echoing task shares, and may return with that task yet to run.
        client.send("ping", patience).wait().value();
        ASSERT_TRUE(step_until({&loop}, [&] { return answer.ready(); }));
        ASSERT_EQ(answer.wait().value().text(), "ping");
    }
    auto sleeping = loop.sleep(moment);
    EXPECT_TRUE(step_until({&loop}, [&] { return sleeping.ready(); }));
}

constexpr std::uint32_t pipeline_window = 32;

/// Keeps a window of numbered messages in flight, and counts the echoes that come back in order.
Task<> pipeline(Connection& connection, std::uint32_t count, std::uint32_t& echoed) {
    std::array<Pending<>, pipeline_window> sends;
    for (std::uint32_t sent = 0; echoed < count; ++echoed) {
        for (; sent < count && sent - echoed < pipeline_window; ++sent) {
            sends[sent % pipeline_window] = connection.send(std::as_bytes(std::span(&sent, 1)));
        }
        const Message message = (co_await connection.receive()).value();
        (co_await sends[echoed % pipeline_window]).value();
        if (std::memcmp(message.bytes().data(), &echoed, sizeof echoed) != 0) throw std::runtime_error("out of order");
    }
}

TEST_F(Looping, PipelinedMessagesNeverStallAnOuterLoop) {
    // A million messages, counting both ways; an emulated kernel gets fewer.
    const std::uint32_t count = context.backend() == Backend::embedded ? fewer_if_sanitized(500'000) : 2'000;
    Loop other = new_loop();
    auto [client, server] = ends_across(other);
    std::uint32_t echoed = 0;
    other.spawn(echo(std::move(server)));
    loop.spawn(pipeline(client, count, echoed));
    EXPECT_TRUE(step_until({&loop, &other}, [&] { return echoed == count; })) << echoed;
}

}  // namespace
}  // namespace rdmx::test
