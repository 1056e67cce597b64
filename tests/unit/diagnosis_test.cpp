// Errors that name the true cause, on hosts and adapters that only the mock can be.

#include <fcntl.h>
#include <linux/magic.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_mad.h>
#include <rdma/ib_user_verbs.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <rdmx/mad/path_query.hpp>

#include "providers/choose_provider.hpp"
#include "unit/mock_fixture.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::test {
namespace {

using rdmx::testing::MockPort;

MockOptions host_with(const MockPort& port, Transport transport = Transport::roce) {
    return {.devices = {{.transport = transport, .ports = {port}}}, .worker_threads = false};
}

std::vector<GidEntry> table_of(std::initializer_list<std::string_view> addresses) {
    std::vector<GidEntry> table;
    for (const std::string_view text : addresses) {
        table.push_back({address_of(text).gid(), static_cast<std::uint32_t>(table.size()), GidType::roce_v2});
    }
    return table;
}

/// A management file that keeps what is written to it.
class RecordedManagement final : public abi::DeviceFile {
public:
    explicit RecordedManagement(Bytes& written) : written_(written) {}
    abi::Transfer write(std::span<const std::byte> record) override {
        written_.assign(record.begin(), record.end());
        return {.bytes = record.size()};
    }
    abi::Transfer read(std::span<std::byte> /*record*/) override { return {.error = EAGAIN}; }
    int ioctl(unsigned long /*request*/, void* /*argument*/) override { return 0; }
    Result<Mapping> map(std::uint64_t /*offset*/, std::size_t size) override { return Mapping::anonymous(size); }
    Result<std::unique_ptr<DeviceFile>> adopt(int /*descriptor*/) override { return errno_error("adopt", EBADF); }
    [[nodiscard]] int fd() const noexcept override { return silence_.fd(); }

private:
    Bytes& written_;
    Signal silence_ = Signal::create().value();
};

/// A mock's platform, with management files, and on request with devices that are listed as EFA's are.
class ExtendedPlatform final : public discovery::Platform {
public:
    explicit ExtendedPlatform(const Mock& mock)
        : base_(detail::Internal::peek<ContextImpl>(mock.context())->platform()) {}

    Result<std::vector<discovery::DeviceRecord>> devices() override {
        auto records = base_.devices().value();
        for (discovery::DeviceRecord& record : records) {
            if (!efa) break;
            record.info.transport = Transport::unknown;
            record.driver_id = RDMA_DRIVER_EFA;
        }
        return records;
    }
    Result<std::unique_ptr<abi::DeviceFile>> open_cm() override {
        if (!has_cm) return Error(Errc::no_device, "open the connection manager", "run `sudo modprobe rdma_ucm`");
        return base_.open_cm();
    }
    Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const discovery::DeviceRecord& device) override {
        return base_.open_verbs(device);
    }
    Result<std::unique_ptr<abi::DeviceFile>> open_mad(const discovery::DeviceRecord& /*device*/,
                                                      std::uint8_t /*port*/) override {
        return std::make_unique<RecordedManagement>(written);
    }
    Result<std::vector<GidEntry>> gids(const discovery::DeviceRecord& device, std::uint8_t port) override {
        return base_.gids(device, port);
    }
    Result<std::vector<std::uint16_t>> pkeys(const discovery::DeviceRecord& device, std::uint8_t port) override {
        return base_.pkeys(device, port);
    }
    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return base_.watch_fds(); }
    bool drain_watch() override { return base_.drain_watch(); }
    bool present(const discovery::DeviceRecord& device) override { return base_.present(device); }

    bool efa = false;
    bool has_cm = true;
    Bytes written;

private:
    discovery::Platform& base_;
};

struct ExtendedMock {
    explicit ExtendedMock(const MockOptions& options) : mock(options) {}

    Mock mock;
    std::shared_ptr<ExtendedPlatform> platform = std::make_shared<ExtendedPlatform>(mock);
    Context context = ContextImpl::create(platform, provider::default_chooser(), {.backend = Backend::mock}).value();
};

