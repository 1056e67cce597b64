#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <rdmx/base/result.hpp>

namespace rdmx {

/// The global identifier of a port (GID, `ibv_gid`). On RoCE it is an IPv6 or an IPv4-mapped address.
struct RDMX_API Gid {
    std::array<std::uint8_t, 16> bytes{};

    /// Reads IPv6 notation.
    static Result<Gid> parse(std::string_view text);
    [[nodiscard]] std::string to_string() const;
    [[nodiscard]] bool is_ipv4() const noexcept;
    [[nodiscard]] bool is_link_local() const noexcept;

    friend bool operator==(const Gid&, const Gid&) = default;
};

}  // namespace rdmx
