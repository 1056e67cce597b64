#pragma once

#include "verbs/resource.hpp"

namespace rdmx {

class ProtectionDomainState final : public Resource {
public:
    ProtectionDomainState(DeviceState& device, provider::ProtectionDomain& /*backing*/) : Resource(device) {}

    [[nodiscard]] provider::ProtectionDomain& domain() const noexcept { return backing<provider::ProtectionDomain>(); }
};

}  // namespace rdmx
