#pragma once

#include "verbs/resource.hpp"

namespace rdmx {

class XrcDomainState final : public Resource {
public:
    XrcDomainState(DeviceState& device, provider::XrcDomain& /*backing*/) : Resource(device) {}

    [[nodiscard]] provider::XrcDomain& domain() const noexcept { return backing<provider::XrcDomain>(); }
};

}  // namespace rdmx
