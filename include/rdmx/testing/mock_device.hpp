#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <rdmx/discovery/device_info.hpp>
#include <rdmx/verbs/device_attributes.hpp>

namespace rdmx::testing {

/// One port of a MockDevice.
struct MockPort {
    /// The local IP addresses that lead to this port.
    std::vector<std::string> addresses{"192.0.2.1", "2001:db8::1"};
    /// The used slots of the GID table. If empty: on RoCE a version 2 entry for each address, otherwise one GID made
    /// from the device's GUID. A RoCE GID that is not among `addresses` counts as another network namespace's.
    std::vector<GidEntry> gids{};
    std::vector<std::uint16_t> pkeys{0xffff};
    PortState state = PortState::active;
    Mtu mtu = Mtu::bytes_1024;
    std::uint16_t lid = 1;  ///< On InfiniBand.
};

/// An adapter for a Mock. The transport decides the handshake and the addressing; the queues are always Soft-RoCE's.
struct MockDevice {
    std::string name = "mock0";
    Transport transport = Transport::roce;
    std::uint64_t guid = 0x020000fffe000001;
    std::vector<MockPort> ports{MockPort{}};
    DeviceLimits limits{.max_region_size = std::uint64_t{1} << 40U,
                        .max_regions = 65536,
                        .max_protection_domains = 65536,
                        .max_completion_queues = 65536,
                        .max_completion_queue_capacity = 32767,
                        .completion_vectors = 2,
                        .max_queue_pairs = 65536,
                        .max_queue_depth = 16384,
                        .max_slices = 32,
                        .max_read_slices = 32,
                        .max_initiator_depth = 128,
                        .max_responder_resources = 128,
                        .max_address_handles = 65536,
                        .max_shared_receive_queues = 65536,
                        .max_shared_receive_depth = 16384,
                        .max_shared_receive_slices = 27};
    /// No query tells this limit: as with real adapters, it shows only when a queue pair is refused.
    std::uint32_t max_inline_bytes = 512;
};

}  // namespace rdmx::testing
