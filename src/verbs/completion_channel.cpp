#include <rdmx/verbs/completion_channel.hpp>

#include "verbs/completion_states.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {

using detail::Internal;

Result<std::shared_ptr<CompletionChannelState>> CompletionChannelState::open(DeviceState& device,
                                                                             std::shared_ptr<Inbox> inbox) {
    constexpr std::string_view operation = "create a completion channel";
    std::shared_ptr<CompletionChannelState> state;
    const DeviceState::Control control(device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_completion_channel();
    if (!backing) return during(operation, backing.error());
    state = create<CompletionChannelState>(control, device, {}, std::move(*backing), std::move(inbox));
    if (state->inbox) RDMX_TRY(state->inbox->epoll().add(state->fd, notification_bit));
    return state;
}

Result<std::optional<Notification>> CompletionChannelState::read() {
    constexpr std::string_view operation = "read a completion channel";
    const Use use(*this);
    RDMX_TRY(use.check(operation));
    if (const auto failure = take_failure()) return failure;
    auto notification = device().read_notification(backing<provider::CompletionChannel>());
    if (!notification) return during(operation, notification.error());
    return notification;
}

void CompletionChannelState::add_failure(const Resource& queue) {
    if (!inbox) return;
    const std::lock_guard lock(failures_mutex_);
    failures_.push_back(&queue);
    inbox->set_pending(true);
}

void CompletionChannelState::drop_failure(const Resource& queue) noexcept {
    const std::lock_guard lock(failures_mutex_);
    if (std::erase(failures_, &queue) != 0) inbox->set_pending(!failures_.empty());
}

std::optional<Notification> CompletionChannelState::take_failure() {
    const std::lock_guard lock(failures_mutex_);
    if (failures_.empty()) return std::nullopt;
    const Notification notification{failures_.back()->user_data.load(std::memory_order_relaxed)};
    failures_.pop_back();
    inbox->set_pending(!failures_.empty());
    return notification;
}

void CompletionChannelState::on_backing_lost() noexcept {
    if (inbox) inbox->epoll().remove(fd);
}

Result<CompletionChannel> Device::create_completion_channel() const {
    RDMX_ASSIGN(const auto device, Internal::use<DeviceState>(*this, "create a completion channel"));
    RDMX_ASSIGN(const auto inbox, Inbox::create(device->context(), Inbox::Interest::none));
    RDMX_TRY(device->attach(inbox));
    RDMX_ASSIGN(auto state, CompletionChannelState::open(*device, inbox));
    return Internal::wrap<CompletionChannel>(std::move(state));
}

int CompletionChannel::fd() const noexcept {
    const auto* state = Internal::peek<CompletionChannelState>(*this);
    return state != nullptr ? state->inbox->epoll().fd() : -1;
}

Result<Notification> CompletionChannel::next(const Wait& wait) {
    return wait_for(fd(), wait, "wait for a completion", [this] { return try_next(); });
}

Result<std::optional<Notification>> CompletionChannel::try_next() {
    RDMX_ASSIGN(const auto state, Internal::use<CompletionChannelState>(*this, "read a completion channel"));
    state->inbox->service(state->device().context());
    return state->read();
}

}  // namespace rdmx
