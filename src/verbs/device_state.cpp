#include "verbs/device_state.hpp"

#include <algorithm>
#include <thread>

#include "verbs/driver_quirks.hpp"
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

DeviceState::DeviceState(std::shared_ptr<ContextState> context, ContextState::Record record, provider::Opened opened,
                         GatePage page, Signal gone)
    : context_(std::move(context)),
      record_(std::move(record)),
      page_(std::move(page)),
      gone_(std::move(gone)),
      provider_(opened.provider),
      limits_(opened.device->limits),
      capabilities_(proven_capabilities(*record_, opened.device->capabilities)),
      backing_(std::move(opened.device)) {}

DeviceState::~DeviceState() {
    const NoCancel no_cancel;
    if (backing_) detach_inboxes(false);
    backing_.reset();
}

Result<> DeviceState::check(std::string_view operation) const {
    switch (gate().load()) {
        case Gate::open: return {};
        case Gate::inherited: return inherited_error(operation);
        case Gate::removed: break;
    }
    return Error(
        Errc::device_removed, operation,
        concat("device ", quote(name()), " has been removed; destroy its handles, and open it again when it returns"));
}

Result<> DeviceState::check_port(std::string_view operation, std::uint8_t port) const {
    if (port >= 1 && port <= record_->info.port_count) return {};
    return Error(
        Errc::invalid_argument, operation,
        concat(quote(name()), " has no port ", port, "; its ports are numbered from 1 to ", record_->info.port_count));
}

Result<PortInfo> DeviceState::port(std::uint8_t number) {
    constexpr std::string_view operation = "query a port";
    const Control control(*this);
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_port(operation, number));
    auto info = control->query_port(number);
    if (!info) return during(operation, info.error());
    return info;
}

std::optional<std::uint8_t> DeviceState::active_port() {
    for (unsigned number = 1; number <= record_->info.port_count; ++number) {
        const auto info = port(static_cast<std::uint8_t>(number));
        if (info && info->state == PortState::active) return info->number;
    }
    return std::nullopt;
}

Result<std::vector<GidEntry>> DeviceState::gids(std::uint8_t port) {
    constexpr std::string_view operation = "read the GID table";
    const Control control(*this);
    RDMX_TRY(control.check(operation));
    RDMX_TRY(check_port(operation, port));
    auto entries = control->query_gids(port);
    if (!entries && entries.error().code() == Errc::not_supported) entries = context_->platform().gids(*record_, port);
    if (!entries) return during(operation, entries.error());
    return entries;
}

Result<provider::Device::Native*> DeviceState::expose(const Control& control, std::string_view operation) {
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

Result<provider::Device::Native*> DeviceState::expose_for(const Control& control, const void* object,
                                                          std::string_view operation) {
    if (object == nullptr) return Error(Errc::invalid_argument, operation, "the pointer is null");
    return expose(control, operation);
}

Result<> DeviceState::attach(const std::shared_ptr<Inbox>& inbox) {
    const Control control(*this);
    RDMX_TRY(control.check("watch a device"));
    const std::lock_guard lock(registry_);
    std::erase_if(inboxes_, [](const auto& known) { return known.expired(); });
    if (std::ranges::any_of(inboxes_, [&inbox](const auto& known) { return known.lock() == inbox; })) return {};
    RDMX_TRY(inbox->add_async_source(control->async_fd()));
    inboxes_.push_back(inbox);
    return {};
}

void DeviceState::route_async_events() {
    bool lost = false;
    {
        const Control control(*this);
        if (removed()) return;
        const std::lock_guard lock(registry_);
        for (;;) {
            const auto raw = control->read_async_event();
            // A driver that can disassociate fails every read once its device has gone.
            lost = !raw && raw.error().code() == Errc::device_removed;
            if (!raw || !raw->has_value()) break;
            dispatch(**raw);
        }
    }
    if (lost) revoke();
}

void DeviceState::dispatch(const provider::RawAsyncEvent& raw) {
    AsyncEvent event{.kind = raw.kind};
    std::uint64_t owner = 0;
    if (subject_of(raw.kind) == Subject::port) event.port = static_cast<std::uint8_t>(raw.element);
    if (subject_of(raw.kind) == Subject::queue) {
        const auto found = by_token_.find(raw.element);
        if (found == by_token_.end()) return;
        owner = found->second->deliver(event);
    }
    context_->logger().log(LogLevel::info, name(), ": ", to_string(event.kind));
    for (const auto& known : inboxes_) {
        if (const auto inbox = known.lock()) inbox->post({record_->incarnation, event, owner});
    }
}

Result<std::optional<Notification>> DeviceState::read_notification(provider::CompletionChannel& channel) {
    const std::lock_guard lock(registry_);
    for (;;) {
        RDMX_ASSIGN(const auto token, channel.read());
        if (!token) return std::nullopt;
        if (const auto found = by_token_.find(*token); found != by_token_.end()) {
            return Notification{found->second->user_data.load(std::memory_order_relaxed)};
        }
    }
}

void DeviceState::revoke() {
    const NoCancel no_cancel;
    Gate expected = Gate::open;
    if (!page_.gate().compare_exchange_strong(expected, Gate::removed)) return;
    context_->logger().log(LogLevel::info, name(), ": removed");
    // A thread asleep on one of the device's descriptors keeps that file open, so wake them all.
    gone_.raise();
    process_wide_barrier();

    const std::unique_lock control(control_);
    detach_inboxes(true);
    if (exposed_) return;
    const std::lock_guard lock(registry_);
    for (const Resource* resource : resources_) {
        while (resource->occupied()) std::this_thread::yield();
    }
    std::for_each(resources_.rbegin(), resources_.rend(), [](Resource* resource) { resource->revoke(); });
    by_token_.clear();
    backing_.reset();
}

void DeviceState::detach_inboxes(bool revoked) {
    const std::lock_guard lock(registry_);
    for (const auto& known : std::exchange(inboxes_, {})) {
        const auto inbox = known.lock();
        if (!inbox) continue;
        // Closing the descriptor is not enough to take it out of the set, since a forked child may hold a copy.
        inbox->epoll().remove(backing_->async_fd());
        if (revoked) inbox->post({.incarnation = record_->incarnation});
    }
}

}  // namespace rdmx
