#include "discovery/netlink_devices.hpp"

#include <rdma/rdma_netlink.h>
#include <sys/sysmacros.h>

#include "discovery/netlink_attributes.hpp"

namespace rdmx::discovery {
namespace {

Transport transport_of_protocol(std::string_view protocol) noexcept {
    if (protocol == "ib" || protocol == "opa") return Transport::infiniband;
    if (protocol == "roce") return Transport::roce;
    return protocol == "iw" ? Transport::iwarp : Transport::unknown;
}

// Names become parts of paths.
std::string file_name(Attributes& attributes, int type) {
    std::string name = attributes.required_text(type);
    if (name.empty() || name.find('/') != std::string::npos) attributes.reject(type, "is not a file name");
    return name;
}

}  // namespace

Result<DeviceInfo> decode_device(std::span<const std::byte> payload) {
    Attributes attributes(payload);
    return attributes.checked(
        DeviceInfo{.name = file_name(attributes, RDMA_NLDEV_ATTR_DEV_NAME),
                   .guid = attributes.number<std::uint64_t>(RDMA_NLDEV_ATTR_NODE_GUID).value_or(0),
                   .index = attributes.required_number<std::uint32_t>(RDMA_NLDEV_ATTR_DEV_INDEX),
                   .transport = transport_of_protocol(attributes.text(RDMA_NLDEV_ATTR_DEV_PROTOCOL).value_or("")),
                   .port_count = attributes.port(RDMA_NLDEV_ATTR_PORT_INDEX).value_or(0)});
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
    return ask_each(socket, {.command = RDMA_NLDEV_CMD_GET, .dump = true}, decode_device);
}

Result<NodeRecord> ask_node(NetlinkSocket& socket, const std::string& type, std::optional<std::uint32_t> device) {
    NetlinkRequest request{.command = RDMA_NLDEV_CMD_GET_CHARDEV, .attributes = {{RDMA_NLDEV_ATTR_CHARDEV_TYPE, type}}};
    if (device) request.attributes.emplace_back(RDMA_NLDEV_ATTR_DEV_INDEX, *device);
    RDMX_ASSIGN(const std::vector<NodeRecord> nodes, ask_each(socket, request, decode_node));
    if (nodes.size() != 1) return malformed_reply("it does not describe one node");
    return nodes.front();
}

}  // namespace rdmx::discovery
