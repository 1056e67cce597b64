#include "providers/driver_quirks.hpp"

#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/utsname.h>

#include <charconv>
#include <string_view>
#include <utility>

namespace rdmx::provider {
namespace {

bool kernel_is_at_least(unsigned major, unsigned minor) {
    utsname system{};
    if (uname(&system) != 0) return false;
    const std::string_view release = system.release;
    const char* const end = release.data() + release.size();
    std::pair<unsigned, unsigned> version;
    const char* const dot = std::from_chars(release.data(), release.data() + release.size(), version.first).ptr;
    if (dot != end) std::from_chars(dot + 1, end, version.second);
    return version >= std::pair(major, minor);
}

}  // namespace

void apply_driver_quirks(const discovery::DeviceRecord& record, Device& device) {
    DeviceCapabilities& claimed = device.capabilities;
    if (record.driver == discovery::Driver::siw) {
        device.handshake_quirks = {.connects_in_command = true, .swaps_established_depths = true};
    }
    if (record.driver == discovery::Driver::other) {
        // No flag tells of these two. Of the adapters' drivers, few can leave `ready_to_send` for `drained`.
        const std::uint32_t id = record.driver_id.value_or(RDMA_DRIVER_UNKNOWN);
        claimed.pause = claimed.pause && (id == RDMA_DRIVER_MLX4 || id == RDMA_DRIVER_MTHCA);
        if (id == RDMA_DRIVER_EFA || id == RDMA_DRIVER_IRDMA || id == RDMA_DRIVER_BNXT_RE)
            claimed.unreliable_connected = false;
    }
    if (record.driver != discovery::Driver::rxe) return;
    claimed.path_migration = false;  // It stores an alternate path, and never uses it.
    claimed.last_receive_event = claimed.last_receive_event && kernel_is_at_least(6, 5);
}

}  // namespace rdmx::provider
