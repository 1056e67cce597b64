#include <array>
#include <cerrno>

#include "providers/siw/device.hpp"
#include "support/results.hpp"
#include "unit/uverbs_file.hpp"

namespace rdmx::test::uverbs {
namespace {

using detail::Opcode;
using Numbers = std::vector<std::uint32_t>;

/// Rings of four entries: completions at offset 0x1000, receives at 0x2000, sends at 0x3000.
class SiwRing : public ::testing::Test, public QueueRig {
protected:
    SiwRing() : QueueRig(provider::siw::open) {
        file->replies[18] = image(24, {{0, 4, 14}, {4, 4, 4}, {12, 4, 4}, {16, 8, 0x1000}});
        file->replies[24] = image(64, {{0, 4, 16},
                                       {4, 4, 0x99},
                                       {16, 4, 2},
                                       {20, 4, 2},
                                       {36, 4, 4},
                                       {40, 4, 4},
                                       {48, 8, 0x3000},
                                       {56, 8, 0x2000}});
        completions = device->create_completion_queue(3, nullptr, 0).value();
        pair = device->create_queue_pair({domain.get(), completions.get(), completions.get()}).value();
        file->commands.clear();
    }

    [[nodiscard]] std::span<std::byte> sends() const { return file->mapped[0x3000]; }
    [[nodiscard]] std::span<std::byte> completion_ring() const { return file->mapped[0x1000]; }

    [[nodiscard]] std::vector<std::uint64_t> flushed_ids() const {
        std::vector<std::uint64_t> ids;
        for (const detail::RawCompletion& completion : poll()) {
            EXPECT_EQ(completion.status, 5U);
            EXPECT_EQ(completion.queue_pair, 0x99U);
            ids.push_back(completion.id);
        }
        return ids;
    }

