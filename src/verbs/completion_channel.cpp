#include <rdmx/verbs/completion_channel.hpp>

#include "verbs/completion_impls.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {

using detail::Internal;

Result<std::shared_ptr<CompletionChannelImpl>> CompletionChannelImpl::open(DeviceImpl& device,
                                                                           std::shared_ptr<ChannelPoller> poller) {
    constexpr std::string_view operation = "create a completion channel";
    std::shared_ptr<CompletionChannelImpl> state;
    const DeviceImpl::ControlLock control(device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_completion_channel();
    if (!backing) return device_error(operation, device, backing.error());
    state = create<CompletionChannelImpl>(control, device, {}, std::move(*backing), std::move(poller));
    if (state->poller) RDMX_TRY(state->poller->epoll().add(state->fd, notification_bit));
    return state;
}

Result<std::optional<Notification>> CompletionChannelImpl::read() {
    constexpr std::string_view operation = "read a completion channel";
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    if (const auto failure = take_failure()) return failure;
    auto notification = device().read_notification(backing<provider::CompletionChannel>());
    if (!notification) return device_error(operation, device(), notification.error());
    return notification;
}

void CompletionChannelImpl::add_failure(const Resource& queue) {
    if (!poller) return;
    const std::lock_guard lock(failures_mutex_);
    failures_.push_back(&queue);
    poller->set_pending(true);
}

void CompletionChannelImpl::drop_failure(const Resource& queue) noexcept {
    const std::lock_guard lock(failures_mutex_);
    if (std::erase(failures_, &queue) != 0) poller->set_pending(!failures_.empty());
}

std::optional<Notification> CompletionChannelImpl::take_failure() {
    const std::lock_guard lock(failures_mutex_);
    if (failures_.empty()) return std::nullopt;
    const Notification notification{failures_.back()->user_data.load(std::memory_order_relaxed)};
    failures_.pop_back();
    poller->set_pending(!failures_.empty());
    return notification;
}

void CompletionChannelImpl::on_backing_lost() noexcept {
    if (poller) poller->epoll().remove(fd);
}

Result<CompletionChannel> Device::create_completion_channel() const {
    RDMX_ASSIGN(const auto device, Internal::use<DeviceImpl>(*this, "create a completion channel"));
    RDMX_ASSIGN(const auto poller, ChannelPoller::create(device->context(), ChannelPoller::Interest::none));
    RDMX_TRY(device->attach(poller));
    RDMX_ASSIGN(auto state, CompletionChannelImpl::open(*device, poller));
    return Internal::wrap<CompletionChannel>(std::move(state));
}

int CompletionChannel::fd() const noexcept {
    const auto* state = Internal::peek<CompletionChannelImpl>(*this);
    return state != nullptr ? state->poller->epoll().fd() : -1;
}

Result<Notification> CompletionChannel::next(const Wait& wait) {
    return wait_for(fd(), wait, "wait for a completion", [this] { return try_next(); });
}

Result<std::optional<Notification>> CompletionChannel::try_next() {
    RDMX_ASSIGN(const auto state, Internal::use<CompletionChannelImpl>(*this, "read a completion channel"));
    state->poller->service(state->device().context());
    return state->read();
}

}  // namespace rdmx
