#pragma once

#include <span>
#include <vector>

#include <rdmx/discovery/resources.hpp>

namespace rdmx::discovery {

/// The entries of one message of a resource dump. `Resource` is one of the structs of the public header. A process's
/// Owner::process is left as the kernel gives it: the thread that made the resource.
template <class Resource>
Result<std::vector<Resource>> decode_resources(std::span<const std::byte> payload);

/// What the kernel lists for one of its devices.
template <class Resource>
Result<std::vector<Resource>> list_resources(std::string_view device);

}  // namespace rdmx::discovery
