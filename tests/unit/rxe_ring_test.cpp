#include <array>
#include <cerrno>

#include "providers/rxe/device.hpp"
#include "support/results.hpp"
#include "unit/uverbs_file.hpp"
#include "verbs/doorbell.hpp"

namespace rdmx::test::uverbs {
namespace {

using detail::Opcode;
using Numbers = std::vector<std::uint32_t>;

/// Rings of four slots: completions of 64 bytes at offset 0x1000, receives of 128 at 0x2000, sends of 256 at 0x3000.
class RxeRing : public ::testing::Test, public QueueRig {
protected:
    RxeRing() : QueueRig(provider::rxe::open) {
        file->contents[0x1000] = image(8, {{0, 4, 6}, {4, 4, 3}});
        file->contents[0x2000] = image(8, {{0, 4, 7}, {4, 4, 3}});
        file->contents[0x3000] = image(8, {{0, 4, 8}, {4, 4, 3}});
        file->replies[18] = image(24, {{0, 4, 14}, {4, 4, 3}, {8, 8, 0x1000}, {16, 4, 4096}});
        file->replies[24] = image(64, {{0, 4, 16},
                                       {4, 4, 0x99},
                                       {8, 4, 3},
                                       {12, 4, 3},
                                       {16, 4, 2},
                                       {20, 4, 2},
                                       {24, 4, 48},
                                       {32, 8, 0x2000},
                                       {40, 4, 4096},
                                       {48, 8, 0x3000},
                                       {56, 4, 4096}});
        completions = device->create_completion_queue(3, nullptr, 0).value();
        remake(QueuePairType::reliable);
    }

    [[nodiscard]] provider::Created<provider::QueuePair> create(QueuePairType type = QueuePairType::reliable) const {
        return device->create_queue_pair({domain.get(), completions.get(), completions.get(), type});
    }
    void remake(QueuePairType type) {
        pair = create(type).value();
        file->commands.clear();
    }

    [[nodiscard]] std::span<std::byte> sends() const { return file->mapped[0x3000]; }
    [[nodiscard]] std::span<std::byte> receives() const { return file->mapped[0x2000]; }
    [[nodiscard]] Bytes send_slot(std::size_t index, std::size_t size) const {
        return copy_of(sends(), 384 + (256 * index), size);
    }

    /// Adds a completion as the driver does.
    void complete(std::uint64_t id, std::uint32_t status = 0, std::uint32_t queue_pair = 0x99) const {
        const std::span<std::byte> ring = file->mapped[0x1000];
        const std::uint64_t index = load(ring, 128, 4);
        store(ring.subspan(384 + (64 * index)), {{0, 8, id}, {8, 4, status}, {20, 4, 500}, {28, 4, queue_pair}});
        store(ring, {{128, 4, (index + 1) % 4}});
    }

