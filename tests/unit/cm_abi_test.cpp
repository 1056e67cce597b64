// The expected bytes are written from the kernel's documentation of the commands, with no help from its structs.

#include "abi/cm_commands.hpp"
#include "testing/mock/kernel.hpp"
#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

namespace ucma = abi::cm;

class CmAbi : public ::testing::Test {
protected:
    using Kernel = rdmx::testing::mock::Kernel;

    /// Frames a command, and notes the bytes that it must come out as.
    template <class C>
    void add(const typename C::Request& request, const CmBytes& expected) {
        const auto frame = std::make_shared<ucma::Frame<C>>(request);
        commands.push_back(frame->bytes());
        frames.push_back(frame);
        expectations.push_back(expected);
    }
    void add_creations(std::uint64_t count) {
        for (std::uint64_t uid = 1; uid <= count; ++uid) {
            add<ucma::CreateId>({.uid = uid, .response = 0, .ps = 0x106, .qp_type = 2, .reserved = {}},
                                CmBytes(0, 24, 4).u64(0, uid).pointer(8).u16(16, 0x106).octets(18, {2}));
        }
    }
    void add_connection_commands();
    void add_datagram_commands();
    void add_every_command() {
        add_connection_commands();
        add_datagram_commands();
        // A request for the listener, which ACCEPT and REJECT need.
        kernel->script.sequels.add(Command::listen, always,
                                   rdmx::testing::mock::KeptEvent({.number = EventNumber::connect_request}));
    }
    void expect_recorded_bytes() {
        ASSERT_EQ(kernel->record.size(), expectations.size());
        std::uint32_t seen = 0;
        for (std::size_t i = 0; i < expectations.size(); ++i) {
            EXPECT_TRUE(expectations[i].matches(kernel->record[i].bytes)) << to_string(kernel->record[i].command);
            seen |= 1U << number_at<std::uint32_t>(kernel->record[i].bytes, 0);
        }
        EXPECT_EQ(seen, 0x7fdfffU) << "commands 0 to 22, less GET_OPTION, which the kernel never answered";
    }

    std::shared_ptr<Kernel> kernel = std::make_shared<Kernel>(MockOptions{});
    std::shared_ptr<discovery::Platform> platform = rdmx::testing::mock::make_platform(kernel);
    std::unique_ptr<abi::DeviceFile> file = platform->open_cm().value();
    std::vector<std::shared_ptr<void>> frames;
    std::vector<std::span<const std::byte>> commands;
    std::vector<CmBytes> expectations;
    std::uint8_t type_of_service = 0x68;
};

template <class Storage>
Storage stored_address(std::string_view text) {
    Storage storage{};
    const Address address = address_of(text);
    std::memcpy(&storage, address.as_sockaddr(), address.sockaddr_size());
    return storage;
}

rdma_ucm_conn_param sample_parameters() {
    return {.qp_num = 0x123456,
            .qkey = 0x0a0b0c0d,
            .private_data = {0xa1, 0xa2, 0xa3},
            .private_data_len = 3,
            .srq = 1,
            .responder_resources = 4,
            .initiator_depth = 5,
            .flow_control = 1,
            .retry_count = 6,
            .rnr_retry_count = 7,
            .valid = 1};
}

CmBytes with_sample_parameters(CmBytes bytes, std::size_t at) {
    return bytes.u32(at, 0x123456)
        .u32(at + 4, 0x0a0b0c0d)
        .octets(at + 8, {0xa1, 0xa2, 0xa3})
        .octets(at + 264, {3, 1, 4, 5, 1, 6, 7, 1});
}

