#pragma once

#include <cstddef>
#include <string>

#include <rdmx/base/address.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx::tool {

inline constexpr std::size_t loopback_size = 4096;

/// Connects to itself at a local address, sends a message and compares what arrives. Returns the name of the device
/// that carried it, or throws; each step has a deadline.
std::string transfer_to_self(const Context& context, const Address& address);

}  // namespace rdmx::tool
