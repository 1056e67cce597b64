// How bytes get from one process to another: through a mapping, by process_vm_readv, or copied through the ring.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "embedded/fabric/ring.hpp"
#include "embedded/peer.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

constexpr std::size_t large = embedded::Reference::max_size + 40'017;

// Like fill() and holds_pattern(), but quick under a sanitizer. The period is prime, so a misplaced page shows.
Bytes long_pattern(std::size_t size, std::size_t seed) {
    const Bytes period = pattern(4099, seed);
    Bytes bytes(size);
    for (std::size_t at = 0; at < size; at += period.size())
        std::memcpy(&bytes[at], period.data(), std::min(period.size(), size - at));
    return bytes;
}

void fill_long(std::span<std::byte> bytes, std::size_t seed) {
    std::memcpy(bytes.data(), long_pattern(bytes.size(), seed).data(), bytes.size());
}

bool holds_long(std::span<const std::byte> bytes, std::size_t seed) {
    return std::memcmp(bytes.data(), long_pattern(bytes.size(), seed).data(), bytes.size()) == 0;
}

void deny_system_call(unsigned number, unsigned error) {
    std::array<sock_filter, 4> program{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                        {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, number},
                                        {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | error},
                                        {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
    const sock_fprog filter{program.size(), program.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

struct LargeBuffer {
    LargeBuffer(const ProtectionDomain& domain, bool library)
        : heap(library ? 0 : large),
          region((library ? domain.allocate(large, all_remote_access) : domain.register_memory(heap, all_remote_access))
                     .value()) {}

    Bytes heap;
    MemoryRegion region;
};

enum class Path : std::uint8_t { mapped, pulled, copied };

// Sends, writes and reads a large buffer, and finds from what each path leaves resident which one was taken.
void expect_path(bool library, Path path) {
    const auto check = [path] {
        EXPECT_EQ(resident_bytes("rdmx-memory", "r--s") >= large / 2, path == Path::mapped);
        EXPECT_EQ(resident_bytes("rdmx-link") >= embedded::Ring::bulk_size, path == Path::copied);
    };
    const auto allow_pulling = [path] {
        if (path == Path::pulled) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // For hosts with Yama.
    };
    Peer peer([&](const Wire& wire) {
        allow_pulling();
        const Testbed bed = own_testbed();
        Side side = accept_from(bed, wire);
        const LargeBuffer buffer(side.domain, library);
        side.queue_pair.post(Receive{.local = buffer.region.slice()}).value();
        side.queue_pair.post(Receive{}).value();
        wire.tell(buffer.region.remote());
        for (const std::size_t seed : {1U, 2U}) {
            EXPECT_EQ(next_success(side.completions).size(), large);
            EXPECT_TRUE(holds_long(buffer.region.bytes(), seed));
            fill_long(buffer.region.bytes(), 3);
            // ThreadSanitizer sees no order that goes through another process, but it sees this call's.
            EXPECT_TRUE(no_completion(side.completions));
            wire.tell();
        }
        check();
        wire.hear();
    });
    allow_pulling();
    const Testbed bed = own_testbed();
    Side side = connect_to(bed, peer);
    const LargeBuffer buffer(side.domain, library);
    const auto remote = peer.hear<RemoteBuffer>();
    fill_long(buffer.region.bytes(), 1);
    side.complete(Send{.local = buffer.region.slice()});
    peer.hear();
    fill_long(buffer.region.bytes(), 2);
    side.complete(Write{.local = buffer.region.slice(), .remote = remote, .immediate = 0});
    peer.hear();
    side.complete(Read{.local = buffer.region.slice(), .remote = remote});
    EXPECT_TRUE(holds_long(buffer.region.bytes(), 3));
    check();
    peer.tell();
    EXPECT_TRUE(peer.passes());
}

TEST(Paths, LibraryMemoryIsReadThroughAMapping) {
    EXPECT_TRUE(passes_in_child([] {
        deny_system_call(SYS_process_vm_readv, EPERM);
        expect_path(true, Path::mapped);
    }));
}

TEST(Paths, ApplicationMemoryIsPulled) {
    EXPECT_TRUE(passes_in_child([] { expect_path(false, Path::pulled); }));
}

TEST(Paths, ApplicationMemoryIsCopiedWherePullingIsDenied) {
    EXPECT_TRUE(passes_in_child([] {
        deny_system_call(SYS_process_vm_readv, EPERM);
        deny_system_call(SYS_pidfd_open, ENOSYS);
        expect_path(false, Path::copied);
    }));
}

TEST(Paths, ProtectedProcessSharesNoMemoryAndStaysProtected) {
    EXPECT_TRUE(passes_in_child([] {
        ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
        deny_system_call(SYS_process_vm_readv, EPERM);  // Root could pull all the same.
        expect_path(true, Path::copied);
        EXPECT_EQ(prctl(PR_GET_DUMPABLE), 0);
    }));
}

TEST(Paths, ReadsThatCannotBePulledAreAskedForAgainInOrder) {
    EXPECT_TRUE(passes_in_child([] {
        deny_system_call(SYS_process_vm_readv, EPERM);
        const Testbed here = own_testbed();
        const Testbed there = own_testbed();
        Service service = there.listen();
        Pair pair = there.establish(here.dial(service.address), service);
        const LargeBuffer source(pair.server.domain, false);
        const LargeBuffer target(pair.client.domain, false);
        fill_long(source.region.bytes(), 4);
        constexpr std::size_t part = large / 3;
        std::vector<WorkRequest> batch;
        batch.reserve(4);
        for (std::size_t i = 0; i < 3; ++i) {
            batch.emplace_back(Read{target.region.slice(i * part, part), source.region.remote(i * part, part), i});
        }
        batch.emplace_back(FetchAdd{pair.client.memory.slice(0, 8), pair.server.memory.remote(), 5, 3});
        pair.client.queue_pair.post(batch).value();
        for (std::size_t i = 0; i < batch.size(); ++i) EXPECT_EQ(next_success(pair.client.completions).id(), i);
        EXPECT_TRUE(holds_long(target.region.bytes().first(3 * part), 4));
        std::uint64_t sum = 0;
        std::memcpy(&sum, pair.server.memory.bytes().data(), sizeof sum);
        EXPECT_EQ(sum, 5U);
    }));
}

TEST(Paths, HeapStackAndMappingsAreServedWhileTheTargetSleeps) {
    constexpr std::size_t size = 8192;
    Peer peer([](const Wire& wire) {
        const Testbed bed = own_testbed();
        Side side = accept_from(bed, wire);
        Bytes heap(size);
        alignas(8) std::array<std::byte, size> stack{};
        auto* mapping =
            static_cast<std::byte*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
        for (std::byte* memory : {heap.data(), stack.data(), mapping}) {
            const MemoryRegion region = side.domain.register_memory({memory, size}, all_remote_access).value();
            // Having polled hard, the application stops without a word.
            for (int i = 0; i < 1000; ++i) ASSERT_TRUE(no_completion(side.completions));
            wire.tell(region.remote());
            wire.hear();
        }
    });
    const Testbed bed = own_testbed();
    Side side = connect_to(bed, peer);
    for (std::size_t seed = 0; seed < 3; ++seed) {
        const auto remote = peer.hear<RemoteBuffer>();
        const Slice out = side.memory.slice(0, size);
        const Slice back = side.memory.slice(size, size);
        fill_long(out.bytes(), seed);
        side.complete(Write{.local = out, .remote = remote});
        side.complete(FetchAdd{.local = back.slice(0, 8), .remote = remote, .add = 1});
        side.complete(FetchAdd{.local = back.slice(0, 8), .remote = remote, .add = UINT64_MAX});
        EXPECT_FALSE(same_bytes(back.bytes().first(8), out.bytes().first(8)));
        side.complete(Read{.local = back, .remote = remote});
        EXPECT_TRUE(holds_long(back.bytes(), seed));
        peer.tell();
    }
    EXPECT_TRUE(peer.passes());
}

TEST(Paths, FrozenPeerDelaysNoDeregistrationAndNeverSeesTheMemoryAgain) {
    for (const bool library : {true, false}) {
        Peer peer([](const Wire& wire) {
            const Testbed bed = own_testbed();
            Side side = accept_from(bed, wire);
            const LargeBuffer buffer(side.domain, false);
            side.queue_pair.post(Receive{.local = buffer.region.slice()}).value();
            wire.tell();
            wire.hear();
            EXPECT_TRUE(no_completion(side.completions));
            EXPECT_TRUE(all_zero(buffer.region.bytes()));
        });
        const Testbed bed = own_testbed();
        Side side = connect_to(bed, peer);
        LargeBuffer buffer(side.domain, library);
        fill_long(buffer.region.bytes(), 1);
        peer.hear();
        peer.freeze();
        side.queue_pair.post(Send{.local = buffer.region.slice()}).value();
        EXPECT_TRUE(succeeds(buffer.region.destroy()));
        peer.thaw();
        EXPECT_EQ(next_completion(side.completions).status(), CompletionStatus::local_protection_error);
        peer.tell();
        EXPECT_TRUE(peer.passes());
    }
}

TEST(Paths, LibraryMemoryIsTakenBackFromPeersAndComesAgainAsZeros) {
    const Testbed here = own_testbed();
    const Testbed there = own_testbed();
    Service service = there.listen();
    Pair pair = there.establish(here.dial(service.address), service);
    const LargeBuffer target(pair.server.domain, false);
    for (std::size_t seed = 0; seed < 2; ++seed) {
        LargeBuffer source(pair.client.domain, true);
        EXPECT_TRUE(all_zero(source.region.bytes()));
        fill_long(source.region.bytes(), seed);
        pair.client.complete(Write{.local = source.region.slice(), .remote = target.region.remote()});
        EXPECT_TRUE(holds_long(target.region.bytes(), seed));
        EXPECT_GE(resident_bytes("rdmx-memory", "r--s"), large / 2);
        source.region.destroy().value();
        EXPECT_EQ(resident_bytes("rdmx-memory"), 0U);
    }
}

TEST(Paths, LibraryMemoryKeepsItsBytesWhenItIsRegisteredAnew) {
    const Testbed bed = own_testbed();
    const ProtectionDomain domain = bed.device.create_protection_domain().value();
    MemoryRegion region = domain.allocate(large).value();
    fill_long(region.bytes(), 1);
    region.reregister({.access = Access::remote_read}).value();
    EXPECT_TRUE(holds_long(region.bytes(), 1));
}

TEST(Paths, BacklogBehindAFrozenPeerArrivesInOrderWhileBothSleep) {
    constexpr std::uint32_t count = 3 * embedded::Ring::slot_count;
    constexpr std::size_t size = 1000;
    const QueuesOptions deep{.queue_pair = {.capacity = {.send_depth = count, .receive_depth = count}},
                             .completions = {.capacity = count},
                             .memory_size = count * size};
    Peer peer([&](const Wire& wire) {
        const Testbed bed = own_testbed();
        Side side = accept_from(bed, wire, deep);
        for (std::size_t i = 0; i < count; ++i)
            side.queue_pair.post(Receive{side.memory.slice(i * size, size)}).value();
        wire.tell();
        wire.hear();
        for (std::size_t i = 0; i < count; ++i) next_success(side.completions);
        EXPECT_TRUE(holds_long(side.memory.bytes(), 9));
    });
    const Testbed bed = own_testbed();
    Side side = connect_to(bed, peer, deep);
    fill_long(side.memory.bytes(), 9);
    peer.hear();
    peer.freeze();
    for (std::size_t i = 0; i < count; ++i) {
        side.queue_pair.post(Send{.local = side.memory.slice(i * size, size), .id = i, .signalled = i + 1 == count})
            .value();
    }
    EXPECT_TRUE(no_completion(side.completions));
    peer.thaw();
    EXPECT_EQ(next_success(side.completions).id(), count - 1);
    peer.tell();
    EXPECT_TRUE(peer.passes());
}

}  // namespace
}  // namespace rdmx::test