// Ids 0 to 3 are made first. 1 connects; 2 and 3 listen, and their requests become ids 4 and 5.
void CmAbi::add_connection_commands() {
    using Storage = __kernel_sockaddr_storage;
    add_creations(4);
    add<ucma::SetOption>(
        {.optval = reinterpret_cast<std::uintptr_t>(&type_of_service), .id = 1, .level = 0, .optname = 3, .optlen = 1},
        CmBytes(14, 24, 0).pointer(0).u32(8, 1).u32(16, 3).u32(20, 1));
    add<ucma::ResolveAddr>({.id = 1,
                            .timeout_ms = 2000,
                            .src_size = 16,
                            .dst_size = 16,
                            .reserved = 0,
                            .src_addr = stored_address<Storage>("192.0.2.1"),
                            .dst_addr = stored_address<Storage>("192.0.2.2:258")},
                           CmBytes(21, 272, 0)
                               .u32(0, 1)
                               .u32(4, 2000)
                               .u16(8, 16)
                               .u16(10, 16)
                               .u16(16, 2)
                               .octets(20, {192, 0, 2, 1})
                               .u16(144, 2)
                               .octets(146, {1, 2, 192, 0, 2, 2}));
    add<ucma::GetEvent>({}, CmBytes(12, 8, 336).pointer(0));
    add<ucma::ResolveRoute>({.id = 1, .timeout_ms = 500}, CmBytes(4, 8, 0).u32(0, 1).u32(4, 500));
    add<ucma::QueryRoute>({.response = 0, .id = 1, .option = 0}, CmBytes(5, 16, 208).pointer(0).u32(8, 1));
    add<ucma::QueryAddr>({.response = 0, .id = 1, .option = 0}, CmBytes(19, 16, 280).pointer(0).u32(8, 1));
    add<ucma::QueryPath>({.response = 0, .id = 1, .option = 1}, CmBytes(19, 16, 152).pointer(0).u32(8, 1).u32(12, 1));
    add<ucma::QueryAddr>({.response = 0, .id = 1, .option = 2}, CmBytes(19, 16, 280).pointer(0).u32(8, 1).u32(12, 2));
    add<ucma::Connect>({.conn_param = sample_parameters(), .id = 1, .reserved = 0, .ece = {8, 9}},
                       with_sample_parameters(CmBytes(6, 288, 0), 0).u32(272, 1).u32(280, 8).u32(284, 9));
    add<ucma::InitQpAttr>({.response = 0, .id = 1, .qp_state = 2},
                          CmBytes(11, 16, 144).pointer(0).u32(8, 1).u32(12, 2));
    add<ucma::Bind>({.id = 2, .addr_size = 28, .reserved = 0, .addr = stored_address<Storage>("[2001:db8::1]:258")},
                    CmBytes(20, 136, 0)
                        .u32(0, 2)
                        .u16(4, 28)
                        .u16(8, 10)
                        .octets(10, {1, 2})
                        .octets(16, {0x20, 1, 0x0d, 0xb8})
                        .octets(31, {1}));
    add<ucma::BindIp>({.response = 0, .addr = stored_address<sockaddr_in6>("192.0.2.1:259"), .id = 3},
                      CmBytes(2, 40, 0).u16(8, 2).octets(10, {1, 3, 192, 0, 2, 1}).u32(36, 3));
    add<ucma::Listen>({.id = 2, .backlog = 9}, CmBytes(7, 8, 0).u32(0, 2).u32(4, 9));
    add<ucma::Listen>({.id = 3, .backlog = 0}, CmBytes(7, 8, 0).u32(0, 3));
    add<ucma::Accept>(
        {.uid = 0x1122334455667788, .conn_param = sample_parameters(), .id = 4, .reserved = 0, .ece = {8, 9}},
        with_sample_parameters(CmBytes(8, 296, 0), 8).u64(0, 0x1122334455667788).u32(280, 4).u32(288, 8).u32(292, 9));
    add<ucma::Notify>({.id = 4, .event = 6}, CmBytes(15, 8, 0).u32(0, 4).u32(4, 6));
    add<ucma::Reject>({.id = 5, .private_data_len = 2, .reason = 28, .reserved = {}, .private_data = {0xb1, 0xb2}},
                      CmBytes(9, 264, 0).u32(0, 5).octets(4, {2, 28}).octets(8, {0xb1, 0xb2}));
    add<ucma::Disconnect>({.id = 4}, CmBytes(10, 4, 0).u32(0, 4));
}

