#include <rdmx/verbs/async_event.hpp>

#include "verbs/device_impl.hpp"

namespace rdmx {
namespace {

struct AsyncEventChannelImpl final : detail::Object {
    [[nodiscard]] bool inherited() const noexcept override { return device->inherited(); }

    std::shared_ptr<DeviceImpl> device;
    std::shared_ptr<ChannelPoller> poller;
};

}  // namespace

using detail::Internal;

Result<AsyncEventChannel> Device::create_async_event_channel() const {
    auto state = std::make_shared<AsyncEventChannelImpl>();
    RDMX_ASSIGN(state->device, Internal::use<DeviceImpl>(*this, "create an asynchronous event channel"));
    RDMX_ASSIGN(state->poller, ChannelPoller::create(state->device->context(), ChannelPoller::Interest::everything));
    RDMX_TRY(state->device->attach(state->poller));
    return Internal::wrap<AsyncEventChannel>(std::move(state));
}

int AsyncEventChannel::fd() const noexcept {
    const auto* state = Internal::peek<AsyncEventChannelImpl>(*this);
    return state != nullptr ? state->poller->epoll().fd() : -1;
}

Result<AsyncEvent> AsyncEventChannel::next(const Wait& wait) {
    return wait_for(fd(), wait, "wait for an asynchronous event", [this] { return try_next(); });
}

Result<std::optional<AsyncEvent>> AsyncEventChannel::try_next() {
    constexpr std::string_view operation = "take an asynchronous event";
    RDMX_ASSIGN(const auto state, Internal::use<AsyncEventChannelImpl>(*this, operation));
    state->poller->service(state->device->context());
    const auto notice = state->poller->take();
    if (notice && notice->event) return notice->event;
    if (notice) state->poller->set_pending(true);
    RDMX_TRY(state->device->check(operation));
    return std::nullopt;
}

}  // namespace rdmx
