// What the device refuses, with both ends in different contexts so that every packet crosses shared memory.

#include <sys/mman.h>

#include <array>
#include <thread>

#include "embedded/peer.hpp"

namespace rdmx::test {
namespace {

class Strictness : public EmbeddedTest {
protected:
    struct Ends {
        Queues near;
        Queues far;
    };

    [[nodiscard]] Ends ends(const QueuesOptions& options = {}, const EndpointOptions& link = {}) const {
        Ends made{Queues(device, options), Queues(other.device, options)};
        const Endpoint near = made.near.queue_pair.endpoint().value();
        const Endpoint far = made.far.queue_pair.endpoint().value();
        made.near.queue_pair.connect(far, link).value();
        made.far.queue_pair.connect(near, link).value();
        return made;
    }

    static CompletionStatus status_of(Queues& queues, const WorkRequest& request) {
        queues.queue_pair.post(request).value();
        return next_completion(queues.completions).status();
    }

    Testbed other = own_testbed();
};

TEST_F(Strictness, RemoteKeyBoundsAccessAndDomainAreAllChecked) {
    using Spoil = std::function<RemoteBuffer(Queues&, MemoryRegion&)>;
    const std::vector<Spoil> faults{
        [](Queues& far, MemoryRegion&) {
            return RemoteBuffer{far.memory.remote().address, far.memory.remote_key() ^ 1U, 8};
        },
        [](Queues& far, MemoryRegion&) {
            return RemoteBuffer{far.memory.remote().address - 8, far.memory.remote_key(), 8};
        },
        [](Queues& far, MemoryRegion&) {
            return RemoteBuffer{far.memory.remote().address + far.memory.size(), far.memory.remote_key(), 8};
        },
        [](Queues& far, MemoryRegion&) { return RemoteBuffer{UINT64_MAX - 7, far.memory.remote_key(), 8}; },
        [](Queues& far, MemoryRegion& kept) {
            return (kept = far.domain.register_memory(far.memory.bytes()).value()).remote();
        },
        [this](Queues& far, MemoryRegion& kept) {
            kept =
                other.device.create_protection_domain()->register_memory(far.memory.bytes(), all_remote_access).value();
            return kept.remote();
        },
        [](Queues& far, MemoryRegion& kept) {
            const RemoteBuffer stale = far.domain.register_memory(far.memory.bytes(), all_remote_access)->remote();
            kept = far.domain.register_memory(far.memory.bytes(), all_remote_access).value();
            return stale;
        }};
    for (std::size_t i = 0; i < 3 * faults.size(); ++i) {
        SCOPED_TRACE(i);
        auto [near, far] = ends();
        MemoryRegion kept;
        const RemoteBuffer remote = faults[i / 3](far, kept);
        const Slice local = near.memory.slice(0, 8);
        fill(local.bytes(), 1);
        const std::array<WorkRequest, 3> requests{Write{local, remote}, Read{local, remote},
                                                  FetchAdd{local, remote, 1}};
        EXPECT_EQ(status_of(near, requests[i % 3]), CompletionStatus::remote_access_error);
        EXPECT_EQ(near.queue_pair.state().value(), QueuePairState::error);
        EXPECT_EQ(far.queue_pair.state().value(), QueuePairState::error);
        EXPECT_TRUE(all_zero(far.memory.bytes()));
        EXPECT_TRUE(holds_pattern(local.bytes(), 1));
    }
}

TEST_F(Strictness, QueuePairServesOnlyWhatItsAccessFlagsAllow) {
    for (std::size_t i = 0; i < 3; ++i) {
        auto [near, far] = ends();
        far.queue_pair.modify({.access = Access::local}).value();
        const Slice local = near.memory.slice(0, 8);
        const RemoteBuffer remote = far.memory.remote();
        const std::array<WorkRequest, 3> requests{Write{local, remote}, Read{local, remote},
                                                  FetchAdd{local, remote, 1}};
        EXPECT_EQ(status_of(near, requests[i]), CompletionStatus::remote_invalid_request);
    }
}

TEST_F(Strictness, LocalFaultIsReportedInOrderAndNothingOfItIsSent) {
    auto [near, far] = ends({.queue_pair = {.capacity = {.send_slices = 2}}, .memory_size = 100'000});
    fill(near.memory.bytes(), 1);
    const MemoryRegion foreign = device.create_protection_domain()->allocate(8).value();
    const std::array parts{near.memory.slice(0, 90'000), foreign.slice()};
    std::array<WorkRequest, 3> batch{Write{{}, far.memory.remote()}, Write{parts, far.memory.remote()},
                                     Write{near.memory.slice(), far.memory.remote()}};
    near.queue_pair.post(batch).value();
    using enum CompletionStatus;
    for (const CompletionStatus status : {success, local_protection_error, flushed}) {
        EXPECT_EQ(next_completion(near.completions).status(), status);
    }
    EXPECT_EQ(far.queue_pair.state().value(), QueuePairState::ready_to_send);
    EXPECT_TRUE(all_zero(far.memory.bytes()));
}

TEST_F(Strictness, ReadOnlyMemoryIsNeverWritten) {
    auto [near, far] = ends();
    const MemoryRegion read_only = near.domain.register_read_only(near.memory.bytes()).value();
    EXPECT_EQ(status_of(near, Read{read_only.slice(), far.memory.remote()}), CompletionStatus::local_protection_error);

    auto [sender, receiver] = ends();
    const MemoryRegion inbox = receiver.domain.register_read_only(receiver.memory.bytes()).value();
    receiver.queue_pair.post(Receive{inbox.slice()}).value();
    fill(sender.memory.bytes(), 1);
    EXPECT_EQ(status_of(sender, Send{sender.memory.slice()}), CompletionStatus::remote_operation_error);
    EXPECT_EQ(next_completion(receiver.completions).status(), CompletionStatus::local_protection_error);
    EXPECT_TRUE(all_zero(receiver.memory.bytes()));
}

TEST_F(Strictness, BadReceivesHaveTheStatusesOfAdapters) {
    auto [near, far] = ends();
    far.queue_pair.post(Receive{far.memory.slice(0, 7)}).value();
    EXPECT_EQ(status_of(near, Send{near.memory.slice(0, 8)}), CompletionStatus::remote_invalid_request);
    EXPECT_EQ(next_completion(far.completions).status(), CompletionStatus::local_length_error);

    auto [writer, target] = ends();
    target.queue_pair.post(Receive{}).value();
    EXPECT_EQ(
        status_of(writer, Write{.local = writer.memory.slice(0, 8), .remote = target.scratch.remote(), .immediate = 1}),
        CompletionStatus::remote_access_error);
    EXPECT_EQ(next_completion(target.completions).status(), CompletionStatus::local_access_error);
}

TEST_F(Strictness, ProtectedPageInTheMiddleOfARegionIsFoundAtRegistration) {
    constexpr std::size_t step = 64U << 10U;
    auto* pages =
        static_cast<std::byte*>(mmap(nullptr, 3 * step, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ASSERT_EQ(mprotect(pages + step, step, PROT_READ), 0);
    const ProtectionDomain domain = device.create_protection_domain().value();
    EXPECT_TRUE(fails(domain.register_memory({pages, 3 * step}), Errc::invalid_argument, {"writable"}));
    EXPECT_TRUE(succeeds(domain.register_read_only({pages, 3 * step})));
    munmap(pages, 3 * step);
}

TEST_F(Strictness, SendSlotIsFreedOnlyWhenALaterSignalledCompletionIsPolled) {
    auto [near, far] = ends({.queue_pair = {.capacity = {.send_depth = 3}}});
    const Write quiet{.remote = far.memory.remote(), .signalled = false};
    for (int round = 0; round < 3; ++round) {
        for (int i = 0; i < 2; ++i) near.queue_pair.post(quiet).value();
        near.queue_pair.post(Write{.remote = far.memory.remote(), .immediate = 0}).value();
        far.queue_pair.post(Receive{}).value();
        next_success(far.completions);
        EXPECT_TRUE(fails(near.queue_pair.post(quiet), Errc::queue_full));
        next_success(near.completions);
    }
    for (int i = 0; i < 3; ++i) near.queue_pair.post(quiet).value();
    far.complete(Write{.remote = near.memory.remote()});
    EXPECT_TRUE(no_completion(near.completions));
    EXPECT_TRUE(fails(near.queue_pair.post(quiet), Errc::queue_full));
}

TEST_F(Strictness, CompletionQueueHoldsExactlyItsCapacity) {
    auto [near, far] = ends({.completions = {.capacity = 3}});
    for (int i = 0; i < 4; ++i) {
        EXPECT_FALSE(near.completions.try_next_event().value().has_value());
        near.queue_pair.post(Write{.remote = far.memory.remote()}).value();
        far.complete(Write{.remote = near.memory.remote()});
        far.complete(Write{.remote = near.memory.remote()});
    }
    EXPECT_TRUE(eventually([&] { return near.completions.try_next_event().value().has_value(); }));
}

TEST_F(Strictness, ConnectionWithoutReceivesHoldsUpNoOther) {
    auto [stuck, deaf] = ends({.memory_size = 1U << 20U});
    auto [near, far] = ends();
    for (std::uint64_t id = 0; id < 32; ++id) stuck.queue_pair.post(Send{stuck.memory.slice(), id}).value();
    EXPECT_TRUE(delivers(near, far));
    for (std::uint64_t id = 0; id < 32; ++id) {
        deaf.queue_pair.post(Receive{deaf.memory.slice()}).value();
        EXPECT_EQ(next_success(stuck.completions).id(), id);
    }
}

TEST_F(Strictness, WrongSequenceNumberIsNeverAccepted) {
    Queues near(device);
    Queues far(other.device);
    const Endpoint of_near = near.queue_pair.endpoint().value();
    Endpoint of_far = far.queue_pair.endpoint().value();
    Endpoint mistaken = of_near;
    mistaken.psn ^= 0x1000U;
    of_far.psn ^= 0x2000U;
    near.queue_pair.connect(of_far, {.ack_timeout = std::chrono::microseconds(100)}).value();
    far.queue_pair.connect(mistaken).value();
    EXPECT_EQ(status_of(near, Write{.remote = far.memory.remote()}), CompletionStatus::retries_exceeded);
}

TEST_F(Strictness, SendBeforeThePeerIsReadyIsRetried) {
    Queues near(device);
    Queues far(other.device);
    const Endpoint of_near = near.queue_pair.endpoint().value();
    near.queue_pair.connect(far.queue_pair.endpoint().value()).value();
    near.queue_pair.post(Write{.remote = far.memory.remote()}).value();
    std::array<Completion, 1> space{};
    EXPECT_TRUE(fails(near.completions.wait(space, moment), Errc::timed_out));
    far.queue_pair.connect(of_near).value();
    next_success(near.completions);
}

TEST_F(Strictness, PausedQueuePairSendsNothingUntilItResumes) {
    auto [near, far] = ends();
    near.queue_pair.modify({.state = QueuePairState::drained, .notify_when_drained = true}).value();
    EXPECT_EQ(near.queue_pair.try_next_event().value().value_or(AsyncEvent()).kind, AsyncEventKind::send_queue_drained);
    near.queue_pair.post(Write{.remote = far.memory.remote()}).value();
    far.complete(Write{.remote = near.memory.remote()});
    EXPECT_TRUE(no_completion(near.completions));
    near.queue_pair.modify({.state = QueuePairState::ready_to_send}).value();
    next_success(near.completions);
}

TEST_F(Strictness, AtomicsFromManyThreadsAllCount) {
    constexpr std::uint64_t threads = 3;
    constexpr std::uint64_t each = 300;
    alignas(8) std::uint64_t counter = 0;
    {
        std::vector<std::jthread> workers;
        workers.reserve(threads);
        for (std::uint64_t i = 0; i < threads; ++i) {
            workers.emplace_back([&] {
                auto [near, far] = ends();
                const auto region =
                    far.domain.register_memory(std::as_writable_bytes(std::span(&counter, 1)), all_remote_access);
                for (std::uint64_t n = 0; n < each; ++n)
                    near.complete(FetchAdd{near.memory.slice(0, 8), region->remote(), 1});
            });
        }
    }
    EXPECT_EQ(counter, threads * each);
}

}  // namespace
}  // namespace rdmx::test
