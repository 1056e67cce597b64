// The commands that the native providers' objects send, and what they make of the replies.

#include <cerrno>

#include "providers/native/objects.hpp"
#include "providers/rxe/device.hpp"
#include "support/results.hpp"
#include "unit/uverbs_file.hpp"

namespace rdmx::test::uverbs {
namespace {

using namespace std::chrono_literals;

class UverbsObject : public ::testing::Test, public Rig {
protected:
    UverbsObject() : Rig(provider::rxe::open) {}

    /// The last command has this number and length, a reply of that size, and these fields.
    void expect_last(std::uint32_t number, std::size_t size, std::size_t reply_size,
                     std::initializer_list<Field> fields = {}) const {
        const Bytes& actual = file->commands.back();
        Bytes expected = reply_size != 0 ? image(size, fields, actual, 8) : image(size, fields);
        store(expected, {{0, 4, number}, {4, 2, size / 4}, {6, 2, reply_size / 4}});
        EXPECT_EQ(actual, expected);
    }

    /// One whose handle is 0, with no rings.
    [[nodiscard]] provider::native::QueuePair bare_pair() const { return {*file, 0}; }
};

Route sample_route() {
    return {.port = 2,
            .global = GlobalRoute{.gid = {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9}},
                                  .source_gid_index = 3,
                                  .hop_limit = 4,
                                  .traffic_class = 5,
                                  .flow_label = 0x12345},
            .lid = 0x0607,
            .service_level = 8,
            .source_path_bits = 10,
            .rate_code = 12};
}

TEST_F(UverbsObject, OpeningMakesAContextAndAsksForTheLimits) {
    expect_last(3, 16, 4);
    file->commands.pop_back();
    expect_last(1, 16, 176);
    file->commands.pop_back();
    expect_last(0, 16, 8);
    EXPECT_EQ(device->async_fd(), 40);
    EXPECT_EQ(device->limits.completion_vectors, 2U);
}

TEST(UverbsDevice, DecodesLimitsAndCapabilities) {
    auto file = std::make_unique<File>();
    file->replies[0] = image(8, {{0, 4, 40}, {4, 4, 1}});
    file->replies[1] = image(176, {{24, 8, 1ULL << 40U},
                                   {52, 4, 1},
                                   {56, 4, 2},
                                   {60, 4, 1U << 21U},
                                   {64, 4, 3},
                                   {68, 4, 4},
                                   {72, 4, 5},
                                   {76, 4, 6},
                                   {80, 4, 7},
                                   {84, 4, 8},
                                   {88, 4, 9},
                                   {100, 4, 10},
                                   {108, 4, 1},
                                   {120, 4, 11},
                                   {132, 4, 12},
                                   {144, 4, 13},
                                   {156, 4, 14},
                                   {160, 4, 15},
                                   {164, 4, 16}});
    const auto device = provider::rxe::open(std::move(file)).value();
    const DeviceLimits& l = device->limits;
    EXPECT_EQ(l.max_region_size, 1ULL << 40U);
    EXPECT_EQ((std::vector{l.max_queue_pairs, l.max_queue_depth, l.max_slices, l.max_read_slices,
                           l.max_completion_queues, l.max_completion_queue_capacity, l.max_regions,
                           l.max_protection_domains, l.max_responder_resources, l.max_initiator_depth,
                           l.max_memory_windows, l.max_multicast_groups, l.max_address_handles,
                           l.max_shared_receive_queues, l.max_shared_receive_depth, l.max_shared_receive_slices}),
              (std::vector<std::uint32_t>{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}));
    EXPECT_TRUE(device->capabilities.atomics && device->capabilities.send_with_invalidate);
}

TEST_F(UverbsObject, ReplyWithoutADescriptorIsNotTakenForStandardInput) {
    EXPECT_TRUE(fails(provider::rxe::open(std::make_unique<File>()), Errc::protocol_error, {"GET_CONTEXT"}));
    EXPECT_TRUE(fails(device->create_completion_channel(), Errc::protocol_error, {"CREATE_COMP_CHANNEL"}));
    EXPECT_FALSE(file->adopted.contains(0));
}

TEST_F(UverbsObject, Port) {
    file->replies[2] = image(40, {{4, 4, 1U << 23U},
                                  {16, 4, 1024},
                                  {20, 2, 1},
                                  {22, 2, 7},
                                  {24, 2, 8},
                                  {26, 1, 4},
                                  {27, 1, 5},
                                  {28, 1, 3},
                                  {37, 1, 2}});
    const PortInfo port = device->query_port(1).value();
    expect_last(2, 24, 40, {{16, 1, 1}});
    EXPECT_EQ(port.state, PortState::active);
    EXPECT_EQ(port.transport, Transport::roce);
    EXPECT_EQ(port.max_mtu, Mtu::bytes_4096);
    EXPECT_EQ(port.active_mtu, Mtu::bytes_1024);
    EXPECT_EQ((std::vector<std::uint32_t>{port.max_message_size, port.gid_table_size, port.pkey_table_size, port.lid,
                                          port.subnet_manager_lid}),
              (std::vector<std::uint32_t>{1U << 23U, 1024, 1, 7, 8}));
    EXPECT_TRUE(port.global_route_required);
}

TEST_F(UverbsObject, DomainAndRegion) {
    Bytes memory(100);
    const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
    file->replies[9] = image(12, {{0, 4, 12}, {4, 4, 0x111}, {8, 4, 0x222}});
    const auto region = device->register_memory(*domain, memory, Access::remote_read).value();
    expect_last(9, 48, 12, {{16, 8, start}, {24, 8, 100}, {32, 8, start}, {40, 4, 11}, {44, 4, 5}});
    EXPECT_EQ(region->local_key, 0x111U);
    EXPECT_EQ(region->remote_key, 0x222U);
    EXPECT_TRUE(succeeds(region->destroy()));
    expect_last(13, 12, 0, {{8, 4, 12}});
    EXPECT_TRUE(succeeds(domain->destroy()));
    expect_last(4, 12, 0, {{8, 4, 11}});
}

TEST_F(UverbsObject, AddressHandle) {
    file->replies[5] = image(12, {{0, 4, 13}, {4, 4, 900}});
    const auto handle = device->create_address_handle(*domain, sample_route()).value();
    expect_last(5, 64, 12,
                {{24, 4, 11},
                 {32, 1, 0xfe},
                 {33, 1, 0x80},
                 {47, 1, 9},
                 {48, 4, 0x12345},
                 {52, 1, 3},
                 {53, 1, 4},
                 {54, 1, 5},
                 {56, 2, 0x0607},
                 {58, 1, 8},
                 {59, 1, 10},
                 {60, 1, 12},
                 {61, 1, 1},
                 {62, 1, 2}});
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(handle->address), 900U);
    EXPECT_TRUE(succeeds(handle->destroy()));
    expect_last(8, 12, 0, {{8, 4, 13}});
}