TEST(Diagnosis, LoopbackIsRefusedOnInfinibandWithTheAddressesThatWork) {
    MockedId rig(mock_on(Transport::infiniband));
    for (const std::string_view text : {"127.0.0.1:7471", "[::1]:7471", "[::ffff:127.0.0.1]:7471"}) {
        const auto advice = {std::string_view("loopback"), {"192.0.2.1 (mock0)"}, {"RDMX_BACKEND=embedded"}};
        EXPECT_TRUE(fails(rig.id.listen(address_of(text)), Errc::address_unavailable, advice));
        EXPECT_TRUE(fails(rig.id.resolve_address(text), Errc::address_unavailable, advice));
    }
}

TEST(Diagnosis, AnotherNamespacesAddressIsNotCalledInUseNorOffered) {
    MockedId rig(host_with({.addresses = {}, .gids = table_of({"192.0.2.1"})}));
    rig.mock.fail(Command::bind, EADDRNOTAVAIL);
    EXPECT_TRUE(fails(rig.id.bind(address_of("192.0.2.1:7471")), Errc::address_unavailable,
                      {"is on mock0, but in another network namespace", "--network host"}));
    rig.id.resolve_address("192.0.2.2:7471").value();
    EXPECT_TRUE(fails(rig.take<cm::AddressError>().error, Errc::address_unavailable,
                      {"no RDMA device has an IP address in this network namespace"}));
}

TEST(Diagnosis, WithNoDeviceTheAddressIsNotBlamed) {
    MockedId rig;
    rig.mock.remove_device("mock0");
    EXPECT_TRUE(fails(rig.id.bind(address_of("192.0.2.1")), Errc::address_unavailable, {"no RDMA device now"}));
}

TEST(Diagnosis, AWildcardPeerIsNotBlamedOnAnInterface) {
    MockedId rig;
    rig.id.resolve_address("0.0.0.0:7471").value();
    rig.take<cm::AddressResolved>();
    rig.mock.fail(Command::resolve_route, ENODEV);
    EXPECT_TRUE(fails(rig.id.resolve_route(), Errc::invalid_argument, {"wildcard", "192.0.2.1 (mock0)"}));
}

TEST(Diagnosis, QuotedTextHasNoControlsOfEitherRange) {
    EXPECT_TRUE(fails(Address::parse("\xc2\x9b\x9b\xc4\x9b"), Errc::invalid_argument, {"\\xc2\\x9b\\x9b\xc4\x9b"}));
}

TEST(Diagnosis, RunningOutOfPortsIsNotAClash) {
    MockedId rig;
    rig.mock.fail(Command::bind, EADDRNOTAVAIL);
    EXPECT_TRUE(fails(rig.id.bind(address_of("192.0.2.1")), Errc::address_in_use, {"ip_local_port_range"}));
}

TEST(Diagnosis, MappedAddressesAreUnmappedExceptOnAManualId) {
    MockedId rig;
    rig.id.resolve_address("[::ffff:192.0.2.2]:7471", {.source = address_of("::ffff:192.0.2.1")}).value();
    rig.take<cm::AddressResolved>();
    EXPECT_EQ(rig.id.peer_address().value(), address_of("192.0.2.2:7471"));
    cm::Id listener = rig.channel.create_id().value();
    listener.listen(address_of("[::ffff:192.0.2.1]:7472")).value();
    EXPECT_EQ(listener.local_address().value(), address_of("192.0.2.1:7472"));

    rig.mock.fail(Command::bind, EADDRNOTAVAIL);
    EXPECT_TRUE(
        fails(rig.channel.create_id(PortSpace::tcp, {.manual = true})->bind(address_of("[::ffff:192.0.2.1]:7473")),
              Errc::address_unavailable, {"IPv4-mapped", "use 192.0.2.1:7473"}));
}

