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

/// Which user-space provider drives a device's queues: rdmx's own (`native`), or libibverbs, which is loaded only when
/// needed. `automatic` chooses `native` where rdmx has a provider for the kernel driver.
enum class VerbsProvider : std::uint8_t { automatic, native, libibverbs };

/// An open RDMA adapter (`ibv_context`). It is thread-safe, and the objects made from it keep it alive.
///
/// Every channel and every blocking call watches for the device's removal. The first to see it releases all the
/// resources that the kernel is waiting for, and from then on the surviving handles fail with Errc::device_removed.
class RDMX_API Device : public Handle {
public:
    Device() noexcept = default;

    [[nodiscard]] const DeviceInfo& info() const noexcept;
    [[nodiscard]] const DeviceLimits& limits() const noexcept;
    [[nodiscard]] const DeviceCapabilities& capabilities() const noexcept;
    /// The provider that was chosen.
    [[nodiscard]] VerbsProvider provider() const noexcept;
    /// Returns a new handle of the Context that opened the device.
    [[nodiscard]] Context context() const;
    /// Whether the device has been found to be gone.
    [[nodiscard]] bool removed() const noexcept;

    /// Queries a port (`ibv_query_port`). Ports are numbered from 1.
    [[nodiscard]] Result<PortInfo> port(std::uint8_t number = 1) const;
    /// The used slots of a port's GID table.
    [[nodiscard]] Result<std::vector<GidEntry>> gids(std::uint8_t port = 1) const;
    /// A port's partition keys (P_Keys), by index.
    [[nodiscard]] Result<std::vector<std::uint16_t>> pkeys(std::uint8_t port = 1) const;

    [[nodiscard]] Result<ProtectionDomain> create_protection_domain() const;
    [[nodiscard]] Result<CompletionChannel> create_completion_channel() const;
    [[nodiscard]] Result<CompletionQueue> create_completion_queue(const CompletionQueueOptions& options = {}) const;
    [[nodiscard]] Result<AsyncEventChannel> create_async_event_channel() const;
    /// Creates an XRC domain that is private to this process.
    [[nodiscard]] Result<XrcDomain> create_xrc_domain() const;
    /// Opens the XRC domain that is shared by all processes that open the same file on this device (`ibv_open_xrcd`).
    /// `fd` may be closed afterwards.
    [[nodiscard]] Result<XrcDomain> open_xrc_domain(int fd, XrcOpen how = XrcOpen::create_or_join) const;

    /// Returns the libibverbs context, or Errc::not_supported with another provider. Once native() has been called on a
    /// device or any of its objects, the device's removal no longer frees the libibverbs objects, because the
    /// application may be using them. The application must then destroy the handles itself.
    [[nodiscard]] Result<ibv_context*> native() const;
    /// Takes ownership of a PD that was created on native(). If the call fails, the caller still owns it.
    [[nodiscard]] Result<ProtectionDomain> adopt(ibv_pd* native) const;
    /// The same for a CQ. An adopted queue can only be polled: its completion channel, if it has one, stays with the
    /// application.
    [[nodiscard]] Result<CompletionQueue> adopt(ibv_cq* native) const;

    /// Whether both are handles of one opened device.
    friend RDMX_API bool operator==(const Device& left, const Device& right) noexcept;
};

}  // namespace rdmx
