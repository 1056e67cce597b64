#pragma once

#include <grp.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <rdmx/rdmx.hpp>

#include "support/process.hpp"
#include "support/results.hpp"
#include "support/waiting.hpp"

namespace rdmx::test {

/// The guest's one device is on eth0. Tests may add "extra" on eth1.
class GuestTest : public ::testing::Test {
protected:
    void SetUp() override {
        ASSERT_EQ(access("/job/command", F_OK), 0) << "run this through ctest or scripts/guest";
        const std::vector<DeviceInfo> devices = discovery::list_devices().value();
        ASSERT_EQ(devices.size(), 1U);
        name = devices[0].name;
        type = devices[0].transport == Transport::iwarp ? discovery::LinkType::siw : discovery::LinkType::rxe;
    }
    void TearDown() override {
        if (!name.empty()) static_cast<void>(discovery::delete_link("extra"));
    }

    void add_extra() const { discovery::add_link("extra", type, "eth1").value(); }

    /// These two are for a forked child.
    static void become_nobody() {
        constexpr uid_t nobody = 65534;
        ASSERT_TRUE(setgroups(0, nullptr) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0);
    }
    static void hide(const char* folder) {
        ASSERT_TRUE(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                    mount("none", folder, "tmpfs", 0, nullptr) == 0);
    }

    std::string name;
    discovery::LinkType type{};
};

}  // namespace rdmx::test
