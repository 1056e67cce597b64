#pragma once

#include <cstdint>
#include <vector>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/completion_channel.hpp>
#include <rdmx/verbs/completion_queue.hpp>
#include <rdmx/verbs/device_attributes.hpp>
#include <rdmx/verbs/protection_domain.hpp>
#include <rdmx/verbs/xrc_domain.hpp>

struct ibv_context;

namespace rdmx {

class Context;

/// Who drives a device's queues: rdmx itself, or libibverbs, which is loaded only when needed. `automatic` is native
/// where rdmx has a provider for the driver.
enum class VerbsProvider : std::uint8_t { automatic, native, libibverbs };

/// An open RDMA adapter. Thread-safe, and kept alive by what is made from it.
///
/// Every channel and every wait watches for the device's removal. Whichever sees it releases all that the kernel waits
/// for, and from then on the surviving handles fail with Errc::device_removed.
class RDMX_API Device : public Handle {
public:
    Device() noexcept = default;

    [[nodiscard]] const DeviceInfo& info() const noexcept;
    [[nodiscard]] const DeviceLimits& limits() const noexcept;
    [[nodiscard]] const DeviceCapabilities& capabilities() const noexcept;
    /// The provider that was chosen.
    [[nodiscard]] VerbsProvider provider() const noexcept;
    /// Another handle of the context that opened it.
    [[nodiscard]] Context context() const;
    /// Whether the device has been found to be gone.
    [[nodiscard]] bool removed() const noexcept;

    [[nodiscard]] Result<PortInfo> port(std::uint8_t number = 1) const;
    /// The used slots of a port's GID table.
    [[nodiscard]] Result<std::vector<GidEntry>> gids(std::uint8_t port = 1) const;
    /// A port's partition keys, by index.
    [[nodiscard]] Result<std::vector<std::uint16_t>> pkeys(std::uint8_t port = 1) const;

    [[nodiscard]] Result<ProtectionDomain> create_protection_domain() const;
    [[nodiscard]] Result<CompletionChannel> create_completion_channel() const;
    [[nodiscard]] Result<CompletionQueue> create_completion_queue(const CompletionQueueOptions& options = {}) const;
    [[nodiscard]] Result<AsyncEventChannel> create_async_event_channel() const;
    /// A domain for this process alone.
    [[nodiscard]] Result<XrcDomain> create_xrc_domain() const;
    /// The domain of everybody who opens the same file on this device; `fd` may be closed afterwards.
    [[nodiscard]] Result<XrcDomain> open_xrc_domain(int fd, XrcOpen how = XrcOpen::create_or_join) const;

    /// The libibverbs context; Errc::not_supported with another provider. Once any native() of a device has been
    /// called, its removal no longer frees the libibverbs objects, which the application may be using: destroy the
    /// handles then.
    [[nodiscard]] Result<ibv_context*> native() const;
    /// Takes over an object made on native(). After a failure it is still the caller's.
    [[nodiscard]] Result<ProtectionDomain> adopt(ibv_pd* native) const;
    /// An adopted queue is polled only: its completion channel, if it has one, stays with the application.
    [[nodiscard]] Result<CompletionQueue> adopt(ibv_cq* native) const;

    /// Whether both are handles of one opened device.
    friend RDMX_API bool operator==(const Device& left, const Device& right) noexcept;
};

}  // namespace rdmx