    static constexpr std::array<detail::RawSlice, 2> slices{{{0xa000, 10, 0x11}, {0xb000, 20, 0x22}}};
};

TEST_F(SiwRing, MappingsHaveTheDriversSizes) {
    EXPECT_EQ(completion_ring().size(), (4U * 32) + 8);
    EXPECT_EQ(file->mapped[0x2000].size(), 4U * 112);
    EXPECT_EQ(sends().size(), 4U * 120);
    EXPECT_FALSE(device->capabilities.immediates || device->capabilities.receiver_not_ready_retry);
}

TEST_F(SiwRing, Entries) {
    const Bytes data = image(3, {{0, 3, 0x010203}});
    const detail::RawSlice small{reinterpret_cast<std::uintptr_t>(data.data()), 3, 0};
    std::array batch{request_of(Opcode::write, 1, slices), request_of(Opcode::send_with_invalidate, 2),
                     request_of(Opcode::send, 3, {&small, 1})};
    batch[0].remote.memory = {0xf000, 0x33};
    batch[1].immediate_or_key = 0x44;
    batch[2].flags = detail::RawSend::inline_data | detail::RawSend::solicited | detail::RawSend::fence;
    EXPECT_EQ(send(batch), 0);
    EXPECT_EQ(copy_of(sends(), 0, 120), image(120, {{0, 8, 1},
                                                    {8, 2, 5},
                                                    {10, 1, 2},
                                                    {12, 4, 0x33},
                                                    {16, 8, 0xf000},
                                                    {24, 8, 0xa000},
                                                    {32, 4, 10},
                                                    {36, 4, 0x11},
                                                    {40, 8, 0xb000},
                                                    {48, 4, 20},
                                                    {52, 4, 0x22}}));
    EXPECT_EQ(copy_of(sends(), 120, 120), image(120, {{0, 8, 2}, {8, 2, 5}, {11, 1, 5}, {12, 4, 0x44}}));
    EXPECT_EQ(copy_of(sends(), 240, 120),
              image(120, {{0, 8, 3}, {8, 2, 27}, {10, 1, 1}, {11, 1, 3}, {32, 4, 3}, {40, 3, 0x010203}}));
    EXPECT_EQ(receive({4, nullptr, slices.data(), 1}), 0);
    EXPECT_EQ(copy_of(file->mapped[0x2000], 0, 112),
              image(112, {{0, 8, 4}, {8, 2, 1}, {10, 1, 1}, {16, 8, 0xa000}, {24, 4, 10}, {28, 4, 0x11}}));
    EXPECT_EQ(file->take_numbers(), Numbers{28});
}

TEST_F(SiwRing, WhatWouldStallTheDriverIsRefused) {
    detail::RawSend fenced = request_of(Opcode::read, 1);
    fenced.flags |= detail::RawSend::fence;
    EXPECT_EQ(send(fenced), EOPNOTSUPP);
    EXPECT_EQ(send(request_of(Opcode::read, 2, slices)), EINVAL);
    EXPECT_EQ(send(request_of(Opcode::fetch_add, 3)), EOPNOTSUPP);
    EXPECT_EQ(copy_of(sends(), 0, 120), Bytes(120));
    EXPECT_TRUE(file->commands.empty());
}

TEST_F(SiwRing, DoorbellIsSkippedWhileTheDriverIsBusyAndAFullRingWraps) {
    for (std::uint64_t id = 0; id < 4; ++id) EXPECT_EQ(send(request_of(Opcode::send, id)), 0);
    EXPECT_EQ(send(request_of(Opcode::send, 4)), ENOMEM);
    EXPECT_EQ(file->take_numbers(), Numbers{28});
    store(sends(), {{8, 2, 0}, {128, 2, 0}, {248, 2, 0}, {368, 2, 0}});
    EXPECT_EQ(send(request_of(Opcode::send, 5)), 0);
    EXPECT_EQ(load(sends(), 0, 8), 5U);
    EXPECT_EQ(file->take_numbers(), Numbers{28});
}

TEST_F(SiwRing, CompletionsAreTranslatedAndHandedBack) {
    store(completion_ring(), {{0, 8, 1}, {8, 1, 1}, {9, 1, 8}, {12, 4, 64}, {24, 8, 0x99}});
    store(completion_ring(), {{32, 8, 2}, {40, 1, 1}, {41, 1, 1}, {42, 2, 7}});
    const auto found = poll();
    ASSERT_EQ(found.size(), 2U);
    EXPECT_EQ((Numbers{found[0].opcode, found[0].size, found[0].queue_pair, found[1].opcode, found[1].status}),
              (Numbers{128, 64, 0x99, 2, 10}));
    EXPECT_EQ(load(completion_ring(), 8, 1), 0U);
    EXPECT_TRUE(poll().empty());
    EXPECT_TRUE(succeeds(completions->arm(NotifyOn::solicited)));
    EXPECT_EQ(load(completion_ring(), 128, 4), 3U);
}

TEST_F(SiwRing, LateRequestsAreFlushedAfterTheDriversOwn) {
    EXPECT_EQ(send(request_of(Opcode::send, 1)), 0);
    ASSERT_TRUE(succeeds(pair->modify({.state = QueuePairState::error})));
    store(completion_ring(), {{0, 8, 9}, {8, 1, 1}, {10, 2, 4}, {24, 8, 0x99}});
    EXPECT_EQ(send(request_of(Opcode::send, 2)), 0);
    EXPECT_EQ(receive({3, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(flushed_ids(), (std::vector<std::uint64_t>{9, 1, 2, 3}));
    EXPECT_TRUE(poll().empty());
}

TEST_F(SiwRing, SendToAClosingConnectionIsFlushed) {
    file->errors[28] = ENOTCONN;
    file->replies[25] = image(128, {{108, 1, 4}});
    EXPECT_EQ(send(request_of(Opcode::send, 1)), 0);
    EXPECT_EQ(file->take_numbers(), (Numbers{28, 25, 26}));
    EXPECT_EQ(flushed_ids(), std::vector<std::uint64_t>{1});
}

TEST_F(SiwRing, FlushesBeyondTheCompletionQueueWaitTheirTurn) {
    ASSERT_TRUE(succeeds(pair->modify({.state = QueuePairState::error})));
    for (std::uint64_t id = 0; id < 6; ++id) EXPECT_EQ(receive({id, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(flushed_ids(), (std::vector<std::uint64_t>{0, 1, 2, 3}));
    EXPECT_EQ(receive({6, nullptr, nullptr, 0}), 0);
    EXPECT_EQ(flushed_ids(), (std::vector<std::uint64_t>{4, 5, 6}));
}

TEST_F(SiwRing, ReplyWithoutDriverDataIsRefusedAndDestroyed) {
    file->replies[18].resize(8);
    file->replies[24].resize(32);
    EXPECT_TRUE(fails(device->create_completion_queue(3, nullptr, 0), Errc::protocol_error));
    EXPECT_TRUE(
        fails(device->create_queue_pair({domain.get(), completions.get(), completions.get()}), Errc::protocol_error));
    EXPECT_EQ(file->take_numbers(), (Numbers{18, 20, 24, 27}));
}

}  // namespace
}  // namespace rdmx::test::uverbs