void CmAbi::add_datagram_commands() {
    const auto fd = static_cast<std::uint32_t>(file->fd());
    add<ucma::CreateId>({.uid = 7, .response = 0, .ps = 0x111, .qp_type = 4, .reserved = {}},
                        CmBytes(0, 24, 4).u64(0, 7).pointer(8).u16(16, 0x111).octets(18, {4}));
    add<ucma::ResolveIp>({.src_addr = stored_address<sockaddr_in6>("192.0.2.1"),
                          .dst_addr = stored_address<sockaddr_in6>("192.0.2.2:258"),
                          .id = 6,
                          .timeout_ms = 300},
                         CmBytes(3, 64, 0)
                             .u16(0, 2)
                             .octets(4, {192, 0, 2, 1})
                             .u16(28, 2)
                             .octets(30, {1, 2, 192, 0, 2, 2})
                             .u32(56, 6)
                             .u32(60, 300));
    add<ucma::JoinIpMcast>({.response = 0, .uid = 8, .addr = stored_address<sockaddr_in6>("233.252.0.1"), .id = 6},
                           CmBytes(16, 48, 4).pointer(0).u64(8, 8).u16(16, 2).octets(20, {233, 252, 0, 1}).u32(44, 6));
    add<ucma::JoinMcast>({.response = 0,
                          .uid = 9,
                          .id = 6,
                          .addr_size = 16,
                          .join_flags = 1,
                          .addr = stored_address<__kernel_sockaddr_storage>("233.252.0.2")},
                         CmBytes(22, 152, 4)
                             .pointer(0)
                             .u64(8, 9)
                             .u32(16, 6)
                             .u16(20, 16)
                             .u16(22, 1)
                             .u16(24, 2)
                             .octets(28, {233, 252, 0, 2}));
    add<ucma::LeaveMcast>({.response = 0, .id = 1, .reserved = 0}, CmBytes(17, 16, 4).pointer(0).u32(8, 1));
    add<ucma::MigrateId>({.response = 0, .id = 6, .fd = fd}, CmBytes(18, 16, 4).pointer(0).u32(8, 6).u32(12, fd));
    add<ucma::DestroyId>({.response = 0, .id = 6, .reserved = 0}, CmBytes(1, 16, 4).pointer(0).u32(8, 6));
}

TEST_F(CmAbi, EveryCommandHasTheKernelsBytes) {
    add_every_command();
    for (const auto command : commands) {
        ASSERT_EQ(abi::submit(*file, command), 0) << to_string(kernel->record.back().command);
    }
    expect_recorded_bytes();
    EXPECT_EQ(kernel->system_calls, commands.size());
}

TEST_F(CmAbi, ABatchCarriesTheSameBytesInOneSystemCall) {
    add_every_command();
    const abi::BatchOutcome outcome = abi::submit_batch(*file, commands, abi::OnLostErrno::leave);
    EXPECT_EQ(outcome.done, commands.size());
    expect_recorded_bytes();
    EXPECT_EQ(kernel->system_calls, 1U);
}

TEST_F(CmAbi, ALongBatchIsSplitAndEachReplyReachesItsFrame) {
    add_creations(130);
    EXPECT_EQ(abi::submit_batch(*file, commands, abi::OnLostErrno::leave).done, 130U);
    EXPECT_EQ(kernel->system_calls, 3U);
    for (std::uint32_t i = 0; i < 130; ++i) {
        EXPECT_EQ(std::static_pointer_cast<ucma::Frame<ucma::CreateId>>(frames[i])->reply().id, i);
    }
}

TEST_F(CmAbi, AFailureInTheMiddleOfABatchStopsItAndLosesTheErrno) {
    add_creations(8);
    kernel->script.failures.add(Command::create_id, {.after = 5}, ENOMEM);
    const abi::BatchOutcome outcome = abi::submit_batch(*file, commands, abi::OnLostErrno::leave);
    EXPECT_EQ(outcome.done, 5U);
    EXPECT_EQ(outcome.error, 0);
    EXPECT_EQ(kernel->record.size(), 6U);
}

