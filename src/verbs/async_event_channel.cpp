#include <rdmx/verbs/async_event.hpp>

#include "verbs/device_state.hpp"

namespace rdmx {
namespace {

struct AsyncEventChannelState final : detail::Object {
    [[nodiscard]] bool inherited() const noexcept override { return device->inherited(); }

    std::shared_ptr<DeviceState> device;
    std::shared_ptr<Inbox> inbox;
};

}  // namespace

using detail::Internal;

Result<AsyncEventChannel> Device::create_async_event_channel() const {
    auto state = std::make_shared<AsyncEventChannelState>();
    RDMX_ASSIGN(state->device, Internal::use<DeviceState>(*this, "create an asynchronous event channel"));
    RDMX_ASSIGN(state->inbox, Inbox::create(state->device->context(), Inbox::Interest::everything));
    RDMX_TRY(state->device->attach(state->inbox));
    return Internal::wrap<AsyncEventChannel>(std::move(state));
}

int AsyncEventChannel::fd() const noexcept {
    const auto* state = Internal::peek<AsyncEventChannelState>(*this);
    return state != nullptr ? state->inbox->epoll().fd() : -1;
}

Result<AsyncEvent> AsyncEventChannel::next(const Wait& wait) {
    return wait_for(fd(), wait, "wait for an asynchronous event", [this] { return try_next(); });
}

Result<std::optional<AsyncEvent>> AsyncEventChannel::try_next() {
    constexpr std::string_view operation = "take an asynchronous event";
    RDMX_ASSIGN(const auto state, Internal::use<AsyncEventChannelState>(*this, operation));
    state->inbox->service(state->device->context());
    const auto notice = state->inbox->take();
    if (notice && notice->event) return notice->event;
    if (notice) state->inbox->set_pending(true);
    RDMX_TRY(state->device->check(operation));
    return std::nullopt;
}

}  // namespace rdmx
