#include "discovery/tracing.hpp"

#include <gtest/gtest.h>

#include <cerrno>
#include <deque>

#include <rdmx/base/address.hpp>
#include <rdmx/cm/event_channel.hpp>
#include <rdmx/testing/mock.hpp>

#include "abi/cm_commands.hpp"
#include "abi/trace.hpp"
#include "abi/uverbs_commands.hpp"

namespace rdmx::test {
namespace {

/// Fails each write with the next of `errors`, and succeeds without a reply when they have run out.
class CannedFile final : public abi::DeviceFile {
public:
    explicit CannedFile(std::deque<int>& errors) : errors_(errors) {}
    abi::Transfer write(std::span<const std::byte> command) override {
        const int error = errors_.empty() ? 0 : errors_.front();
        if (!errors_.empty()) errors_.pop_front();
        return {error == 0 ? command.size() : 0, error};
    }
    abi::Transfer read(std::span<std::byte> record) override { return write(record); }
    int ioctl(unsigned long, void*) override { return ENOTTY; }
    Result<Mapping> map(std::uint64_t, std::size_t size) override { return Mapping::anonymous(size); }
    Result<std::unique_ptr<DeviceFile>> adopt(int) override { return std::make_unique<CannedFile>(errors_); }
    [[nodiscard]] int fd() const noexcept override { return 9; }

private:
    std::deque<int>& errors_;
};

class CannedPlatform final : public discovery::Platform {
public:
    using Record = discovery::DeviceRecord;
    Result<std::vector<Record>> devices() override { return std::vector<Record>(); }
    Result<std::unique_ptr<abi::DeviceFile>> open_cm() override { return std::make_unique<CannedFile>(errors); }
    Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const Record&) override { return open_cm(); }
    Result<std::vector<GidEntry>> gids(const Record&, std::uint8_t) override { return std::vector<GidEntry>(); }
    Result<std::vector<std::uint16_t>> pkeys(const Record&, std::uint8_t) override {
        return std::vector<std::uint16_t>();
    }
    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return {}; }
    bool drain_watch() override { return false; }
    bool present(const Record&) override { return true; }

    std::deque<int> errors;
};

class Tracing : public ::testing::Test {
protected:
    using Lines = std::vector<std::string>;

    static void keep(void* kept, LogLevel, std::string_view line) { static_cast<Lines*>(kept)->emplace_back(line); }

    Lines lines;
    std::shared_ptr<CannedPlatform> canned = std::make_shared<CannedPlatform>();
    std::shared_ptr<discovery::Platform> traced = discovery::with_tracing(canned, {LogLevel::trace, {keep, &lines}});
};

template <class Reply>
Reply& reply_of(std::span<const std::byte> command, std::size_t offset) {
    std::uint64_t address = 0;
    std::memcpy(&address, &command[offset], sizeof address);
    return *reinterpret_cast<Reply*>(address);
}

TEST_F(Tracing, IsAbsentAtOtherLevels) { EXPECT_EQ(discovery::with_tracing(canned, {LogLevel::info, {}}), canned); }

TEST_F(Tracing, ABatchIsLoggedUpToItsFailure) {
    abi::cm::Frame<abi::cm::Listen> listen({.id = 3, .backlog = 8});
    abi::cm::Frame<abi::cm::Disconnect> disconnect({.id = 4});
    const std::array batch{listen.bytes(), disconnect.bytes(), listen.bytes()};
    canned->errors = {0, EINVAL};
    EXPECT_EQ(traced->open_cm().value()->write_batch(batch).bytes, listen.bytes().size());
    EXPECT_EQ(lines,
              (Lines{"rdma_cm[9] opened", "rdma_cm[9] LISTEN id=3 backlog=8",
                     "rdma_cm[9] DISCONNECT id=4 failed within a batch, which loses the errno", "rdma_cm[9] closed"}));
}

TEST_F(Tracing, AFailureHasItsErrnoAndAnEmptyLookForEventsIsLeftOut) {
    const auto file = traced->open_cm().value();
    lines.clear();
    canned->errors = {EAGAIN, ENOENT};
    EXPECT_FALSE(abi::cm::execute<abi::cm::GetEvent>(*file, {}));
    EXPECT_FALSE(abi::cm::execute<abi::cm::DestroyId>(*file, {.response = 0, .id = 5, .reserved = 0}));
    EXPECT_EQ(lines, Lines{"rdma_cm[9] DESTROY_ID id=5 failed: No such file or directory (errno 2)"});
}

