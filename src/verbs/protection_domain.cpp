#include <rdmx/verbs/protection_domain.hpp>

#include "verbs/protection_domain_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {

using detail::Internal;

Result<ProtectionDomain> Device::create_protection_domain() const {
    constexpr std::string_view operation = "create a protection domain";
    RDMX_ASSIGN(const auto device, Internal::use<DeviceImpl>(*this, operation));
    const DeviceImpl::ControlLock control(*device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_protection_domain();
    if (!backing) return device_error(operation, *device, backing.error());
    return Internal::wrap<ProtectionDomain>(
        Resource::create<ProtectionDomainImpl>(control, *device, {}, std::move(*backing)));
}

Result<ProtectionDomain> Device::adopt(ibv_pd* native) const {
    constexpr std::string_view operation = "adopt a protection domain";
    RDMX_ASSIGN(const auto device, Internal::use<DeviceImpl>(*this, operation));
    const DeviceImpl::ControlLock control(*device);
    RDMX_ASSIGN(auto* const library, device->expose_for(control, native, operation));
    RDMX_ASSIGN(auto backing, library->adopt_protection_domain(native));
    return Internal::wrap<ProtectionDomain>(
        Resource::create<ProtectionDomainImpl>(control, *device, {}, std::move(backing)));
}

Result<> ProtectionDomain::destroy() { return destroy_handle(*this, "destroy a protection domain"); }

Result<ibv_pd*> ProtectionDomain::native() const { return native_of<ibv_pd>(*this); }

}  // namespace rdmx
