// How tasks wait for each other, for other threads and for descriptors.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <latch>
#include <stdexcept>
#include <thread>

#include "net/fixture.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

/// What tasks have done, in order.
using Journal = std::vector<std::string>;

struct Farewell {
    ~Farewell() { journal.push_back(name + " destroyed"); }

    Journal& journal;
    std::string name;
};

template <class T>
Task<T> value_of(Pending<T> pending) {
    Result<T> result = co_await pending;
    co_return std::move(result).value();
}

Task<> journalled(Pending<> pending, Journal& journal, std::string name) {
    const Farewell farewell{journal, name};
    const Result<> result = co_await pending;
    journal.push_back(name + (result ? " resumed" : " failed"));
}

/// Calls the steps in every order, each time on what `make` returns.
template <class Make>
void in_every_order(Make make, std::vector<void (*)(decltype(make())&)> steps) {
    std::ranges::sort(steps);
    do {
        auto subject = make();
        for (const auto step : steps) step(subject);
    } while (std::ranges::next_permutation(steps).found);
}

using Promises = NetTest;

TEST_F(Promises, ResultComesWhetherItIsSetBeforeOrAfterTheWaitBegins) {
    Promise<std::unique_ptr<int>> early(loop);
    EXPECT_TRUE(early.set(std::make_unique<int>(1)));
    EXPECT_FALSE(early.set(std::make_unique<int>(2)));
    EXPECT_EQ(*early.get(0s).wait().value(), 1);
    EXPECT_TRUE(fails(early.get().wait(), Errc::invalid_state, {"called before"}));

    Promise<> late(loop);
    auto waiting = late.get(patience);
    EXPECT_TRUE(late.set(Error(Errc::busy, "work", "no time")));
    EXPECT_TRUE(fails(waiting.wait(), Errc::busy, {"no time"}));
}

TEST_F(Promises, TypesOfTheLibrarysOwnResultsPassThrough) {
    auto [client, server] = ends();
    client.send("handed on", patience).wait().value();
    Promise<Message> message(loop);
    Promise<std::uint64_t> number(loop);
    message.set(server.receive(patience).wait());
    number.set(std::uint64_t{42});
    EXPECT_EQ(message.get().wait().value().text(), "handed on");
    EXPECT_EQ(number.get().wait().value(), 42U);
}

Task<> set_and_note(Promise<> promise, Journal& journal) {
    promise.set({});
    journal.emplace_back("set");
    co_return;
}

TEST_F(Promises, SettingItInATaskDoesNotRunTheWaiter) {
    Journal journal;
    Promise<> promise(loop);
    auto waiter = journalled(promise.get(patience), journal, "waiter");
    loop.run(when_all(std::move(waiter), set_and_note(std::move(promise), journal)));
    EXPECT_EQ(journal, (Journal{"set", "waiter resumed", "waiter destroyed"}));
}

TEST_F(Promises, WaitThatEndsFirstClosesIt) {
    Promise<int> promise(loop);
    EXPECT_TRUE(fails(promise.get(0s).wait(), Errc::timed_out, {"promise"}));
    EXPECT_FALSE(promise.set(1));
    EXPECT_FALSE(Promise<int>().set(1));
    EXPECT_TRUE(fails(Promise<int>().get().wait(), Errc::invalid_argument));
    EXPECT_THROW(Promise<int>{Loop()}, Exception);
}

TEST_F(Promises, AnotherThreadWakesASleepingLoopBySettingOrDestroyingIt) {
    Promise<int> kept(loop);
    auto value = kept.get(patience);
    while_asleep([&] { EXPECT_EQ(value.wait().value(), 7); }, [&] { kept.set(7); });

    Promise<int> broken(loop);
    value = broken.get(patience);
    while_asleep([&] { EXPECT_TRUE(fails(value.wait(), Errc::cancelled, {"before it was set"})); },
                 [&] { broken = {}; });
}

TEST_F(Promises, ExactlyOneOfTwoSettersAndAStopRequestWins) {
    for (int round = 0; round < 50; ++round) {
        Promise<int> promise(loop);
        std::stop_source stop;
        auto waiting = promise.get({patience, stop.get_token()});
        std::array<bool, 2> won{};
        std::latch start(3);
        std::jthread first([&] { start.arrive_and_wait(), won[0] = promise.set(0); });
        std::jthread second([&] { start.arrive_and_wait(), won[1] = promise.set(1); });
        start.arrive_and_wait();
        stop.request_stop();
        const Result<int> result = waiting.wait();
        first.join();
        second.join();
        ASSERT_EQ(won, (std::array{result && *result == 0, result && *result == 1}));
    }
}

