// The framing, and the commands that no provider object sends by itself. uverbs_object_test.cpp has the others.

#include <array>
#include <cerrno>
#include <cstring>

#include "abi/uverbs_commands.hpp"
#include "abi/uverbs_ioctl.hpp"
#include "support/results.hpp"
#include "unit/uverbs_file.hpp"

namespace rdmx::test::uverbs {
namespace {

namespace commands = abi::uverbs;

class UverbsCommand : public ::testing::Test {
protected:
    /// Sends a request whose fields `fill` sets; its bytes must be a header of that number and length, then `fields`.
    template <class C, class Fill>
    void expect(std::uint32_t number, std::size_t size, std::size_t reply_size, std::initializer_list<Field> fields,
                Fill fill) {
        typename C::Request request{};
        fill(request);
        ASSERT_TRUE(succeeds(commands::execute<C>(file, request)));
        const Bytes& actual = file.commands.back();
        Bytes expected = reply_size != 0 ? image(size, fields, actual, 8) : image(size, fields);
        store(expected, {{0, 4, number}, {4, 2, size / 4}, {6, 2, reply_size / 4}});
        EXPECT_EQ(actual, expected) << commands::command_name(number);
    }

    File file;
};

TEST_F(UverbsCommand, RegionsAndWindows) {
    expect<commands::ReregMr>(
        11, 56, 8, {{16, 4, 1}, {20, 4, 2}, {24, 8, 3}, {32, 8, 4}, {40, 8, 5}, {48, 4, 6}, {52, 4, 7}}, [](auto& r) {
            r.mr_handle = 1, r.flags = 2, r.start = 3, r.length = 4, r.hca_va = 5, r.pd_handle = 6, r.access_flags = 7;
        });
    expect<commands::AllocMw>(14, 24, 8, {{16, 4, 1}, {20, 1, 2}}, [](auto& r) { r.pd_handle = 1, r.mw_type = 2; });
    expect<commands::DeallocMw>(16, 12, 0, {{8, 4, 1}}, [](auto& r) { r.mw_handle = 1; });
}

TEST_F(UverbsCommand, ResizeAndMulticast) {
    expect<commands::ResizeCq>(19, 24, 8, {{16, 4, 1}, {20, 4, 2}}, [](auto& r) { r.cq_handle = 1, r.cqe = 2; });
    const auto group = [](auto& r) { r.gid[0] = 0xff, r.gid[15] = 1, r.qp_handle = 2, r.mlid = 0xc001; };
    expect<commands::AttachMcast>(30, 32, 0, {{8, 1, 0xff}, {23, 1, 1}, {24, 4, 2}, {28, 2, 0xc001}}, group);
    expect<commands::DetachMcast>(31, 32, 0, {{8, 1, 0xff}, {23, 1, 1}, {24, 4, 2}, {28, 2, 0xc001}}, group);
}

TEST_F(UverbsCommand, SharedReceiveQueues) {
    expect<commands::CreateSrq>(32, 40, 16, {{16, 8, 1}, {24, 4, 2}, {28, 4, 3}, {32, 4, 4}, {36, 4, 5}}, [](auto& r) {
        r.user_handle = 1, r.pd_handle = 2, r.max_wr = 3, r.max_sge = 4, r.srq_limit = 5;
    });
    expect<commands::ModifySrq>(33, 24, 0, {{8, 4, 1}, {12, 4, 2}, {16, 4, 3}, {20, 4, 4}},
                                [](auto& r) { r.srq_handle = 1, r.attr_mask = 2, r.max_wr = 3, r.srq_limit = 4; });
    expect<commands::QuerySrq>(34, 24, 16, {{16, 4, 1}}, [](auto& r) { r.srq_handle = 1; });
    expect<commands::DestroySrq>(35, 24, 4, {{16, 4, 1}}, [](auto& r) { r.srq_handle = 1; });
}

TEST_F(UverbsCommand, Xrc) {
    expect<commands::OpenXrcd>(37, 24, 4, {{16, 4, 1}, {20, 4, 2}}, [](auto& r) { r.fd = 1, r.oflags = 2; });
    expect<commands::CloseXrcd>(38, 12, 0, {{8, 4, 1}}, [](auto& r) { r.xrcd_handle = 1; });
    expect<commands::CreateXsrq>(
        39, 56, 16, {{16, 8, 1}, {24, 4, 2}, {28, 4, 3}, {32, 4, 4}, {36, 4, 5}, {40, 4, 6}, {48, 4, 7}, {52, 4, 8}},
        [](auto& r) {
            r.user_handle = 1, r.srq_type = 2, r.pd_handle = 3, r.max_wr = 4, r.max_sge = 5, r.srq_limit = 6;
            r.xrcd_handle = 7, r.cq_handle = 8;
        });
    expect<commands::OpenQp>(40, 40, 32, {{16, 8, 1}, {24, 4, 2}, {28, 4, 3}, {32, 1, 10}},
                             [](auto& r) { r.user_handle = 1, r.pd_handle = 2, r.qpn = 3, r.qp_type = 10; });
}

TEST_F(UverbsCommand, DriverDataFollowsWithoutPadding) {
    const std::uint64_t in = 0x1122334455667788;
    std::uint64_t out = 0;
    file.replies[9] = image(20, {{8, 4, 5}, {12, 8, 0xabcdef0123}});
    const auto reply = commands::execute<commands::RegMr>(file, {}, commands::DriverData::both(in, out)).value();
    EXPECT_EQ(file.commands[0], image(56, {{0, 4, 9}, {4, 2, 14}, {6, 2, 5}, {48, 8, in}}, file.commands[0], 8));
    EXPECT_EQ(reply->rkey, 5U);
    EXPECT_EQ(out, 0xabcdef0123U);
}

TEST_F(UverbsCommand, WhatAShortReplyLeavesOutIsZero) {
    std::uint64_t out = 99;
    file.replies[9] = image(4, {{0, 4, 6}});
    const auto reply = commands::execute<commands::RegMr>(file, {}, commands::DriverData::into(out)).value();
    EXPECT_EQ(reply->mr_handle, 6U);
    EXPECT_EQ(reply->rkey, 0U);
    EXPECT_EQ(out, 0U);
}

TEST_F(UverbsCommand, TooMuchDriverDataIsRefused) {
    const Bytes big(129);
    EXPECT_TRUE(fails(commands::execute<commands::RegMr>(file, {}, {.request = big}), Errc::invalid_argument));
    EXPECT_TRUE(file.commands.empty());
}

TEST_F(UverbsCommand, BatchStopsAtTheCommandThatFails) {
    commands::Frame<commands::AllocPd> first(ib_uverbs_alloc_pd{});
    commands::Frame<commands::DeallocPd> second({7});
    commands::Frame<commands::DeregMr> third({8});
    file.replies[3] = image(4, {{0, 4, 21}});
    file.errors[4] = EBUSY;
    const std::array batch{first.bytes(), second.bytes(), third.bytes()};
    const abi::BatchOutcome outcome = abi::submit_batch(file, batch, abi::OnLostErrno::repeat);
    EXPECT_EQ(outcome.done, 1U);
    EXPECT_EQ(outcome.error, EBUSY);
    EXPECT_EQ(first.reply()->pd_handle, 21U);
    EXPECT_EQ(file.take_numbers(), (std::vector<std::uint32_t>{3, 4, 4}));
}

TEST_F(UverbsCommand, FailureNamesTheCommand) {
    file.errors[40] = EOPNOTSUPP;
    EXPECT_TRUE(fails(commands::execute<commands::OpenQp>(file, {}), Errc::not_supported, {"OPEN_QP"}));
}

TEST(UverbsMethod, EachKindOfAttribute) {
    const Bytes nine(9);
    Bytes out(24);
    int calls = 0;
    File file;
    file.on_ioctl = [&](unsigned long request, void* argument) {
        EXPECT_EQ(request, 0xC0181B01);
        const std::span wire(static_cast<std::byte*>(argument), 104);
        const auto address = [](const Bytes& bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); };
        // clang-format off
        EXPECT_EQ(copy_of(wire, 0, 104), image(104, {
            {0, 2, 104}, {2, 2, 7}, {4, 2, 4}, {6, 2, 5}, {16, 4, 14},
            {24, 2, 0}, {28, 2, 1},
            {40, 2, 1}, {44, 2, 1}, {48, 8, 33},
            {56, 2, 2}, {58, 2, 4}, {60, 2, 1}, {64, 4, 0xfeedf00d},
            {72, 2, 0x1000}, {74, 2, 9}, {76, 2, 1}, {80, 8, address(nine)},
            {88, 2, 3}, {90, 2, 24}, {92, 2, 1}, {96, 8, address(out)}}));
        // clang-format on
        if (++calls == 1) return EINTR;
        return 0;
    };
    commands::MethodCall call(14, 7, 4);
    call.object(0, 0).object(1, 33).value(2, std::uint32_t{0xfeedf00d}).input(0x1000, nine).output(3, out);
    EXPECT_EQ(call.run(file), 0);
    EXPECT_EQ(calls, 2);
}

TEST(UverbsMethod, RefusesWhatDoesNotFit) {
    File file;
    Bytes big(65'536);
    EXPECT_EQ(commands::MethodCall(14, 0, 0).output(0, big).run(file), E2BIG);
    commands::MethodCall many(14, 0, 0);
    for (std::uint16_t id = 0; id < 17; ++id) many.object(id, 0);
    EXPECT_EQ(many.run(file), E2BIG);
}

}  // namespace
}  // namespace rdmx::test::uverbs
