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

/// What answers the library's commands. Only rdmx::testing makes a `mock` context.
enum class Backend : std::uint8_t { automatic, kernel, embedded, mock };

/// A field that is set wins over its environment variable.
struct ContextOptions {
    std::optional<Backend> backend{};      ///< RDMX_BACKEND
    std::optional<VerbsProvider> verbs{};  ///< RDMX_VERBS
    std::optional<LogLevel> log_level{};   ///< RDMX_LOG
    LogSink log_sink{};
    /// Whether calls that cannot be made non-blocking (name look-up; iWARP connect, disconnect and destroy) go to
    /// threads that are started on demand. If not, they block their caller.
    bool worker_threads = true;
    /// RDMX_FABRIC: contexts on the embedded device meet only under the same name, which is "default" if none is given.
    /// Up to 128 letters, digits and `._-`.
    std::optional<std::string_view> fabric{};
    /// RDMX_TRANSPORT: what the embedded device speaks, which is RoCE by default. Only contexts that agree on it meet.
    std::optional<Transport> transport{};
};

/// The root of everything else: chooses the back end, and lists and opens devices. Thread-safe. What was made from it
/// stays usable after it is destroyed.
class RDMX_API Context : public Handle {
public:
    Context() noexcept = default;

    /// Fails if a setting is mistyped or the back end has no device.
    static Result<Context> open(const ContextOptions& options = {});

    /// The back end that was chosen.
    [[nodiscard]] Backend backend() const noexcept;

    /// The devices that are present now.
    [[nodiscard]] Result<std::vector<DeviceInfo>> devices() const;

    /// Opens the device of that name, or with no name the first one with an active port. Within a context, all handles
    /// of a device are the same device, so its resources can be mixed freely.
    [[nodiscard]] Result<Device> open_device(std::string_view name = {}) const;

    /// Uses a libibverbs context that the application opened, from now on also for ids on that device. It is borrowed:
    /// close it after everything made from it has been destroyed. Fails if this context has the device open already.
    [[nodiscard]] Result<Device> adopt(ibv_context* native) const;
};

}  // namespace rdmx