TEST_F(Promises, SetterMayRaceWithTheDestructionOfTheLoopAndOfThePending) {
    const auto value = std::make_shared<int>();
    for (int round = 0; round < 30; ++round) {
        Loop brief = new_loop();
        Promise<std::shared_ptr<int>> promise(brief);
        auto waiting = promise.get();
        std::latch start(2);
        const std::jthread setter([&, own = std::move(promise)] { start.arrive_and_wait(), own.set(value); });
        start.arrive_and_wait();
        if (round % 2 == 0) waiting = {};
        brief = {};
        ASSERT_TRUE(waiting.ready());
    }
    EXPECT_EQ(value.use_count(), 1);
}

TEST_F(Promises, EveryOrderOfDestructionReleasesTheValue) {
    struct Parts {
        Loop loop;
        std::shared_ptr<int> value;
        Promise<std::shared_ptr<int>> promise{loop};
        Pending<std::shared_ptr<int>> waiting = promise.get();
    };
    const auto value = std::make_shared<int>();
    in_every_order([&] { return Parts{new_loop(), value}; },
                   {[](Parts& p) { p.loop = {}; }, [](Parts& p) { p.promise = {}; }, [](Parts& p) { p.waiting = {}; },
                    [](Parts& p) { p.promise.set(p.value); }});
    EXPECT_EQ(value.use_count(), 1);
}

using Semaphores = NetTest;

TEST_F(Semaphores, RequestsAreServedInOrder) {
    Semaphore semaphore(loop, 3);
    Permit held = semaphore.acquire(2).wait().value();
    auto large = semaphore.acquire(3);
    auto small = semaphore.acquire(1);
    EXPECT_FALSE(large.ready() || small.ready());
    EXPECT_EQ(semaphore.available(), 1U);
    held = {};
    ASSERT_TRUE(large.ready() && !small.ready());
    large = {};
    ASSERT_TRUE(small.ready());
    EXPECT_EQ(semaphore.available(), 2U);
    small = {};
    EXPECT_EQ(semaphore.available(), 3U);
}

TEST_F(Semaphores, RequestThatGivesUpLetsThoseBehindItThrough) {
    Semaphore semaphore(loop, 2);
    const Permit held = semaphore.acquire().wait().value();
    auto large = semaphore.acquire(2, 0s);
    auto small = semaphore.acquire(1, patience);
    EXPECT_TRUE(succeeds(small.wait()));
    EXPECT_TRUE(fails(large.wait(), Errc::timed_out, {"semaphore"}));
    EXPECT_TRUE(fails(semaphore.acquire(3).wait(), Errc::limit_exceeded, {"of 2", "3 units"}));

    large = semaphore.acquire(2);
    semaphore = {};
    EXPECT_TRUE(fails(large.wait(), Errc::cancelled, {"destroyed"}));
    EXPECT_TRUE(fails(semaphore.acquire().wait(), Errc::invalid_argument));
}

Task<> work_under(Loop& loop, Semaphore& semaphore, int& working, int& most) {
    const Permit permit = (co_await semaphore.acquire(1, patience)).value();
    most = std::max(most, ++working);
    (co_await loop.sleep(0s)).value();
    --working;
}

TEST_F(Semaphores, ItBoundsHowManyTasksWorkAtOnce) {
    Semaphore semaphore(loop, 4);
    int working = 0;
    int most = 0;
    TaskGroup group(loop);
    for (int i = 0; i < 50; ++i) group.spawn(work_under(loop, semaphore, working, most));
    EXPECT_TRUE(succeeds(group.join(patience).wait()));
    EXPECT_EQ(most, 4);
    EXPECT_EQ(semaphore.available(), 4U);
}

TEST_F(Semaphores, EveryOrderOfDestructionReleasesTheLoop) {
    struct Parts {
        Loop loop;
        Semaphore semaphore{loop, 1};
        Permit held = semaphore.acquire().wait().value();
        Pending<Permit> waiting = semaphore.acquire();
    };
    const std::size_t descriptors = open_descriptors();
    in_every_order([&] { return Parts{new_loop()}; },
                   {[](Parts& p) { p.loop = {}; }, [](Parts& p) { p.semaphore = {}; }, [](Parts& p) { p.held = {}; },
                    [](Parts& p) { p.waiting = {}; }});
    EXPECT_EQ(open_descriptors(), descriptors);
}

using TaskGroups = NetTest;

Task<> spawn_another(TaskGroup& group, Task<> other) {
    group.spawn(std::move(other));
    co_return;
}

