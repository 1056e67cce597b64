#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <rdmx/base/result.hpp>
#include <rdmx/discovery/device_info.hpp>

#include "base/logger.hpp"
#include "embedded/habits.hpp"
#include "embedded/subnet.hpp"

namespace rdmx::embedded {

/// A queue pair's number is its node's number followed by this many bits, so the number alone finds the process.
inline constexpr unsigned queue_pair_bits = 15;
/// Nodes are numbered from 1 to this. The next would hold 0xFFFFFF, which is the multicast destination.
inline constexpr std::uint32_t last_node = (1U << (24U - queue_pair_bits)) - 2;

constexpr std::uint32_t node_of(std::uint32_t queue_pair) noexcept { return queue_pair >> queue_pair_bits; }
constexpr std::uint32_t index_of(std::uint32_t queue_pair) noexcept { return queue_pair % (1U << queue_pair_bits); }

inline constexpr std::uint64_t device_guid = 0x0272'646d'7800'0001;
inline constexpr std::uint32_t device_index = 0;
inline constexpr std::uint16_t default_pkey = 0xFFFF;
inline constexpr std::uint32_t mtu_bytes = 4096;
inline constexpr std::uint8_t mtu_code = 5;

/// What one context can hold. The defaults are the most that the device supports.
struct Limits {
    std::uint64_t region_size = std::uint64_t{1} << 47U;
    std::uint32_t regions = 1U << 20U;
    std::uint32_t protection_domains = 1U << 16U;
    std::uint32_t address_handles = 1U << 16U;
    std::uint32_t completion_queues = 1U << 16U;
    std::uint32_t completion_queue_capacity = 1U << 20U;
    std::uint32_t completion_vectors = 4;
    std::uint32_t queue_pairs = 1U << queue_pair_bits;
    std::uint32_t queue_depth = 1U << 15U;
    std::uint32_t slices = 32;
    std::uint32_t inline_bytes = 512;
    std::uint32_t read_depth = 128;
    std::uint32_t message_size = 1U << 31U;
    std::uint32_t ids = 1U << 17U;
    std::uint32_t backlog = 1024;
    std::uint32_t requests_beyond_backlog = 1U << 14U;  ///< For each listener.
};

/// The defaults are what the kernel's connection manager takes on RoCE.
struct Timing {
    std::chrono::milliseconds handshake{74'000};  ///< Until a step that nobody answers is given up.
    std::chrono::milliseconds time_wait{537};
};

struct Settings {
    std::string fabric{};  ///< Nodes meet only under the same name, and with the same transport.
    Transport transport = Transport::roce;
    Limits limits{};
    Timing timing{};
    std::vector<GidEntry> gids{};  ///< If empty, the table follows the host's addresses.
    Habits habits{};
    Logger logger{};

    /// A command can return only the errno, so the rest of the cause goes to the log.
    [[nodiscard]] int logged(const Error& error) const {
        logger.log(LogLevel::info, "rdmx0: ", error.message());
        return error.system_errno();
    }

    [[nodiscard]] std::uint8_t ports() const noexcept { return transport == Transport::infiniband ? subnet::ports : 1; }
    [[nodiscard]] bool has_port(std::uint32_t port) const noexcept { return port >= 1 && port <= ports(); }
    [[nodiscard]] std::span<const std::uint16_t> pkeys(std::uint8_t port) const noexcept {
        const std::span table = subnet::pkey_tables[port - 1U];
        return table.first(transport == Transport::infiniband ? table.size() : transport == Transport::roce ? 1 : 0);
    }
    [[nodiscard]] std::uint32_t read_slices() const noexcept {
        return transport == Transport::iwarp || habits.extra_read_slices_ignored ? 1 : limits.slices;
    }
};

}  // namespace rdmx::embedded
