// Posting and polling allocate nothing. Every allocation of the thread is counted, also those made by libibverbs.

#include <array>
#include <cstdlib>

#include "net/fixture.hpp"
#include "support/sanitized.hpp"

namespace {

thread_local std::size_t allocations_of_thread = 0;  // NOLINT(*-avoid-non-const-global-variables)

}  // namespace

// NOLINTBEGIN: the names and signatures are those of the C library and the sanitizers.
extern "C" {
#ifdef RDMX_TEST_SANITIZED
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, std::size_t),
                                              void (*)(const volatile void*));

[[gnu::constructor]] static void install_allocation_hooks() {
    __sanitizer_install_malloc_and_free_hooks([](const volatile void*, std::size_t) { ++allocations_of_thread; },
                                              [](const volatile void*) {});
}
#else
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) noexcept { return ++allocations_of_thread, __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) noexcept {
    return ++allocations_of_thread, __libc_calloc(count, size);
}
void* realloc(void* old, std::size_t size) noexcept { return ++allocations_of_thread, __libc_realloc(old, size); }
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    return ++allocations_of_thread, __libc_memalign(alignment, size);
}
#endif
}
// NOLINTEND

namespace rdmx::test {
namespace {

using Allocation = DeviceTest;

template <class Work>
std::size_t allocations_in(Work work) {
    const std::size_t before = allocations_of_thread;
    work();
    return allocations_of_thread - before;
}

/// Only polls, since waiting is no part of the data path.
void poll_successes(CompletionQueue& queue, std::size_t count) {
    const auto deadline = Clock::now() + patience;
    std::array<Completion, 4> space{};
    while (count != 0 && Clock::now() < deadline) {
        for (const Completion& completion : queue.poll(space).value()) {
            completion.result().value();
            --count;
        }
    }
    ASSERT_EQ(count, 0U);
}

TEST_F(Allocation, CounterSeesTheLibrarysOwn) {
    EXPECT_GT(allocations_in([this] { EXPECT_TRUE(device.create_protection_domain()); }), 0U);
}

TEST_F(Allocation, NoneInPostingOrPolling) {
    Pair pair = connect();
    Side& client = pair.client;
    Side& server = pair.server;
    const std::array parts{client.memory.slice(0, 8)};
    const RemoteBuffer remote = server.memory.remote(64, 8);
    const Receive receive{.local = server.memory.slice(0, 8)};
    const std::array receives{receive, receive};
    const auto exchange = [&] {
        server.queue_pair.post(receive).value();
        server.queue_pair.post(receives).value();
        client.queue_pair.post(Send{.local = parts}).value();
        client.queue_pair.post(Write{.local = parts, .remote = remote}).value();
        client.queue_pair.post(Read{.local = parts, .remote = remote}).value();
        std::array<WorkRequest, 2> batch{Send{.local = parts}, Send{}};
        client.queue_pair.post(batch).value();
        poll_successes(client.completions, 5);
        poll_successes(server.completions, 3);
    };
    // Enough for every ring to wrap.
    for (int round = 0; round < 110; ++round) ASSERT_EQ(allocations_in(exchange), 0U) << "round " << round;
}

TEST_F(Allocation, NoneInFindingAQueueFull) {
    Queues queues(device);
    Result<> outcome;
    const auto overfill = [&] {
        for (int i = 0; i < 10'000 && outcome; ++i) outcome = queues.queue_pair.post(Receive{queues.memory.slice()});
    };
    EXPECT_EQ(allocations_in(overfill), 0U);
    EXPECT_TRUE(fails(outcome, Errc::queue_full));
}

TEST_F(Allocation, NoneInAnEchoThroughALoop) {
    Loop loop = Loop::create(context).value();
    Listener listener = Listener::listen(loop, address).value();
    Ends pair = connect_ends(loop, listener);
    loop.spawn(echo(std::move(pair.server)));
    const Bytes large = pattern(1000, 1);
    const std::stop_source stop;
    const auto exchange = [&] {
        for (const std::span<const std::byte> bytes : {std::span(large).first(8), std::span(large)}) {
            pair.client.send(bytes).wait().value();
            const Message answer = pair.client.receive({patience, stop.get_token()}).wait().value();
            EXPECT_EQ(answer.bytes().size(), bytes.size());
        }
    };
    const auto enough_for_every_ring_to_wrap = [&] {
        for (int round = 0; round < 70; ++round) exchange();
    };
    // The pools grow first, and the last events of the server's handshake come at no set time.
    EXPECT_TRUE(eventually([&] { return allocations_in(enough_for_every_ring_to_wrap) == 0; }));
}

}  // namespace
}  // namespace rdmx::test
