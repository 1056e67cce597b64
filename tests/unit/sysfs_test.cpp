#include <gtest/gtest.h>
#include <net/if.h>
#include <poll.h>
#include <sys/sysmacros.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <rdmx/base/wait.hpp>

#include "discovery/kernel_platform.hpp"
#include "discovery/removal_watch.hpp"
#include "support/results.hpp"

namespace rdmx::test {
namespace {

namespace fs = std::filesystem;

/// The kernel platform on a made-up /sys and /dev. /dev/null, which is device 1:3, stands in for every node.
class SysfsTree : public ::testing::Test {
protected:
    SysfsTree() {
        std::string name = fs::temp_directory_path() / "rdmx-sysfs-XXXXXX";
        if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make a temporary folder");
        root = name;
        fs::create_directory(root / "dev");
        platform = discovery::make_kernel_platform({.root = root, .netlink = false});
    }
    ~SysfsTree() override { fs::remove_all(root); }

    void put(const std::string& path, const std::string& text) const {
        const fs::path file = root / "sys/class" / path;
        fs::create_directories(file.parent_path());
        std::ofstream(file) << text << '\n';
    }

    void add_device(const std::string& name, const std::string& node, const std::string& link = "Ethernet") const {
        put("infiniband/" + name + "/node_guid", "0211:22ff:fe33:4455");
        put("infiniband/" + name + "/node_type", "1: CA");
        put("infiniband/" + name + "/ports/1/link_layer", link);
        if (node.empty()) return;
        put("infiniband_verbs/" + node + "/ibdev", name);
        put("infiniband_verbs/" + node + "/dev", "1:3");
        put("infiniband_verbs/" + node + "/abi_version", "2");
    }

    void add_node(const std::string& path, const std::string& target = "/dev/null") const {
        fs::create_directories((root / "dev" / path).parent_path());
        fs::create_symlink(target, root / "dev" / path);
    }

    [[nodiscard]] discovery::DeviceRecord only_device() const { return platform->devices().value().at(0); }

    [[nodiscard]] bool watch_is_readable() const {
        std::vector<pollfd> polled;
        for (const int fd : platform->watch_fds()) polled.push_back({.fd = fd, .events = POLLIN, .revents = 0});
        return poll(polled.data(), polled.size(), 0) > 0;
    }

