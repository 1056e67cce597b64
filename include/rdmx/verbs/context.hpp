#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/log.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/discovery/device_info.hpp>
#include <rdmx/verbs/device.hpp>

namespace rdmx {

/// The back end that carries out the library's commands: the kernel's RDMA devices, or the embedded device, which rdmx
/// implements in user space. Only rdmx::testing makes a `mock` context.
enum class Backend : std::uint8_t { automatic, kernel, embedded, mock };

/// Options for Context::open(). A field that is set overrides the environment variable named beside it.
struct ContextOptions {
    std::optional<Backend> backend{};      ///< RDMX_BACKEND
    std::optional<VerbsProvider> verbs{};  ///< RDMX_VERBS
    std::optional<LogLevel> log_level{};   ///< RDMX_LOG
    LogSink log_sink{};
    /// Whether calls that cannot be made non-blocking (name look-up; iWARP connect, disconnect and destroy) go to
    /// threads that are started on demand. If not, they block their caller.
    bool worker_threads = true;
    /// RDMX_FABRIC: the name of the embedded device's fabric, "default" if none is given. Contexts can reach each other
    /// only on the same fabric. A name has up to 128 letters, digits and `._-`.
    std::optional<std::string_view> fabric{};
    /// RDMX_TRANSPORT: the transport that the embedded device emulates, RoCE by default. Contexts can reach each other
    /// only if they agree on it.
    std::optional<Transport> transport{};
};

/// The library's root object, which chooses the back end and lists and opens devices. It is not an `ibv_context`;
/// Device corresponds to that. It is thread-safe, and objects made from it stay usable after it is destroyed.
class RDMX_API Context : public Handle {
public:
    Context() noexcept = default;

    /// Opens a context. Fails if a setting is mistyped or the back end has no device.
    static Result<Context> open(const ContextOptions& options = {});

    /// The back end that was chosen.
    [[nodiscard]] Backend backend() const noexcept;

    /// The devices that are present now.
    [[nodiscard]] Result<std::vector<DeviceInfo>> devices() const;

    /// Opens the device of that name, or with no name the first one with an active port. Within a context, all handles
    /// of a device are the same device, so its resources can be mixed freely.
    [[nodiscard]] Result<Device> open_device(std::string_view name = {}) const;

    /// Wraps a libibverbs context that the application opened. From then on, connection manager ids on that device use
    /// it too. It is only borrowed: close it after everything made from it has been destroyed. Fails if this Context
    /// has the device open already.
    [[nodiscard]] Result<Device> adopt(ibv_context* native) const;
};

}  // namespace rdmx