TEST(Diagnosis, EachFailureOfTheSubnetAdministratorHasItsAdvice) {
    MockedId rig(mock_on(Transport::infiniband));
    rig.id.resolve_address("192.0.2.2:7471").value();
    rig.take<cm::AddressResolved>();
    rig.mock.fail(Command::resolve_route, EAGAIN);
    EXPECT_TRUE(fails(rig.id.resolve_route(), Errc::unreachable, {"no subnet manager", "opensm"}));
    for (const auto& [number, words] :
         {std::pair(EINVAL, "busy or has no path"), {EIO, "could not be sent"}, {ETIMEDOUT, "did not answer"}}) {
        rig.mock.answer(Command::resolve_route, {.number = EventNumber::route_error, .status = -number});
        rig.id.resolve_route().value();
        const Error error = rig.take<cm::RouteError>().error;
        EXPECT_TRUE(fails(error, Errc::unreachable, {words}));
        EXPECT_TRUE(error.retryable());
    }
}

TEST(Diagnosis, ALowPortIsToldFromAChangeOfUser) {
    MockedId rig;
    rig.mock.fail(Command::bind, EACCES, always);
    EXPECT_TRUE(fails(rig.id.bind(address_of("192.0.2.1:80")), Errc::permission_denied, {"CAP_NET_BIND_SERVICE"}));
    for (const Command command : {Command::query, Command::resolve_addr, Command::create_id, Command::reg_mr})
        rig.mock.fail(command, EACCES, always);
    EXPECT_TRUE(fails(rig.id.bind(address_of("192.0.2.1:80")), Errc::permission_denied, {"setuid()"}));
    EXPECT_TRUE(fails(rig.id.resolve_address("192.0.2.2:7471"), Errc::permission_denied, {"setuid()"}));
    EXPECT_TRUE(fails(rig.channel.create_id(), Errc::permission_denied, {"setuid()"}));
    EXPECT_TRUE(fails(rig.domain.allocate(64), Errc::permission_denied, {"setuid()"}));
}

TEST(Diagnosis, ADeviceWithNoConnectionManagerSaysSo) {
    const ExtendedMock rig(host_with({.addresses = {}}));
    rig.platform->efa = true;
    const auto words = {std::string_view("EFA"), {"no connection manager"}, {"no reliable queue pairs"}};
    auto channel = cm::EventChannel::create(rig.context).value();
    cm::Id id = channel.create_id().value();
    id.resolve_address("192.0.2.2:7471").value();
    EXPECT_TRUE(fails(next<cm::AddressError>(channel).error, Errc::not_supported, words));
    EXPECT_TRUE(fails(channel.create_id()->bind(address_of("192.0.2.1")), Errc::not_supported, words));
    EXPECT_TRUE(fails(channel.create_id()->listen(address_of("0.0.0.0:7471")), Errc::not_supported, words));
    rig.platform->has_cm = false;
    EXPECT_TRUE(fails(cm::EventChannel::create(rig.context), Errc::not_supported, words));
}

TEST(Diagnosis, ADatagramWithNoRoutingHeaderHasNoSender) {
    MockedId rig(mock_on(Transport::roce), PortSpace::udp);
    rig.mock.deliver(rig.queue_pair, {.kind = CompletionKind::receive, .size = 50});
    EXPECT_TRUE(fails(rig.queue_pair.sender(next_completion(rig.completions), Bytes(50)), Errc::not_supported,
                      {"no routing header", "destination()"}));
}

TEST(Diagnosis, ADatagramReceiveNeedsRoomForTheHeader) {
    MockedId rig(mock_on(Transport::roce), PortSpace::udp);
    const MemoryRegion memory = rig.domain.allocate(2048).value();
    std::array<Completion, 1> space{};
    rig.queue_pair.post(Receive{.local = memory.slice(0, 1024 + datagram_header_size)}).value();
    EXPECT_EQ(rig.completions.wait(space, std::chrono::seconds(0)).error().cause(), "the deadline passed");

    EXPECT_TRUE(fails(rig.queue_pair.post(Receive{}), Errc::invalid_argument, {"0 bytes", "header"}));
    const std::array batch{Receive{.local = memory.slice(0, 64)}, Receive{.local = memory.slice(0, 39)},
                           Receive{.local = memory.slice()}};
    const BatchResult posted = rig.queue_pair.post(batch);
    EXPECT_TRUE(fails(posted, Errc::invalid_argument, {"39 bytes", "header"}));
    EXPECT_EQ(posted.posted(), 1U);
    EXPECT_EQ(rig.mock.receives(rig.queue_pair).size(), 2U);
    EXPECT_TRUE(fails(rig.completions.wait(space, std::chrono::seconds(0)), Errc::timed_out,
                      {"only 24 bytes", "40-byte header"}));
}

