#pragma once

#include <future>
#include <string>

#include "support/testbed.hpp"

namespace rdmx::test {

/// Runs a shell command in the guest, and throws if it fails.
void shell(const std::string& command);

/// A second software device, on a network interface of its own, so that the guest's first is never disturbed.
class SpareDeviceTest : public DeviceTest {
public:
    static constexpr const char* spare_name = "spare";

    SpareDeviceTest();
    SpareDeviceTest(const SpareDeviceTest&) = delete;
    SpareDeviceTest& operator=(const SpareDeviceTest&) = delete;
    ~SpareDeviceTest() override;

    /// Returns once the device is active and has its address.
    void add_spare() const;
    /// The deletion runs in the background, since the kernel holds it up until the library has let go.
    void start_deletion();
    /// For EXPECT_TRUE.
    ::testing::AssertionResult deletion_finishes();

    const Address spare_address = Address::parse("198.51.100.1").value();

private:
    std::future<void> deletion_;
};

}  // namespace rdmx::test
