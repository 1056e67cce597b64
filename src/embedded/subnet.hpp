#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <rdmx/base/gid.hpp>

/// The InfiniBand subnet that the embedded device is on. All contexts of a host share its two ports, as processes
/// share an adapter's.
namespace rdmx::embedded::subnet {

inline constexpr std::uint8_t ports = 2;
inline constexpr std::uint16_t manager_lid = 1;
inline constexpr std::uint16_t first_multicast_lid = 0xC000;
/// The most that a packet between the two ports, or to a group, can carry. The administrator gives it for every path.
inline constexpr std::uint32_t path_mtu_bytes = 2048;
inline constexpr std::uint8_t path_mtu_code = 4;

/// The top bit marks a full member. The ports list their common partitions in different places.
using PkeyTable = std::array<std::uint16_t, 3>;
inline constexpr std::array<PkeyTable, ports> pkey_tables{{{0xFFFF, 0x8001, 0x0002}, {0xFFFF, 0x8002, 0x8001}}};

enum class Administrator : std::uint8_t { ready, absent, busy };

constexpr std::uint16_t lid_of(std::uint8_t port) noexcept { return static_cast<std::uint16_t>(manager_lid + port); }
constexpr bool is_multicast_lid(std::uint16_t lid) noexcept { return lid >= first_multicast_lid && lid != UINT16_MAX; }
Gid gid_of(std::uint8_t port) noexcept;
/// The port that has this GID, or 0.
std::uint8_t port_with(const Gid& gid) noexcept;
/// The port behind a GID or one of the host's IP addresses. The second port has 127.2.0.0/16.
std::uint8_t port_behind(const Gid& address) noexcept;
/// The multicast GID of a group's IP address, as IP over InfiniBand maps it.
Gid group_of(const Gid& address) noexcept;

/// What a packet's local route header and P_Key would say, in one byte.
struct Header {
    static constexpr std::uint8_t nowhere = 0;
    static constexpr std::uint8_t group = 3;

    std::uint8_t to : 2;  ///< A port, or one of the above.
    std::uint8_t from : 2;
    std::uint8_t partition : 2;  ///< The low bits of the P_Key, which tell the subnet's three apart.
    std::uint8_t limited : 1;
    std::uint8_t global : 1;

    /// `gid` is null for a route with no global header.
    static Header toward(std::uint16_t lid, const Gid* gid) noexcept;
    /// The same route, taken from a port's P_Key table by a packet of `size` bytes.
    [[nodiscard]] Header sent(std::uint8_t port, std::uint8_t pkey_index, std::uint32_t size) const noexcept;
    /// Whether a queue pair with this port and P_Key takes the packet. Two limited members cannot talk.
    [[nodiscard]] bool reaches(std::uint8_t port, std::uint8_t pkey_index) const noexcept;
};

struct Path {
    std::uint64_t service_id = 0;
    Gid destination{};
    Gid source{};
    std::uint16_t destination_lid = 0;
    std::uint16_t source_lid = 0;
    std::uint16_t pkey = 0;
    std::uint8_t hop_limit = 0;
    std::uint8_t traffic_class = 0;
    std::uint8_t mtu = 0;

    static constexpr std::uint8_t exactly = 2;  ///< The selector of the MTU, the rate and the life time.
    static constexpr std::uint8_t rate = 2;
    static constexpr std::uint8_t life_time = 16;
    static constexpr std::size_t record_size = 64;

    /// As the administrator's PathRecord attribute, over zeros.
    void store(std::span<std::byte> record) const noexcept;
};

}  // namespace rdmx::embedded::subnet
