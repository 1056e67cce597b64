#include "discovery/netlink_resources.hpp"

#include <rdma/rdma_netlink.h>
#include <sys/socket.h>

#include <map>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "discovery/netlink_attributes.hpp"
#include "discovery/netlink_devices.hpp"
#include "discovery/sysfs_files.hpp"

namespace rdmx::discovery {
namespace {

struct ResourceTable {
    int command;
    int table;
    int entry;
    int number;
    std::string_view plural;
};

// clang-format off
constexpr ResourceTable table_of(const IdResource*)                 { return {RDMA_NLDEV_CMD_RES_CM_ID_GET, RDMA_NLDEV_ATTR_RES_CM_ID, RDMA_NLDEV_ATTR_RES_CM_ID_ENTRY, RDMA_NLDEV_ATTR_RES_CM_IDN, "ids"}; }
constexpr ResourceTable table_of(const QueuePairResource*)          { return {RDMA_NLDEV_CMD_RES_QP_GET,    RDMA_NLDEV_ATTR_RES_QP,    RDMA_NLDEV_ATTR_RES_QP_ENTRY,    RDMA_NLDEV_ATTR_RES_LQPN,   "queue pairs"}; }
constexpr ResourceTable table_of(const CompletionQueueResource*)    { return {RDMA_NLDEV_CMD_RES_CQ_GET,    RDMA_NLDEV_ATTR_RES_CQ,    RDMA_NLDEV_ATTR_RES_CQ_ENTRY,    RDMA_NLDEV_ATTR_RES_CQN,    "completion queues"}; }
constexpr ResourceTable table_of(const RegionResource*)             { return {RDMA_NLDEV_CMD_RES_MR_GET,    RDMA_NLDEV_ATTR_RES_MR,    RDMA_NLDEV_ATTR_RES_MR_ENTRY,    RDMA_NLDEV_ATTR_RES_MRN,    "regions"}; }
constexpr ResourceTable table_of(const ProtectionDomainResource*)             { return {RDMA_NLDEV_CMD_RES_PD_GET,    RDMA_NLDEV_ATTR_RES_PD,    RDMA_NLDEV_ATTR_RES_PD_ENTRY,    RDMA_NLDEV_ATTR_RES_PDN,    "domains"}; }
constexpr ResourceTable table_of(const SharedReceiveQueueResource*) { return {RDMA_NLDEV_CMD_RES_SRQ_GET,   RDMA_NLDEV_ATTR_RES_SRQ,   RDMA_NLDEV_ATTR_RES_SRQ_ENTRY,   RDMA_NLDEV_ATTR_RES_SRQN,   "shared receive queues"}; }
constexpr ResourceTable table_of(const DeviceUser*)                 { return {RDMA_NLDEV_CMD_RES_CTX_GET,   RDMA_NLDEV_ATTR_RES_CTX,   RDMA_NLDEV_ATTR_RES_CTX_ENTRY,   RDMA_NLDEV_ATTR_RES_CTXN,   "users"}; }
// clang-format on

template <class Resource>
constexpr ResourceTable resource_table = table_of(static_cast<const Resource*>(nullptr));

Address read_address(Attributes& from, int type) {
    const auto bytes = from.bytes(type);
    sockaddr_storage copy{};
    if (!bytes) return {};
    if (bytes->size() != sizeof copy) {
        from.reject(type, "is not a socket address");
        return {};
    }
    std::memcpy(&copy, bytes->data(), sizeof copy);
    return Address::from_sockaddr(reinterpret_cast<const sockaddr*>(&copy), sizeof copy).value_or(Address());
}

void read_details(Attributes& from, IdResource& id) {
    const auto state = from.required_number<std::uint8_t>(RDMA_NLDEV_ATTR_RES_STATE);
    id.state = std::min(static_cast<IdState>(state), IdState::unknown);
    id.port_space = static_cast<PortSpace>(from.required_number<std::uint32_t>(RDMA_NLDEV_ATTR_RES_PS));
    id.local = read_address(from, RDMA_NLDEV_ATTR_RES_SRC_ADDR);
    id.peer = read_address(from, RDMA_NLDEV_ATTR_RES_DST_ADDR);
    if (id.peer.is_wildcard() && id.peer.port() == 0) id.peer = {};  // As a listener has it.
    id.port = from.port(RDMA_NLDEV_ATTR_PORT_INDEX);
    id.queue_pair = from.number<std::uint32_t>(RDMA_NLDEV_ATTR_RES_LQPN);
}

void read_details(Attributes& from, QueuePairResource& queue_pair) {
    const auto kind = static_cast<QueuePairKind>(from.required_number<std::uint8_t>(RDMA_NLDEV_ATTR_RES_TYPE));
    queue_pair.kind = to_string(kind) == to_string(QueuePairKind::other) ? QueuePairKind::other : kind;
    queue_pair.state = static_cast<QueuePairState>(from.required_number<std::uint8_t>(RDMA_NLDEV_ATTR_RES_STATE));
    queue_pair.port = from.port(RDMA_NLDEV_ATTR_PORT_INDEX);
    queue_pair.peer_number = from.number<std::uint32_t>(RDMA_NLDEV_ATTR_RES_RQPN);
}

void read_details(Attributes& from, CompletionQueueResource& queue) {
    queue.capacity = from.required_number<std::uint32_t>(RDMA_NLDEV_ATTR_RES_CQE);
}

void read_details(Attributes& from, RegionResource& region) {
    region.size = from.required_number<std::uint64_t>(RDMA_NLDEV_ATTR_RES_MRLEN);
}

void read_details(Attributes& from, ProtectionDomainResource& domain) {
    domain.users = from.required_number<std::uint64_t>(RDMA_NLDEV_ATTR_RES_USECNT);
}

Owner read_owner(Attributes& from) {
    const std::optional<std::string> module = from.text(RDMA_NLDEV_ATTR_RES_KERN_NAME);
    return {.kernel = module.has_value(),
            .process = from.number<std::uint32_t>(RDMA_NLDEV_ATTR_RES_PID),
            .name = module.value_or("")};
}

Owner process_of_thread(std::uint32_t thread) {
    constexpr std::string_view label = "\nTgid:\t";
    const NoCancel no_cancel;
    const auto read = [](std::uint64_t task, std::string_view file) {
        return read_attribute(concat("/proc/", task, '/', file)).value_or(std::nullopt).value_or("");
    };
    const std::string status = read(thread, "status");
    const std::size_t at = status.find(label);
    // With /proc hidden the thread is all that is known, and is usually the main one.
    if (at == std::string::npos) return {.process = thread};
    const std::string_view rest = std::string_view(status).substr(at + label.size());
    const std::uint64_t process = parse_unsigned(rest.substr(0, rest.find('\n'))).value_or(thread);
    return {.process = static_cast<std::uint32_t>(process), .name = read(process, "comm")};
}

template <class Resource>
Result<std::vector<Resource>> list_resources(std::string_view device) {
    constexpr ResourceTable table = resource_table<Resource>;
    const std::string operation = concat("list the ", table.plural, " of ", quote(device));
    RDMX_ASSIGN(const auto replies, ask_about(device, {.command = table.command, .dump = true}, operation));
    std::vector<Resource> result;
    std::map<std::uint32_t, Owner> processes;
    for (const Payload& reply : replies) {
        RDMX_ASSIGN(auto part, decode_resources<Resource>(reply));
        for (Resource& resource : part) {
            if (const std::optional<std::uint32_t> thread = resource.owner.process) {
                if (!processes.contains(*thread)) processes[*thread] = process_of_thread(*thread);
                resource.owner = processes[*thread];
            }
            result.push_back(std::move(resource));
        }
    }
    return result;
}

}  // namespace

template <class Resource>
Result<std::vector<Resource>> decode_resources(std::span<const std::byte> payload) {
    constexpr ResourceTable table = resource_table<Resource>;
    Attributes message(payload);
    std::vector<Resource> result;
    for (const std::span<const std::byte> entry : message.entries(table.table, table.entry)) {
        Attributes from(entry);
        Resource resource{.number = from.required_number<std::uint32_t>(table.number), .owner = read_owner(from)};
        if constexpr (requires { read_details(from, resource); }) read_details(from, resource);
        if constexpr (requires { resource.protection_domain; })
            resource.protection_domain = from.number<std::uint32_t>(RDMA_NLDEV_ATTR_RES_PDN);
        RDMX_ASSIGN(result.emplace_back(), from.checked(std::move(resource)));
    }
    return message.checked(std::move(result));
}

template Result<std::vector<IdResource>> decode_resources(std::span<const std::byte>);
template Result<std::vector<QueuePairResource>> decode_resources(std::span<const std::byte>);
template Result<std::vector<CompletionQueueResource>> decode_resources(std::span<const std::byte>);
template Result<std::vector<RegionResource>> decode_resources(std::span<const std::byte>);
template Result<std::vector<ProtectionDomainResource>> decode_resources(std::span<const std::byte>);
template Result<std::vector<SharedReceiveQueueResource>> decode_resources(std::span<const std::byte>);
template Result<std::vector<DeviceUser>> decode_resources(std::span<const std::byte>);

Result<std::vector<IdResource>> list_ids(std::string_view device) { return list_resources<IdResource>(device); }
Result<std::vector<QueuePairResource>> list_queue_pairs(std::string_view device) {
    return list_resources<QueuePairResource>(device);
}
Result<std::vector<CompletionQueueResource>> list_completion_queues(std::string_view device) {
    return list_resources<CompletionQueueResource>(device);
}
Result<std::vector<RegionResource>> list_regions(std::string_view device) {
    return list_resources<RegionResource>(device);
}
Result<std::vector<ProtectionDomainResource>> list_protection_domains(std::string_view device) {
    return list_resources<ProtectionDomainResource>(device);
}
Result<std::vector<SharedReceiveQueueResource>> list_shared_receive_queues(std::string_view device) {
    return list_resources<SharedReceiveQueueResource>(device);
}
Result<std::vector<DeviceUser>> list_users(std::string_view device) { return list_resources<DeviceUser>(device); }

std::string_view to_string(IdState state) noexcept {
    switch (state) {
        case IdState::idle: return "idle";
        case IdState::resolving_address: return "resolving_address";
        case IdState::address_resolved: return "address_resolved";
        case IdState::resolving_route: return "resolving_route";
        case IdState::route_resolved: return "route_resolved";
        case IdState::connected: return "connected";
        case IdState::disconnected: return "disconnected";
        case IdState::bound: return "bound";
        case IdState::listening: return "listening";
        case IdState::device_removed: return "device_removed";
        case IdState::destroying: return "destroying";
        case IdState::unknown: break;
    }
    return "unknown";
}

std::string_view to_string(Stall stall) noexcept {
    switch (stall) {
        case Stall::no_receive: return "no_receive";
        case Stall::no_receive_at_peer: return "no_receive_at_peer";
        case Stall::none: break;
    }
    return "none";
}

std::string_view to_string(QueuePairKind kind) noexcept {
    switch (kind) {
        case QueuePairKind::subnet_management: return "subnet_management";
        case QueuePairKind::general_services: return "general_services";
        case QueuePairKind::reliable: return "reliable";
        case QueuePairKind::unreliable: return "unreliable";
        case QueuePairKind::datagram: return "datagram";
        case QueuePairKind::raw_packet: return "raw_packet";
        case QueuePairKind::xrc_initiator: return "xrc_initiator";
        case QueuePairKind::xrc_target: return "xrc_target";
        case QueuePairKind::other: break;
    }
    return "other";
}

}  // namespace rdmx::discovery
