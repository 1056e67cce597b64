#pragma once

#include <cstdint>

namespace rdmx {

/// Enhanced connection establishment: a vendor's own options for a connection, agreed in the handshake.
struct Ece {
    std::uint32_t vendor_id = 0;  ///< 24 bits; 0 if there are no options.
    std::uint32_t options = 0;

    friend bool operator==(const Ece&, const Ece&) = default;
};

}  // namespace rdmx
