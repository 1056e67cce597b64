#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/result.hpp>

namespace rdmx {
enum class PortSpace : std::uint16_t;      // In <rdmx/cm/options.hpp>.
enum class QueuePairState : std::uint8_t;  // In <rdmx/verbs/queue_pair_attributes.hpp>.
}  // namespace rdmx

/// The resource lists show what all processes, and the kernel itself, hold on a device, like `rdma resource show`. They
/// need no privilege, and leave out processes outside the caller's PID namespace. Each `number` is the kernel's, and is
/// unique for its kind of resource on the device.
namespace rdmx::discovery {

/// The process or kernel module that holds a resource. The kernel records the thread that made the resource, so the
/// process is unknown once that thread has ended.
struct Owner {
    bool kernel = false;
    std::optional<std::uint32_t> process{};  ///< The process id, if it is known.
    std::string name{};                      ///< Of the process or the kernel module; any bytes, or empty.
};

/// The kernel's state of a connection manager id.
enum class IdState : std::uint8_t {
    idle,
    resolving_address,
    address_resolved,
    resolving_route,
    route_resolved,
    connected,  ///< Or still connecting: the kernel does not tell them apart.
    disconnected,
    bound,
    listening,
    device_removed,
    destroying,
    unknown,
};

/// A connection manager id (`rdma_cm_id`). An id that has no device yet is not listed, and a wildcard listener is
/// listed on every device.
struct IdResource {
    std::uint32_t number = 0;
    Owner owner{};
    IdState state = IdState::unknown;
    PortSpace port_space{};
    Address local{};
    Address peer{};
    std::optional<std::uint8_t> port{};
    std::optional<std::uint32_t> queue_pair{};
};

/// The type of a listed QP: the values of QueuePairType, and the types that only the kernel or other libraries make.
enum class QueuePairKind : std::uint8_t {
    subnet_management = 0,
    general_services = 1,
    reliable = 2,
    unreliable = 3,
    datagram = 4,
    raw_packet = 8,
    xrc_initiator = 9,
    xrc_target = 10,
    other = 255,
};

/// Why a queue pair's messages are held up by a missing receive (RNR). Only the embedded device reports this.
enum class Stall : std::uint8_t {
    none,
    no_receive,          ///< A message is waiting for this queue pair to post a receive.
    no_receive_at_peer,  ///< Its own message is waiting for the peer to post one.
};

/// One entry of list_queue_pairs().
struct QueuePairResource {
    std::uint32_t number = 0;  ///< As QueuePair::number().
    Owner owner{};
    QueuePairKind kind = QueuePairKind::other;
    QueuePairState state{};
    std::optional<std::uint8_t> port{};
    std::optional<std::uint32_t> peer_number{};
    std::optional<std::uint32_t> protection_domain{};
    Stall stall = Stall::none;
};

/// One entry of list_completion_queues().
struct CompletionQueueResource {
    std::uint32_t number = 0;
    Owner owner{};
    std::uint32_t capacity = 0;
};

/// One entry of list_regions().
struct RegionResource {
    std::uint32_t number = 0;
    Owner owner{};
    std::uint64_t size = 0;
    std::optional<std::uint32_t> protection_domain{};
};

/// One entry of list_protection_domains().
struct ProtectionDomainResource {
    std::uint32_t number = 0;
    Owner owner{};
    std::uint64_t users = 0;  ///< How many resources were made from it.
};

/// One entry of list_shared_receive_queues().
struct SharedReceiveQueueResource {
    std::uint32_t number = 0;
    Owner owner{};
    std::optional<std::uint32_t> protection_domain{};
};

/// One open context of the device, from list_users(). Deleting a software device waits until all are closed.
struct DeviceUser {
    std::uint32_t number = 0;
    Owner owner{};
};

/// What the processes of one fabric hold on the embedded device.
struct EmbeddedResources {
    std::vector<IdResource> ids{};
    std::vector<QueuePairResource> queue_pairs{};
    std::vector<Owner> silent{};  ///< Processes that are stopped or did not answer. What they hold is missing.
};

/// Lists what is held on the embedded device. It asks each of this user's processes that has the caller's RDMX_FABRIC
/// and RDMX_TRANSPORT, and waits up to 2 s for each. The other functions here see only the kernel's devices.
RDMX_API Result<EmbeddedResources> list_embedded_resources();

RDMX_API Result<std::vector<IdResource>> list_ids(std::string_view device);
RDMX_API Result<std::vector<QueuePairResource>> list_queue_pairs(std::string_view device);
RDMX_API Result<std::vector<CompletionQueueResource>> list_completion_queues(std::string_view device);
RDMX_API Result<std::vector<RegionResource>> list_regions(std::string_view device);
RDMX_API Result<std::vector<ProtectionDomainResource>> list_protection_domains(std::string_view device);
RDMX_API Result<std::vector<SharedReceiveQueueResource>> list_shared_receive_queues(std::string_view device);
RDMX_API Result<std::vector<DeviceUser>> list_users(std::string_view device);

/// The enumerator's name.
RDMX_API std::string_view to_string(IdState state) noexcept;
RDMX_API std::string_view to_string(QueuePairKind kind) noexcept;
RDMX_API std::string_view to_string(Stall stall) noexcept;

}  // namespace rdmx::discovery
