// A domain's memory, and what a connection tells about itself.

#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "net/fixture.hpp"

namespace rdmx::test {
namespace {

using Domains = NetTest;

constexpr std::uint64_t gibibyte = 1U << 30U;

TEST(RemoteRegions, AreEncodedBigEndianAndSlicedWithinBounds) {
    const RemoteRegion region{.address = 0x0102030405060708, .key = 0x090a0b0c, .size = 0x0d0e0f1011121314};
    const auto encoded = region.encode();
    for (std::size_t i = 0; i < 20; ++i) EXPECT_EQ(encoded.at(i), static_cast<std::byte>(i + 1));
    EXPECT_EQ(RemoteRegion::decode(encoded).value(), region);
    EXPECT_TRUE(fails(RemoteRegion::decode(std::span(encoded).first(16)), Errc::invalid_argument, {"16", "20"}));

    const RemoteRegion large{.address = 8, .key = 7, .size = 8 * gibibyte};
    EXPECT_EQ(large.slice(large.size - 5, 5), (RemoteBuffer{.address = large.size + 3, .key = 7, .size = 5}));
    EXPECT_THROW(static_cast<void>(large.slice(large.size - 5, 6)), Exception);
    EXPECT_THROW(static_cast<void>(large.slice(UINT64_MAX, 2)), Exception);
    EXPECT_THROW(static_cast<void>(large.slice(0, 4 * gibibyte)), Exception);
}

TEST_F(Domains, RegionOverFourGibibytesIsReadToItsEnd) {
    if (context.backend() != Backend::embedded) GTEST_SKIP() << "a kernel device would pin all of it";
    constexpr std::size_t size = (4 * gibibyte) + 4096;
    void* const mapping =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(mapping, MAP_FAILED);
    madvise(mapping, size, MADV_HUGEPAGE);  // Reading then maps the zero page faster.
    const std::span memory(static_cast<std::byte*>(mapping), size);
    fill(memory.last(100), 1);
    {
        auto [client, server] = ends();
        const Buffer theirs = server.domain().register_read_only(memory, Access::remote_read).value();
        const Buffer copy = client.domain().allocate(100, Access::read_target).value();
        server.send(theirs.remote_region().encode(), patience).wait().value();
        const RemoteRegion region = RemoteRegion::decode(bytes_of(client)).value();
        EXPECT_EQ(region.size, size);
        EXPECT_TRUE(succeeds(client.read(copy, region.slice(size - 100, 100), patience).wait()));
        EXPECT_TRUE(holds_pattern(copy.bytes(), 1));
    }
    munmap(mapping, size);
}

TEST_F(Domains, DmaBufferIsWrittenAndSentFrom) {
    auto [client, server] = ends();
    if (!device.capabilities().dma_buffers) {
        EXPECT_TRUE(fails(server.domain().register_dma_buffer(-1, 0, 100), Errc::not_supported));
        GTEST_SKIP() << "the device cannot register a dma-buf";
    }
    if (context.backend() != Backend::embedded) GTEST_SKIP() << "an adapter needs a buffer from a real exporter";
    const int file = memfd_create("buffer", MFD_CLOEXEC);
    ASSERT_EQ(ftruncate(file, 8192), 0);
    const Buffer theirs = server.domain().register_dma_buffer(file, 5000, 100, Access::remote_write).value();
    const Buffer ours = client.domain().allocate(100).value();
    fill(ours.bytes(), 1);
    client.write(ours, theirs.remote(), patience).wait().value();
    client.flush(patience).wait().value();
    Bytes stored(100);
    EXPECT_EQ(pread(file, stored.data(), stored.size(), 5000), 100);
    close(file);
    EXPECT_TRUE(holds_pattern(stored, 1));
    server.send_gather(std::array{theirs.slice(0, 30), theirs.slice(30, 70)}, patience).wait().value();
    EXPECT_TRUE(holds_pattern(bytes_of(client), 1));
}

TEST_F(Domains, TrimFreesWhatClosedConnectionsHadAndSparesTheRest) {
    constexpr std::size_t pinned = std::size_t{8} * 65536;
    const ConnectionOptions large{.max_message_size = 65536, .receive_depth = 8};
    Ends staying = ends();
    const Domain& domain = staying.client.domain();
    for (int round = 0; round < 2; ++round) {
        Ends leaving = ends(large, large);
        leaving.client.send("held", patience).wait().value();
        Message held = leaving.server.receive(patience).wait().value();
        EXPECT_EQ(domain.trim().value(), 0U);
        leaving = {};
        const std::size_t freed = domain.trim().value();
        EXPECT_GE(freed, pinned);
        EXPECT_EQ(held.text(), "held");
        held = {};
        EXPECT_EQ(domain.trim().value(), pinned);
        EXPECT_EQ(domain.trim().value(), 0U);
        staying.client.send(pattern(4096, 1), patience).wait().value();
        EXPECT_TRUE(holds_pattern(bytes_of(staying.server), 1));
    }
    EXPECT_TRUE(fails(Domain().trim(), Errc::invalid_argument));
}

TEST_F(Domains, AnotherThreadCanTrimWhileConnectionsComeAndGo) {
    const Domain domain = Domain::create(device).value();
    std::size_t freed = 0;
    {
        const std::jthread trimmer([&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); std::this_thread::yield()) freed += domain.trim().value();
        });
        const ConnectionOptions options{.receive_depth = 4, .domain = &domain};
        for (std::size_t round = 0; round < 5; ++round) {
            auto [client, server] = ends(options, options);
            client.send(pattern(4096, round), patience).wait().value();
            EXPECT_TRUE(holds_pattern(bytes_of(server), round));
        }
    }
    EXPECT_GE(freed + domain.trim().value(), 8U * 4096);
}

