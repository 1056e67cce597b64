#pragma once

#include <cstdint>
#include <string_view>

#include <rdmx/base/address.hpp>

namespace rdmx {

struct HostPort {
    std::string_view host;
    std::uint16_t port = 0;
    bool numeric = false;  ///< The host can only be meant as an address, so looking it up is pointless.
};

/// Takes `host`, `host:port`, `[host]`, `[host]:port` or a bare IPv6 address apart.
Result<HostPort> split_host_port(std::string_view text);

/// The IPv4 address that an IPv4-mapped one stands for, which the connection manager does not take; any other as it is.
Address unmapped(const Address& address) noexcept;

}  // namespace rdmx
