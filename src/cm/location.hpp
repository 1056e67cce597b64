#pragma once

#include <rdmx/cm/id.hpp>

#include "verbs/context_impl.hpp"

namespace rdmx::cm {

/// Where an id is, as the kernel tells.
struct Location {
    Address local{};
    Address peer{};
    ContextImpl::Record device{};  ///< Null if it has none.
    std::uint8_t port = 0;
};

/// All of it with one command, where a manual id's public calls take one each.
Result<Location> location_of(const Id& id);

}  // namespace rdmx::cm