using Counting = NetTest;

TEST_F(Counting, TotalsCountWhatSucceededAndOutlastTheConnection) {
    auto [client, server] = ends();
    const Buffer theirs = server.domain().allocate(1000, Access::remote_read | Access::remote_write).value();
    const Buffer ours = client.domain().allocate(1000, Access::read_target).value();
    const Transfer transfer{ours.slice(0, 100), theirs.remote()};
    client.send("abc", patience).wait().value();
    client.send(ours, patience).wait().value();
    client.send_gather(std::array{ours.slice(0, 10), ours.slice(0, 20)}, patience).wait().value();
    EXPECT_FALSE(client.send(pattern(5000, 1)).wait());
    client.write(ours, theirs.remote(), patience).wait().value();
    client.write_batch(std::array{transfer, transfer}, patience).wait().value();
    client.read(ours.slice(0, 7), theirs.remote(), patience).wait().value();
    client.read_batch(std::array{transfer}, patience).wait().value();
    client.flush(patience).wait().value();
    EXPECT_EQ(text_of(server), "abc");
    client.close(patience).wait().value();

    const ConnectionCounters sender = client.counters();
    EXPECT_EQ(sender.messages_sent, 3U);
    EXPECT_EQ(sender.bytes_sent, 1033U);
    EXPECT_EQ(sender.bytes_written, 1200U);
    EXPECT_EQ(sender.bytes_read, 107U);
    EXPECT_EQ(sender.messages_received + sender.posted + sender.queued, 0U);
    EXPECT_EQ(sender.oldest_send_age, 0ms);
    const ConnectionCounters receiver = server.counters();
    EXPECT_EQ(receiver.messages_received, 3U);
    EXPECT_EQ(receiver.bytes_received, 1033U);
    EXPECT_EQ(receiver.unread, 2U);
    EXPECT_EQ(Connection().counters().messages_sent, 0U);
}

TEST_F(Counting, ReaderThatHasStoppedShowsAtBothEnds) {
    if (!device.capabilities().receiver_not_ready_retry) GTEST_SKIP() << "the device does not wait for a receive";
    auto [client, server] = ends({.send_depth = 3}, {.receive_depth = 2});
    const Clock::time_point start = Clock::now();
    std::vector<Pending<>> sends(10);
    for (auto& send : sends) send = client.send("x");
    sends[1].wait().value();
    loop.sleep(3 * moment).wait().value();
    const ConnectionCounters stalled = client.counters();
    EXPECT_EQ(stalled.messages_sent, 2U);
    EXPECT_EQ(stalled.posted, 3U);
    EXPECT_EQ(stalled.queued, 5U);
    EXPECT_GE(stalled.oldest_send_age, moment);
    EXPECT_LE(stalled.oldest_send_age, Clock::now() - start + 1s);
    EXPECT_EQ(server.counters().unread, 2U);
    sends.pop_back();
    EXPECT_EQ(client.counters().queued, 4U);
    for (std::size_t i = 0; i < sends.size(); ++i) EXPECT_EQ(text_of(server), "x");
    sends.back().wait().value();
    EXPECT_EQ(client.counters().queued + client.counters().posted + server.counters().unread, 0U);
}

TEST_F(Counting, QueuePairAndIdCanBeReachedUntilTheEnd) {
    auto [client, server] = ends();
    EXPECT_EQ(client.queue_pair().state().value(), QueuePairState::ready_to_send);
    EXPECT_NE(client.queue_pair().number(), server.queue_pair().number());
    EXPECT_EQ(client.id().peer_address().value(), client.peer_address());
    EXPECT_EQ(listener.id().local_address().value(), listener.local_address());
    client.close(patience).wait().value();
    EXPECT_FALSE(client.queue_pair());
    EXPECT_FALSE(client.id());
}

}  // namespace
}  // namespace rdmx::test
