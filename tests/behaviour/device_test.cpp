// Contexts, queries, and what is refused when resources are created.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

using Devices = DeviceTest;

std::string_view setting(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing changes it meanwhile.
    return value != nullptr ? value : "";
}

TEST_F(Devices, BackEndAndProviderAreTheOnesAskedFor) {
    EXPECT_NE(context.backend(), Backend::automatic);
    EXPECT_NE(context.backend(), setting("RDMX_BACKEND") == "embedded" ? Backend::kernel : Backend::mock);
    EXPECT_NE(context.backend(), setting("RDMX_BACKEND") == "kernel" ? Backend::embedded : Backend::mock);
    EXPECT_NE(device.provider(), VerbsProvider::automatic);
    if (setting("RDMX_VERBS") == "native" || setting("RDMX_VERBS") == "libibverbs") {
        EXPECT_EQ(device.provider() == VerbsProvider::native, setting("RDMX_VERBS") == "native");
    }
}

TEST_F(Devices, MistypedSettingIsNamedUnlessAnOptionOverridesIt) {
    EXPECT_TRUE(passes_in_child([] {
        setenv("RDMX_VERBS", "natve", 1);  // NOLINT(concurrency-mt-unsafe): the child has one thread.
        EXPECT_TRUE(fails(Context::open(), Errc::invalid_argument, {"RDMX_VERBS", "natve", "native"}));
        EXPECT_TRUE(succeeds(Context::open({.verbs = VerbsProvider::automatic})));
    }));
}

TEST_F(Devices, AreListedAndOpenedByName) {
    const std::vector<DeviceInfo> listed = context.devices().value();
    const auto found = std::ranges::find(listed, device.info().name, &DeviceInfo::name);
    ASSERT_NE(found, listed.end());
    EXPECT_EQ(found->guid, device.info().guid);
    EXPECT_NE(found->guid, 0U);
    EXPECT_NE(found->transport, Transport::unknown);
    EXPECT_GE(found->port_count, 1);
    EXPECT_FALSE(device.removed());

    EXPECT_TRUE(context.open_device(found->name).value() == device);
    EXPECT_FALSE(Context::open().value().open_device(found->name).value() == device);
    EXPECT_TRUE(fails(context.open_device("absent0"), Errc::no_device, {"absent0", found->name}));
}

TEST_F(Devices, PortAndItsTablesCanBeQueried) {
    const PortInfo port = device.port().value();
    EXPECT_EQ(port.number, 1);
    EXPECT_EQ(port.state, PortState::active);
    EXPECT_EQ(port.transport, device.info().transport);
    EXPECT_LE(port.active_mtu, port.max_mtu);
    EXPECT_GE(port.max_message_size, 1U << 20U);

    const std::vector<GidEntry> gids = device.gids().value();
    EXPECT_FALSE(gids.empty());
    for (const GidEntry& entry : gids) {
        EXPECT_NE(entry.gid, Gid{});
        EXPECT_LT(entry.index, port.gid_table_size);
    }
    if (port.transport == Transport::roce) {
        EXPECT_TRUE(port.global_route_required);
        EXPECT_NE(std::ranges::find(gids, address.gid(), &GidEntry::gid), gids.end());
    }

    const std::vector<std::uint16_t> pkeys = device.pkeys().value();
    EXPECT_EQ(pkeys.size(), port.pkey_table_size);
    if (!iwarp()) {
        EXPECT_EQ(pkeys.at(0) & 0x7fffU, 0x7fffU);
    }
}

TEST_F(Devices, PortThatDoesNotExistIsRefused) {
    const auto beyond = static_cast<std::uint8_t>(device.info().port_count + 1);
    EXPECT_TRUE(fails(device.port(0), Errc::invalid_argument, {"port 0"}));
    EXPECT_TRUE(fails(device.gids(beyond), Errc::invalid_argument, {"port"}));
    EXPECT_TRUE(fails(device.pkeys(beyond), Errc::invalid_argument, {"port"}));
    const Queues queues(device);
    EXPECT_TRUE(fails(queues.domain.create_queue_pair(queues.completions, {.port = beyond}), Errc::invalid_argument));
}

