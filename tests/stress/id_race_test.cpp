// Ids that are connected, disconnected, moved and destroyed on some threads while others deliver their events.

#include <future>
#include <list>

#include "base/text.hpp"
#include "stress/conversation.hpp"
#include "stress/footprint.hpp"

namespace rdmx::test {
namespace {

using IdRace = StressTest;

/// Short, so that deadlines join the race.
constexpr std::chrono::milliseconds closing_time{300};

struct Arena : Testbed {
    Arena() : Testbed(stress_options()) {
        service.id.on<cm::ConnectRequest>([this](cm::ConnectRequest request) { take(request); });
        for (cm::EventChannel* channel : {&service.channel, &channels.front(), &channels.back()}) {
            dispatchers.emplace_back(
                [channel](const std::stop_token& stop) { EXPECT_TRUE(succeeds(channel->run(stop))); });
        }
    }

    [[nodiscard]] QueuePair new_queue_pair() const {
        return domain.create_queue_pair(completions, {.capacity = {.send_depth = 1, .receive_depth = 1}}).value();
    }

    void take(cm::ConnectRequest& request) {
        if (server_dice.below(8) == 0) return;
        QueuePair queue_pair = new_queue_pair();
        Result<cm::Id> id = request.accept(queue_pair);
        if (!id) return;  // The client has gone already.
        const auto end = served.emplace(served.end(), std::move(queue_pair), std::move(*id));
        ++still_served;
        if (server_dice.below(4) == 0) {
            end->second.on<cm::Established>(
                [end](const auto&) { EXPECT_TRUE(succeeds(end->second.disconnect(closing_time))); });
        }
        end->second.on<cm::Closed>([this, end](const cm::Closed&) {
            served.erase(end);
            --still_served;
        });
    }

    void live(Dice& dice);

    ProtectionDomain domain = device.create_protection_domain().value();
    CompletionQueue completions = device.create_completion_queue().value();
    Service service = listen();
    std::array<cm::EventChannel, 2> channels{new_channel(), new_channel()};
    Dice server_dice{0};
    std::list<std::pair<QueuePair, cm::Id>> served;
    std::atomic<int> still_served{0};
    std::atomic<std::uint32_t> established{0};
    std::atomic<std::uint32_t> closed{0};
    std::vector<std::jthread> dispatchers;
};

template <class Event>
std::future<void> arrival_of(cm::Id& id, std::atomic<std::uint32_t>* count = nullptr) {
    std::promise<void> promise;
    std::future<void> future = promise.get_future();
    // A second event of the kind makes the promise throw, which ends the program.
    id.on<Event>([count, promise = std::move(promise)](const Event&) mutable {
        if (count != nullptr) ++*count;
        promise.set_value();
    });
    return future;
}

/// One id's life, which returns to destroy it at a random step.
void Arena::live(Dice& dice) {
    const auto arrives = [](const std::future<void>& event) {
        return event.wait_for(patience) == std::future_status::ready;
    };
    QueuePair queue_pair = new_queue_pair();
    cm::Id id = channels.at(dice.below(2)).create_id().value();
    const auto goes_on = [&] {
        for (std::uint32_t pause = dice.below(4); pause != 0; --pause) std::this_thread::yield();
        if (dice.below(4) == 0) id.migrate(channels.at(dice.below(2))).value();
        return dice.below(8) != 0;
    };
    const auto address_resolved = arrival_of<cm::AddressResolved>(id);
    const auto route_resolved = arrival_of<cm::RouteResolved>(id);
    const auto is_established = arrival_of<cm::Established>(id, &established);
    const auto is_closed = arrival_of<cm::Closed>(id, &closed);

    id.resolve_address(service.address, {.timeout = patience}).value();
    if (!goes_on()) return;
    ASSERT_TRUE(arrives(address_resolved));
    id.resolve_route(patience).value();
    if (!goes_on()) return;
    ASSERT_TRUE(arrives(route_resolved));
    id.connect(queue_pair, {.timeout = patience}).value();
    if (!goes_on()) return;
    if (dice.below(2) == 0) {
        const auto ready = [](const auto& event) { return event.wait_for(moment * 0) == std::future_status::ready; };
        ASSERT_TRUE(eventually([&] { return ready(is_established) || ready(is_closed); }));
    }
    if (dice.below(8) == 0) queue_pair = {};
    if (!goes_on()) return;
    id.disconnect(closing_time).value();
    if (!goes_on()) return;
    ASSERT_TRUE(arrives(is_closed));
}

TEST_F(IdRace, EveryIdThatIsKeptClosesExactlyOnce) {
    constexpr std::uint32_t thread_count = 4;
    const std::uint32_t lives = amount({2000, 100'000, 100, 4000});
    Arena arena;
    std::vector<std::jthread> threads(thread_count);
    for (std::uint32_t i = 0; i < thread_count; ++i) {
        threads[i] = std::jthread([&, i] {
            Dice dice(i + 1);
            for (std::uint32_t life = 0; life < lives / thread_count && !HasFailure(); ++life) {
                arena.live(dice);
                note_progress();
            }
        });
    }
    threads.clear();
    EXPECT_TRUE(eventually([&] { return arena.still_served == 0; })) << arena.still_served;
    EXPECT_GT(arena.established, lives / 10);
    EXPECT_GT(arena.closed, lives / 5);
    report(concat(lives, " ids, ", arena.established.load(), " established, ", arena.closed.load(), " closed"));
}

}  // namespace
}  // namespace rdmx::test