TEST_F(CmAbi, RepeatingTheFailedCommandRecoversItsErrnoAndRunsNothingTwice) {
    add_creations(8);
    kernel->script.failures.add(Command::create_id, {.after = 5, .times = 2}, ENOMEM);
    const abi::BatchOutcome outcome = abi::submit_batch(*file, commands, abi::OnLostErrno::repeat);
    EXPECT_EQ(outcome.done, 5U);
    EXPECT_EQ(outcome.error, ENOMEM);
    EXPECT_EQ(kernel->ids.size(), 5U);
}

TEST_F(CmAbi, AnInterruptedCommandIsWrittenAgain) {
    add_creations(4);
    kernel->script.failures.add(Command::create_id, {.times = 3}, EINTR);
    EXPECT_EQ(abi::submit(*file, commands[0]), 0);
    kernel->script.failures.add(Command::create_id, {}, EINTR);
    kernel->script.failures.add(Command::create_id, {.after = 2}, EINTR);
    EXPECT_EQ(abi::submit_batch(*file, std::span(commands).subspan(1), abi::OnLostErrno::repeat).done, 3U);
    EXPECT_EQ(kernel->ids.size(), 4U);
    EXPECT_EQ(kernel->record.size(), 9U);
}

TEST_F(CmAbi, AWriteOfAnotherLengthIsAProtocolError) {
    add_creations(3);
    for (const std::size_t length : {0U, 31U, 33U}) {
        kernel->script.lengths.add(Command::create_id, {}, length);
        EXPECT_EQ(abi::submit(*file, commands[0]), EPROTO) << length;
        kernel->script.lengths.add(Command::create_id, {}, length);
        EXPECT_EQ(abi::submit_batch(*file, commands, abi::OnLostErrno::repeat).error, EPROTO) << length;
    }
    EXPECT_TRUE(fails(abi::command_error("CREATE_ID", EPROTO), Errc::protocol_error, {"CREATE_ID"}));
}

TEST_F(CmAbi, WhatAnOlderKernelLeavesUnwrittenHasASafeValue) {
    add_creations(1);
    ASSERT_EQ(abi::submit(*file, commands[0]), 0);
    const rdma_ucm_query query{};
    EXPECT_EQ(ucma::execute<ucma::QueryAddr>(*file, query)->ibdev_index, 0U);
    kernel->device_indexes = false;
    EXPECT_EQ(ucma::execute<ucma::QueryAddr>(*file, query)->ibdev_index, 0xffffffffU);
    EXPECT_EQ(kernel->record.back().reply.size(), 272U);
    EXPECT_EQ(ucma::execute<ucma::QueryRoute>(*file, query)->ibdev_index, 0xffffffffU);
    EXPECT_EQ(kernel->record.back().reply.size(), 200U);

    rdmx::testing::mock::raise_event(*kernel, kernel->ids.at(0), {.number = EventNumber::addr_change});
    kernel->script.edits.add(Command::get_event, {}, [](Bytes& reply) { reply.assign(324, std::byte{0xff}); });
    const rdma_ucm_event_resp event = ucma::execute<ucma::GetEvent>(*file, {}).value();
    EXPECT_EQ(event.status, 0xffffffffU);
    EXPECT_EQ(event.ece.vendor_id | event.ece.attr_mod | event.reserved, 0U);
}