TEST_F(Devices, QueuesAreAtLeastAsLargeAsAsked) {
    const QueuePairCapacity asked{
        .send_depth = 33, .receive_depth = 17, .send_slices = 3, .receive_slices = 2, .inline_bytes = 40};
    const Queues queues(device, {.queue_pair = {.capacity = asked}, .completions = {.capacity = 100}});
    const QueuePairCapacity granted = queues.queue_pair.capacity();
    EXPECT_GE(granted.send_depth, asked.send_depth);
    EXPECT_GE(granted.receive_depth, asked.receive_depth);
    EXPECT_GE(granted.send_slices, asked.send_slices);
    EXPECT_GE(granted.receive_slices, asked.receive_slices);
    EXPECT_GE(granted.inline_bytes, asked.inline_bytes);
    EXPECT_GE(queues.completions.capacity(), 100U);
    EXPECT_EQ(queues.queue_pair.type(), QueuePairType::reliable);
    EXPECT_EQ(queues.queue_pair.state().value(), QueuePairState::init);
}

TEST_F(Devices, CapacityOverTheLimitNamesTheFieldTheRequestAndTheLimit) {
    const Queues queues(device);
    const DeviceLimits& limits = device.limits();
    const auto refused = [&](std::uint32_t QueuePairCapacity::* field, std::string_view name, std::uint32_t limit) {
        QueuePairOptions options;
        options.capacity.*field = limit + 1;
        return fails(queues.domain.create_queue_pair(queues.completions, options), Errc::limit_exceeded,
                     {name, std::to_string(limit + 1), std::to_string(limit)});
    };
    EXPECT_TRUE(refused(&QueuePairCapacity::send_depth, "send_depth", limits.max_queue_depth));
    EXPECT_TRUE(refused(&QueuePairCapacity::receive_depth, "receive_depth", limits.max_queue_depth));
    EXPECT_TRUE(refused(&QueuePairCapacity::send_slices, "send_slices", limits.max_slices));
    EXPECT_TRUE(refused(&QueuePairCapacity::receive_slices, "receive_slices", limits.max_slices));
    EXPECT_TRUE(fails(device.create_completion_queue({.capacity = limits.max_completion_queue_capacity + 1}),
                      Errc::limit_exceeded, {"capacity", std::to_string(limits.max_completion_queue_capacity)}));
    EXPECT_TRUE(fails(device.create_completion_queue({.vector = limits.completion_vectors}), Errc::limit_exceeded));
    EXPECT_TRUE(succeeds(device.create_completion_queue({.vector = limits.completion_vectors - 1})));
    EXPECT_TRUE(fails(device.create_completion_queue({.capacity = 0}), Errc::invalid_argument, {"capacity"}));
}

