#include <net/if.h>
#include <sys/stat.h>

#include <fstream>
#include <future>

#include "base/polling.hpp"
#include "discovery/guest.hpp"
#include "discovery/kernel_platform.hpp"

namespace rdmx::test {
namespace {

using discovery::DeviceRecord;
using discovery::make_kernel_platform;
using KernelPlatform = GuestTest;

DeviceRecord first_of(discovery::Platform& platform) { return platform.devices().value().at(0); }

TEST_F(KernelPlatform, NetlinkAndSysfsAgreeWhateverTheDeviceCallsItself) {
    add_extra();
    std::ofstream("/sys/class/infiniband/extra/node_desc") << "a host name";
    const DeviceRecord netlink = first_of(*make_kernel_platform());
    const DeviceRecord sysfs = first_of(*make_kernel_platform({.netlink = false}));
    EXPECT_TRUE(netlink.info.index);
    EXPECT_FALSE(sysfs.info.index);
    const bool rxe = type == discovery::LinkType::rxe;
    for (const DeviceRecord& record : {netlink, sysfs}) {
        EXPECT_EQ(record.info.name, "extra");
        EXPECT_EQ(record.info.port_count, 1);
        EXPECT_EQ(record.info.transport, rxe ? Transport::roce : Transport::iwarp);
        EXPECT_EQ(record.driver, rxe ? discovery::Driver::rxe : discovery::Driver::siw);
        EXPECT_EQ(record.driver_id, rxe ? 14U : 18U);
        EXPECT_EQ(record.driver_abi, rxe ? 2U : 1U);
        EXPECT_EQ(record.node, "uverbs1");
    }
    EXPECT_EQ(netlink.info.guid, sysfs.info.guid);
    EXPECT_EQ(netlink.device_number, sysfs.device_number);
    EXPECT_EQ(netlink.incarnation, sysfs.incarnation);
}

TEST_F(KernelPlatform, GidsNameTheirInterface) {
    const auto platform = make_kernel_platform();
    const std::vector<GidEntry> gids = platform->gids(first_of(*platform), 1).value();
    ASSERT_FALSE(gids.empty());
    for (const GidEntry& entry : gids) EXPECT_EQ(entry.interface_index, if_nametoindex("eth0"));
}

TEST_F(KernelPlatform, ARocePortHasTypedGidsAndTheDefaultPartition) {
    if (type == discovery::LinkType::siw) GTEST_SKIP() << "iWARP has neither GID types nor partitions";
    const auto platform = make_kernel_platform();
    const std::vector<GidEntry> gids = platform->gids(first_of(*platform), 1).value();
    EXPECT_TRUE(std::any_of(gids.begin(), gids.end(), [](const GidEntry& entry) {
        return entry.gid.to_string() == "::ffff:192.0.2.1" && entry.type == GidType::roce_v2;
    }));
    EXPECT_EQ(platform->pkeys(first_of(*platform), 1).value().at(0), 0xffff);
}

TEST_F(KernelPlatform, AnOrdinaryUserIsToldHowToGetPermission) {
    add_extra();
    const auto as_nobody = [](bool allowed) {
        return passes_in_child([allowed] {
            become_nobody();
            const auto device = Context::open().value().open_device("extra");
            EXPECT_TRUE(allowed
                            ? succeeds(device)
                            : fails(device, Errc::permission_denied, {"65534", "chmod 666 /dev/infiniband/uverbs1"}));
        });
    };
    EXPECT_TRUE(as_nobody(true));
    ASSERT_EQ(chmod("/dev/infiniband/uverbs1", 0600), 0);
    EXPECT_TRUE(as_nobody(false));
}

TEST_F(KernelPlatform, AContainerWithoutTheNodesIsToldWhatToPass) {
    EXPECT_TRUE(passes_in_child([] {
        hide("/dev/infiniband");
        const Context context = Context::open({.backend = Backend::automatic}).value();
        EXPECT_EQ(context.backend(), Backend::kernel);
        EXPECT_TRUE(fails(context.open_device(), Errc::no_device, {"--device /dev/infiniband", "uverbs0 c 231 192"}));
        EXPECT_TRUE(fails(cm::EventChannel::create(context), Errc::no_device, {"rdma_cm c 10 "}));
    }));
}

// The file that it holds keeps the kernel's removal waiting. Later kernels' rxe disassociates the file instead.
void expect_removal_to_be_seen(discovery::Platform& platform) {
    const DeviceRecord device = first_of(platform);
    std::future<Result<>> removal;
    auto file = platform.open_verbs(device).value();
    platform.drain_watch();
    EXPECT_TRUE(platform.present(device));
    removal = std::async(std::launch::async, [] { return discovery::delete_link("extra"); });
    do {
        ASSERT_TRUE(succeeds(wait_readable(platform.watch_fds(), patience, "wait for the removal")));
    } while (!platform.drain_watch() || platform.present(device));
    EXPECT_TRUE(succeeds(platform.devices()));
    EXPECT_TRUE(fails(platform.open_verbs(device), Errc::device_removed));
    if (linux_version() <= std::pair(6, 12)) {
        EXPECT_EQ(removal.wait_for(moment), std::future_status::timeout);
    }
    file.reset();
    EXPECT_TRUE(succeeds(removal.get()));
}

TEST_F(KernelPlatform, ARemovalIsSeenWhileTheKernelWaitsAndTheNextDeviceIsAnother) {
    for (const bool netlink : {true, false}) {
        add_extra();
        const auto platform = make_kernel_platform({.netlink = netlink});
        const DeviceRecord old = first_of(*platform);
        expect_removal_to_be_seen(*platform);
        add_extra();
        EXPECT_EQ(first_of(*platform).node, old.node);
        EXPECT_NE(first_of(*platform).incarnation, old.incarnation);
        EXPECT_FALSE(platform->present(old));
        discovery::delete_link("extra").value();
    }
}

TEST_F(KernelPlatform, ARemovalIsSeenWithoutSysfs) {
    add_extra();
    EXPECT_TRUE(passes_in_child([] {
        hide("/sys");
        expect_removal_to_be_seen(*make_kernel_platform());
    }));
}

TEST_F(KernelPlatform, ARemovalIsSeenWhereTheNodesAreCopies) {
    add_extra();
    EXPECT_TRUE(passes_in_child([] {
        hide("/dev/infiniband");
        const auto platform = make_kernel_platform();
        ASSERT_EQ(mknod("/dev/infiniband/uverbs1", S_IFCHR | 0666, first_of(*platform).device_number), 0);
        expect_removal_to_be_seen(*platform);
    }));
}

}  // namespace
}  // namespace rdmx::test
