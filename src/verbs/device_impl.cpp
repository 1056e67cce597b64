#include "verbs/device_impl.hpp"

#include <algorithm>
#include <cerrno>
#include <thread>

#include "verbs/refusals.hpp"
#include "verbs/resource.hpp"

namespace rdmx {
namespace {

enum class Subject : std::uint8_t { device, port, queue };

Subject subject_of(AsyncEventKind kind) noexcept {
    using enum AsyncEventKind;
    switch (kind) {
        case port_active:
        case port_error:
        case lid_changed:
        case pkey_changed:
        case subnet_manager_changed:
        case client_reregister:
        case gid_changed: return Subject::port;
        case device_fatal: return Subject::device;
        default: return kind < gid_changed ? Subject::queue : Subject::device;
    }
}

}  // namespace

DeviceImpl::DeviceImpl(std::shared_ptr<ContextImpl> context, ContextImpl::Record record, provider::Opened opened,
                       GatePage page, Signal gone)
    : context_(std::move(context)),
      record_(std::move(record)),
      page_(std::move(page)),
      gone_(std::move(gone)),
      provider_(opened.provider),
      limits_(opened.device->limits),
      capabilities_(opened.device->capabilities),
      handshake_quirks_(opened.device->handshake_quirks),
      backing_(std::move(opened.device)) {}

DeviceImpl::~DeviceImpl() {
    const NoCancel no_cancel;
    if (backing_) detach_pollers(false);
    backing_.reset();
}

Error DeviceImpl::closed_error(std::string_view operation) const {
    if (inherited()) return inherited_error(operation);
    return Error(
        Errc::device_removed, operation,
        concat("device ", quote(name()), " has been removed; destroy its handles, and open it again when it returns"));
}

Result<> DeviceImpl::check_port(std::string_view operation, std::uint8_t port) const {
    if (port >= 1 && port <= record_->info.port_count) return {};
    return Error(
        Errc::invalid_argument, operation,
        concat(quote(name()), " has no port ", port, "; its ports are numbered from 1 to ", record_->info.port_count));
}

Result<PortInfo> DeviceImpl::port(std::uint8_t number) {
    constexpr std::string_view operation = "query a port";
    const ControlLock control(*this);
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_port(operation, number));
    auto info = control->query_port(number);
    if (!info) return device_error(operation, *this, info.error());
    return info;
}

std::optional<std::uint8_t> DeviceImpl::active_port() {
    for (unsigned number = 1; number <= record_->info.port_count; ++number) {
        const auto info = port(static_cast<std::uint8_t>(number));
        if (info && info->state == PortState::active) return info->number;
    }
    return std::nullopt;
}

Result<std::vector<GidEntry>> DeviceImpl::gids(std::uint8_t port) {
    constexpr std::string_view operation = "read the GID table";
    const ControlLock control(*this);
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_port(operation, port));
    auto entries = control->query_gids(port);
    if (!entries && entries.error().code() == Errc::not_supported) entries = context_->platform().gids(*record_, port);
    if (!entries) return device_error(operation, *this, entries.error());
    return entries;
}

Result<provider::Device::Native*> DeviceImpl::expose(const ControlLock& control, std::string_view operation) {
    RDMX_TRY(control.check(operation));
    if (control->native() == nullptr) {
        return Error(Errc::not_supported, operation,
                     concat(quote(name()),
                            " is not driven through libibverbs; for a kernel device, set "
                            "RDMX_VERBS=libibverbs or ContextOptions::verbs"));
    }
    exposed_ = true;
    return control->native();
}

Result<provider::Device::Native*> DeviceImpl::expose_for(const ControlLock& control, const void* object,
                                                         std::string_view operation) {
    if (object == nullptr) return Error(Errc::invalid_argument, operation, "the pointer is null");
    return expose(control, operation);
}

Result<> DeviceImpl::attach(const std::shared_ptr<ChannelPoller>& poller) {
    const ControlLock control(*this);
    RDMX_TRY(control.check("watch a device"));
    const std::lock_guard lock(registry_);
    std::erase_if(pollers_, [](const auto& known) { return known.expired(); });
    if (std::ranges::any_of(pollers_, [&poller](const auto& known) { return known.lock() == poller; })) return {};
    RDMX_TRY(poller->add_async_source(control->async_fd()));
    pollers_.push_back(poller);
    return {};
}