TEST_F(TaskGroups, JoinWaitsForTasksThatAreSpawnedMeanwhile) {
    Journal journal;
    Promise<> go(loop);
    TaskGroup group(loop);
    EXPECT_TRUE(group.join().ready());
    group.spawn(spawn_another(group, journalled(go.get(), journal, "inner")));
    EXPECT_THROW(group.spawn({}), Exception);
    EXPECT_TRUE(fails(group.join(moment).wait(), Errc::timed_out, {"tasks left: 1"}));
    EXPECT_EQ(group.size(), 1U);
    go.set({});
    EXPECT_TRUE(succeeds(group.join(patience).wait()));
    EXPECT_EQ(journal, (Journal{"inner resumed", "inner destroyed"}));
}

TEST_F(TaskGroups, CancelDestroysTheNewestFirstAndLeavesTheGroupUsable) {
    Journal journal;
    TaskGroup group(loop);
    group.spawn(journalled(loop.sleep(1h), journal, "old"));
    group.spawn(journalled(loop.sleep(1h), journal, "new"));
    loop.step().value();
    group.spawn(journalled(loop.sleep(1h), journal, "never begun"));
    auto joining = group.join();
    group.cancel();
    EXPECT_TRUE(joining.ready());
    EXPECT_EQ(journal, (Journal{"new destroyed", "old destroyed"}));
    group.spawn(journalled(loop.sleep(0s), journal, "later"));
    EXPECT_TRUE(succeeds(group.join(patience).wait()));
    EXPECT_EQ(journal.back(), "later destroyed");
}

Task<> wake_then_cancel(Loop& loop, TaskGroup& group, Promise<> sibling, Journal& journal) {
    const Farewell farewell{journal, "canceller"};
    sibling.set({});
    group.cancel();
    journal.emplace_back("cancelled");
    (co_await loop.sleep(0s)).value();
    journal.emplace_back("canceller resumed");
}

TEST_F(TaskGroups, TaskCanCancelItsOwnGroupAndNoneIsResumedAfterThat) {
    Journal journal;
    Promise<> sibling(loop);
    TaskGroup group(loop);
    group.spawn(journalled(sibling.get(), journal, "sibling"));
    group.spawn(wake_then_cancel(loop, group, std::move(sibling), journal));
    EXPECT_TRUE(succeeds(group.join(patience).wait()));
    EXPECT_EQ(journal, (Journal{"cancelled", "canceller destroyed", "sibling destroyed"}));
}

Task<> end_while_owning(std::shared_ptr<TaskGroup> /*group*/) { co_return; }

TEST_F(TaskGroups, TaskWhoseParameterIsTheLastOwnerDestroysTheGroupAsItEnds) {
    Journal journal;
    auto group = std::make_shared<TaskGroup>(loop);
    group->spawn(journalled(loop.sleep(1h), journal, "sibling"));
    group->spawn(end_while_owning(group));
    auto joining = std::exchange(group, nullptr)->join(patience);
    EXPECT_TRUE(fails(joining.wait(), Errc::cancelled, {"destroyed"}));
    EXPECT_EQ(journal, (Journal{"sibling destroyed"}));
}

Task<> throw_after(Pending<> pending) {
    const Result<> result = co_await pending;
    throw std::runtime_error(result ? "thrown" : "failed");
}

TEST_F(TaskGroups, ExceptionLeavesTheLoopAndSparesTheOtherTasks) {
    TaskGroup group(loop);
    group.spawn(value_of(loop.sleep(1h)));
    group.spawn(throw_after(loop.sleep(0s)));
    EXPECT_THROW(static_cast<void>(group.join(patience).wait()), std::runtime_error);
    EXPECT_EQ(group.size(), 1U);
}

TEST_F(TaskGroups, EveryOrderOfDestructionDestroysTheTaskOnce) {
    struct Parts {
        Loop loop;
        TaskGroup group{loop};
        Pending<> joining{};
    };
    Journal journal;
    const std::size_t descriptors = open_descriptors();
    const auto make = [&] {
        Parts parts{new_loop()};
        parts.group.spawn(journalled(parts.loop.sleep(1h), journal, "task"));
        parts.joining = parts.group.join();
        parts.loop.step().value();
        return parts;
    };
    in_every_order(make, {[](Parts& p) { p.loop = {}; }, [](Parts& p) { p.group = {}; },
                          [](Parts& p) { p.joining = {}; }, [](Parts& p) { p.group.cancel(); }});
    EXPECT_EQ(journal, Journal(24, "task destroyed"));
    EXPECT_EQ(open_descriptors(), descriptors);
}

