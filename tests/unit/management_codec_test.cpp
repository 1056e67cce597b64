// The byte formats of management datagrams, path records and InfiniBand addresses. Expected values are written from the
// InfiniBand specification's tables.

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>

#include <rdmx/base/address.hpp>
#include <rdmx/mad/path_query.hpp>

#include "codecs/cm_messages.hpp"
#include "mad/datagram.hpp"
#include "mad/umad.hpp"
#include "support/bytes.hpp"
#include "support/results.hpp"

namespace rdmx::test {
namespace {

using namespace mad;
using mad::Message;

struct OctetsAt {
    std::size_t offset;
    std::vector<std::uint8_t> octets;
};

Bytes zeros_but(std::size_t size, std::initializer_list<OctetsAt> parts) {
    Bytes bytes(size);
    for (const OctetsAt& part : parts) std::memcpy(&bytes.at(part.offset), part.octets.data(), part.octets.size());
    return bytes;
}

void expect_cm_bytes(const CmMessage& message, std::uint16_t attribute, std::initializer_list<OctetsAt> parts) {
    const Message encoded = encode_cm_message(message, 1).value();
    EXPECT_EQ(encoded.header.attribute_id, attribute);
    EXPECT_TRUE(same_bytes(encoded.data, zeros_but(232, parts))) << "attribute " << attribute;
    const CmMessage decoded = decode_cm_message(encoded).value();
    EXPECT_EQ(decoded.index(), message.index());
    EXPECT_TRUE(same_bytes(encode_cm_message(decoded, 1)->data, encoded.data));
}

constexpr CmPath sample_path{0x0102, 0x0304, {0xa1}, {0xa2}, 0xabcde, 0x21, 0x55, 0x66, 0x9, true, 0x11};
constexpr CmIds sample_ids{0x01020304, 0x05060708};
const OctetsAt sample_id_octets{0, {1, 2, 3, 4, 5, 6, 7, 8}};

TEST(CmMessages, EachHasItsPublishedLayout) {
    expect_cm_bytes(CmRequest{.local_id = 9,
                              .service_id = 0x01061d2f,
                              .guid = 7,
                              .qkey = 6,
                              .queue_pair = 0xabcdef,
                              .responder_resources = 4,
                              .initiator_depth = 3,
                              .remote_response_timeout = 20,
                              .service_type = 1,
                              .flow_control = true,
                              .psn = 0x123456,
                              .local_response_timeout = 19,
                              .retry_count = 6,
                              .pkey = 0x8001,
                              .mtu = 3,
                              .receiver_not_ready_retry_count = 5,
                              .max_retries = 15,
                              .shared_receive_queue = true,
                              .extended_service_type = 1,
                              .primary = sample_path,
                              .alternate = {.local_lid = 0x7777, .ack_timeout = 1},
                              .private_data = {0xee}},
                    0x10,
                    {{3, {9}},
                     {12, {0x01, 0x06, 0x1d, 0x2f}},
                     {23, {7}},
                     {31, {6, 0xab, 0xcd, 0xef, 4}},
                     {39, {3}},
                     {43, {0xa3, 0x12, 0x34, 0x56, 0x9e, 0x80, 0x01, 0x35, 0xf9, 1, 2, 3, 4, 0xa1}},
                     {72, {0xa2}},
                     {88, {0xab, 0xcd, 0xe0, 0x21, 0x55, 0x66, 0x98, 0x88, 0x77, 0x77}},
                     {139, {0x08, 0xee}}});
    expect_cm_bytes(CmReceipt{sample_ids, 1, 24, {0xee}}, 0x11, {sample_id_octets, {8, {0x40, 0xc0, 0xee}}});
    expect_cm_bytes(CmReject{sample_ids, 2, 8, 28, {0xdd}, {0xee}}, 0x12,
                    {sample_id_octets, {8, {0x80, 0x10, 0, 28, 0xdd}}, {84, {0xee}}});
    expect_cm_bytes(CmReply{sample_ids, 6, 0xabcdef, 0x123456, 4, 3, 15, 2, true, 7, true, 9, {0xee}}, 0x13,
                    {sample_id_octets,
                     {11, {6, 0xab, 0xcd, 0xef}},
                     {20, {0x12, 0x34, 0x56, 0, 4, 3, 0x7d, 0xf0}},
                     {35, {9, 0xee}}});
    expect_cm_bytes(CmReadyToUse{sample_ids, {0xee}}, 0x14, {sample_id_octets, {8, {0xee}}});
    expect_cm_bytes(CmDisconnectRequest{sample_ids, 0xabcdef, {0xee}}, 0x15,
                    {sample_id_octets, {8, {0xab, 0xcd, 0xef, 0, 0xee}}});
    expect_cm_bytes(CmDisconnectReply{sample_ids, {0xee}}, 0x16, {sample_id_octets, {8, {0xee}}});
    expect_cm_bytes(CmServiceRequest{9, 0x8001, 5, {0xee}}, 0x17, {{3, {9, 0x80, 1}}, {15, {5, 0xee}}});
    expect_cm_bytes(CmServiceReply{9, 4, 72, 0xabcdef, 5, 6, {0xdd}, {0xee}}, 0x18,
                    {{3, {9, 4, 72, 0, 0, 0xab, 0xcd, 0xef}}, {19, {5}}, {23, {6, 0xdd}}, {96, {0xee}}});
    expect_cm_bytes(CmLoadAlternatePath{sample_ids, 0xabcdef, 20, sample_path, {0xee}}, 0x19,
                    {sample_id_octets,
                     {12, {0xab, 0xcd, 0xef, 0xa0}},
                     {20, {1, 2, 3, 4, 0xa1}},
                     {40, {0xa2}},
                     {56, {0xab, 0xcd, 0xe0, 0x55, 0x66, 0x21, 0x98, 0x88, 0xee}}});
    expect_cm_bytes(CmAlternatePathReply{sample_ids, 16, 6, {0xdd}, {0xee}}, 0x1a,
                    {sample_id_octets, {8, {16, 6, 0, 0, 0xdd}}, {84, {0xee}}});
}

TEST(CmMessages, MalformedOnesAreErrors) {
    EXPECT_TRUE(fails(encode_cm_message(CmReply{.queue_pair = 1U << 24U}, 1), Errc::invalid_argument, {"byte 12"}));
    Message message = encode_cm_message(CmReject{}, 1).value();
    message.header.attribute_id = 0x1b;
    EXPECT_TRUE(fails(decode_cm_message(message), Errc::protocol_error, {"0x1b"}));
    message.data.pop_back();
    EXPECT_TRUE(fails(decode_cm_message(message), Errc::protocol_error, {"231"}));
    message.header.class_version = 1;
    EXPECT_TRUE(fails(decode_cm_message(message), Errc::protocol_error, {"version 2"}));
}

TEST(Datagrams, TheHeadersHaveTheirPublishedLayout) {
    const Header header{Class{0x31}, 2, Method::set, 0x0102, 0x0304, 0x1112131415161718, 0x0506, 0x0708090a, 0x00005e};
    Bytes bytes;
    encode_datagram(bytes, header, zeros_but(1, {{0, {0xee}}}), true).value();
    EXPECT_TRUE(same_bytes(bytes, zeros_but(41, {{0, {1,    0x31, 2, 2, 1, 2, 3, 4, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16,
                                                      0x17, 0x18, 5, 6, 0, 0, 7, 8, 9,    10,   1,    1,    1}},
                                                 {39, {0x5e, 0xee}}})));
    EXPECT_EQ(decode_datagram(bytes)->header, header);
    for (std::size_t size = 0; size < 40; ++size) {
        EXPECT_TRUE(fails(decode_datagram(std::span(bytes).first(size)), Errc::protocol_error)) << size;
    }
    bytes[0] = std::byte{0x80};
    EXPECT_TRUE(fails(decode_datagram(bytes), Errc::protocol_error, {"base version"}));
}

/// A `umad` file whose reads are scripted.
class ScriptedReads final : public abi::DeviceFile {
public:
    abi::Transfer read(std::span<std::byte> record) override {
        const auto [bytes, error] = script.at(0);
        script.pop_front();
        std::ranges::copy(std::span(bytes).first(std::min(bytes.size(), record.size())), record.begin());
        return {error == 0 ? bytes.size() : 0, error};
    }
    abi::Transfer write(std::span<const std::byte> /*command*/) override { return {.error = EBADF}; }
    int ioctl(unsigned long /*request*/, void* /*argument*/) override { return EBADF; }
    Result<Mapping> map(std::uint64_t /*offset*/, std::size_t size) override { return Mapping::shared(-1, 0, size); }
    Result<std::unique_ptr<DeviceFile>> adopt(int /*descriptor*/) override { return nullptr; }
    [[nodiscard]] int fd() const noexcept override { return -1; }

