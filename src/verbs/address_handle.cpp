#include <rdmx/verbs/address_handle.hpp>

#include "verbs/protection_domain_impl.hpp"
#include "verbs/refusals.hpp"
#include "verbs/routing.hpp"

namespace rdmx {
namespace {

class AddressHandleImpl final : public Resource {
public:
    AddressHandleImpl(DeviceImpl& device, provider::AddressHandle& /*backing*/, const Destination& own)
        : Resource(device), destination(own) {}

    const Destination destination;
};

}  // namespace

using detail::Internal;

Result<AddressHandle> ProtectionDomain::create_address_handle(const Destination& destination) const {
    constexpr std::string_view operation = "create an address handle";
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainImpl>(*this, operation));
    DeviceImpl& device = domain->device();
    if (!device.capabilities().datagrams) return lacks(operation, device, "datagrams");
    RDMX_TRY(device.check_port(operation, destination.route.port));
    RDMX_ASSIGN(const PortInfo port, device.port(destination.route.port));
    if (port.global_route_required && !destination.route.global) {
        return Error(Errc::invalid_argument, operation, "this port needs Route::global, with the destination's GID");
    }

    const DeviceImpl::ControlLock control(device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_address_handle(domain->domain(), destination.route);
    if (!backing) return route_error(operation, destination.route, attributed(device, backing.error()));
    const detail::RawSend::Datagram datagram{(*backing)->address, destination.queue_pair, destination.qkey};
    return Internal::wrap<AddressHandle>(
        Resource::create<AddressHandleImpl>(control, device, {domain}, std::move(*backing), destination), datagram,
        static_cast<std::uint32_t>(port.active_mtu), &device.gate());
}

Destination AddressHandle::destination() const noexcept {
    const auto* state = Internal::peek<AddressHandleImpl>(*this);
    return state != nullptr ? state->destination : Destination{};
}

Result<> AddressHandle::destroy() { return destroy_handle(*this, "destroy an address handle"); }

Result<ibv_ah*> AddressHandle::native() const { return native_of<ibv_ah>(*this); }

}  // namespace rdmx