using Racing = NetTest;

TEST_F(Racing, WhenAllThrowsWithoutWaitingForEarlierTasks) {
    Journal journal;
    EXPECT_THROW(loop.run(when_all(journalled(loop.sleep(patience), journal, "slow"), throw_after(loop.sleep(0s)))),
                 std::runtime_error);
    EXPECT_EQ(journal, (Journal{"slow destroyed"}));

    std::vector<Task<IncomingConnection>> tasks;
    tasks.push_back(value_of(listener.next_request(patience)));
    tasks.push_back(value_of(Listener().next_request()));
    try {
        static_cast<void>(loop.run(when_all(std::move(tasks))));
        ADD_FAILURE();
    } catch (const Exception& failure) {
        EXPECT_TRUE(fails(failure.error(), Errc::invalid_argument));
    }
    loop.run(when_all(std::vector<Task<>>()));
}

TEST_F(Racing, WhenAnyGivesTheFirstAndDestroysTheRest) {
    Journal journal;
    const auto winner = loop.run(when_any(journalled(loop.sleep(1h), journal, "slow"), listener.next_request(0s)));
    ASSERT_EQ(winner.index(), 1U);
    EXPECT_TRUE(fails(std::get<1>(winner), Errc::timed_out));
    EXPECT_EQ(journal, (Journal{"slow destroyed"}));
    EXPECT_THROW(loop.run(when_any(loop.sleep(patience), throw_after(loop.sleep(0s)))), std::runtime_error);

    std::vector<Pending<>> sleeps;
    for (const auto duration : {1h, 0h, 1h}) sleeps.push_back(loop.sleep(duration));
    EXPECT_EQ(loop.run(when_any(std::move(sleeps))).first, 1U);
    EXPECT_THROW(loop.run(when_any(std::vector<Task<int>>())), Exception);
}

TEST_F(Racing, ReceiveThatLosesKeepsItsMessage) {
    auto [client, server] = ends();
    auto first = server.receive(patience);
    auto second = server.receive(patience);
    client.send("one", patience).wait().value();
    client.send("two", patience).wait().value();
    second.when_ready(patience).wait().value();
    EXPECT_EQ(std::get<0>(loop.run(when_any(std::move(first), std::move(second))))->text(), "one");
    EXPECT_EQ(text_of(server), "two");
}

using LettingGo = NetTest;

TEST_F(LettingGo, TimeoutOfWhenReadyLeavesAPostedSendAndItsConnectionAlone) {
    if (!device.capabilities().receiver_not_ready_retry) GTEST_SKIP() << "a send cannot wait for a receive here";
    auto [client, server] = ends({}, {.receive_depth = 1});
    client.send("fills", patience).wait().value();
    auto held_up = client.send("waits");
    EXPECT_TRUE(fails(held_up.when_ready(moment).wait(), Errc::timed_out, {"goes on"}));
    EXPECT_EQ(text_of(server), "fills");
    EXPECT_TRUE(succeeds(held_up.when_ready(patience).wait()));
    EXPECT_TRUE(succeeds(held_up.wait()));
    EXPECT_EQ(text_of(server), "waits");
}

TEST_F(LettingGo, WhenReadyEndsWithItsOperationInEveryOrder) {
    struct Parts {
        Loop loop;
        Pending<> sleeping = loop.sleep(1h);
        Pending<> first = sleeping.when_ready();
        Pending<> second = sleeping.when_ready(1h);
    };
    in_every_order([&] { return Parts{new_loop()}; },
                   {[](Parts& p) {
                        p.loop = {};
                        EXPECT_TRUE(p.second.ready());
                    },
                    [](Parts& p) {
                        p.sleeping = {};
                        EXPECT_TRUE(p.second.ready());
                    },
                    [](Parts& p) { static_cast<void>(p.first.detach()); },
                    [](Parts& p) { EXPECT_EQ(p.sleeping.when_ready().ready(), p.sleeping.ready()); }});
}

TEST_F(LettingGo, DetachedSendsAllArrive) {
    Loop other = new_loop();
    auto [client, server] = ends_across(other, {.send_depth = 2});
    for (int i = 0; i < 20; ++i) ASSERT_TRUE(succeeds(client.send(std::to_string(i)).detach()));
    auto closing = client.close(patience);
    ASSERT_TRUE(step_until({&loop, &other}, [&] { return closing.ready(); }));
    EXPECT_TRUE(succeeds(closing.wait()));
    for (int i = 0; i < 20; ++i) EXPECT_EQ(text_of(server), std::to_string(i));
}

