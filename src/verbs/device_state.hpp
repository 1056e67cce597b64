#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>
#include <vector>

#include "base/no_cancel.hpp"
#include "base/polling.hpp"
#include "verbs/context_state.hpp"
#include "verbs/inbox.hpp"

namespace rdmx {

class Resource;

/// An open device and the register of all that was made on it, which is what lets it be revoked.
///
/// Locks, outermost first: `control_`, a resource's own, `registry_`, an inbox's.
class DeviceState final : public detail::Object, public std::enable_shared_from_this<DeviceState> {
public:
    DeviceState(std::shared_ptr<ContextState> context, ContextState::Record record, provider::Opened opened,
                GatePage page, Signal gone);
    DeviceState(const DeviceState&) = delete;
    DeviceState& operator=(const DeviceState&) = delete;
    ~DeviceState() override;

    /// Holds off revocation and pthread_cancel for one call into the provider. Do not nest them.
    class Control {
    public:
        explicit Control(DeviceState& device) : device_(device), lock_(device.control_) {}
        /// Fails if the device has been revoked; the provider may be used only after it succeeded.
        Result<> check(std::string_view operation) const { return device_.check(operation); }
        provider::Device* operator->() const noexcept { return device_.backing_.get(); }

    private:
        NoCancel no_cancel_;
        DeviceState& device_;
        std::shared_lock<std::shared_mutex> lock_;
    };

    [[nodiscard]] bool inherited() const noexcept override { return page_.inherited(); }
    [[nodiscard]] const std::atomic<Gate>& gate() const noexcept { return page_.gate(); }
    [[nodiscard]] bool removed() const noexcept { return gate().load() == Gate::removed; }
    Result<> check(std::string_view operation) const;
    /// Readable for good once the device has been revoked.
    [[nodiscard]] int gone_fd() const noexcept { return gone_.fd(); }

    [[nodiscard]] ContextState& context() const noexcept { return *context_; }
    [[nodiscard]] const discovery::DeviceRecord& record() const noexcept { return *record_; }
    [[nodiscard]] const std::string& name() const noexcept { return record_->info.name; }
    [[nodiscard]] bool is_iwarp() const noexcept { return record_->info.transport == Transport::iwarp; }
    [[nodiscard]] VerbsProvider provider() const noexcept { return provider_; }
    [[nodiscard]] const DeviceLimits& limits() const noexcept { return limits_; }
    [[nodiscard]] const DeviceCapabilities& capabilities() const noexcept { return capabilities_; }

    Result<> check_port(std::string_view operation, std::uint8_t port) const;
    Result<PortInfo> port(std::uint8_t number);
    /// The lowest.
    std::optional<std::uint8_t> active_port();
    Result<std::vector<GidEntry>> gids(std::uint8_t port);

    /// The provider's libibverbs side, under a Control. From then on a revocation leaves the objects to their handles.
    Result<provider::Device::Native*> expose(const Control& control, std::string_view operation);
    /// The same, to adopt `object`, which must not be null.
    Result<provider::Device::Native*> expose_for(const Control& control, const void* object,
                                                 std::string_view operation);

    /// Tells `inbox` of asynchronous events and of the revocation, and makes it readable for them. May be repeated.
    Result<> attach(const std::shared_ptr<Inbox>& inbox);
    /// Reads the pending asynchronous events and passes each to its owner and to the inboxes.
    void route_async_events();
    /// The user data of the queue with this token, if it still exists. The token is read under the same lock, so that
    /// it cannot have passed to a newer queue.
    Result<std::optional<Notification>> read_notification(provider::CompletionChannel& channel);

    /// Closes the gate, waits for calls in progress, and releases all that the kernel's removal waits for.
    void revoke();

private:
    friend class Resource;

    void dispatch(const provider::RawAsyncEvent& raw);
    void detach_inboxes(bool revoked);

    std::shared_ptr<ContextState> context_;
    ContextState::Record record_;
    GatePage page_;
    Signal gone_;
    VerbsProvider provider_;
    DeviceLimits limits_;
    DeviceCapabilities capabilities_;
    std::atomic<bool> exposed_{false};

    std::shared_mutex control_;
    std::unique_ptr<provider::Device> backing_;

    std::mutex registry_;
    std::list<Resource*> resources_;  // Oldest first, so every parent comes before its children.
    std::unordered_map<std::uint64_t, Resource*> by_token_;
    std::vector<std::weak_ptr<Inbox>> inboxes_;
};

}  // namespace rdmx
