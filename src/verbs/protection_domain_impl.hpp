#pragma once

#include "verbs/resource.hpp"

namespace rdmx {

class ProtectionDomainImpl final : public Resource {
public:
    ProtectionDomainImpl(DeviceImpl& device, provider::ProtectionDomain& /*backing*/) : Resource(device) {}

    [[nodiscard]] provider::ProtectionDomain& domain() const noexcept { return backing<provider::ProtectionDomain>(); }
};

}  // namespace rdmx
