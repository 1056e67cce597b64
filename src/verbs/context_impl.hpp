#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <rdmx/verbs/context.hpp>

#include "base/gate_page.hpp"
#include "base/logger.hpp"
#include "base/object.hpp"
#include "base/polling.hpp"
#include "base/workers.hpp"
#include "discovery/platform.hpp"
#include "verbs/provider_chooser.hpp"

namespace rdmx {

class DeviceImpl;

/// ContextOptions and the environment, resolved.
struct ContextSettings {
    Backend backend = Backend::automatic;
    VerbsProvider verbs = VerbsProvider::automatic;
    Logger logger{};
    bool worker_threads = true;
    Transport transport = Transport::roce;  ///< The embedded device's.
};

/// What a Context and everything made from it share: the platform, the known devices and the open ones.
class ContextImpl final : public detail::Object, public std::enable_shared_from_this<ContextImpl> {
public:
    using Record = std::shared_ptr<const discovery::DeviceRecord>;

    /// `settings.backend` names what `platform` is.
    static Result<Context> create(std::shared_ptr<discovery::Platform> platform, const provider::Chooser& chooser,
                                  const ContextSettings& settings);
    ContextImpl(GatePage page, Signal always_ready, std::shared_ptr<discovery::Platform> platform,
                const provider::Chooser& chooser, const ContextSettings& settings);

    [[nodiscard]] bool inherited() const noexcept override { return page_.inherited(); }
    [[nodiscard]] discovery::Platform& platform() const noexcept { return *platform_; }
    [[nodiscard]] Backend backend() const noexcept { return settings_.backend; }
    [[nodiscard]] const Logger& logger() const noexcept { return settings_.logger; }
    [[nodiscard]] const Workers& workers() const noexcept { return workers_; }
    /// A descriptor that is always readable.
    [[nodiscard]] const std::shared_ptr<const Signal>& always_ready() const noexcept { return always_ready_; }
    /// How many channels of any kind watch the context's descriptors.
    [[nodiscard]] long channel_count() const noexcept { return always_ready_.use_count() - 1; }
    /// Never 0, and never the same twice.
    std::uint64_t next_serial() noexcept { return ++serial_; }

    /// Asks the platform afresh.
    Result<std::vector<Record>> list_devices();
    /// The device that the connection manager means. It asks the platform only if the device is new.
    Result<Record> find_device(std::optional<std::uint32_t> index, std::uint64_t guid, const Gid& local);

    /// The one open instance of a device.
    Result<std::shared_ptr<DeviceImpl>> open_device(const Record& record);
    Result<std::shared_ptr<DeviceImpl>> borrow_device(ibv_context* native);

    /// Call when a watch descriptor is readable: revokes the open devices that are going.
    void check_devices();
    /// Call when an open device's event descriptor is readable.
    void route_async_events();
    /// Revokes a device that the kernel has said is going.
    void revoke_device(const discovery::DeviceRecord& record);

private:
    Record match_device(std::optional<std::uint32_t> index, std::uint64_t guid, const Gid& local);
    std::vector<std::shared_ptr<DeviceImpl>> open_devices();
    std::shared_ptr<DeviceImpl> find_open(const discovery::DeviceRecord& record);
    Result<std::shared_ptr<DeviceImpl>> add_open(const Record& record, provider::Opened opened);

    GatePage page_;
    std::shared_ptr<const Signal> always_ready_;
    std::shared_ptr<discovery::Platform> platform_;
    provider::Chooser chooser_;
    ContextSettings settings_;
    Workers workers_;
    std::atomic<std::uint64_t> serial_{0};

    std::mutex opening_;  // Held while a device is opened, so that it is opened once and no removal slips by.
    std::mutex mutex_;    // Guards what follows; no other lock is taken under it.
    std::vector<Record> known_;
    std::vector<std::weak_ptr<DeviceImpl>> open_;
};

}  // namespace rdmx
