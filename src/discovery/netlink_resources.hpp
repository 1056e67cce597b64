#pragma once

#include <span>
#include <vector>

#include <rdmx/discovery/resources.hpp>

namespace rdmx::discovery {

/// The entries of one message of a resource dump. `Resource` is one of the structs of the public header. A process's
/// Owner::process is left as the kernel gives it: the thread that made the resource.
template <class Resource>
Result<std::vector<Resource>> decode_resources(std::span<const std::byte> payload);

}  // namespace rdmx::discovery
