// Each operation of a reliable connection, with checked data.

#include <array>
#include <cstring>

#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

class Transfer : public DeviceTest {
public:
    static constexpr QueuesOptions roomy{
        .queue_pair = {.capacity = {.send_slices = 3, .receive_slices = 3, .inline_bytes = 64}}, .memory_size = 70'000};

    [[nodiscard]] std::uint64_t fetched() const {
        std::uint64_t value = 0;
        std::memcpy(&value, client.memory.bytes().data(), sizeof value);
        return value;
    }

    Pair pair = connect({.client = roomy, .server = roomy});
    Side& client = pair.client;
    Side& server = pair.server;
};

constexpr std::array<std::uint32_t, 6> transfer_sizes{0, 1, 64, 1024, 1025, 65'000};

TEST_F(Transfer, SendFillsExactlyItsBytesOfAReceive) {
    for (const std::uint32_t size : transfer_sizes) {
        SCOPED_TRACE(size);
        fill(client.memory.bytes().first(size), size);
        server.queue_pair.post(Receive{.local = server.memory.slice(), .id = UINT64_MAX - size}).value();
        const Completion sent = client.complete(Send{.local = client.memory.slice(0, size), .id = size});
        EXPECT_EQ(sent.id(), size);
        EXPECT_EQ(sent.kind(), CompletionKind::send);
        EXPECT_EQ(sent.queue_pair(), client.queue_pair.number());

        const Completion received = next_success(server.completions);
        EXPECT_EQ(received.id(), UINT64_MAX - size);
        EXPECT_EQ(received.kind(), CompletionKind::receive);
        EXPECT_EQ(received.size(), size);
        EXPECT_EQ(received.queue_pair(), server.queue_pair.number());
        EXPECT_FALSE(received.immediate() || received.invalidated_key());
        EXPECT_TRUE(holds_pattern(server.memory.bytes().first(size), size));
        EXPECT_TRUE(all_zero(server.memory.bytes().subspan(size)));
    }
}

TEST_F(Transfer, WritePlacesItsBytesWithoutTellingThePeer) {
    for (const std::uint32_t size : transfer_sizes) {
        SCOPED_TRACE(size);
        fill(client.memory.bytes().subspan(1, size), size);
        const Completion done =
            client.complete(Write{.local = client.memory.slice(1, size), .remote = server.memory.remote(3, 66'000)});
        EXPECT_EQ(done.kind(), CompletionKind::write);
        ASSERT_TRUE(delivers(client, server));
        EXPECT_TRUE(all_zero(server.memory.bytes().first(3)));
        EXPECT_TRUE(holds_pattern(server.memory.bytes().subspan(3, size), size));
        EXPECT_TRUE(all_zero(server.memory.bytes().subspan(3 + size)));
    }
}

TEST_F(Transfer, ReadFetchesThePeersBytesInBothDirections) {
    for (const std::uint32_t size : transfer_sizes) {
        SCOPED_TRACE(size);
        fill(server.memory.bytes().subspan(5, size), size);
        const RemoteBuffer remote = RemoteBuffer::decode(server.memory.remote(5, 66'000).encode()).value();
        const Completion done = client.complete(Read{.local = client.memory.slice(0, size), .remote = remote});
        EXPECT_EQ(done.kind(), CompletionKind::read);
        EXPECT_EQ(done.size(), size);
        EXPECT_TRUE(holds_pattern(client.memory.bytes().first(size), size));
        EXPECT_TRUE(all_zero(client.memory.bytes().subspan(size)));
    }
    server.complete(Read{.local = server.memory.slice(0, 100), .remote = client.memory.remote()});
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(100), 65'000));
}

TEST_F(Transfer, SendCarriesAnImmediate) {
    const Send send{.local = client.memory.slice(0, 16), .immediate = 0x01020304};
    if (!device.capabilities().immediates) {
        EXPECT_TRUE(fails(client.queue_pair.post(send), Errc::not_supported, {"immediates"}));
        EXPECT_TRUE(works(pair));
        GTEST_SKIP() << "the device has no immediates";
    }
    fill(client.memory.bytes(), 1);
    server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
    client.complete(send);
    EXPECT_EQ(next_success(server.completions).immediate(), 0x01020304U);
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(16), 1));
}

TEST_F(Transfer, WriteWithAnImmediateUsesUpAReceive) {
    const Write write{.local = client.memory.slice(0, 3000), .remote = server.memory.remote(), .immediate = 0};
    if (!device.capabilities().immediates) {
        EXPECT_TRUE(fails(client.queue_pair.post(write), Errc::not_supported, {"immediates"}));
        GTEST_SKIP() << "the device has no immediates";
    }
    fill(client.memory.bytes(), 1);
    server.queue_pair.post(Receive{.id = 9}).value();
    client.complete(write);
    const Completion told = next_success(server.completions);
    EXPECT_EQ(told.id(), 9U);
    EXPECT_EQ(told.kind(), CompletionKind::remote_write);
    EXPECT_EQ(told.immediate(), 0U);
    EXPECT_EQ(told.size(), 3000U);
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(3000), 1));
}

TEST_F(Transfer, AtomicsReturnTheOldValue) {
    const Slice old = client.memory.slice(0, 8);
    const RemoteBuffer counter = server.memory.remote(64, 8);
    if (!device.capabilities().atomics) {
        EXPECT_TRUE(fails(client.queue_pair.post(FetchAdd{old, counter}), Errc::not_supported, {"atomics"}));
        EXPECT_TRUE(fails(client.queue_pair.post(CompareSwap{old, counter}), Errc::not_supported, {"atomics"}));
        GTEST_SKIP() << "the device has no atomics";
    }
    constexpr std::uint64_t large = 0x0102030405060708;
    EXPECT_EQ(client.complete(FetchAdd{.local = old, .remote = counter, .add = large}).kind(),
              CompletionKind::fetch_add);
    EXPECT_EQ(fetched(), 0U);
    client.complete(FetchAdd{.local = old, .remote = counter, .add = 1});
    EXPECT_EQ(fetched(), large);
    client.complete(CompareSwap{.local = old, .remote = counter, .expected = large, .desired = 5});
    EXPECT_EQ(fetched(), large + 1);
    EXPECT_EQ(client.complete(CompareSwap{.local = old, .remote = counter, .expected = large + 1, .desired = 7}).kind(),
              CompletionKind::compare_swap);
    EXPECT_EQ(fetched(), large + 1);
    client.complete(Read{.local = old, .remote = counter});
    EXPECT_EQ(fetched(), 7U);
}

TEST_F(Transfer, SendIsGatheredAndScatteredAtDifferentBoundaries) {
    const std::array gather{client.memory.slice(5000, 10), client.memory.slice(0, 2000), client.memory.slice(3000, 90)};
    const std::array scatter{server.memory.slice(4000, 1500), server.memory.slice(0, 1), server.memory.slice(100, 999)};
    const Bytes message = pattern(2100, 1);
    std::span<const std::byte> rest = message;
    for (const Slice& slice : gather) {
        std::memcpy(slice.bytes().data(), rest.data(), slice.size());
        rest = rest.subspan(slice.size());
    }
    server.queue_pair.post(Receive{.local = scatter}).value();
    client.complete(Send{.local = gather});
    EXPECT_EQ(next_success(server.completions).size(), message.size());

    Bytes joined;
    for (const Slice& slice : scatter) joined.insert(joined.end(), slice.bytes().begin(), slice.bytes().end());
    EXPECT_TRUE(carries(joined, message));
}

TEST_F(Transfer, WriteGathers) {
    const std::array parts{client.memory.slice(2000, 1100), client.memory.slice(0, 50)};
    fill(parts[0].bytes(), 1);
    fill(parts[1].bytes(), 2);
    client.complete(Write{.local = parts, .remote = server.memory.remote()});
    ASSERT_TRUE(delivers(client, server));
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(1100), 1));
    EXPECT_TRUE(holds_pattern(server.memory.bytes().subspan(1100, 50), 2));
}

TEST_F(Transfer, ReadScatters) {
    fill(server.memory.bytes().first(1100), 1);
    fill(server.memory.bytes().subspan(1100, 50), 2);
    const std::array back{client.memory.slice(9000, 1100), client.memory.slice(8000, 50)};
    const Read read{.local = back, .remote = server.memory.remote()};
    if (device.limits().max_read_slices < back.size()) {
        EXPECT_TRUE(fails(client.queue_pair.post(read), Errc::limit_exceeded, {"max_read_slices"}));
        EXPECT_TRUE(works(pair));
        GTEST_SKIP() << "the device reads into one slice only";
    }
    client.complete(read);
    EXPECT_TRUE(holds_pattern(back[0].bytes(), 1));
    EXPECT_TRUE(holds_pattern(back[1].bytes(), 2));
}

TEST_F(Transfer, InlineDataIsCopiedWhilePosting) {
    Bytes unregistered = pattern(64, 1);
    const std::array halves{Slice::unregistered(std::span(unregistered).first(20)),
                            Slice::unregistered(std::span(unregistered).subspan(20))};
    server.queue_pair.post(Receive{.local = server.memory.slice(100, 100)}).value();
    client.queue_pair
        .post(Write{.local = Slice::unregistered(unregistered), .remote = server.memory.remote(), .inline_data = true})
        .value();
    fill(unregistered, 2);
    client.queue_pair.post(Send{.local = halves, .inline_data = true}).value();
    fill(unregistered, 3);

    EXPECT_EQ(next_success(server.completions).size(), 64U);
    EXPECT_TRUE(holds_pattern(server.memory.bytes().first(64), 1));
    EXPECT_TRUE(holds_pattern(server.memory.bytes().subspan(100, 64), 2));
}

TEST_F(Transfer, FencedSendWaitsForTheReadBeforeIt) {
    fill(server.memory.bytes().first(30'000), 1);
    const Slice relay = client.memory.slice(0, 30'000);
    server.queue_pair.post(Receive{.local = server.memory.slice(30'000, 30'000)}).value();
    std::array<WorkRequest, 2> batch{Read{.local = relay, .remote = server.memory.remote(), .signalled = false},
                                     Send{.local = relay, .fence = true}};
    client.queue_pair.post(batch).value();
    next_success(server.completions);
    EXPECT_TRUE(holds_pattern(server.memory.bytes().subspan(30'000, 30'000), 1));
}

TEST_F(Transfer, FencedReadRunsOrIsRefusedButNeverStallsTheQueue) {
    fill(server.memory.bytes().first(64), 1);
    const Result<> posted = client.queue_pair.post(
        Read{.local = client.memory.slice(0, 64), .remote = server.memory.remote(), .fence = true});
    if (posted || !iwarp()) {
        EXPECT_EQ(next_success(client.completions).kind(), CompletionKind::read);
        EXPECT_TRUE(holds_pattern(client.memory.bytes().first(64), 1));
    } else {
        EXPECT_TRUE(fails(posted, Errc::not_supported, {"fence"}));
    }
    EXPECT_TRUE(works(pair));
}

TEST_F(Transfer, EmptyRequestsTakeNothingFromEarlierOnesInTheirSlots) {
    const Read read{.local = client.memory.slice(0, 64), .remote = server.memory.remote()};
    for (std::uint32_t i = 0; i < 2 * client.queue_pair.capacity().send_depth; ++i) client.complete(read);
    fill(server.memory.bytes().first(64), 1);
    EXPECT_EQ(client.complete(Read{.remote = server.memory.remote()}).size(), 0U);
    EXPECT_TRUE(all_zero(client.memory.bytes()));
    server.queue_pair.post(Receive{}).value();
    client.complete(Send{});
    EXPECT_EQ(next_success(server.completions).size(), 0U);
}

TEST_F(Transfer, ApplicationMemoryWorksUnalignedReadOnlyAndRelaxed) {
    const Bytes source = pattern(9001, 1);
    Bytes target(9003);
    const MemoryRegion from = client.domain.register_read_only(source).value();
    const MemoryRegion to =
        server.domain
            .register_memory(std::span(target).subspan(1, 9001), Access::remote_write | Access::relaxed_ordering)
            .value();
    client.complete(Write{.local = from.slice(), .remote = to.remote()});
    ASSERT_TRUE(delivers(client, server));
    EXPECT_TRUE(same_bytes(to.bytes(), source));
    EXPECT_EQ(target.front() | target.back(), std::byte{0});
}

TEST_F(Transfer, MessagesKeepTheirOrderWhileTheQueuesWrapAround) {
    constexpr std::size_t window = 50;
    constexpr std::size_t size = 32;
    for (std::size_t first = 0; first < 600; first += window) {
        for (std::size_t i = 0; i < window; ++i) {
            const Slice message = client.memory.slice(i * size, size);
            fill(message.bytes(), first + i);
            server.queue_pair.post(Receive{.local = server.memory.slice(i * size, size), .id = first + i}).value();
            client.queue_pair.post(Send{.local = message, .id = first + i}).value();
        }
        for (std::size_t i = 0; i < window; ++i) {
            ASSERT_EQ(next_success(client.completions).id(), first + i);
            ASSERT_EQ(next_success(server.completions).id(), first + i);
            ASSERT_TRUE(holds_pattern(server.memory.bytes().subspan(i * size, size), first + i));
        }
    }
}

}  // namespace
}  // namespace rdmx::test
