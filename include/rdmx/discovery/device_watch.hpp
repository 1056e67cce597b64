#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/discovery/device_info.hpp>

namespace rdmx::discovery {

/// Whether a device came or went.
enum class ChangeKind : std::uint8_t { added, removed };

/// What a DeviceWatch reports.
struct DeviceChange {
    ChangeKind kind = ChangeKind::added;
    DeviceInfo device{};
};

/// Reports the kernel's RDMA devices as they are added and removed. Only one thread at a time may use it. Call next()
/// in a loop, or poll fd() and call try_next().
///
/// The devices present at the start are reported as added. A device counts as added once it has a verbs node. A removal
/// is reported while the kernel is still waiting for the device to be closed, which is earlier than netlink's own
/// notice, and works on kernels that have no such notice. A device that comes and goes between two calls is not
/// reported; one that goes and returns is reported twice.
///
/// Changes are seen through the host's `/dev` and through the kernel's uevents, and either is enough. In a container
/// with neither, a removal can go unnoticed, and the kernel then waits for the process.
class RDMX_API DeviceWatch : public Handle {
public:
    DeviceWatch() noexcept = default;

    static Result<DeviceWatch> create();

    /// An epoll descriptor that is readable while try_next() has something to do.
    [[nodiscard]] int fd() const noexcept;

    Result<DeviceChange> next(const Wait& wait = {});
    Result<std::optional<DeviceChange>> try_next();
};

}  // namespace rdmx::discovery
