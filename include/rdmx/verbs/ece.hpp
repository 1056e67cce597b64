#pragma once

#include <cstdint>

namespace rdmx {

/// Enhanced connection establishment (ECE, `ibv_ece`): vendor-specific options that are agreed in the handshake.
struct Ece {
    std::uint32_t vendor_id = 0;  ///< 24 bits; 0 if there are no options.
    std::uint32_t options = 0;

    friend bool operator==(const Ece&, const Ece&) = default;
};

}  // namespace rdmx
