#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>

#include "base/workers.hpp"

namespace rdmx {

/// The address that `text` spells out, or nothing if it holds a host name; it fails if it is neither.
Result<std::optional<Address>> numeric_address(std::string_view text);

using LookupDone = std::function<void(const Result<std::vector<Address>>&)>;

/// Looks up `host:port` on a worker, and calls `done` there with at least one address or an error.
void look_up(const Workers& workers, std::string name, LookupDone done);

}  // namespace rdmx