TEST_F(Tracing, EventFilesAreTracedUnderTheirDevicesName) {
    const auto events = traced->open_verbs({.info = {.name = "rxe\n"}}).value()->adopt(0).value();
    ib_uverbs_async_event_desc event{.element = 1, .event_type = 10, .reserved = 0};
    events->read(std::as_writable_bytes(std::span(&event, 1)));
    EXPECT_EQ(lines.back(), R"(rxe\x0a events[9] ASYNC_EVENT event_type=PORT_ERR element=0x1)");
}

TEST_F(Tracing, DecodesAddresses) {
    const Address peer = Address::parse("[2001:db8::1]:7471").value();
    rdma_ucm_resolve_addr request{};
    request.timeout_ms = 2000;
    std::memcpy(&request.dst_addr, peer.as_sockaddr(), peer.sockaddr_size());
    EXPECT_EQ(abi::describe_cm_command(abi::cm::Frame<abi::cm::ResolveAddr>(request).bytes(), true),
              "RESOLVE_ADDR id=0 src_addr=none dst_addr=[2001:db8::1]:7471 timeout_ms=2000");
}

TEST_F(Tracing, DecodesEventsKnownAndUnknown) {
    abi::cm::Frame<abi::cm::GetEvent> frame;
    auto& event = reply_of<rdma_ucm_event_resp>(frame.bytes(), 8);
    event.event = 99;
    event.status = static_cast<std::uint32_t>(-110);
    EXPECT_EQ(abi::describe_cm_command(frame.bytes(), true), "GET_EVENT -> EVENT_99 id=0 uid=0x0 status=-110");
    event.event = 8;
    event.status = 28;
    event.param.conn.private_data_len = 2;
    event.param.conn.private_data[1] = 0xab;
    const std::string line = abi::describe_cm_command(frame.bytes(), true);
    EXPECT_TRUE(line.starts_with("GET_EVENT -> REJECTED id=0 uid=0x0 status=28")) << line;
    EXPECT_TRUE(line.ends_with("private_data=2:00ab")) << line;
}

TEST_F(Tracing, DecodesVerbsCommandsAndOnlyTheAttributesInTheMask) {
    abi::uverbs::Frame<abi::uverbs::AllocPd> allocate(ib_uverbs_alloc_pd{});
    reply_of<std::uint32_t>(allocate.bytes(), 8) = 6;
    EXPECT_EQ(abi::describe_uverbs_command(allocate.bytes(), true), "ALLOC_PD -> pd_handle=6");

    ib_uverbs_modify_qp modify{};
    modify.attr_mask = 0x10001;
    modify.qp_state = 3;
    modify.sq_psn = 77;
    modify.rq_psn = 88;
    EXPECT_EQ(abi::describe_uverbs_command(abi::uverbs::Frame<abi::uverbs::ModifyQp>(modify).bytes(), true),
              "MODIFY_QP qp_handle=0 attr_mask=0x10001 qp_state=RTS sq_psn=77");
}

TEST_F(Tracing, ShortAndUnknownCommandsAreDescribedWithoutReadingPastThem) {
    for (std::uint32_t number = 0; number < 64; ++number) {
        const std::array<std::uint32_t, 2> header{number, UINT32_MAX};
        const auto bytes = std::as_bytes(std::span(header));
        EXPECT_TRUE(abi::describe_cm_command(bytes, true).starts_with(abi::cm::command_name(number)));
        EXPECT_TRUE(abi::describe_uverbs_command(bytes, true).starts_with(abi::uverbs::command_name(number)));
    }
    EXPECT_EQ(abi::describe_cm_command({}, false), "a command of only 0 bytes");
    EXPECT_EQ(abi::describe_uverbs_command({}, false), "a command of only 0 bytes");
}

TEST(MockLog, TraceShowsTheCommands) {
    std::string log;
    const LogSink sink{[](void* text, LogLevel, std::string_view line) { *static_cast<std::string*>(text) += line; },
                       &log};
    const testing::Mock mock({.log_level = LogLevel::trace, .log_sink = sink});
    const cm::Id id = cm::EventChannel::create(mock.context())->create_id().value();
    EXPECT_NE(log.find("CREATE_ID"), std::string::npos) << log;
}

}  // namespace
}  // namespace rdmx::test
