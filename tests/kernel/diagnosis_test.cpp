// What the kernel refuses with a bare errno, or lets fail in silence.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include <rdmx/discovery/devices.hpp>

#include "kernel/guest.hpp"
#include "support/process.hpp"

namespace rdmx::test {
namespace {

class KernelDiagnosis : public DeviceTest {};

TEST_F(KernelDiagnosis, PollingAloneLearnsOfAnOverrun) {
    auto [client, server] = connect({.server = {.completions = {.capacity = 1}}});
    const std::uint32_t too_many = server.completions.capacity() + 2;
    for (std::uint32_t i = 0; i < too_many; ++i)
        server.queue_pair.post(Receive{.local = server.memory.slice()}).value();
    // It is only watched, so that the event stays with the kernel.
    const AsyncEventChannel monitor = device.create_async_event_channel().value();
    for (std::uint32_t i = 0; i < too_many; ++i) static_cast<void>(client.queue_pair.post(Send{}));
    ASSERT_TRUE(becomes_readable(monitor.fd()));
    std::array<Completion, 8> space{};
    ASSERT_TRUE(eventually([&] { return !server.completions.poll(space); }));
    EXPECT_TRUE(fails(server.completions.poll(space), Errc::invalid_state, {"overrunning"}));
}

TEST_F(KernelDiagnosis, MappedAddressesListenAndConnect) {
    const Address mapped = Address::parse("::ffff:" + address.to_string()).value();
    Loop loop = Loop::create(context).value();
    Listener listener = Listener::listen(loop, mapped).value();
    auto accepting = listener.accept({}, patience);
    const auto client = rdmx::connect(loop, mapped.with_port(listener.local_address().port()), {}, patience).wait();
    EXPECT_TRUE(succeeds(client));
    EXPECT_TRUE(succeeds(accepting.wait()));
}

TEST_F(KernelDiagnosis, AChangeOfUserIsNamed) {
    EXPECT_TRUE(passes_in_child([this] {
        const Testbed bed;
        cm::EventChannel channel = bed.new_channel();
        cm::Id id = channel.create_id().value();
        ASSERT_EQ(setuid(65'534), 0);
        EXPECT_TRUE(fails(id.bind(address.with_port(80)), Errc::permission_denied, {"setuid()"}));
        EXPECT_TRUE(fails(channel.create_id(), Errc::permission_denied, {"setuid()"}));
        if (bed.device.provider() == VerbsProvider::native) {
            EXPECT_TRUE(fails(bed.device.create_protection_domain(), Errc::permission_denied, {"setuid()"}));
        }
    }));
}

TEST_F(KernelDiagnosis, ANamespaceGetsItsOwnGidOrIsToldThatItHasNone) {
    shell("ip netns add pod && ip -n pod link set lo up");
    EXPECT_TRUE(passes_in_child([this] {
        ASSERT_EQ(setns(open("/run/netns/pod", O_RDONLY | O_CLOEXEC), CLONE_NEWNET), 0);
        const Context own = Context::open().value();
        EXPECT_TRUE(fails(cm::EventChannel::create(own)->create_id()->bind(address.with_port(7471)),
                          Errc::address_unavailable, {"no RDMA device has an IP address in this network namespace"}));
        if (iwarp()) return;
        shell("ip link add inner type veth peer name outer");
        if (const Result<> added = discovery::add_link("inner", discovery::LinkType::rxe, "inner"); added) {
            EXPECT_GE(linux_version(), std::pair(7, 1));
            discovery::delete_link("inner").value();
        } else {
            EXPECT_TRUE(fails(added, Errc::not_supported, {"initial network namespace"}));
        }
        shell("nsenter -t " + std::to_string(getppid()) +
              " -n ip link add mac0 link eth0 netns pod type macvlan && "
              "ip address add 192.0.2.50/24 dev mac0 && ip link set mac0 up");
        Queues queues(own.open_device().value());
        const Gid wanted = Address::parse("192.0.2.50").value().gid();
        EXPECT_TRUE(eventually([&] { return queues.queue_pair.endpoint()->gid == wanted; }));
        shell("ip link delete mac0");
    }));
    shell("ip netns delete pod");
}

TEST(HugePages, APartOfOneIsRegisteredUnderForkProtectionOrTheCureIsNamed) {
    // libibverbs reads its settings once, so each takes a new process.
    if (secure_getenv("RDMAV_FORK_SAFE") == nullptr) {
        const std::string again = "RDMX_VERBS=libibverbs RDMAV_FORK_SAFE=1 /proc/" + std::to_string(getpid()) +
                                  "/exe --gtest_filter='HugePages.*' --gtest_brief=1";
        EXPECT_NO_THROW(shell("echo 1 >/proc/sys/vm/nr_hugepages && " + again + " && RDMAV_HUGEPAGES_SAFE=1 " + again));
        return;
    }
    void* const page = mmap(nullptr, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    ASSERT_NE(page, MAP_FAILED);
    const ProtectionDomain domain = Context::open()->open_device()->create_protection_domain().value();
    const auto region = domain.register_memory({static_cast<std::byte*>(page) + 5000, 70'000});
    if (secure_getenv("RDMAV_HUGEPAGES_SAFE") != nullptr) {
        EXPECT_TRUE(succeeds(region));
    } else {
        EXPECT_TRUE(region || fails(region, Errc::invalid_argument, {"huge page", "2 MiB", "RDMAV_HUGEPAGES_SAFE=1"}));
    }
}

}  // namespace
}  // namespace rdmx::test