    fs::path root;
    std::shared_ptr<discovery::Platform> platform;
};

TEST_F(SysfsTree, AKernelWithoutRdmaHasNoDevicesAndNoConnectionManager) {
    EXPECT_TRUE(platform->devices().value().empty());
    EXPECT_TRUE(fails(platform->open_cm(), Errc::no_device, {"not loaded", "modprobe rdma_ucm"}));
}

TEST_F(SysfsTree, DescribesEachDeviceInTheOrderOfNames) {
    put("infiniband_verbs/abi_version", "6");
    add_device("c", "uverbs0");
    put("infiniband/c/node_type", "4: RNIC");
    put("infiniband/c/node_desc", "Software iWARP stack");
    add_device("b", "uverbs1");
    put("infiniband/b/node_desc", "rxe");
    add_device("a_rxe0", "uverbs10", "InfiniBand");
    put("infiniband/a_rxe0/ports/2/link_layer", "InfiniBand");

    const auto devices = platform->devices().value();
    ASSERT_EQ(devices.size(), 3U);
    EXPECT_EQ(devices[0].info.name, "a_rxe0");
    EXPECT_EQ(devices[0].info.guid, 0x0211'22ff'fe33'4455U);
    EXPECT_EQ(devices[0].info.index, std::nullopt);
    EXPECT_EQ(devices[0].info.port_count, 2);
    EXPECT_EQ(devices[0].info.transport, Transport::infiniband);
    EXPECT_EQ(devices[0].driver, discovery::Driver::other);
    EXPECT_EQ(devices[0].node, "uverbs10");
    EXPECT_EQ(devices[0].device_number, makedev(1, 3));
    EXPECT_EQ(devices[0].driver_abi, 2U);
    EXPECT_EQ(devices[1].info.transport, Transport::roce);
    EXPECT_EQ(devices[1].driver, discovery::Driver::rxe);
    EXPECT_EQ(devices[2].info.transport, Transport::iwarp);
    EXPECT_EQ(devices[2].driver, discovery::Driver::siw);
    EXPECT_NE(devices[1].incarnation, devices[2].incarnation);
}

TEST_F(SysfsTree, MalformedAttributesAreErrorsThatNameTheFile) {
    for (const auto& [file, text] :
         std::vector<std::pair<std::string, std::string>>{{"infiniband/a/node_guid", "0211:22ff:fe33:4455:66"},
                                                          {"infiniband_verbs/uverbs0/dev", "231"},
                                                          {"infiniband_verbs/uverbs0/dev", "231:"},
                                                          {"infiniband_verbs/uverbs0/abi_version", "two"}}) {
        add_device("a", "uverbs0");
        put(file, text);
        EXPECT_TRUE(fails(platform->devices(), Errc::protocol_error, {file, text}));
    }
}

TEST_F(SysfsTree, ASparseGidTableKeepsItsIndicesTypesAndInterfaces) {
    add_device("a", "uverbs0");
    const std::string port = "infiniband/a/ports/1/";
    put(port + "gids/0", "0000:0000:0000:0000:0000:0000:0000:0000");
    put(port + "gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000");
    put(port + "gids/2", "fe80:0000:0000:0000:0211:22ff:fe33:4455");
    put(port + "gid_attrs/types/2", "IB/RoCE v1");
    put(port + "gids/10", "0000:0000:0000:0000:0000:ffff:c000:0201");
    put(port + "gid_attrs/types/10", "RoCE v2");
    put(port + "gid_attrs/ndevs/10", "lo");

    const std::vector<GidEntry> expected{
        {Gid::parse("fe80::211:22ff:fe33:4455").value(), 2, GidType::roce_v1, 0},
        {Gid::parse("::ffff:192.0.2.1").value(), 10, GidType::roce_v2, if_nametoindex("lo")}};
    EXPECT_EQ(platform->gids(only_device(), 1).value(), expected);
    put(port + "link_layer", "InfiniBand");
    EXPECT_EQ(platform->gids(only_device(), 1).value().at(0).type, GidType::infiniband);
    EXPECT_TRUE(fails(platform->gids(only_device(), 2), Errc::invalid_argument, {"port 2", "1 to 1"}));
    put(port + "gids/3", "fe80");
    EXPECT_TRUE(fails(platform->gids(only_device(), 1), Errc::protocol_error, {"gids/3"}));
}

TEST_F(SysfsTree, PartitionKeysAreInTheOrderOfTheirIndices) {
    add_device("a", "uverbs0");
    EXPECT_TRUE(platform->pkeys(only_device(), 1).value().empty());
    put("infiniband/a/ports/1/pkeys/0", "0xffff");
    put("infiniband/a/ports/1/pkeys/1", "0x0000");
    put("infiniband/a/ports/1/pkeys/2", "0x8001");
    EXPECT_EQ(platform->pkeys(only_device(), 1).value(), (std::vector<std::uint16_t>{0xffff, 0, 0x8001}));
    put("infiniband/a/ports/1/pkeys/2", "0x18001");
    EXPECT_TRUE(fails(platform->pkeys(only_device(), 1), Errc::protocol_error, {"pkeys/2"}));
}

TEST_F(SysfsTree, ADeviceWithoutAVerbsNodeIsListedButDoesNotOpen) {
    add_device("a", "");
    EXPECT_TRUE(fails(platform->open_verbs(only_device()), Errc::no_device, {"modprobe ib_uverbs"}));
}

TEST_F(SysfsTree, AMissingNodeIsExplainedAndMayBeFoundByItsNumber) {
    add_device("a", "uverbs0");
    EXPECT_TRUE(
        fails(platform->open_verbs(only_device()), Errc::no_device, {"--device /dev/infiniband", "uverbs0 c 1 3"}));
    add_node("char/1:3");
    EXPECT_TRUE(succeeds(platform->open_verbs(only_device())));
}

TEST_F(SysfsTree, TheWaitForABusyUdevEnds) {
    put("misc/rdma_cm/dev", "1:3");
    put("misc/rdma_cm/abi_version", "4");
    fs::create_directories(root / "run/udev/queue");
    const Clock::time_point start = Clock::now();
    EXPECT_TRUE(fails(platform->open_cm(), Errc::no_device, {"node is missing"}));
    EXPECT_GE(Clock::now() - start, std::chrono::seconds(2));
}

TEST_F(SysfsTree, ANodeOfAnotherDeviceIsRefused) {
    add_device("a", "uverbs0");
    add_node("infiniband/uverbs0", "/dev/zero");
    EXPECT_TRUE(fails(platform->open_verbs(only_device()), Errc::no_device, {"not character device 1:3", "mknod"}));
}

TEST_F(SysfsTree, OnlyTheKnownVersionOfTheConnectionManagerOpens) {
    add_node("infiniband/rdma_cm");
    put("misc/rdma_cm/dev", "1:3");
    put("misc/rdma_cm/abi_version", "4");
    EXPECT_TRUE(succeeds(platform->open_cm()));
    put("misc/rdma_cm/abi_version", "3");
    EXPECT_TRUE(fails(platform->open_cm(), Errc::not_supported, {"version 3", "version 4"}));
}

TEST_F(SysfsTree, ARecordDoesNotReachTheDeviceThatReplacedIt) {
    add_device("a", "uverbs0");
    add_node("infiniband/uverbs0");
    const discovery::DeviceRecord old = only_device();
    EXPECT_TRUE(platform->present(old));
    // Moved, not removed: unlike sysfs, this file system would reuse the inode.
    fs::rename(root / "sys/class/infiniband_verbs/uverbs0", root / "old");
    EXPECT_FALSE(platform->present(old));
    add_device("a", "uverbs0");
    EXPECT_FALSE(platform->present(old));
    EXPECT_TRUE(fails(platform->open_verbs(old), Errc::device_removed));
    EXPECT_TRUE(fails(platform->gids(old, 1), Errc::device_removed));
    EXPECT_TRUE(succeeds(platform->open_verbs(only_device())));
}

TEST_F(SysfsTree, TheWatchFollowsTheFolderOfNodesAsItComesAndGoes) {
    add_node("unrelated");
    EXPECT_FALSE(platform->drain_watch());
    for (int round = 0; round < 2; ++round) {
        add_node("infiniband/uverbs0");
        EXPECT_TRUE(platform->drain_watch());
        EXPECT_FALSE(platform->drain_watch());
        fs::remove(root / "dev/infiniband/uverbs0");
        EXPECT_TRUE(watch_is_readable());
        EXPECT_TRUE(platform->drain_watch());
        fs::remove(root / "dev/infiniband");
        platform->drain_watch();
    }
}

TEST(Uevents, OnlyThoseOfRdmaSubsystemsCount) {
    using namespace std::string_view_literals;
    EXPECT_TRUE(discovery::concerns_rdma("remove@/x\0ACTION=remove\0SUBSYSTEM=infiniband_verbs\0"sv));
    EXPECT_FALSE(discovery::concerns_rdma("add@/x\0SUBSYSTEM=net\0INTERFACE=SUBSYSTEM=infiniband\0"sv));
}

}  // namespace
}  // namespace rdmx::test
