// Windows, registering again, and dma-buf regions.

#include <sys/mman.h>
#include <unistd.h>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

class Regions : public DeviceTest {
public:
    /// Whether the device has both kinds of window. If not, it must have said so.
    bool offers_windows() {
        if (device.capabilities().domain_windows && device.capabilities().connection_windows) {
            region = owner.domain.allocate(4096, Access::windows).value();
            return true;
        }
        EXPECT_TRUE(fails(device.capabilities().domain_windows ? owner.memory.create_window(owner.queue_pair)
                                                               : owner.memory.create_window(),
                          Errc::not_supported));
        return false;
    }

    RemoteBuffer open(const MemoryWindow& window, std::size_t offset, Access access = Access::remote_write) {
        const RemoteBuffer buffer =
            owner.queue_pair.bind(window, {.offset = offset, .size = 100, .access = access, .id = 5}).value();
        const Completion done = next_success(owner.completions);
        EXPECT_EQ(done.id(), 5U);
        EXPECT_EQ(done.kind(), CompletionKind::bind_window);
        return buffer;
    }

    /// The peer writes a pattern to all of the buffer.
    CompletionStatus write_to(const RemoteBuffer& buffer, std::size_t seed = 1) {
        fill(peer.memory.bytes(), seed);
        peer.queue_pair.post(Write{.local = peer.memory.slice(0, buffer.size), .remote = buffer}).value();
        return next_completion(peer.completions).status();
    }
    /// iWARP tells of a refused write only by ending the connection.
    bool refuses(const RemoteBuffer& buffer) {
        const CompletionStatus status = write_to(buffer, 3);
        if (!iwarp()) return status == CompletionStatus::remote_access_error;
        return eventually([this] { return peer.queue_pair.state().value() != QueuePairState::ready_to_send; });
    }
    /// An iWARP write completes before it has landed, so a read follows it.
    void expect_written(const RemoteBuffer& buffer, std::span<const std::byte> bytes, std::size_t seed) {
        EXPECT_EQ(write_to(buffer, seed), CompletionStatus::success);
        peer.complete(Read{.local = peer.scratch.slice(0, 8), .remote = owner.memory.remote()});
        EXPECT_TRUE(holds_pattern(bytes, seed));
    }

    Pair pair = connect();
    Side& owner = pair.server;
    Side& peer = pair.client;
    MemoryRegion region;
};

TEST_F(Regions, ADomainWindowOpensOnlyThePartThatItWasLastBoundTo) {
    if (!offers_windows()) GTEST_SKIP() << "the device lacks a type of memory window";
    const MemoryWindow window = region.create_window().value();
    const RemoteBuffer first = open(window, 100);
    expect_written(first, region.bytes().subspan(100, 100), 1);
    const RemoteBuffer second = open(window, 1000, Access::remote_write | Access::remote_read);
    EXPECT_NE(second.key, first.key);
    expect_written(second, region.bytes().subspan(1000, 100), 2);
    peer.complete(Read{.local = peer.scratch.slice(0, 100), .remote = second});
    EXPECT_TRUE(holds_pattern(peer.scratch.bytes().first(100), 2));
    EXPECT_TRUE(refuses({second.address, first.key, 100}));
}

TEST_F(Regions, AWindowEndsWhereItWasBoundTo) {
    if (!offers_windows()) GTEST_SKIP() << "the device lacks a type of memory window";
    const MemoryWindow window = region.create_window().value();
    // Soft-RoCE checks only the region's bounds, so there the window is put at the region's end.
    RemoteBuffer buffer = open(window, device.info().name.starts_with("rxe") ? region.size() - 100 : 0);
    ++buffer.size;
    EXPECT_TRUE(refuses(buffer));
    EXPECT_TRUE(all_zero(region.bytes()));
}

TEST_F(Regions, AConnectionWindowIsClosedByEitherSide) {
    if (!offers_windows()) GTEST_SKIP() << "the device lacks a type of memory window";
    const MemoryWindow window = region.create_window(owner.queue_pair).value();
    const RemoteBuffer first = open(window, 0);
    expect_written(first, region.bytes().first(100), 1);
    owner.queue_pair.post(Receive{owner.scratch.slice()}).value();
    peer.complete(Send{.local = peer.memory.slice(0, 8), .invalidate = first.key});
    EXPECT_EQ(next_success(owner.completions).invalidated_key(), first.key);

    const RemoteBuffer second = open(window, 200);
    expect_written(second, region.bytes().subspan(200, 100), 2);
    EXPECT_EQ(owner.complete(Invalidate{.key = second.key}).kind(), CompletionKind::invalidate);
    EXPECT_TRUE(refuses(second));
}

