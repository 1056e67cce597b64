// The value types of the verbs layer, and their encodings.

#include <gtest/gtest.h>

#include <rdmx/verbs/endpoint.hpp>
#include <rdmx/verbs/slice.hpp>

#include "unit/mock_fixture.hpp"
#include "verbs/wire.hpp"

namespace rdmx::test {
namespace {

using namespace std::chrono_literals;

Bytes from_octets(std::initializer_list<std::uint8_t> octets) {
    const auto bytes = std::as_bytes(std::span(octets));
    return {bytes.begin(), bytes.end()};
}

TEST(Wire, TimersRoundUpToWhatInfinibandCanEncode) {
    const std::initializer_list<std::pair<std::chrono::nanoseconds, int>> timeouts = {
        {0ns, 0}, {1ns, 1}, {8192ns, 1}, {8193ns, 2}, {67'108'864ns, 14}, {1s, 18}, {1000h, 31}};
    for (const auto& [timeout, code] : timeouts) EXPECT_EQ(wire::encode_ack_timeout(timeout), code) << timeout.count();
    EXPECT_EQ(wire::decode_ack_timeout(14), 67'108'864ns);

    const std::initializer_list<std::pair<std::chrono::microseconds, int>> delays = {
        {0us, 1}, {10us, 1}, {11us, 2}, {640us, 12}, {491'520us, 31}, {491'521us, 0}, {1h, 0}};
    for (const auto& [delay, code] : delays)
        EXPECT_EQ(wire::encode_receiver_not_ready_delay(delay), code) << delay.count();
    for (std::uint8_t code = 0; code < 32; ++code) {
        EXPECT_EQ(wire::encode_receiver_not_ready_delay(wire::decode_receiver_not_ready_delay(code)), code);
        EXPECT_EQ(wire::encode_ack_timeout(wire::decode_ack_timeout(code)), code);
    }
}

TEST(Wire, MtusAndAccessFlagsHaveTheKernelsNumbers) {
    EXPECT_EQ(wire::encode(Mtu::bytes_256), 1);
    EXPECT_EQ(wire::encode(Mtu::bytes_4096), 5);
    EXPECT_EQ(wire::decode_mtu(3), Mtu::bytes_1024);
    EXPECT_EQ(wire::decode_mtu(0), Mtu::bytes_256);
    EXPECT_EQ(wire::decode_mtu(99), Mtu::bytes_4096);
    EXPECT_EQ(wire::encode_region_access(Access::local), 1U);
    EXPECT_EQ(wire::encode_region_access(Access::remote_write | Access::remote_atomic), 11U);
    EXPECT_EQ(wire::encode_region_access(Access::read_only | Access::remote_read | Access::relaxed_ordering),
              0x100004U);
}

TEST(Wire, EachAttributeHasItsBitAndItsOffset) {
    struct Case {
        QueuePairAttributes attributes;
        unsigned bit;
        std::size_t offset;
        std::uint32_t value;
    };
    for (const Case& one :
         std::initializer_list<Case>{{{.state = QueuePairState::ready_to_send}, 0, 4, 3},
                                     {{.notify_when_drained = true}, 2, 128, 1},
                                     {{.access = Access::remote_read}, 3, 36, 4},
                                     {{.pkey_index = 9}, 4, 124, 9},
                                     {{.port = 2}, 5, 133, 2},
                                     {{.qkey = 0x01020304}, 6, 20, 0x01020304},
                                     {{.route = Route{.port = 2}}, 7, 70, 2},
                                     {{.path_mtu = Mtu::bytes_2048}, 8, 12, 4},
                                     {{.ack_timeout = 8192ns}, 9, 134, 1},
                                     {{.retry_count = 6}, 10, 135, 6},
                                     {{.receiver_not_ready_retry_count = 5}, 11, 136, 5},
                                     {{.receive_psn = 0x123456}, 12, 24, 0x123456},
                                     {{.initiator_depth = 4}, 13, 130, 4},
                                     {{.alternate_path = AlternatePath{.route = {.port = 2}}}, 14, 137, 2},
                                     {{.receiver_not_ready_delay = 640us}, 15, 132, 12},
                                     {{.send_psn = 0x654321}, 16, 28, 0x654321},
                                     {{.responder_resources = 3}, 17, 131, 3},
                                     {{.migration_state = MigrationState::armed}, 18, 16, 2},
                                     {{.remote_queue_pair = 0xabcdef}, 20, 32, 0xabcdef}}) {
        const ib_uverbs_qp_attr raw = wire::encode(one.attributes);
        const auto bytes = std::as_bytes(std::span(&raw, 1));
        const std::uint32_t found = one.offset < 40 ? number_at<std::uint32_t>(bytes, one.offset)
                                    : one.bit == 4  ? number_at<std::uint16_t>(bytes, one.offset)
                                                    : number_at<std::uint8_t>(bytes, one.offset);
        EXPECT_EQ(number_at<std::uint32_t>(bytes, 0), 1U << one.bit);
        EXPECT_EQ(found, one.value) << "bit " << one.bit;
        EXPECT_TRUE(wire::decode(raw) == one.attributes) << "bit " << one.bit;
    }
}

TEST(Slice, StaysWithinItsBounds) {
    std::array<std::byte, 16> memory{};
    const Slice whole(memory, 7);
    const Slice part = whole.slice(4, 12);
    EXPECT_EQ(part.bytes().data(), &memory[4]);
    EXPECT_EQ(part.size(), 12U);
    EXPECT_EQ(part.local_key(), 7U);
    EXPECT_EQ(whole.slice(16, 0).size(), 0U);
    EXPECT_THROW(static_cast<void>(whole.slice(4, 13)), Exception);
    EXPECT_THROW(static_cast<void>(whole.slice(17, 0)), Exception);
    EXPECT_THROW(static_cast<void>(whole.slice(2, SIZE_MAX)), Exception);
    try {
        detail::checked_size(0, std::size_t{1} << 32U, SIZE_MAX);
        FAIL() << "4 GiB was taken";
    } catch (const Exception& thrown) {
        EXPECT_TRUE(fails(thrown.error(), Errc::limit_exceeded, {"4 GiB"}));
    }
}

TEST(RemoteBuffer, IsSixteenBigEndianBytes) {
    const RemoteBuffer buffer{.address = 0x0102030405060708, .key = 0x090a0b0c, .size = 0x0d0e0f10};
    const Bytes bytes = from_octets({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16});
    EXPECT_TRUE(same_bytes(buffer.encode(), bytes));
    EXPECT_EQ(RemoteBuffer::decode(bytes).value(), buffer);
    EXPECT_TRUE(fails(RemoteBuffer::decode(Bytes(15)), Errc::invalid_argument, {"15", "16"}));
    EXPECT_TRUE(fails(RemoteBuffer::decode(Bytes(17)), Errc::invalid_argument, {"17", "16"}));
    EXPECT_EQ(buffer.slice(8, 4), (RemoteBuffer{0x0102030405060710, 0x090a0b0c, 4}));
    EXPECT_THROW(static_cast<void>(buffer.slice(buffer.size, 1)), Exception);
}

TEST(Endpoint, IsThirtyTwoBigEndianBytes) {
    const Endpoint endpoint{.gid = Gid::parse("fe80::1").value(),
                            .queue_pair = 0x020304,
                            .psn = 0x050607,
                            .lid = 0x0809,
                            .mtu = Mtu::bytes_4096,
                            .responder_resources = 10,
                            .initiator_depth = 11};
    Bytes bytes = from_octets(
        {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2, 3, 4, 0, 5, 6, 7, 8, 9, 16, 0, 10, 11, 0, 0});
    EXPECT_TRUE(same_bytes(endpoint.encode(), bytes));
    EXPECT_EQ(Endpoint::decode(bytes).value(), endpoint);
    EXPECT_TRUE(fails(Endpoint::decode(Bytes(31)), Errc::invalid_argument, {"31", "32"}));
    bytes[27] = std::byte{1};
    EXPECT_TRUE(fails(Endpoint::decode(bytes), Errc::invalid_argument, {"MTU is 4097"}));
}

}  // namespace
}  // namespace rdmx::test