    static constexpr std::array<detail::RawSlice, 3> slices{{{0xa000, 10, 0x11}, {0xb000, 20, 0x22}, {0xc000, 1, 0}}};
    static constexpr std::span<const detail::RawSlice> two{slices.data(), 2};
};

TEST_F(RxeRing, SendEntryAndDoorbell) {
    std::ranges::fill(sends().subspan(384), std::byte{0xdd});  // What the driver left from the last time round.
    EXPECT_EQ(send(request_of(Opcode::send, 7, two)), 0);
    EXPECT_EQ(send_slot(0, 240), image(240, {{0, 8, 7},
                                             {8, 4, 2},
                                             {12, 4, 2},
                                             {16, 4, 2},
                                             {184, 4, 30},
                                             {188, 4, 30},
                                             {196, 4, 2},
                                             {208, 8, 0xa000},
                                             {216, 4, 10},
                                             {220, 4, 0x11},
                                             {224, 8, 0xb000},
                                             {232, 4, 20},
                                             {236, 4, 0x22}}));
    EXPECT_EQ(load(sends(), 128, 4), 1U);
    ASSERT_EQ(file->commands.size(), 1U);
    EXPECT_EQ(file->commands[0],
              image(32, {{0, 4, 28}, {4, 2, 8}, {6, 2, 1}, {16, 4, 16}, {28, 4, 56}}, file->commands[0], 8));
}

TEST_F(RxeRing, WriteAndAtomicEntriesShareOneDoorbell) {
    std::array batch{request_of(Opcode::write_with_immediate, 1), request_of(Opcode::compare_swap, 2)};
    batch[0].immediate_or_key = 0x01020304;
    batch[0].remote.memory = {0xf000, 0x33};
    batch[1].remote.atomic = {0xf008, 4, 5, 0x44};
    EXPECT_EQ(send(batch), 0);
    EXPECT_EQ(send_slot(0, 208), image(208, {{0, 8, 1},
                                             {12, 4, 1},
                                             {16, 4, 2},
                                             {20, 4, 0x01020304},
                                             {24, 8, 0xf000},
                                             {32, 4, 0x33},
                                             {152, 8, 0xf000}}));
    EXPECT_EQ(send_slot(1, 208), image(208, {{0, 8, 2},
                                             {12, 4, 5},
                                             {16, 4, 2},
                                             {24, 8, 0xf008},
                                             {32, 8, 4},
                                             {40, 8, 5},
                                             {48, 4, 0x44},
                                             {152, 8, 0xf008}}));
    EXPECT_EQ(file->take_numbers(), Numbers{28});
}

TEST_F(RxeRing, InlineBytesAreCopiedUpToTheLimit) {
    const Bytes data = image(49, {{0, 8, 0x0102030405060708}, {47, 1, 9}});
    const auto address = reinterpret_cast<std::uintptr_t>(data.data());
    std::array<detail::RawSlice, 2> parts{{{address, 5, 0}, {address + 5, 43, 0}}};
    detail::RawSend request = request_of(Opcode::send, 1, parts);
    request.flags = detail::RawSend::inline_data;
    EXPECT_EQ(send(request), 0);
    EXPECT_EQ(copy_of(sends(), 384 + 208, 48), copy_of(data, 0, 48));
    ++parts[1].size;
    EXPECT_EQ(send(request), EINVAL);
}

TEST_F(RxeRing, ReceiveEntryNeedsNoCommand) {
    EXPECT_EQ(receive({8, nullptr, slices.data(), 1}), 0);
    EXPECT_EQ(
        copy_of(receives(), 384, 56),
        image(
            56,
            {{0, 8, 8}, {8, 4, 1}, {16, 4, 10}, {20, 4, 10}, {28, 4, 1}, {40, 8, 0xa000}, {48, 4, 10}, {52, 4, 0x11}}));
    EXPECT_EQ(receive({9, nullptr, slices.data(), 3}), EINVAL);
    EXPECT_EQ(load(receives(), 128, 4), 1U);
    EXPECT_TRUE(file->commands.empty());
}

TEST_F(RxeRing, FullRingTakesPartOfABatchAndThenWraps) {
    std::array<detail::RawSend, 4> batch{};
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i] = request_of(Opcode::send, 10 + i);
    EXPECT_EQ(send(batch), ENOMEM);
    EXPECT_EQ(accepted, 3U);
    EXPECT_EQ(send(batch), ENOMEM);
    EXPECT_EQ(accepted, 0U);
    EXPECT_EQ(file->take_numbers(), Numbers{28});

