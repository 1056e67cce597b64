#include "providers/driver_quirks.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace rdmx::provider {
namespace {

using Linux = std::pair<unsigned, unsigned>;
constexpr Linux always{0, 0};
constexpr Linux never{UINT32_MAX, 0};

enum Trait : std::uint8_t {
    pauses = 1U << 0U,  ///< It can leave `ready_to_send` for `drained`, and come back.
    no_unreliable = 1U << 1U,
    no_last_receive_event = 1U << 2U,
    iwarp_immediates = 1U << 3U,
    swapped_depths = 1U << 4U,
    reported_depths = 1U << 5U,
};

/// What no flag of a device tells. A driver that is not listed is taken at its word, and a call that it lacks fails.
struct KnownDriver {
    std::uint32_t id;  ///< RDMA_DRIVER_*, of which older headers lack the later ones.
    unsigned traits;
    Linux resizes_since;
    Linux dma_buffers_since;
};

// clang-format off
constexpr auto known_drivers = std::to_array<KnownDriver>({
    {1,  0,                                     always, {5, 12}},  // mlx5
    {2,  pauses,                                always, never},    // mlx4
    {4,  reported_depths,                       never,  never},    // cxgb4
    {5,  pauses,                                always, never},    // mthca
    // Before the kernel could resize, a refusal made the provider free the live queue.
    {6,  no_unreliable,                         {6, 4}, {6, 8}},   // bnxt_re
    {9,  no_unreliable | swapped_depths,        always, {6, 3}},   // irdma
    {11, no_unreliable | no_last_receive_event | swapped_depths, never, never},  // qedr
    {12, no_unreliable,                         never,  never},    // hns
    {14, pauses,                                always, never},    // rxe
    {15, 0,                                     always, never},    // hfi1
    {17, no_unreliable,                         never,  {5, 16}},  // efa
    {18, swapped_depths,                        never,  never},    // siw
    {19, no_unreliable | iwarp_immediates,      never,  never},    // erdma
});
// clang-format on

Linux running_linux() {
    utsname system{};
    if (uname(&system) != 0) return always;
    const std::string_view release = system.release;
    const char* const end = release.data() + release.size();
    Linux version;
    const char* const dot = std::from_chars(release.data(), release.data() + release.size(), version.first).ptr;
    if (dot != end) std::from_chars(dot + 1, end, version.second);
    return version;
}

}  // namespace

void apply_driver_quirks(const discovery::DeviceRecord& record, Device& device) {
    using discovery::Driver;
    DeviceCapabilities& claimed = device.capabilities;
    if (record.driver == Driver::embedded) {
        device.handshake_quirks.swaps_established_depths = true;
        return;
    }
    const std::uint32_t id = record.driver == Driver::rxe   ? 14
                             : record.driver == Driver::siw ? 18
                                                            : record.driver_id.value_or(0);
    const auto* const found = std::ranges::find(known_drivers, id, &KnownDriver::id);
    const KnownDriver driver = found != known_drivers.end() ? *found : KnownDriver{id, 0, always, always};
    const auto has = [&driver](Trait trait) { return (driver.traits & trait) != 0; };
    const Linux kernel = running_linux();
    claimed.pause = claimed.pause && has(pauses);
    claimed.immediates = claimed.immediates || has(iwarp_immediates);
    if (has(no_unreliable)) claimed.unreliable_connected = false;
    if (has(no_last_receive_event)) claimed.last_receive_event = false;
    if (kernel < driver.resizes_since) claimed.resize_completion_queue = false;
    if (kernel < driver.dma_buffers_since) claimed.dma_buffers = false;
    device.handshake_quirks.connects_in_command = record.driver == Driver::siw;
    device.handshake_quirks.fragile_first_message = record.driver == Driver::siw;
    device.handshake_quirks.swaps_established_depths = has(swapped_depths);
    device.handshake_quirks.reports_established_depths = has(reported_depths);
    if (record.driver != Driver::rxe) return;
    claimed.path_migration = false;  // It stores an alternate path, and never uses it.
    if (kernel < Linux{6, 5}) claimed.last_receive_event = false;
}

}  // namespace rdmx::provider
