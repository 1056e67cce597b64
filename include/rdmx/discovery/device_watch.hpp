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

/// Tells of the kernel's devices as they come and go, for one thread at a time. Those present at first are reported as
/// added. A device is added once it has a verbs node, and removed while the kernel still waits for its users. One that
/// comes and goes between two calls is not reported; one that goes and returns is reported twice.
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
