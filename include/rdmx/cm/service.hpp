#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/verbs/context.hpp>
#include <rdmx/verbs/route.hpp>

namespace rdmx::cm {

/// For find_service().
struct ServiceOptions {
    std::span<const std::byte> private_data{};
    Address source{};  ///< See ResolveOptions.
};

/// A datagram service that answered.
struct Service {
    Device device{};  ///< The local device on which `destination` is valid.
    Destination destination{};
    std::vector<std::byte> private_data{};
};

/// Looks up a datagram service by service ID resolution (SIDR), and waits for the answer. It uses PortSpace::udp, or
/// PortSpace::ib for an InfiniBand address. The non-blocking form is Id::connect(), which gives ServiceResolved.
RDMX_API Result<Service> find_service(const Context& context, const Address& address,
                                      const ServiceOptions& options = {}, const Wait& wait = {});

}  // namespace rdmx::cm