TEST_F(Regions, DestroyingOneIsAFenceEvenWithWindowsBound) {
    if (!offers_windows()) GTEST_SKIP() << "the device lacks a type of memory window";
    Bytes bytes(4096);
    region = owner.domain.register_memory(bytes, Access::windows).value();
    const MemoryWindow wide = region.create_window().value();
    const MemoryWindow narrow = region.create_window(owner.queue_pair).value();
    const RemoteBuffer buffer = open(wide, 0);
    open(narrow, 100);
    EXPECT_TRUE(fails(region.reregister({.access = Access::local}), Errc::busy, {"windows"}));
    EXPECT_TRUE(succeeds(region.destroy()));
    EXPECT_TRUE(fails(owner.queue_pair.bind(wide, {.size = 1}), Errc::invalid_state, {"destroyed"}));
    EXPECT_TRUE(refuses(buffer));
    EXPECT_TRUE(all_zero(bytes));
}

TEST_F(Regions, AQueuePairTakesItsWindowsWithIt) {
    if (!offers_windows()) GTEST_SKIP() << "the device lacks a type of memory window";
    const MemoryWindow window = region.create_window(owner.queue_pair).value();
    open(window, 0);
    EXPECT_TRUE(succeeds(owner.queue_pair.destroy()));
    EXPECT_TRUE(succeeds(region.reregister({.access = Access::local})));
}

TEST_F(Regions, ABindThatCouldNotWorkIsRefusedAtOnce) {
    if (!offers_windows()) GTEST_SKIP() << "the device lacks a type of memory window";
    EXPECT_TRUE(fails(owner.memory.create_window(), Errc::invalid_argument, {"Access::windows"}));
    EXPECT_TRUE(fails(region.create_window(peer.queue_pair), Errc::invalid_argument, {"protection domain"}));
    const MemoryWindow window = region.create_window(owner.queue_pair).value();
    EXPECT_TRUE(fails(owner.queue_pair.bind(window, {.offset = 4000, .size = 97}), Errc::invalid_argument, {"4096"}));
    EXPECT_TRUE(fails(owner.queue_pair.bind(window, {}), Errc::invalid_argument, {"Invalidate"}));
    QueuePair other = owner.queue_pair.create_similar().value();
    EXPECT_TRUE(fails(other.bind(window, {.size = 1}), Errc::invalid_argument, {"another queue pair"}));
    EXPECT_TRUE(fails(other.bind(region.create_window().value(), {.size = 1}), Errc::invalid_state, {"connect"}));
    EXPECT_TRUE(works(pair));
}

TEST_F(Regions, RegisteringAgainChangesDomainAccessAndMemory) {
    ProtectionDomain first = device.create_protection_domain().value();
    region = first.allocate(1U << 20U).value();
    fill(region.bytes(), 9);
    region.reregister({.access = Access::remote_write, .protection_domain = &owner.domain}).value();
    EXPECT_TRUE(holds_pattern(region.bytes(), 9));
    EXPECT_TRUE(succeeds(first.destroy()));
    expect_written(region.remote(0, 500), region.bytes().first(500), 1);

    Bytes bytes(300);
    region.reregister({.memory = bytes}).value();
    EXPECT_EQ(region.bytes().data(), bytes.data());
    expect_written(region.remote(), bytes, 2);
    EXPECT_TRUE(fails(region.reregister({.memory = std::span<std::byte>()}), Errc::invalid_argument));

    region.reregister({.access = Access::local}).value();
    EXPECT_TRUE(refuses(region.remote()));
    EXPECT_TRUE(holds_pattern(bytes, 2));
    region = {};
}

TEST_F(Regions, ADmaBufferIsReachedThroughItsDescriptor) {
    if (!device.capabilities().dma_buffers) {
        EXPECT_TRUE(fails(owner.domain.register_dma_buffer(-1, 0, 100), Errc::not_supported));
        GTEST_SKIP() << "the device cannot register a dma-buf";
    }
    EXPECT_TRUE(fails(owner.domain.register_dma_buffer(-1, 0, 100), Errc::invalid_argument, {"descriptor -1"}));
    if (context.backend() != Backend::embedded) GTEST_SKIP() << "an adapter needs a buffer from a real exporter";
    const int file = memfd_create("buffer", MFD_CLOEXEC);
    ASSERT_EQ(ftruncate(file, 16'384), 0);
    EXPECT_TRUE(fails(owner.domain.register_dma_buffer(file, 16'000, 1000), Errc::invalid_argument, {"16000"}));
    region = owner.domain.register_dma_buffer(file, 5000, 1000, Access::remote_write).value();
    EXPECT_EQ(write_to(region.remote(10, 100), 4), CompletionStatus::success);
    Bytes bytes(100);
    EXPECT_EQ(pread(file, bytes.data(), bytes.size(), 5010), 100);
    close(file);
    EXPECT_TRUE(holds_pattern(bytes, 4));
    owner.complete(Write{.local = region.slice(10, 100), .remote = peer.memory.remote(1000, 100)});
    EXPECT_TRUE(holds_pattern(peer.memory.bytes().subspan(1000, 100), 4));
}

}  // namespace
}  // namespace rdmx::test
