#include "discovery/netlink_devices.hpp"

#include <rdma/rdma_netlink.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "discovery/netlink_attributes.hpp"

namespace rdmx::discovery {
namespace {

Transport transport_of_protocol(std::string_view protocol) noexcept {
    if (protocol == "ib" || protocol == "opa") return Transport::infiniband;
    if (protocol == "roce") return Transport::roce;
    return protocol == "iw" ? Transport::iwarp : Transport::unknown;
}

// A node's name becomes part of a path.
std::string file_name(Attributes& attributes, int type) {
    std::string name = attributes.required_text(type);
    if (name.empty() || name.find('/') != std::string::npos) attributes.reject(type, "is not a file name");
    return name;
}

Result<std::uint32_t> find_index(NetlinkSocket& socket, std::string_view device, std::string_view operation) {
    const Result<std::vector<DeviceInfo>> devices = ask_devices(socket);
    if (!devices) return during(operation, devices.error());
    std::string names;
    for (const DeviceInfo& info : *devices) {
        if (info.name == device) return *info.index;
        names += concat(names.empty() ? "" : ", ", quote(info.name));
    }
    return Error(Errc::no_device, operation,
                 concat("the kernel has no such device; it has ", names.empty() ? "none" : names));
}

}  // namespace

Result<DeviceInfo> decode_device(std::span<const std::byte> payload) {
    Attributes attributes(payload);
    return attributes.checked(
        DeviceInfo{.name = attributes.required_text(RDMA_NLDEV_ATTR_DEV_NAME),
                   .guid = attributes.number<std::uint64_t>(RDMA_NLDEV_ATTR_NODE_GUID).value_or(0),
                   .index = attributes.required_number<std::uint32_t>(RDMA_NLDEV_ATTR_DEV_INDEX),
                   .transport = transport_of_protocol(attributes.text(RDMA_NLDEV_ATTR_DEV_PROTOCOL).value_or("")),
                   .port_count = attributes.port(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(0)});
}

Result<PortStatus> decode_port(std::span<const std::byte> payload) {
    constexpr std::uint8_t last_state = 5;
    Attributes attributes(payload);
    const auto state = attributes.required_number<std::uint8_t>(RDMA_NLDEV_ATTR_PORT_STATE);
    return attributes.checked(
        PortStatus{.number = attributes.port(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(0),
                   .state = state <= last_state ? static_cast<PortState>(state) : PortState{},
                   .lid = static_cast<std::uint16_t>(attributes.number<std::uint32_t>(RDMA_NLDEV_ATTR_LID).value_or(0)),
                   .interface = attributes.text(RDMA_NLDEV_ATTR_NDEV_NAME).value_or(""),
                   .interface_index = attributes.number<std::uint32_t>(RDMA_NLDEV_ATTR_NDEV_INDEX).value_or(0)});
}

Result<NodeRecord> decode_node(std::span<const std::byte> payload) {
    Attributes attributes(payload);
    // The major number is in bits 8 to 19, and the minor number around it.
    const auto number = static_cast<unsigned>(attributes.required_number<std::uint64_t>(RDMA_NLDEV_ATTR_CHARDEV));
    return attributes.checked(NodeRecord{
        .name = file_name(attributes, RDMA_NLDEV_ATTR_CHARDEV_NAME),
        .device_number = makedev((number >> 8U) & 0xfffU, (number & 0xffU) | ((number >> 12U) & 0xfff00U)),
        .abi = static_cast<std::uint32_t>(attributes.required_number<std::uint64_t>(RDMA_NLDEV_ATTR_CHARDEV_ABI)),
        // The header calls it 64 bits wide, but the kernel sends 32.
        .driver_id = attributes.number<std::uint32_t>(RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID)});
}

Result<std::vector<DeviceInfo>> ask_devices(NetlinkSocket& socket) {
    RDMX_ASSIGN(const auto replies, socket.ask({.command = RDMA_NLDEV_CMD_GET, .dump = true}));
    RDMX_ASSIGN(std::vector<DeviceInfo> devices, decode_each(replies, decode_device));
    std::sort(devices.begin(), devices.end(),
              [](const DeviceInfo& left, const DeviceInfo& right) { return left.name < right.name; });
    return devices;
}

Result<std::vector<Payload>> ask_about(std::string_view device, NetlinkRequest request, std::string_view operation) {
    Result<NetlinkSocket> socket = NetlinkSocket::open();
    if (!socket) return during(operation, socket.error());
    RDMX_ASSIGN(const std::uint32_t index, find_index(*socket, device, operation));
    request.attributes.emplace_back(RDMA_NLDEV_ATTR_DEV_INDEX, index);
    Result<std::vector<Payload>> replies = socket->ask(request);
    if (replies) return replies;
    if (replies.error().system_errno() != EINVAL) return during(operation, replies.error());
    // That is the answer both to a command that the kernel does not have and to a device that has just gone.
    RDMX_TRY(find_index(*socket, device, operation));
    return explained(replies.error(), Errc::not_supported, operation, "this kernel does not offer that");
}

Result<NodeRecord> ask_node(NetlinkSocket& socket, const std::string& type, std::optional<std::uint32_t> device) {
    NetlinkRequest request{.command = RDMA_NLDEV_CMD_GET_CHARDEV, .attributes = {{RDMA_NLDEV_ATTR_CHARDEV_TYPE, type}}};
    if (device) request.attributes.emplace_back(RDMA_NLDEV_ATTR_DEV_INDEX, *device);
    RDMX_ASSIGN(const auto replies, socket.ask(request));
    if (replies.size() != 1) return malformed_reply("it does not describe one node");
    return decode_node(replies.front());
}

}  // namespace rdmx::discovery
