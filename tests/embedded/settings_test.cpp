// The device's limits, timers, GID table and presence, and the commands that the library itself never sends.

#include <cerrno>
#include <cstring>

#include "abi/cm_commands.hpp"
#include "abi/uverbs_commands.hpp"
#include "embedded/node.hpp"
#include "embedded/peer.hpp"
#include "embedded/platform.hpp"
#include "providers/choose_provider.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::test {
namespace {

struct TunedBed : Testbed {
    explicit TunedBed(embedded::Settings settings = {}) : Testbed(Address(), on_own_fabric()) {
        settings.fabric = on_own_fabric().fabric.value_or("");
        platform = embedded::Platform::create(std::move(settings)).value();
        context = ContextImpl::create(platform, provider::default_chooser(), {.backend = Backend::embedded}).value();
        device = context.open_device().value();
    }

    std::shared_ptr<embedded::Platform> platform;
};

template <class T>
int errno_of(const Result<T>& result) {
    return result ? 0 : result.error().system_errno();
}

TEST(DeviceSettings, ObjectsAreRefusedAtTheLimitAndAgainGrantedBelowIt) {
    const TunedBed bed(
        {.limits = {.regions = 2, .protection_domains = 1, .completion_queues = 1, .queue_pairs = 1, .ids = 1}});
    EXPECT_EQ(bed.device.limits().max_queue_pairs, 1U);
    for (int round = 0; round < 3; ++round) {
        const Queues queues(bed.device);
        const Side side = bed.unresolved();
        EXPECT_TRUE(fails(bed.device.create_protection_domain(), Errc::out_of_resources));
        EXPECT_TRUE(fails(bed.device.create_completion_queue(), Errc::out_of_resources));
        EXPECT_TRUE(fails(queues.domain.allocate(1), Errc::out_of_resources));
        EXPECT_TRUE(fails(queues.domain.create_queue_pair(queues.completions), Errc::out_of_resources));
        EXPECT_TRUE(fails(side.channel.create_id(), Errc::out_of_resources));
    }
}

TEST(DeviceSettings, RequestBeyondTheLimitOfIdsIsRejectedForWantOfResources) {
    const TunedBed bed({.limits = {.ids = 1}});
    const Service service = bed.listen();
    Side side = own_testbed().dial(service.address);
    EXPECT_EQ(next<cm::Rejected>(side.channel).error.reject_reason(), 3);
}

TEST(DeviceSettings, RequestsBeyondTheBacklogAreLimitedAndLeaveNothingWhenTheyEnd) {
    const TunedBed bed({.limits = {.backlog = 1, .requests_beyond_backlog = 1}});
    const Testbed client = own_testbed();
    Service service = bed.listen();
    const auto expect_refusal = [&] {
        Side refused = client.dial(service.address);
        EXPECT_EQ(next<cm::Rejected>(refused.channel).error.reject_reason(), 3);
    };
    Side first = client.dial(service.address);
    {
        const Side abandoned = client.dial(service.address);
        expect_refusal();
    }
    {
        Side successor = client.dial(service.address);
        expect_refusal();
        EXPECT_TRUE(no_event(successor.channel));
    }
    Side last = client.dial(service.address);
    const Pair accepted = bed.establish(std::move(first), service);
    Pair pair = bed.establish(std::move(last), service);
    EXPECT_TRUE(works(pair));
}

TEST(DeviceSettings, UnansweredRequestIsGivenUp) {
    const TunedBed bed({.timing = {.handshake = moment}});
    const Service service = bed.listen();
    Side side = bed.dial(service.address, {.timeout = 2 * patience});
    EXPECT_EQ(next<cm::Unreachable>(side.channel).error.system_errno(), ETIMEDOUT);
}

TEST(DeviceSettings, SparseGidTableIsUsedAsGiven) {
    const Gid gid = Address::parse("127.0.0.1")->gid();
    const std::vector<GidEntry> table{{gid, 2, GidType::roce_v1, 1}, {gid, 5, GidType::roce_v2, 1}};
    const TunedBed bed({.gids = table});
    EXPECT_EQ(bed.device.gids().value(), table);
    Pair pair = bed.connect();
    EXPECT_TRUE(works(pair));
    const Route route = pair.client.queue_pair.attributes()->route.value_or(Route());
    EXPECT_EQ(route.global.value_or(GlobalRoute()).source_gid_index, 5);
}

TEST(DeviceSettings, RemovalEndsConnectionsAndAWildcardListenerServesTheRestoredDevice) {
    TunedBed bed;
    const Testbed other = own_testbed();
    Service service = bed.listen(Address::any(AddressFamily::ipv4));
    const Address address = other.address.with_port(service.address.port());
    for (int round = 0; round < 3; ++round) {
        Pair pair = bed.establish(other.dial(address), service, {.server = {.memory_size = 1U << 20U}});
        EXPECT_TRUE(works(pair));
        fill(pair.server.memory.bytes(), 1);
        bed.platform->node().set_present(false);
        EXPECT_TRUE(fails(close_reason(pair.server.channel), Errc::device_removed));
        next<cm::Disconnected>(pair.client.channel);
        EXPECT_TRUE(fails(pair.server.queue_pair.post(Send{}), Errc::device_removed));
        EXPECT_TRUE(holds_pattern(pair.server.memory.bytes(), 1));
        EXPECT_TRUE(bed.context.devices()->empty());
        bed.platform->node().set_present(true);
    }
}

TEST(DeviceCommands, ConnectionManagerChecksAsTheKernelDoes) {
    using namespace abi::cm;
    const TunedBed bed;
    const auto file = bed.platform->open_cm().value();
    const auto foreign = bed.platform->open_cm().value();
    rdma_ucm_create_id creation{};
    creation.uid = 7;
    EXPECT_EQ(errno_of(execute<CreateId>(*file, creation)), EINVAL);
    creation.ps = RDMA_PS_TCP;
    const std::uint32_t id = execute<CreateId>(*file, creation)->id;
    EXPECT_EQ(errno_of(execute<Disconnect>(*file, {id + 1})), ENOENT);
    EXPECT_EQ(errno_of(execute<Listen>(*foreign, {id, 0})), EINVAL);
    EXPECT_EQ(errno_of(execute<ResolveRoute>(*file, {id, 1})), EINVAL);
    EXPECT_EQ(errno_of(execute<GetEvent>(*file, {})), EAGAIN);

    Frame<CreateId> frame(creation);
    Bytes bytes(frame.bytes().begin(), frame.bytes().end());
    for (std::size_t size = 0; size < bytes.size(); ++size)
        EXPECT_EQ(file->write(std::span(bytes).first(size)).error, EINVAL);
    bytes[offsetof(rdma_ucm_cmd_hdr, out)] = bytes[offsetof(rdma_ucm_cmd_hdr, out) + 1] = std::byte{};
    EXPECT_EQ(file->write(bytes).error, ENOSPC);

    const Address peer = Address::parse("[::1]:7471").value();
    rdma_ucm_resolve_ip resolution{};
    resolution.id = id;
    std::memcpy(&resolution.dst_addr, peer.as_sockaddr(), peer.sockaddr_size());
    EXPECT_EQ(errno_of(execute<ResolveIp>(*file, resolution)), 0);
    EXPECT_EQ(errno_of(execute<ResolveRoute>(*file, {id, 0})), EINVAL);
    EXPECT_EQ(execute<QueryPath>(*file, {0, id, RDMA_USER_CM_QUERY_PATH})->num_paths, 0U);
    EXPECT_EQ(errno_of(execute<ResolveRoute>(*file, {id, 1})), 0);
    const PathReply paths = execute<QueryPath>(*file, {0, id, RDMA_USER_CM_QUERY_PATH}).value();
    EXPECT_EQ(std::memcmp(&paths.paths[0].path_rec[2], peer.gid().bytes.data(), sizeof(Gid)), 0);
    const rdma_ucm_query_route_resp route = execute<QueryRoute>(*file, {0, id, 0}).value();
    EXPECT_EQ(Gid{std::to_array(route.ib_route[0].dgid)}, peer.gid());
    EXPECT_EQ(execute<QueryAddr>(*file, {0, id, RDMA_USER_CM_QUERY_GID})->dst_addr.ss_family, AF_IB);
    EXPECT_EQ(execute<GetEvent>(*file, {})->uid, 7U);
    EXPECT_EQ(execute<DestroyId>(*file, {0, id, 0})->events_reported, 1U);
    EXPECT_FALSE(readable_now(file->fd()));
}

TEST(DeviceCommands, VerbsCheckAsTheKernelDoes) {
    using namespace abi::uverbs;
    const TunedBed bed;
    const discovery::DeviceRecord record = bed.platform->devices()->at(0);
    const auto file = bed.platform->open_verbs(record).value();
    const auto foreign = bed.platform->open_verbs(record).value();
    EXPECT_EQ(errno_of(execute<AllocPd>(*file, {})), EINVAL);
    for (abi::DeviceFile* each : {file.get(), foreign.get()}) EXPECT_EQ(errno_of(execute<GetContext>(*each, {})), 0);
    EXPECT_EQ(errno_of(execute<GetContext>(*file, {})), EINVAL);
    const std::uint32_t domain = execute<AllocPd>(*file, {}).value()->pd_handle;
    EXPECT_EQ(errno_of(execute<DeallocPd>(*foreign, {domain})), ENOENT);

    std::uint64_t memory = 0;
    ib_uverbs_reg_mr region{};
    region.start = region.hca_va = reinterpret_cast<std::uintptr_t>(&memory);
    region.length = sizeof memory;
    region.pd_handle = domain;
    region.access_flags = embedded::permit::remote_write;
    EXPECT_EQ(errno_of(execute<RegMr>(*file, region)), EINVAL);
    region.access_flags |= embedded::permit::local_write;
    const std::uint32_t handle = execute<RegMr>(*file, region).value()->mr_handle;
    EXPECT_EQ(errno_of(execute<DeallocPd>(*file, {domain})), EBUSY);

    Frame<AllocPd> frame(ib_uverbs_alloc_pd{});
    for (std::size_t size = 0; size < frame.bytes().size(); ++size) {
        EXPECT_EQ(file->write(frame.bytes().first(size)).error, EINVAL);
    }
    bed.platform->node().set_present(false);
    EXPECT_EQ(errno_of(execute<AllocPd>(*file, {})), EIO);
    EXPECT_EQ(errno_of(execute<DeregMr>(*file, {handle})), 0);
}

}  // namespace
}  // namespace rdmx::test