TEST_F(Devices, InlineLimitInTheErrorIsTheTrueOne) {
    const Queues queues(device);
    const auto with_inline = [&](std::uint32_t bytes) {
        return queues.domain.create_queue_pair(queues.completions, {.capacity = {.inline_bytes = bytes}});
    };
    const auto refused = with_inline(100'000);
    ASSERT_TRUE(fails(refused, Errc::limit_exceeded, {"inline_bytes", "100000", "at most "}));
    const std::string message(refused.error().message());
    const auto limit = static_cast<std::uint32_t>(std::stoul(message.substr(message.rfind("at most ") + 8)));
    EXPECT_TRUE(succeeds(with_inline(limit)));
    EXPECT_TRUE(fails(with_inline(limit + 1), Errc::limit_exceeded));
}

TEST_F(Devices, AllocatedMemoryIsZeroedAlignedAndSlicedWithinBounds) {
    const MemoryRegion region = device.create_protection_domain().value().allocate(5000).value();
    EXPECT_EQ(region.size(), 5000U);
    EXPECT_TRUE(all_zero(region.bytes()));
    EXPECT_EQ(region.remote().address % 4096, 0U);
    EXPECT_EQ(region.slice(4000, 1000).bytes().data(), region.bytes().data() + 4000);
    EXPECT_THROW(static_cast<void>(region.slice(4000, 1001)), Exception);
    EXPECT_THROW(static_cast<void>(region.remote(5001, 0)), Exception);
}

TEST_F(Devices, MemoryThatCannotBeRegisteredIsExplained) {
    const ProtectionDomain domain = device.create_protection_domain().value();
    EXPECT_TRUE(fails(domain.allocate(0), Errc::invalid_argument, {"at least one byte"}));
    EXPECT_TRUE(fails(domain.allocate(64, Access::read_only | Access::remote_write), Errc::invalid_argument));
    EXPECT_FALSE(domain.allocate(SIZE_MAX));

    void* const page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const std::span constant(static_cast<std::byte*>(page), 4096);
    EXPECT_TRUE(fails(domain.register_memory(constant), Errc::invalid_argument, {"register_read_only"}));
    EXPECT_TRUE(succeeds(domain.register_read_only(constant, Access::remote_read)));
    munmap(page, 4096);
}

TEST_F(Devices, ResourcesOfTwoContextsDoNotMix) {
    const Testbed other;
    const Queues ours(device);
    const Queues theirs(other.device);
    EXPECT_TRUE(fails(ours.domain.create_queue_pair(theirs.completions), Errc::invalid_argument));
    const CompletionChannel channel = other.device.create_completion_channel().value();
    EXPECT_TRUE(fails(device.create_completion_queue({.channel = &channel}), Errc::invalid_argument));
}

TEST_F(Devices, NativeObjectsExistOnlyWithLibibverbs) {
    const Queues queues(device);
    const auto as_promised = [this](const auto& native) {
        if (device.provider() != VerbsProvider::libibverbs) return fails(native, Errc::not_supported, {"libibverbs"});
        return native && *native != nullptr ? ::testing::AssertionSuccess() : ::testing::AssertionFailure();
    };
    EXPECT_TRUE(as_promised(device.native()));
    EXPECT_TRUE(as_promised(queues.domain.native()));
    EXPECT_TRUE(as_promised(queues.completions.native()));
    EXPECT_TRUE(as_promised(queues.queue_pair.native()));
    EXPECT_TRUE(as_promised(queues.memory.native()));
    EXPECT_TRUE(fails(device.adopt(static_cast<ibv_pd*>(nullptr)), Errc::invalid_argument, {"null"}));
}

TEST_F(Devices, ResourcesAreCreatedAndDestroyedFromManyThreads) {
    const Queues shared(device);
    std::array<std::vector<QueuePair>, 4> kept;
    {
        std::vector<std::jthread> threads;
        threads.reserve(kept.size());
        for (std::vector<QueuePair>& own : kept) {
            threads.emplace_back([&] {
                for (int round = 0; round < 4; ++round) {
                    const Queues passing(context.open_device(device.info().name).value());
                    const MemoryRegion region = shared.domain.allocate(64).value();
                    own.push_back(shared.domain.create_queue_pair(shared.completions).value());
                }
            });
        }
    }
    std::vector<std::uint32_t> numbers;
    for (const std::vector<QueuePair>& own : kept) {
        for (const QueuePair& queue_pair : own) numbers.push_back(queue_pair.number());
    }
    std::ranges::sort(numbers);
    EXPECT_EQ(numbers.size(), 16U);
    EXPECT_EQ(std::ranges::adjacent_find(numbers), numbers.end());
}

TEST_F(Devices, TraceGoesToTheSinkOneLineAtATime) {
    std::string log;
    {
        const auto append = [](void* text, LogLevel, std::string_view line) {
            EXPECT_EQ(line.find('\n'), std::string_view::npos);
            static_cast<std::string*>(text)->append(line).append("\n");
        };
        const Testbed traced({.log_level = LogLevel::trace, .log_sink = {append, &log}, .worker_threads = false});
        Pair pair = traced.connect();
        EXPECT_TRUE(works(pair));
    }
    EXPECT_NE(log.find(device.info().name), std::string::npos) << log;
    EXPECT_NE(log.find(address.to_string()), std::string::npos) << log;
}

}  // namespace
}  // namespace rdmx::test
