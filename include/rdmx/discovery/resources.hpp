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

/// What all processes, and the kernel itself, hold on a device. No privilege is needed; processes outside the caller's
/// PID namespace are left out. Each `number` is the kernel's, and is unique for its kind of resource on the device.
namespace rdmx::discovery {

/// Who holds a resource.
struct Owner {
    bool kernel = false;
    std::optional<std::uint32_t> process{};  ///< Unknown once the thread that made the resource has ended.
    std::string name{};                      ///< Of the process or the kernel module; any bytes, or empty.
};

/// The kernel's state of an id.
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

/// An id of the connection manager. One with no device yet is not listed, and a wildcard listener is on every device.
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

/// QueuePairType's values, and the kinds that only the kernel or other libraries make.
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

/// Why a queue pair's messages do not move. Only the embedded device tells.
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

/// One opening of the device. Deleting a software device waits for all of these.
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

/// Asks each of this user's processes that has the caller's RDMX_FABRIC and RDMX_TRANSPORT, for up to 2 s each. The
/// other functions here know only the kernel's devices.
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