void DeviceImpl::route_async_events() {
    bool lost = false;
    bool fatal = false;
    {
        const ControlLock control(*this);
        if (removed()) return;
        const std::lock_guard lock(registry_);
        for (;;) {
            const auto raw = control->read_async_event();
            // A driver that can disassociate fails every read once its device has gone.
            lost = !raw && raw.error().code() == Errc::device_removed;
            if (!raw || !raw->has_value()) break;
            fatal = fatal || (*raw)->kind == AsyncEventKind::device_fatal;
            dispatch(**raw);
        }
    }
    if (lost) return revoke();
    // A removal begins with the same event.
    if (!fatal || !context_->platform().present(*record_)) return;
    context_->logger().log(LogLevel::warn, name(), ": it has reported a fatal error; see the kernel's log");
    const std::lock_guard lock(registry_);
    for (const auto& known : pollers_) {
        if (const auto poller = known.lock()) poller->post_failure(record_->incarnation);
    }
}

std::optional<AsyncEventKind> DeviceImpl::failure_of(const Resource& queue_pair) {
    const std::lock_guard lock(registry_);
    const auto found = std::ranges::find_if(queue_pair.events_, fails_queue_pair, &AsyncEvent::kind);
    return found != queue_pair.events_.end() ? std::optional(found->kind) : std::nullopt;
}

void DeviceImpl::dispatch(const provider::RawAsyncEvent& raw) {
    AsyncEvent event{.kind = raw.kind};
    std::uint64_t owner = 0;
    if (subject_of(raw.kind) == Subject::port) event.port = static_cast<std::uint8_t>(raw.element);
    if (subject_of(raw.kind) == Subject::queue) {
        Resource* const found = by_token_.get(raw.element);
        if (found == nullptr) return;
        owner = found->deliver(event);
        if (fails_queue_pair(raw.kind)) has_failed_queue_pairs_ = true;
    }
    context_->logger().log(LogLevel::info, name(), ": ", to_string(event.kind));
    for (const auto& known : pollers_) {
        if (const auto poller = known.lock()) poller->post({record_->incarnation, event, owner});
    }
}

Result<std::optional<Notification>> DeviceImpl::read_notification(provider::CompletionChannel& channel) {
    const std::lock_guard lock(registry_);
    for (;;) {
        RDMX_ASSIGN(const auto token, channel.read());
        if (!token) return std::nullopt;
        if (const Resource* const found = by_token_.get(*token)) {
            return Notification{found->user_data.load(std::memory_order_relaxed)};
        }
    }
}

const DeviceImpl::FullQueueErrors& DeviceImpl::full_queue_errors(std::uint32_t send_depth,
                                                                 std::uint32_t receive_depth) {
    const auto full = [](std::uint32_t depth, std::string_view queue, std::string_view advice) {
        return Error(Errc::queue_full, "post to a queue pair",
                     concat("all ", depth, " slots of its ", queue, " queue are taken; poll completions, ", advice),
                     {.system_errno = ENOMEM, .stage = Stage::transfer});
    };
    const std::pair depths(send_depth, receive_depth);
    if (const auto* last = last_full_queue_errors_.load(); last != nullptr && last->depths == depths) return *last;
    const std::lock_guard lock(registry_);
    if (!full_queue_errors_.contains(depths)) {
        full_queue_errors_.emplace(
            depths, FullQueueErrors{depths,
                                    full(send_depth, "send",
                                         "signal at least one request in every queue depth, or raise send_depth"),
                                    full(receive_depth, "receive", "or raise receive_depth")});
    }
    return *(last_full_queue_errors_ = &full_queue_errors_.at(depths));
}

void DeviceImpl::revoke() {
    const NoCancel no_cancel;
    Gate expected = Gate::open;
    if (!page_.gate().compare_exchange_strong(expected, Gate::removed)) return;
    context_->logger().log(LogLevel::info, name(), ": removed");
    // A thread asleep on one of the device's descriptors keeps that file open, so wake them all.
    gone_.raise();
    process_wide_barrier();

    const std::unique_lock control(control_);
    detach_pollers(true);
    if (exposed_) return;
    const std::lock_guard lock(registry_);
    resources_.for_each([](const Resource& resource) {
        while (resource.occupied()) std::this_thread::yield();
    });
    while (!resources_.empty()) {
        Resource& newest = resources_.back();
        newest.unlink();
        newest.revoke();
    }
    by_token_.clear();
    backing_.reset();
}

void DeviceImpl::detach_pollers(bool revoked) {
    const std::lock_guard lock(registry_);
    for (const auto& known : std::exchange(pollers_, {})) {
        const auto poller = known.lock();
        if (!poller) continue;
        // Closing the descriptor is not enough to take it out of the set, since a forked child may hold a copy.
        poller->epoll().remove(backing_->async_fd());
        if (revoked) poller->post({.incarnation = record_->incarnation});
    }
}

}  // namespace rdmx
