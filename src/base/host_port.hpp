#pragma once

#include <cstdint>
#include <string_view>

#include <rdmx/base/result.hpp>

namespace rdmx {

struct HostPort {
    std::string_view host;
    std::uint16_t port = 0;
    bool numeric = false;  ///< The host can only be meant as an address, so looking it up is pointless.
};

/// Takes `host`, `host:port`, `[host]`, `[host]:port` or a bare IPv6 address apart.
Result<HostPort> split_host_port(std::string_view text);

}  // namespace rdmx