TEST(Diagnosis, AQueueDoesWithoutTheChannelThatItsDeviceRefuses) {
    MockedId rig;
    std::array<Completion, 1> space{};
    rig.mock.fail(Command::create_cq, EOPNOTSUPP);
    CompletionQueue queue = rig.device.create_completion_queue().value();
    EXPECT_TRUE(succeeds(queue.poll(space)));
    EXPECT_TRUE(fails(queue.wait(space), Errc::invalid_state, {"cannot notify"}));
    const CompletionChannel shared = rig.device.create_completion_channel().value();
    rig.mock.fail(Command::create_cq, EOPNOTSUPP);
    EXPECT_TRUE(
        fails(rig.device.create_completion_queue({.channel = &shared}), Errc::not_supported, {"cannot notify"}));
}

TEST(Diagnosis, EachWayThatMemoryCannotBePinnedHasItsOwnText) {
    MockedId rig;
    rig.mock.fail(Command::reg_mr, EFAULT, always);
    const auto page = static_cast<std::size_t>(getpagesize());
    const Mapping area = Mapping::anonymous(4 * page).value();
    const std::span<std::byte> all = area.bytes();
    const std::string second = "(offset " + std::to_string(page) + ") ";
    EXPECT_TRUE(fails(rig.domain.register_memory(all), Errc::invalid_argument, {"all of it is mapped"}));
    mprotect(&all[page], page, PROT_READ);
    EXPECT_TRUE(fails(rig.domain.register_memory(all), Errc::invalid_argument,
                      {second + "is not writable", "register_read_only()"}));
    mprotect(&all[page], page, PROT_NONE);
    EXPECT_TRUE(
        fails(rig.domain.register_read_only(all), Errc::invalid_argument, {second + "is mapped with no access"}));

    std::string path = ::testing::TempDir() + "rdmx-XXXXXX";
    const UniqueFd file(mkostemp(path.data(), O_CLOEXEC));
    ASSERT_EQ(ftruncate(file.get(), 10), 0);
    ASSERT_NE(mmap(&all[page], 2 * page, PROT_READ, MAP_SHARED | MAP_FIXED, file.get(), 0), MAP_FAILED);
    EXPECT_TRUE(fails(rig.domain.register_read_only(all), Errc::invalid_argument, {"past the end", "has 10 bytes"}));
    ASSERT_NE(mmap(&all[page], page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0), MAP_FAILED);
    struct statfs system{};
    ASSERT_EQ(fstatfs(file.get(), &system), 0);
    EXPECT_TRUE(fails(rig.domain.register_memory(all.first(2 * page)), Errc::invalid_argument,
                      {system.f_type == TMPFS_MAGIC ? "all of it is mapped" : "shared mapping of the file"}));
    unlink(path.c_str());
    munmap(&all[page], page);
    EXPECT_TRUE(fails(rig.domain.register_read_only(all), Errc::invalid_argument, {second + "is not mapped"}));
}