    store(sends(), {{256, 4, 2}});
    EXPECT_EQ(send(batch), ENOMEM);
    EXPECT_EQ(accepted, 2U);
    EXPECT_EQ(load(sends(), 128, 4), 1U);
    EXPECT_EQ(load(send_slot(3, 8), 0, 8), 10U);
    EXPECT_EQ(load(send_slot(0, 8), 0, 8), 11U);
    EXPECT_EQ(load(send_slot(2, 8), 0, 8), 12U);
}

TEST_F(RxeRing, BadRequestIsNeverPublished) {
    std::array batch{request_of(Opcode::send, 1), request_of(Opcode::send, 2, slices), request_of(Opcode::send, 3)};
    EXPECT_EQ(send(batch), EINVAL);
    EXPECT_EQ(accepted, 1U);
    const std::array<detail::RawSlice, 2> huge{{{0, 0x80000000, 0}, {0, 0x80000000, 0}}};
    EXPECT_EQ(send(request_of(Opcode::send, 4, huge)), EMSGSIZE);
    EXPECT_EQ(load(sends(), 128, 4), 1U);
}

TEST_F(RxeRing, FailedDoorbellDoesNotDenyThePost) {
    file->errors[28] = EACCES;
    EXPECT_EQ(send(request_of(Opcode::send, 1)), EACCES | provider::unannounced);
    EXPECT_EQ(accepted, 1U);
}

TEST_F(RxeRing, DatagramOverTheMtuIsRefusedUntilTheMtuGrows) {
    remake(QueuePairType::datagram);
    file->replies[2] = image(40, {{28, 1, 3}});
    detail::RawSlice slice{0xa000, 1024, 1};
    detail::RawSend request = request_of(Opcode::send, 1, {&slice, 1});
    request.remote.datagram = {reinterpret_cast<void*>(std::uintptr_t{900}), 0x55, 0x66};
    EXPECT_EQ(send(request), 0);
    EXPECT_EQ(copy_of(sends(), 384 + 24, 16), image(16, {{0, 4, 0x55}, {4, 4, 0x66}, {12, 4, 900}}));
    EXPECT_EQ(send(request), 0);
    EXPECT_EQ(file->take_numbers(), (Numbers{2, 28, 28}));
    ++slice.size;
    EXPECT_EQ(send(request), EMSGSIZE);
    file->replies[2] = image(40, {{28, 1, 4}});
    EXPECT_EQ(send(request), 0);
}

TEST_F(RxeRing, CompletionsComeInOrderAcrossTheWrap) {
    EXPECT_TRUE(poll().empty());
    for (std::uint64_t id = 0; id < 9; id += 3) {
        for (std::uint64_t i = 0; i < 3; ++i) complete(id + i);
        const auto first = poll(2);
        ASSERT_EQ(first.size(), 2U);
        EXPECT_EQ(first[1].id, id + 1);
        EXPECT_EQ(first[1].size, 500U);
        EXPECT_EQ(poll().at(0).id, id + 2);
    }
    EXPECT_EQ(load(file->mapped[0x1000], 256, 4), 1U);
}

TEST_F(RxeRing, ReceiveInTheErrorStateIsFlushedUntilReset) {
    ASSERT_TRUE(succeeds(pair->modify({.state = QueuePairState::error})));
    const Bytes to_error = file->commands.back();
    EXPECT_EQ(receive({1, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(file->commands, (std::vector{to_error, to_error}));
    ASSERT_TRUE(succeeds(pair->modify({.state = QueuePairState::reset})));
    EXPECT_EQ(receive({2, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(file->commands.size(), 3U);
}

TEST_F(RxeRing, FailedCompletionHasTheStateAskedOnce) {
    file->replies[25] = image(128, {{108, 1, 3}});
    complete(1, 5, 0x9a);
    complete(2, 5);
    ASSERT_EQ(poll(1).size(), 1U);
    EXPECT_EQ(receive({1, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(file->take_numbers(), Numbers{}) << "the failure was another queue pair's";
    ASSERT_EQ(poll(1).size(), 1U);
    EXPECT_EQ(receive({2, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(file->take_numbers(), Numbers{25}) << "a queue pair that is healthy is left alone";

    file->replies[25] = image(128, {{108, 1, 6}});
    complete(3, 5);
    ASSERT_EQ(poll().size(), 1U);
    EXPECT_EQ(receive({3, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(file->take_numbers(), (Numbers{25, 26}));
}

TEST_F(RxeRing, RingThatDoesNotFitItsMappingIsRefusedAndDestroyed) {
    for (const auto& [shift, mask] : {std::pair{7U, 3U}, {8U, 15U}, {8U, 2U}, {40U, 0U}, {8U, 0xffffffffU}}) {
        file->contents[0x3000] = image(8, {{0, 4, shift}, {4, 4, mask}});
        EXPECT_TRUE(fails(create(), Errc::protocol_error)) << shift << ' ' << mask;
        EXPECT_EQ(file->take_numbers(), (Numbers{24, 27}));
    }
}

TEST_F(RxeRing, ReplyWithoutDriverDataIsRefusedAndDestroyed) {
    file->replies[18].resize(8);
    file->replies[24].resize(32);
    EXPECT_TRUE(fails(device->create_completion_queue(3, nullptr, 0), Errc::protocol_error));
    EXPECT_TRUE(fails(create(), Errc::protocol_error));
    EXPECT_EQ(file->take_numbers(), (Numbers{18, 20, 24, 27}));
}

}  // namespace
}  // namespace rdmx::test::uverbs
