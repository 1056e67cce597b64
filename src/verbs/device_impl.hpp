#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "base/index.hpp"
#include "base/list.hpp"
#include "base/no_cancel.hpp"
#include "base/polling.hpp"
#include "verbs/channel_poller.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx {

class Resource;

/// Whether a queue pair is in the error state after this event.
constexpr bool fails_queue_pair(AsyncEventKind kind) noexcept {
    return kind == AsyncEventKind::queue_pair_fatal || kind == AsyncEventKind::queue_pair_request_error ||
           kind == AsyncEventKind::queue_pair_access_error;
}

/// An open device and the register of all that was made on it, which is what lets it be revoked.
///
/// Locks, outermost first: `control_`, a resource's own, `registry_`, a poller's.
class DeviceImpl final : public detail::Object, public std::enable_shared_from_this<DeviceImpl> {
public:
    DeviceImpl(std::shared_ptr<ContextImpl> context, ContextImpl::Record record, provider::Opened opened, GatePage page,
               Signal gone);
    DeviceImpl(const DeviceImpl&) = delete;
    DeviceImpl& operator=(const DeviceImpl&) = delete;
    ~DeviceImpl() override;

    /// Holds off revocation and pthread_cancel for one call into the provider. Do not nest them.
    class ControlLock {
    public:
        explicit ControlLock(DeviceImpl& device) : device_(device), lock_(device.control_) {}
        /// Fails if the device has been revoked; the provider may be used only after it succeeded.
        Result<> check(std::string_view operation) const { return device_.check(operation); }
        provider::Device* operator->() const noexcept { return device_.backing_.get(); }

    private:
        NoCancel no_cancel_;
        DeviceImpl& device_;
        std::shared_lock<std::shared_mutex> lock_;
    };

    [[nodiscard]] bool inherited() const noexcept override { return page_.inherited(); }
    [[nodiscard]] const std::atomic<Gate>& gate() const noexcept { return page_.gate(); }
    [[nodiscard]] bool removed() const noexcept { return gate().load() == Gate::removed; }
    Result<> check(std::string_view operation) const {
        if (gate().load() != Gate::open) return closed_error(operation);
        return {};
    }
    /// Readable for good once the device has been revoked.
    [[nodiscard]] int gone_fd() const noexcept { return gone_.fd(); }

    [[nodiscard]] ContextImpl& context() const noexcept { return *context_; }
    [[nodiscard]] const discovery::DeviceRecord& record() const noexcept { return *record_; }
    [[nodiscard]] const std::string& name() const noexcept { return record_->info.name; }
    [[nodiscard]] bool is_iwarp() const noexcept { return record_->info.transport == Transport::iwarp; }
    [[nodiscard]] VerbsProvider provider() const noexcept { return provider_; }
    [[nodiscard]] const DeviceLimits& limits() const noexcept { return limits_; }
    [[nodiscard]] const DeviceCapabilities& capabilities() const noexcept { return capabilities_; }
    [[nodiscard]] const provider::HandshakeQuirks& handshake_quirks() const noexcept { return handshake_quirks_; }

    Result<> check_port(std::string_view operation, std::uint8_t port) const;
    Result<PortInfo> port(std::uint8_t number);
    /// The lowest.
    std::optional<std::uint8_t> active_port();
    Result<std::vector<GidEntry>> gids(std::uint8_t port);

    /// The provider's libibverbs side, under a ControlLock. From then on a revocation leaves the objects to their
    /// handles.
    Result<provider::Device::Native*> expose(const ControlLock& control, std::string_view operation);
    /// The same, to adopt `object`, which must not be null.
    Result<provider::Device::Native*> expose_for(const ControlLock& control, const void* object,
                                                 std::string_view operation);

    /// Tells `poller` of asynchronous events and of the revocation, and makes it readable for them. May be repeated.
    Result<> attach(const std::shared_ptr<ChannelPoller>& poller);
    /// Reads the pending asynchronous events and passes each to its owner and to the pollers. After a fatal one of the
    /// device's own, work may never complete, so its connections are ended.
    void route_async_events();
    /// The event that failed this queue pair, among those that were routed to it and are still untaken.
    std::optional<AsyncEventKind> failure_of(const Resource& queue_pair);
    /// False while failure_of() has never had anything to tell.
    [[nodiscard]] bool has_failed_queue_pairs() const noexcept { return has_failed_queue_pairs_; }
    /// The user data of the queue with this token, if it still exists. The token is read under the same lock, so that
    /// it cannot have passed to a newer queue.
    Result<std::optional<Notification>> read_notification(provider::CompletionChannel& channel);

    /// What a post to a full queue of that depth fails with. A full queue is routine, and posting must not allocate, so
    /// these are made in advance. They last as long as the device.
    struct FullQueueErrors {
        std::pair<std::uint32_t, std::uint32_t> depths;
        Error send;
        Error receive;
    };
    const FullQueueErrors& full_queue_errors(std::uint32_t send_depth, std::uint32_t receive_depth);

    /// Closes the gate, waits for calls in progress, and releases all that the kernel's removal waits for.
    void revoke();

private:
    friend class Resource;

    [[nodiscard, gnu::cold]] Error closed_error(std::string_view operation) const;
    void dispatch(const provider::RawAsyncEvent& raw);
    void detach_pollers(bool revoked);

    std::shared_ptr<ContextImpl> context_;
    ContextImpl::Record record_;
    GatePage page_;
    Signal gone_;
    VerbsProvider provider_;
    DeviceLimits limits_;
    DeviceCapabilities capabilities_;
    provider::HandshakeQuirks handshake_quirks_;
    std::atomic<bool> exposed_{false};
    std::atomic<bool> has_failed_queue_pairs_{false};

    std::shared_mutex control_;
    std::unique_ptr<provider::Device> backing_;

    std::mutex registry_;
    List<Resource> resources_;  // Oldest first, so every parent comes before its children.
    Index<Resource> by_token_;
    std::vector<std::weak_ptr<ChannelPoller>> pollers_;
    std::map<std::pair<std::uint32_t, std::uint32_t>, FullQueueErrors> full_queue_errors_;
    std::atomic<const FullQueueErrors*> last_full_queue_errors_{nullptr};  // Read without the lock.
};

}  // namespace rdmx