TEST_F(UverbsObject, AddressHandleWithoutANumberIsGivenBack) {
    file->replies[5] = image(4, {{0, 4, 13}});
    EXPECT_TRUE(fails(device->create_address_handle(*domain, {}), Errc::not_supported, {"5.16", "libibverbs"}));
    expect_last(8, 12, 0, {{8, 4, 13}});
}

TEST_F(UverbsObject, CompletionQueueAndQueuePair) {
    file->replies[17] = image(4, {{0, 4, 41}});
    const auto channel = device->create_completion_channel().value();
    expect_last(17, 16, 4);

    provider::native::CompletionQueue sends(*file, 5);
    provider::native::CompletionQueue receives(*file, 6);
    file->replies[18] = image(8, {{0, 4, 14}, {4, 4, 127}});
    ASSERT_TRUE(succeeds(sends.create(100, channel.get(), 1, {})));
    expect_last(18, 40, 8, {{16, 8, 5}, {24, 4, 100}, {28, 4, 1}, {32, 4, 41}});
    EXPECT_EQ(sends.capacity, 127U);
    file->replies[18] = image(8, {{0, 4, 15}});
    ASSERT_TRUE(succeeds(receives.create(1, nullptr, 0, {})));
    expect_last(18, 40, 8, {{16, 8, 6}, {24, 4, 1}, {32, 4, 0xffffffff}});
    EXPECT_TRUE(succeeds(sends.arm(NotifyOn::any)));
    expect_last(23, 16, 0, {{8, 4, 14}});
    EXPECT_TRUE(succeeds(sends.arm(NotifyOn::solicited)));
    expect_last(23, 16, 0, {{8, 4, 14}, {12, 4, 1}});

    provider::native::QueuePair pair(*file, 7);
    file->replies[24] =
        image(32, {{0, 4, 16}, {4, 4, 0x99}, {8, 4, 31}, {12, 4, 32}, {16, 4, 33}, {20, 4, 34}, {24, 4, 35}});
    ASSERT_TRUE(succeeds(pair.create({domain.get(), &sends, &receives, QueuePairType::datagram, {1, 2, 3, 4, 5}}, {})));
    expect_last(24, 64, 32,
                {{16, 8, 7},
                 {24, 4, 11},
                 {28, 4, 14},
                 {32, 4, 15},
                 {40, 4, 1},
                 {44, 4, 2},
                 {48, 4, 3},
                 {52, 4, 4},
                 {56, 4, 5},
                 {61, 1, 4}});
    const QueuePairCapacity& c = pair.capacity;
    EXPECT_EQ(
        (std::vector{pair.number, c.send_depth, c.receive_depth, c.send_slices, c.receive_slices, c.inline_bytes}),
        (std::vector<std::uint32_t>{0x99, 31, 32, 33, 34, 35}));
    EXPECT_TRUE(succeeds(pair.destroy()));
    expect_last(27, 24, 4, {{16, 4, 16}});
    EXPECT_TRUE(succeeds(sends.destroy()));
    expect_last(20, 24, 8, {{16, 4, 14}});
}