TEST(DmaBuffers, HaveAddressesOfTheirOwnThatCannotBeTouched) {
    const Context context = Context::open({.backend = Backend::embedded, .fabric = "unit-dma"}).value();
    const ProtectionDomain domain = context.open_device()->create_protection_domain().value();
    const UniqueFd file(memfd_create("buffer", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(file.get(), 1 << 20), 0);
    const MemoryRegion one = domain.register_dma_buffer(file.get(), 65'536, 100).value();
    const MemoryRegion other = domain.register_dma_buffer(file.get(), 65'536, 100).value();
    EXPECT_NE(one.bytes().data(), other.bytes().data());
    EXPECT_EQ(one.remote().address % (2 << 20), 65'536U);
    EXPECT_EQ(msync(one.bytes().data(), 1, MS_ASYNC), 0);
    EXPECT_EQ(pwrite(file.get(), one.bytes().data(), 1, 0), -1);
}

std::string automatic_gid(const MockPort& port) {
    MockedId rig(host_with(port));
    return Address::from_gid(rig.queue_pair.endpoint()->gid).to_string();
}

TEST(GidChoice, PrefersThisNamespacesAndThenARoutableOne) {
    EXPECT_EQ(automatic_gid({.addresses = {"198.51.100.2"}, .gids = table_of({"192.0.2.1", "198.51.100.2"})}),
              "198.51.100.2");
    EXPECT_EQ(automatic_gid({.addresses = {"169.254.3.4", "192.0.2.1"}}), "192.0.2.1");
    EXPECT_EQ(automatic_gid({.addresses = {"169.254.3.4", "2001:db8::1"}}), "2001:db8::1");
    EXPECT_EQ(automatic_gid({.addresses = {}, .gids = table_of({"fe80::1", "192.0.2.1"})}), "192.0.2.1");
}

TEST(GidChoice, FollowsTheRouteToThePeerUnlessTheApplicationChose) {
    MockedId rig(host_with({.addresses = {"192.0.2.1", "198.51.100.1", "203.0.113.1"}}), PortSpace::udp);
    const auto source = [&rig] {
        const Destination to = rig.queue_pair.destination({.gid = address_of("198.51.100.9").gid()}).value();
        return to.route.global.value_or(GlobalRoute{}).source_gid_index;
    };
    rig.queue_pair.endpoint().value();
    EXPECT_EQ(source(), 1);
    rig.queue_pair.endpoint(address_of("203.0.113.1").gid()).value();
    EXPECT_EQ(source(), 2);
}

TEST(PathQueries, GoToTheAdministratorInTheDefaultPartitionWithAHeaderIfThePortNeedsOne) {
    const Gid own = Gid::parse("fec0:0:0:7::1").value();
    ExtendedMock rig(host_with({.gids = {{.gid = own}}, .pkeys = {0x8001, 0x7fff, 0xffff}}, Transport::infiniband));
    mad::Agent agent = mad::Agent::create(rig.context.open_device().value()).value();
    for (const std::uint8_t header_required : std::array<std::uint8_t, 2>{0, 1}) {
        rig.mock.edit_reply(Command::query_port, [header_required](Bytes& reply) {
            reply.at(offsetof(ib_uverbs_query_port_resp, sm_lid)) = std::byte{9};
            reply.at(offsetof(ib_uverbs_query_port_resp, flags)) = std::byte{header_required};
        });
        ASSERT_TRUE(succeeds(mad::send_path_query(agent, {.destination = own}, 1)));
        const auto sent = number_at<ib_user_mad_hdr>(rig.platform->written, 0);
        EXPECT_EQ(sent.pkey_index, 2);
        EXPECT_EQ(sent.grh_present, header_required);
        EXPECT_EQ(Gid{std::to_array(sent.gid)}.to_string(), header_required != 0 ? "fec0::7:200:0:0:2" : "::");
    }
}

/// Until it fails or has done so for all of the tests' patience.
Result<> poll_until_failure(CompletionQueue& queue) {
    std::array<Completion, 4> space{};
    for (const Wait limit(patience); Clock::now() < limit.deadline();) {
        if (const auto polled = queue.poll(space); !polled) return polled.error();
    }
    return {};
}

TEST(Polling, TellsOfAnOverrunAfterWhatIsLeftAndThenEveryTime) {
    MockedId rig;
    std::array<Completion, 4> space{};
    EXPECT_TRUE(rig.completions.poll(space)->empty());
    rig.mock.deliver(rig.queue_pair, {.id = 7});
    rig.mock.deliver(rig.queue_pair, AsyncEventKind::completion_queue_error);
    EXPECT_EQ(rig.completions.poll(space)->size(), 1U);
    EXPECT_TRUE(fails(poll_until_failure(rig.completions), Errc::invalid_state, {"overrunning"}));
    EXPECT_TRUE(fails(rig.completions.poll(space), Errc::invalid_state, {"overrunning"}));
}

TEST(Polling, TellsOfARemoval) {
    MockedId rig;
    rig.mock.remove_device("mock0", rdmx::testing::Removal::silent);
    EXPECT_TRUE(fails(poll_until_failure(rig.completions), Errc::device_removed));
}

}  // namespace
}  // namespace rdmx::test