TEST_F(CmAbi, TheDescriptorIsReadableJustWhileAnEventWaits) {
    add_creations(1);
    ASSERT_EQ(abi::submit(*file, commands[0]), 0);
    EXPECT_FALSE(readable_now(file->fd()));
    EXPECT_EQ(ucma::execute<ucma::GetEvent>(*file, {}).error().system_errno(), EAGAIN);
    rdmx::testing::mock::raise_event(*kernel, kernel->ids.at(0), {.number = EventNumber{77}, .status = -5});
    EXPECT_TRUE(readable_now(file->fd()));
    ASSERT_TRUE(succeeds(ucma::execute<ucma::GetEvent>(*file, {})));
    EXPECT_FALSE(readable_now(file->fd()));
    const Bytes reply = kernel->record.back().reply;
    EXPECT_EQ(number_at<std::uint64_t>(reply, 0), 1U);
    EXPECT_EQ(number_at<std::uint32_t>(reply, 12), 77U);
    EXPECT_EQ(number_at<std::int32_t>(reply, 16), -5);
    EXPECT_EQ(ucma::execute<ucma::DestroyId>(*file, {})->events_reported, 1U);
}

TEST_F(CmAbi, TheMockRefusesWhatTheKernelRefuses) {
    add_creations(1);
    ASSERT_EQ(abi::submit(*file, commands[0]), 0);
    std::array<std::byte, 512> room{};
    const auto reply = reinterpret_cast<std::uintptr_t>(room.data());
    const auto error = [this](const CmBytes& command) { return file->write(command.bytes()).error; };
    EXPECT_EQ(file->write(commands[0].first(7)).error, EINVAL);
    EXPECT_EQ(file->write(commands[0].first(31)).error, EINVAL);
    EXPECT_EQ(error(CmBytes(23, 8, 0)), EINVAL);
    EXPECT_EQ(error(CmBytes(13, 24, 0)), ENOSYS);
    EXPECT_EQ(error(CmBytes(12, 8, 323).u64(0, reply)), ENOSPC);
    EXPECT_EQ(error(CmBytes(12, 8, 324).u64(0, reply)), EAGAIN);
    EXPECT_EQ(error(CmBytes(19, 16, 271).u64(0, reply)), ENOSPC);
    EXPECT_EQ(error(CmBytes(19, 16, 280)), EFAULT);
    EXPECT_EQ(error(CmBytes(7, 8, 0).u32(0, 99)), ENOENT);
    EXPECT_EQ(error(CmBytes(20, 136, 0).u16(4, 128).u16(8, 2)), EINVAL) << "the size must be the family's own";
    EXPECT_EQ(error(CmBytes(20, 136, 0).u16(4, 16).u16(6, 1).u16(8, 2)), EINVAL) << "a reserved field is set";
    EXPECT_EQ(error(CmBytes(20, 136, 0).u16(4, 16).u16(8, 2).octets(12, {198, 51, 100, 1})), ENODEV);
    EXPECT_EQ(error(CmBytes(14, 24, 0).u64(0, reply).u32(20, 4)), EINVAL) << "a type of service is one byte";
    EXPECT_EQ(error(CmBytes(6, 288, 0).octets(271, {1})), EINVAL) << "no route is resolved";
    EXPECT_EQ(platform->open_cm().value()->write(CmBytes(7, 8, 0).bytes()).error, EINVAL) << "another file's id";

    const auto verbs = platform->open_verbs(platform->devices()->front()).value();
    const auto verbs_error = [&](std::uint32_t command, std::uint16_t in_words, std::uint16_t out_words) {
        const ib_uverbs_cmd_hdr header{command, in_words, out_words};
        Bytes bytes(16);
        std::memcpy(bytes.data(), &header, 8);
        std::memcpy(&bytes[8], &reply, 8);
        return verbs->write(bytes).error;
    };
    EXPECT_EQ(verbs_error(3, 4, 1), EINVAL) << "ALLOC_PD before GET_CONTEXT";
    EXPECT_EQ(verbs_error(0, 2, 2), EINVAL) << "in_words must count the header";
    EXPECT_EQ(verbs_error(0, 4, 1), ENOSPC);
    EXPECT_EQ(verbs_error(0, 4, 2), 0);
    EXPECT_EQ(verbs_error(0, 4, 2), EINVAL) << "a second GET_CONTEXT";
    EXPECT_EQ(verbs_error(21, 4, 2), EOPNOTSUPP) << "POLL_CQ";
}

}  // namespace
}  // namespace rdmx::test