TEST_F(UverbsObject, ModifyCarriesEveryAttribute) {
    EXPECT_TRUE(succeeds(bare_pair().modify({.state = QueuePairState::ready_to_send,
                                             .access = Access::remote_write | Access::remote_atomic,
                                             .port = 2,
                                             .pkey_index = 21,
                                             .qkey = 22,
                                             .route = sample_route(),
                                             .path_mtu = Mtu::bytes_2048,
                                             .remote_queue_pair = 23,
                                             .receive_psn = 24,
                                             .send_psn = 25,
                                             .responder_resources = 26,
                                             .initiator_depth = 27,
                                             .receiver_not_ready_delay = 640us,
                                             .ack_timeout = 4096ns * (1 << 14),
                                             .retry_count = 5,
                                             .receiver_not_ready_retry_count = 6,
                                             .alternate_path = AlternatePath{{.port = 3, .lid = 28}, 29, 8192ns},
                                             .migration_state = MigrationState::armed,
                                             .notify_when_drained = true})));
    expect_last(26, 120, 0, {{8, 1, 0xfe}, {9, 1, 0x80}, {23, 1, 9},  {24, 4, 0x12345},  {28, 2, 0x0607}, {32, 1, 3},
                             {33, 1, 4},   {34, 1, 5},   {35, 1, 8},  {36, 1, 10},       {37, 1, 12},     {38, 1, 1},
                             {39, 1, 2},   {60, 2, 28},  {71, 1, 3},  {76, 4, 0x17fffd}, {80, 4, 22},     {84, 4, 24},
                             {88, 4, 25},  {92, 4, 23},  {96, 4, 10}, {100, 2, 21},      {102, 2, 29},    {104, 1, 3},
                             {106, 1, 4},  {107, 1, 2},  {108, 1, 1}, {109, 1, 27},      {110, 1, 26},    {111, 1, 12},
                             {112, 1, 2},  {113, 1, 14}, {114, 1, 5}, {115, 1, 6},       {116, 1, 3},     {117, 1, 1}});
}

TEST_F(UverbsObject, QueryDecodesTheReply) {
    file->replies[25] = image(
        128, {{0, 1, 0xfe}, {1, 1, 0x80}, {15, 1, 9},  {16, 4, 0x12345}, {20, 2, 0x0607}, {24, 1, 3},   {25, 1, 4},
              {26, 1, 5},   {27, 1, 8},   {28, 1, 10}, {29, 1, 12},      {30, 1, 1},      {31, 1, 2},   {84, 4, 22},
              {88, 4, 24},  {92, 4, 25},  {96, 4, 23}, {108, 1, 3},      {110, 1, 4},     {113, 1, 27}, {114, 1, 26}});
    const QueuePairAttributes found = bare_pair().query().value();
    expect_last(25, 24, 128, {{20, 4, 0x1ffff9}});
    EXPECT_EQ(found.state, QueuePairState::ready_to_send);
    EXPECT_EQ(found.route, sample_route());
    EXPECT_EQ(found.path_mtu, Mtu::bytes_2048);
    EXPECT_EQ(
        (std::vector<std::optional<std::uint32_t>>{found.qkey, found.remote_queue_pair, found.receive_psn,
                                                   found.send_psn, found.responder_resources, found.initiator_depth}),
        (std::vector<std::optional<std::uint32_t>>{22, 23, 24, 25, 26, 27}));
}

TEST_F(UverbsObject, EventsComeOneRecordAtATime) {
    file->replies[17] = image(4, {{0, 4, 41}});
    const auto channel = device->create_completion_channel().value();
    file->adopted[41]->records = {image(8, {{0, 8, 5}}), Bytes(4)};
    EXPECT_EQ(channel->read().value(), 5U);
    EXPECT_TRUE(fails(channel->read(), Errc::protocol_error, {"4 bytes"}));
    EXPECT_EQ(channel->read().value(), std::nullopt);

    file->adopted[40]->records = {image(16, {{0, 8, 7}, {8, 4, 4}})};
    const auto event = device->read_async_event().value().value_or(provider::RawAsyncEvent{});
    EXPECT_EQ(event.kind, AsyncEventKind::communication_established);
    EXPECT_EQ(event.element, 7U);
    EXPECT_FALSE(device->read_async_event().value());
}

