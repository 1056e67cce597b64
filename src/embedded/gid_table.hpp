#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <rdmx/discovery/device_info.hpp>

namespace rdmx::embedded {

/// The device's IP addresses, which on RoCE are also its port's GIDs. An entry keeps its index for as long as its
/// address exists.
class GidTable {
public:
    /// With no entries given, it follows the host's addresses.
    GidTable(std::vector<GidEntry> fixed, Transport transport);

    /// Looks at the host again.
    const std::vector<GidEntry>& entries();
    /// The used slots that a port shows.
    std::vector<GidEntry> of_port(std::uint8_t port);
    /// How many slots the port reports.
    [[nodiscard]] std::uint32_t size() const noexcept;
    [[nodiscard]] const GidEntry* at(std::uint32_t index) const noexcept;
    /// The entry through which an address of this host is used; nothing for any other host's.
    std::optional<GidEntry> find(const Gid& gid);

private:
    [[nodiscard]] std::optional<GidEntry> match(const Gid& gid) const noexcept;

    std::vector<GidEntry> entries_;
    bool follows_host_;
    Transport transport_;
};

}  // namespace rdmx::embedded
