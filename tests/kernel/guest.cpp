#include "kernel/guest.hpp"

#include <glob.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace rdmx::test {
namespace {

bool exists(const char* pattern) {
    glob_t found{};
    const bool any = glob(pattern, 0, nullptr, &found) == 0;  // NOLINT(concurrency-mt-unsafe): it expands no `~`.
    globfree(&found);
    return any;
}

/// The runner's job folder is mounted, and there is no network or RDMA hardware to harm.
bool inside_guest() {
    std::ifstream mounts("/proc/mounts");
    bool has_job = false;
    for (std::string line; std::getline(mounts, line);) has_job = has_job || line.starts_with("job /job 9p ");
    return has_job && !exists("/sys/class/net/*/device") && !exists("/sys/class/infiniband/*/device/vendor");
}

}  // namespace

void shell(const std::string& command) {
    // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe): the commands are the tests' own.
    if (!inside_guest() || std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
}

SpareDeviceTest::SpareDeviceTest() {
    if (!exists("/sys/class/net/spare0")) {
        shell(
            "ip -batch - <<END\n"
            "link add spare0 type veth peer name spare1\n"
            "address add 198.51.100.1/24 dev spare0\n"
            "link set spare0 up\n"
            "link set spare1 up\n"
            "END");
    }
    add_spare();
}

SpareDeviceTest::~SpareDeviceTest() {
    if (deletion_.valid()) deletion_.wait();
    if (!exists("/sys/class/infiniband/spare")) return;
    EXPECT_NO_THROW(shell("rdma link delete spare"));
}

void SpareDeviceTest::add_spare() const {
    shell(std::string("rdma link add spare type ") + (iwarp() ? "siw" : "rxe") + " netdev spare0");
    const cm::EventChannel channel = new_channel();
    if (!eventually([&] { return channel.create_id().value().bind(spare_address).has_value(); })) {
        throw std::runtime_error("the spare device did not get its address");
    }
}

void SpareDeviceTest::start_deletion() {
    deletion_ = std::async(std::launch::async, [] { shell("rdma link delete spare"); });
}

::testing::AssertionResult SpareDeviceTest::deletion_finishes() {
    if (deletion_.wait_for(patience) != std::future_status::ready) {
        return ::testing::AssertionFailure() << "the kernel is still waiting for the device to be let go";
    }
    deletion_.get();
    return ::testing::AssertionSuccess();
}

}  // namespace rdmx::test

int main(int count, char** arguments) {
    if (!rdmx::test::inside_guest()) {
        static_cast<void>(std::fputs(
            "rdmx-kernel-tests deletes RDMA links and edits system files, so it runs only under scripts/guest\n",
            stderr));
        return 2;
    }
    ::testing::InitGoogleTest(&count, arguments);
    return RUN_ALL_TESTS();
}