TEST_F(UverbsObject, GidTableIsAskedAgainWithMoreRoom) {
    std::vector<std::uint64_t> rooms;
    file->on_ioctl = [&rooms](unsigned long /*request*/, void* argument) {
        const std::span wire(static_cast<std::byte*>(argument), 72);
        rooms.push_back(load(wire, 42, 2));
        EXPECT_EQ(copy_of(wire, 0, 72), image(72, {{0, 2, 72},
                                                   {4, 2, 5},
                                                   {6, 2, 3},
                                                   {16, 4, 14},
                                                   {26, 2, 8},
                                                   {28, 2, 1},
                                                   {32, 8, 32},
                                                   {40, 2, 2},
                                                   {42, 2, rooms.back()},
                                                   {44, 2, 1},
                                                   {48, 8, load(wire, 48, 8)},
                                                   {56, 2, 3},
                                                   {58, 2, 8},
                                                   {60, 2, 1},
                                                   {64, 8, load(wire, 64, 8)}}));
        if (rooms.size() == 1) return EINVAL;
        store({reinterpret_cast<std::byte*>(load(wire, 48, 8)), 64},
              {{20, 4, 2}, {32, 1, 0xfe}, {48, 4, 5}, {52, 4, 1}, {56, 4, 2}, {60, 4, 6}});
        store({reinterpret_cast<std::byte*>(load(wire, 64, 8)), 8}, {{0, 8, 2}});
        return 0;
    };
    EXPECT_EQ(device->query_gids(1).value(), (std::vector{GidEntry{{{0xfe}}, 5, GidType::roce_v2, 6}}));
    EXPECT_EQ(rooms, (std::vector<std::uint64_t>{2048, 65'504}));
}

TEST_F(UverbsObject, GidTableOfAnOlderKernelIsLeftToSysfs) {
    for (const int error : {ENOTTY, EPROTONOSUPPORT, EOPNOTSUPP, EINVAL}) {
        file->on_ioctl = [error](unsigned long /*request*/, void* /*argument*/) { return error; };
        EXPECT_TRUE(fails(device->query_gids(1), Errc::not_supported));
    }
}

TEST_F(UverbsObject, XrcDomainIsOpenedOnAFileAndClosedByItsHandle) {
    file->replies[37] = image(4, {{0, 4, 21}});
    const auto xrc = device->open_xrc_domain(5, 0300).value();
    expect_last(37, 24, 4, {{16, 4, 5}, {20, 4, 0300}});
    xrc->destroy().value();
    expect_last(38, 12, 0, {{8, 4, 21}});
}

TEST_F(UverbsObject, XrcQueueNamesItsDomainAndLearnsItsNumber) {
    provider::native::XrcDomain xrc(*file, 21);
    provider::native::CompletionQueue completions(*file, 0);
    file->replies[18] = image(8, {{0, 4, 22}});
    completions.create(1, nullptr, 0, {}).value();
    provider::native::SharedReceiveQueue queue(*file, 9);
    file->replies[39] = image(16, {{0, 4, 23}, {4, 4, 127}, {8, 4, 3}, {12, 4, 0x1234}});
    queue.create({domain.get(), 100, 2, &xrc, &completions}, {}).value();
    expect_last(39, 56, 16, {{16, 8, 9}, {24, 4, 1}, {28, 4, 11}, {32, 4, 100}, {36, 4, 2}, {48, 4, 21}, {52, 4, 22}});
    EXPECT_EQ(queue.number, 0x1234U);
    EXPECT_EQ(queue.depth, 127U);
    queue.arm(7).value();
    expect_last(33, 24, 0, {{8, 4, 23}, {12, 4, 2}, {20, 4, 7}});
}

TEST_F(UverbsObject, XrcTargetHasItsDomainInPlaceOfAProtectionDomain) {
    provider::native::XrcDomain xrc(*file, 21);
    file->replies[24] = file->replies[40] = image(32, {{0, 4, 24}, {4, 4, 0x77}});
    const auto made = device->open_xrc_target(xrc, std::nullopt).value();
    expect_last(24, 64, 32, {{16, 8, made->token()}, {24, 4, 21}, {61, 1, 10}});
    EXPECT_EQ(made->number, 0x77U);
    const auto opened = device->open_xrc_target(xrc, 0x77).value();
    expect_last(40, 40, 32, {{16, 8, opened->token()}, {24, 4, 21}, {28, 4, 0x77}, {32, 1, 10}});
}

}  // namespace
}  // namespace rdmx::test::uverbs