TEST_F(LettingGo, DetachReportsWhatHasFailedAlreadyAndLeaksNothing) {
    auto [client, server] = ends({.max_message_size = 4});
    auto refused = client.send("too long");
    EXPECT_TRUE(fails(refused.detach(), Errc::limit_exceeded));
    EXPECT_TRUE(fails(refused.detach(), Errc::invalid_argument, {"empty"}));

    const std::size_t descriptors = open_descriptors();
    EXPECT_TRUE(succeeds(new_loop().sleep(1h).when_ready().detach()));
    {
        Loop brief = new_loop();
        EXPECT_TRUE(succeeds(brief.sleep(1h).detach()));
    }
    EXPECT_EQ(open_descriptors(), descriptors);
}

class Descriptors : public NetTest {
public:
    Descriptors() { EXPECT_EQ(pipe2(pipe_ends.data(), O_NONBLOCK | O_CLOEXEC), 0); }
    ~Descriptors() override {
        for (const int end : pipe_ends) close(end);
    }

    std::array<int, 2> pipe_ends{};
    int& out = pipe_ends[0];
    int& in = pipe_ends[1];
};

TEST_F(Descriptors, AllWhoWaitToReadAreWoken) {
    EXPECT_TRUE(fails(loop.readable(out, 0s).wait(), Errc::timed_out, {"descriptor " + std::to_string(out)}));
    const std::size_t descriptors = open_descriptors();
    std::vector<Pending<>> waits(100);
    for (Pending<>& wait : waits) wait = loop.readable(out, patience);
    waits[1] = {};
    while_asleep([&] { EXPECT_TRUE(succeeds(waits[0].wait())); }, [&] { EXPECT_EQ(write(in, "x", 1), 1); });
    EXPECT_TRUE(std::ranges::all_of(waits, &Pending<>::ready));
    EXPECT_EQ(open_descriptors(), descriptors);
    // Nobody waits any more, so the unread byte must not keep the loop awake.
    EXPECT_TRUE(eventually([&] { return !readable_now(loop.fd()) || !loop.step(); }));
}

TEST_F(Descriptors, FullPipeBecomesWritableUnderAnOuterLoop) {
    std::array<char, 4096> page{};
    while (write(in, page.data(), page.size()) > 0) {
    }
    auto room = loop.writable(in);
    loop.step().value();
    EXPECT_FALSE(room.ready());
    while (read(out, page.data(), page.size()) > 0) {
    }
    EXPECT_TRUE(step_until({&loop}, [&] { return room.ready(); }));
    EXPECT_TRUE(succeeds(room.wait()));
}

TEST_F(Descriptors, WaitOutlivesItsDescriptorAndSeesTheEnd) {
    auto end = loop.readable(out, patience);
    const int closed = std::exchange(out, -1);
    close(closed);
    EXPECT_TRUE(fails(loop.readable(closed).wait(), Errc::invalid_argument, {"not open"}));
    EXPECT_TRUE(fails(loop.writable(-1).wait(), Errc::invalid_argument, {"not open"}));
    close(std::exchange(in, -1));
    EXPECT_TRUE(succeeds(end.wait()));
}

TEST_F(Descriptors, RegularFileIsAlwaysReady) {
    const int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    EXPECT_TRUE(succeeds(loop.readable(file, 0s).wait()));
    close(file);
}

TEST_F(Descriptors, DestroyingTheLoopEndsTheWait) {
    const std::size_t descriptors = open_descriptors();
    auto orphan = new_loop().readable(out);
    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_TRUE(fails(orphan.wait(), Errc::cancelled, {"loop has been destroyed"}));
}

TEST_F(Descriptors, ForkedChildCannotDisturbWhatItsParentWaitsFor) {
    Promise<int> promise(loop);
    Semaphore semaphore(loop, 1);
    TaskGroup group(loop);
    auto value = promise.get(patience);
    auto input = loop.readable(out, patience);
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_FALSE(promise.set(1));
        EXPECT_TRUE(fails(semaphore.acquire().wait(), Errc::inherited));
        EXPECT_TRUE(fails(group.join().wait(), Errc::inherited));
        EXPECT_TRUE(fails(value.when_ready().wait(), Errc::inherited));
        EXPECT_TRUE(fails(value.detach(), Errc::inherited));
        input = {};
    }));
    EXPECT_TRUE(promise.set(2));
    EXPECT_EQ(value.wait().value(), 2);
    EXPECT_EQ(write(in, "x", 1), 1);
    EXPECT_TRUE(succeeds(input.wait()));
}

}  // namespace
}  // namespace rdmx::test
