#include <rdmx/verbs/device.hpp>

#include "verbs/device_impl.hpp"

namespace rdmx {

using detail::Internal;

const DeviceInfo& Device::info() const noexcept {
    static const DeviceInfo none;
    const auto* state = Internal::peek<DeviceImpl>(*this);
    return state != nullptr ? state->record().info : none;
}

const DeviceLimits& Device::limits() const noexcept {
    static constexpr DeviceLimits none;
    const auto* state = Internal::peek<DeviceImpl>(*this);
    return state != nullptr ? state->limits() : none;
}

const DeviceCapabilities& Device::capabilities() const noexcept {
    static constexpr DeviceCapabilities none;
    const auto* state = Internal::peek<DeviceImpl>(*this);
    return state != nullptr ? state->capabilities() : none;
}

VerbsProvider Device::provider() const noexcept {
    const auto* state = Internal::peek<DeviceImpl>(*this);
    return state != nullptr ? state->provider() : VerbsProvider::automatic;
}

bool Device::removed() const noexcept {
    const auto* state = Internal::peek<DeviceImpl>(*this);
    return state != nullptr && state->removed();
}

Result<PortInfo> Device::port(std::uint8_t number) const {
    RDMX_ASSIGN(const auto state, Internal::use<DeviceImpl>(*this, "query a port"));
    return state->port(number);
}

Result<std::vector<GidEntry>> Device::gids(std::uint8_t port) const {
    RDMX_ASSIGN(const auto state, Internal::use<DeviceImpl>(*this, "read the GID table"));
    return state->gids(port);
}

Result<std::vector<std::uint16_t>> Device::pkeys(std::uint8_t port) const {
    constexpr std::string_view operation = "read the P_Key table";
    RDMX_ASSIGN(const auto state, Internal::use<DeviceImpl>(*this, operation));
    RDMX_TRY(state->check(operation));
    RDMX_TRY(state->check_port(operation, port));
    const NoCancel no_cancel;
    return state->context().platform().pkeys(state->record(), port);
}

Result<ibv_context*> Device::native() const {
    constexpr std::string_view operation = "reach the libibverbs context";
    RDMX_ASSIGN(const auto state, Internal::use<DeviceImpl>(*this, operation));
    const DeviceImpl::ControlLock control(*state);
    RDMX_ASSIGN(const auto* library, state->expose(control, operation));
    return static_cast<ibv_context*>(library->context());
}

bool operator==(const Device& left, const Device& right) noexcept {
    return Internal::peek<DeviceImpl>(left) == Internal::peek<DeviceImpl>(right);
}

}  // namespace rdmx
