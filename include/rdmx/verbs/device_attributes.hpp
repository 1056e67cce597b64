#pragma once

#include <cstdint>

#include <rdmx/discovery/device_info.hpp>

namespace rdmx {

/// A port or path MTU. Unlike in `ibv_mtu`, the value of each enumerator is its size in bytes.
enum class Mtu : std::uint16_t {
    bytes_256 = 256,
    bytes_512 = 512,
    bytes_1024 = 1024,
    bytes_2048 = 2048,
    bytes_4096 = 4096
};

/// The logical state of a port (`ibv_port_state`). Only an `active` port carries data.
enum class PortState : std::uint8_t { unknown, down, initializing, armed, active, active_deferred };

/// A port's attributes at the time of the query (`ibv_port_attr`).
struct PortInfo {
    std::uint8_t number = 0;
    PortState state = PortState::unknown;
    Transport transport = Transport::unknown;  ///< Ports of one adapter can differ.
    Mtu max_mtu = Mtu::bytes_256;
    Mtu active_mtu = Mtu::bytes_256;
    std::uint32_t max_message_size = 0;
    std::uint32_t gid_table_size = 0;
    std::uint16_t pkey_table_size = 0;
    std::uint16_t lid = 0;
    std::uint8_t lid_mask_bits = 0;  ///< The LMC.
    std::uint16_t subnet_manager_lid = 0;
    std::uint8_t subnet_manager_service_level = 0;
    bool global_route_required = false;  ///< Whether packets need a GRH, as they always do on RoCE.
    std::uint8_t width_code = 0;         ///< This field and those below use the encoding of InfiniBand's PortInfo.
    std::uint32_t speed_code = 0;
    std::uint8_t physical_state_code = 0;
    std::uint32_t capability_mask = 0;
};

/// A device's resource limits (from `ibv_device_attr`).
struct DeviceLimits {
    std::uint64_t max_region_size = 0;
    std::uint32_t max_regions = 0;
    std::uint32_t max_protection_domains = 0;
    std::uint32_t max_completion_queues = 0;
    std::uint32_t max_completion_queue_capacity = 0;
    std::uint32_t completion_vectors = 0;
    std::uint32_t max_queue_pairs = 0;
    std::uint32_t max_queue_depth = 0;
    std::uint32_t max_slices = 0;       ///< SGEs in one work request.
    std::uint32_t max_read_slices = 0;  ///< SGEs in one RDMA Read.
    std::uint32_t max_initiator_depth = 0;
    std::uint32_t max_responder_resources = 0;
    std::uint32_t max_address_handles = 0;
    std::uint32_t max_shared_receive_queues = 0;
    std::uint32_t max_shared_receive_depth = 0;
    std::uint32_t max_shared_receive_slices = 0;
    std::uint32_t max_memory_windows = 0;
    std::uint32_t max_multicast_groups = 0;
};

/// The optional features that a device has. Using one that it lacks fails with Errc::not_supported.
struct DeviceCapabilities {
    bool unreliable_connected = false;  ///< UC queue pairs.
    bool datagrams = false;             ///< UD queue pairs.
    bool immediates = false;
    bool atomics = false;
    bool send_with_invalidate = false;
    /// Whether a send that finds no posted receive is retried (RNR retry). Without that, as on iWARP, such a send ends
    /// the connection.
    bool receiver_not_ready_retry = false;
    bool shared_receive_queues = false;
    /// Whether the device raises AsyncEventKind::last_receive_reached once a failed QP has stopped using its SRQ.
    bool last_receive_event = false;
    bool multicast = false;
    bool xrc = false;
    bool domain_windows = false;      ///< Memory windows of type 1.
    bool connection_windows = false;  ///< Memory windows of type 2.
    bool dma_buffers = false;
    bool resize_completion_queue = false;
    bool resize_shared_receive_queue = false;
    bool resize_queue_pair = false;
    /// Whether a queue pair can return to RTS from SQD (QueuePairState::drained). On iWARP, SQD closes the connection.
    bool pause = false;
    bool path_migration = false;
    /// Whether there are RC queue pairs. Only datagram-only devices such as EFA lack them, and those have no connection
    /// manager either.
    bool reliable_connected = false;
};

}  // namespace rdmx