    std::deque<std::pair<Bytes, int>> script;
};

TEST(Datagrams, MalformedRecordsAreErrorsAndReadingGoesOn) {
    ScriptedReads file;
    file.script = {{Bytes(10), 0},      {Bytes(400), 0}, {Bytes(70), 0},
                   {Bytes(64), ENOSPC}, {{}, EINTR},     {zeros_but(320, {{64, {1, 9, 1, 1}}}), 0},
                   {{}, EAGAIN},        {{}, EIO}};
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(fails(read_datagram(file, 1), Errc::protocol_error)) << i;
    EXPECT_EQ(read_datagram(file, 1)->value_or(Message{}).data.size(), 232U);
    EXPECT_FALSE(read_datagram(file, 1).value());
    EXPECT_TRUE(fails(read_datagram(file, 1), Errc::device_removed));
}

TEST(PathRecords, HaveTheirPublishedLayout) {
    const PathRecord path{5,
                          {{0xa1}},
                          {{0xa2}},
                          0x0102,
                          0x0304,
                          0xabcde,
                          0x66,
                          0x55,
                          true,
                          0x8001,
                          0x123,
                          0x9,
                          Mtu::bytes_2048,
                          0x10,
                          std::chrono::nanoseconds(4096 << 18),
                          7};
    const Bytes expected = zeros_but(
        64, {{7, {5, 0xa1}},
             {24, {0xa2}},
             {40, {1, 2, 3, 4, 0x0a, 0xbc, 0xde, 0x66, 0x55, 0x80, 0x80, 1, 0x12, 0x39, 0x84, 0x90, 0x92, 7}}});
    EXPECT_TRUE(same_bytes(path.encode().value(), expected));
    EXPECT_EQ(PathRecord::decode(expected).value(), path);
    EXPECT_TRUE(fails(PathRecord::decode(Bytes(63)), Errc::invalid_argument, {"63"}));
    EXPECT_TRUE(fails(PathRecord::decode(Bytes(64)), Errc::protocol_error, {"MTU"}));
}

TEST(PathRecords, MalformedTablesAreErrors) {
    Message table{.header = {Class::subnet_administration, 2, Method::get_table_response, 0, 0, 1, 0x35},
                  .data = Bytes(19)};
    EXPECT_TRUE(fails(decode_paths(table), Errc::protocol_error, {"header"}));
    table.data = Bytes(20);
    EXPECT_TRUE(decode_paths(table)->empty());
    table.data = Bytes(84);
    EXPECT_TRUE(fails(decode_paths(table), Errc::protocol_error, {"0 bytes apart"}));
    table.data = zeros_but(85, {{9, {8}}});
    EXPECT_TRUE(fails(decode_paths(table), Errc::protocol_error, {"65 bytes"}));
    table.header.status = 0x0001;
    EXPECT_TRUE(decode_paths(table).error().retryable());
    table.header.status = 0x0300;
    EXPECT_TRUE(decode_paths(table)->empty());
    table.timed_out = true;
    EXPECT_TRUE(fails(decode_paths(table), Errc::timed_out));
}

TEST(InfinibandAddresses, ReadAndPrintAndHaveTheKernelsLayout) {
    const Address address = Address::parse("ib:[fe80::2]:0x13f1d2f/0x8001").value();
    EXPECT_EQ(address.to_string(), "ib:[fe80::2]:0x13f1d2f/0x8001");
    EXPECT_EQ(address.port(), 7471);
    EXPECT_EQ(address.with_port(1).service_id(), 0x13f0001U);
    EXPECT_FALSE(address.is_link_local());
    EXPECT_EQ(Address::parse("ib:[::]:7471").value(), Address::any(AddressFamily::infiniband, 7471));

    const std::span native(reinterpret_cast<const std::byte*>(address.as_sockaddr()), address.sockaddr_size());
    EXPECT_TRUE(same_bytes(
        native, zeros_but(48, {{0, {27, 0, 0x80, 1}},
                               {8, {0xfe, 0x80}},
                               {23, {2}},
                               {28, {1, 0x3f, 0x1d, 0x2f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}}})));
    for (const char* text : {"ib:[", "ib:[x]", "ib:[::1]x", "ib:[::1]:", "ib:[::1]:1/", "ib:[::1]/0x10000"}) {
        EXPECT_TRUE(fails(Address::parse(text), Errc::invalid_argument)) << text;
    }
}

}  // namespace
}  // namespace rdmx::test
