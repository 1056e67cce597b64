// A device that fails commands: whether it has gone, and what is left of the fence if it has not.

#include <sys/mman.h>

#include "unit/mock_fixture.hpp"

namespace rdmx::test {
namespace {

class FailingDevice : public ::testing::Test {
public:
    [[nodiscard]] MockOptions logging() {
        MockOptions options = mock_on(Transport::roce);
        options.log_level = LogLevel::warn;
        options.log_sink = {
            [](void* text, LogLevel /*level*/, std::string_view line) { *static_cast<std::string*>(text) += line; },
            &warnings};
        return options;
    }

    std::string warnings;
    MockedId rig{logging()};
};

TEST_F(FailingDevice, IsNotCalledRemovedWhileItIsPresent) {
    for (const int number : {EIO, ENXIO}) {
        for (const Command command : {Command::create_cq, Command::reg_mr, Command::create_qp, Command::req_notify_cq})
            rig.mock.fail(command, number);
        EXPECT_TRUE(fails(rig.device.create_completion_queue(), Errc::system_error, {"mock0", "still present"}));
        EXPECT_TRUE(fails(rig.domain.allocate(64), Errc::system_error, {"still present"}));
        EXPECT_TRUE(fails(rig.domain.create_queue_pair(rig.completions), Errc::system_error, {"still present"}));
        EXPECT_TRUE(fails(rig.completions.arm(), Errc::system_error, {"still present"}));
    }
    for (const Command command : {Command::alloc_pd, Command::query_port, Command::query_qp, Command::modify_qp})
        rig.mock.fail(command, EIO);
    EXPECT_TRUE(fails(rig.device.create_protection_domain(), Errc::system_error, {"still present"}));
    EXPECT_TRUE(fails(rig.device.port(1), Errc::system_error, {"still present"}));
    EXPECT_TRUE(fails(rig.queue_pair.state(), Errc::system_error, {"still present"}));
    EXPECT_TRUE(fails(rig.queue_pair.flush(), Errc::system_error, {"still present"}));
    rig.mock.fail(Command::listen, EIO);
    EXPECT_TRUE(fails(rig.id.listen(), Errc::system_error));
    EXPECT_FALSE(rig.device.removed());
    EXPECT_TRUE(succeeds(rig.domain.allocate(64)));
}

TEST_F(FailingDevice, IsCalledRemovedOnceItHasGoneAndItsObjectsCountAsDestroyed) {
    MemoryRegion region = rig.domain.allocate(64).value();
    rig.mock.fail(Command::reg_mr, EIO);
    rig.mock.fail(Command::dereg_mr, EIO);
    rig.mock.remove_device("mock0", rdmx::testing::Removal::silent);
    EXPECT_TRUE(fails(rig.domain.allocate(64), Errc::device_removed, {"mock0"}));
    EXPECT_TRUE(succeeds(region.destroy()));
    EXPECT_EQ(warnings, "");
}

TEST_F(FailingDevice, KeepsTheObjectThatItWouldNotDestroy) {
    MemoryRegion region = rig.domain.allocate(64).value();
    rig.mock.fail(Command::dereg_mr, EIO);
    rig.mock.fail(Command::destroy_qp, EIO);
    EXPECT_TRUE(fails(region.destroy(), Errc::system_error, {"DEREG_MR", "still present"}));
    EXPECT_TRUE(fails(rig.queue_pair.destroy(), Errc::system_error, {"DESTROY_QP"}));
    EXPECT_TRUE(succeeds(region.destroy()));
    EXPECT_TRUE(succeeds(rig.queue_pair.destroy()));
}

TEST_F(FailingDevice, ResetsAQueuePairThatIsDroppedAllTheSame) {
    rig.steps();
    rig.mock.fail(Command::destroy_qp, EIO);
    rig.queue_pair = {};
    EXPECT_EQ(rig.steps(), "DESTROY_QP reset");
    EXPECT_NE(warnings.find("has been reset"), std::string::npos) << warnings;
}

TEST_F(FailingDevice, NeverFreesTheMemoryOfARegionThatItStillHas) {
    MemoryRegion region = rig.domain.allocate(64, Access::remote_write).value();
    const std::span<std::byte> bytes = region.bytes();
    rig.mock.fail(Command::dereg_mr, EIO);
    region = {};
    EXPECT_NE(warnings.find("never freed"), std::string::npos) << warnings;
    EXPECT_EQ(msync(bytes.data(), bytes.size(), MS_ASYNC), 0);
    munmap(bytes.data(), bytes.size());
}

TEST_F(FailingDevice, WarnsTheOwnerOfMemoryThatItCanStillReach) {
    std::array<std::byte, 64> memory{};
    rig.mock.fail(Command::dereg_mr, EIO);
    rig.domain.register_memory(memory, Access::remote_write).value();
    EXPECT_NE(warnings.find("do not use its memory again"), std::string::npos) << warnings;
}

}  // namespace
}  // namespace rdmx::test
