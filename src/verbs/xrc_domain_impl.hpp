#pragma once

#include "verbs/resource.hpp"

namespace rdmx {

class XrcDomainImpl final : public Resource {
public:
    XrcDomainImpl(DeviceImpl& device, provider::XrcDomain& /*backing*/) : Resource(device) {}

    [[nodiscard]] provider::XrcDomain& domain() const noexcept { return backing<provider::XrcDomain>(); }
};

}  // namespace rdmx
