// Memory that is freed comes back, and memory that is never used is never taken.

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "embedded/fabric/shared_memory.hpp"
#include "embedded/peer.hpp"
#include "support/process.hpp"
#include "support/sanitized.hpp"

namespace rdmx::test {
namespace {

constexpr std::size_t mebibyte = 1U << 20U;

std::size_t stored_bytes(const UniqueFd& file) {
    struct stat status{};
    EXPECT_EQ(fstat(file.get(), &status), 0);
    return static_cast<std::size_t>(status.st_blocks) * 512;
}

TEST(Memory, LockingAllKeepsNeitherFreedBlocksNorAPeersHoles) {
    embedded::LibraryMemory memory;
    const UniqueFd file = memory.share();
    ASSERT_TRUE(passes_in_child([&] {
        ASSERT_EQ(mlockall(MCL_FUTURE), 0);
        embedded::PeerMemory reader;
        ASSERT_TRUE(reader.attach(memory.share()));
        for (std::size_t round = 0; round < 4; ++round) {
            const Mapping block = memory.allocate(mebibyte / 16).value();
            fill(block.bytes(), round);
            Bytes copy(64);
            // A limit on locked memory can refuse the window, and then the bytes go another way.
            if (reader.read(0, {.library_offset = memory.claim(block.bytes().data())}, 0, copy) !=
                embedded::PeerMemory::Outcome::cannot_map) {
                EXPECT_TRUE(holds_pattern(copy, round));
            }
            EXPECT_LE(stored_bytes(file), 2 * mebibyte);
        }
    }));
    EXPECT_EQ(stored_bytes(file), 0U);
}

TEST(Memory, AllocatingSendingAndFreeingStaysFlatInBothProcesses) {
    constexpr std::size_t rounds = 64;
    constexpr std::size_t block_size = 32 * mebibyte;
    constexpr std::size_t sent_size = mebibyte / 4;
    const auto expect_flat = [](const auto& step) {
        for (std::size_t round = 0; round < 4; ++round) step(round);
        const std::size_t mapped = mapped_bytes();
        const std::size_t resident = resident_bytes("rdmx-memory");
        for (std::size_t round = 0; round < rounds; ++round) step(round);
        EXPECT_LT(mapped_bytes(), mapped + 160 * mebibyte);
        EXPECT_LE(resident_bytes("rdmx-memory"), resident + sent_size);
    };
    Peer peer([&](const Wire& wire) {
        const Testbed bed = own_testbed();
        Side side = connect_to(bed, wire);
        expect_flat([&](std::size_t round) {
            const MemoryRegion block = side.domain.allocate(block_size).value();
            fill(block.bytes().first(sent_size), round);
            side.complete(Send{.local = block.slice(0, sent_size)});
        });
        wire.hear();
    });
    const Testbed bed = own_testbed();
    Side side = accept_from(bed, peer, {.memory_size = sent_size});
    expect_flat([&](std::size_t round) {
        side.queue_pair.post(Receive{.local = side.memory.slice()}).value();
        next_success(side.completions);
        EXPECT_TRUE(holds_pattern(side.memory.bytes(), round));
    });
    peer.tell();
    EXPECT_TRUE(peer.passes());
}

TEST(Memory, SparsePoolIsCheckedWithoutBecomingResident) {
    constexpr std::size_t size = fewer_if_sanitized(8200) * mebibyte;
    const Testbed bed = own_testbed();
    const ProtectionDomain domain = bed.device.create_protection_domain().value();
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(start, MAP_FAILED);
    const std::span pool(static_cast<std::byte*>(start), size);
    const std::size_t before = resident_bytes();
    EXPECT_TRUE(succeeds(domain.register_memory(pool)));
    EXPECT_LT(resident_bytes(), before + 16 * mebibyte);

    ASSERT_EQ(mprotect(&pool[mebibyte], mebibyte, PROT_READ), 0);
    if (linux_version() >= std::pair(5, 14)) {
        EXPECT_TRUE(fails(domain.register_memory(pool), Errc::invalid_argument));
    }
    EXPECT_TRUE(succeeds(domain.register_read_only(pool)));
    ASSERT_EQ(munmap(&pool[mebibyte], mebibyte / 16), 0);
    EXPECT_TRUE(fails(domain.register_read_only(pool), Errc::invalid_argument));
    munmap(start, mebibyte);
    munmap(&pool[2 * mebibyte], size - 2 * mebibyte);
}

TEST(Memory, ReceivedMessageIsReadableInAForkedChild) {
    Loop loop = Loop::create(Context::open(on_own_fabric()).value()).value();
    Listener listener = Listener::listen(loop, "127.0.0.1:0").value();
    auto accepting = listener.accept();
    Connection client = connect(loop, listener.local_address()).wait().value();
    Connection server = accepting.wait().value();
    client.send("hello").wait().value();
    const Message message = server.receive(patience).wait().value();
    EXPECT_TRUE(passes_in_child([&] { EXPECT_EQ(message.text(), "hello"); }));
}

}  // namespace
}  // namespace rdmx::test
