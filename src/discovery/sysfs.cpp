#include "discovery/sysfs.hpp"

#include <net/if.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/text.hpp"
#include "discovery/sysfs_files.hpp"

namespace rdmx::discovery {
namespace {

// The kernel lets a device's name hold a slash, and writes it so in sysfs.
std::string sysfs_name(std::string_view device) {
    std::string name(device);
    std::replace(name.begin(), name.end(), '/', '!');
    return name;
}

Result<std::string> read_or_empty(const std::string& path) {
    RDMX_ASSIGN(const auto text, read_attribute(path));
    return text.value_or("");
}

Result<std::optional<NodeRecord>> read_node(const std::string& folder, const std::string& name,
                                            const std::string& version_folder) {
    RDMX_ASSIGN(const auto numbers, read_attribute(folder + "/dev"));
    RDMX_ASSIGN(const auto version, read_attribute(version_folder + "/abi_version"));
    if (!numbers || !version) return std::nullopt;
    const std::size_t colon = numbers->find(':');
    const auto high = parse_unsigned(numbers->substr(0, colon));
    const auto low = colon == std::string::npos ? std::nullopt : parse_unsigned(numbers->substr(colon + 1));
    if (!high || !low) return malformed_attribute(folder + "/dev", *numbers);
    const auto abi = parse_unsigned(*version);
    if (!abi) return malformed_attribute(version_folder + "/abi_version", *version);
    return NodeRecord{.name = name,
                      .device_number = makedev(static_cast<unsigned>(*high), static_cast<unsigned>(*low)),
                      .abi = static_cast<std::uint32_t>(*abi)};
}

// An unused slot is all zeros, except that InfiniBand adapters may leave the default subnet prefix in it.
bool is_unused_gid(const Gid& gid) noexcept { return gid == Gid{} || gid == Gid{{0xfe, 0x80}}; }

Result<std::optional<GidEntry>> read_gid(const std::string& port, std::uint32_t index, GidType unversioned) {
    const std::string path = concat(port, "/gids/", index);
    RDMX_ASSIGN(const auto text, read_attribute(path));
    if (!text) return std::nullopt;
    const Result<Gid> gid = Gid::parse(*text);
    if (!gid) return malformed_attribute(path, *text);
    if (is_unused_gid(*gid)) return std::nullopt;
    RDMX_ASSIGN(const std::string type, read_or_empty(concat(port, "/gid_attrs/types/", index)));
    RDMX_ASSIGN(const std::string interface, read_or_empty(concat(port, "/gid_attrs/ndevs/", index)));
    return GidEntry{.gid = *gid,
                    .index = index,
                    .type = type == "RoCE v2" ? GidType::roce_v2 : unversioned,
                    .interface_index = interface.empty() ? 0 : if_nametoindex(interface.c_str())};
}

}  // namespace

Result<DeviceInfo> Sysfs::describe(const std::string& name) const {
    const std::string folder = concat(classes_, "infiniband/", name);
    RDMX_ASSIGN(const std::string written, read_or_empty(folder + "/node_guid"));
    std::string digits = written;
    std::erase(digits, ':');
    const auto guid = parse_unsigned(digits, 16);
    if (!guid && !written.empty()) return malformed_attribute(folder + "/node_guid", written);

    RDMX_ASSIGN(const std::vector<std::uint32_t> ports, list_numbers(folder + "/ports"));
    DeviceInfo info{.name = name, .guid = guid.value_or(0)};
    if (ports.empty()) return info;
    info.port_count = static_cast<std::uint8_t>(std::min<std::uint32_t>(ports.back(), UINT8_MAX));

    RDMX_ASSIGN(const std::string node_type, read_or_empty(folder + "/node_type"));
    RDMX_ASSIGN(const std::string link, read_or_empty(concat(folder, "/ports/", ports.front(), "/link_layer")));
    if (node_type.starts_with("4:")) {
        info.transport = Transport::iwarp;
    } else if (link == "InfiniBand") {
        info.transport = Transport::infiniband;
    } else if (link == "Ethernet" && node_type.starts_with("1:")) {
        info.transport = Transport::roce;
    }
    return info;
}

Result<std::vector<DeviceInfo>> Sysfs::devices() const {
    RDMX_ASSIGN(const std::vector<std::string> names, list_folder(classes_ + "infiniband"));
    std::vector<DeviceInfo> result;
    for (const std::string& name : names) {
        // `rdmx run` shows the embedded device here, but every device of the kernel's has this file.
        if (name == "rdmx0" && !path_exists(classes_ + "infiniband/rdmx0/uevent")) continue;
        RDMX_ASSIGN(DeviceInfo info, describe(name));
        result.push_back(std::move(info));
    }
    return result;
}

Result<std::optional<NodeRecord>> Sysfs::verbs_node(std::string_view device) const {
    RDMX_ASSIGN(const std::vector<std::string> names, list_folder(classes_ + "infiniband_verbs"));
    for (const std::string& name : names) {
        const std::string folder = concat(classes_, "infiniband_verbs/", name);
        RDMX_ASSIGN(const auto owner, read_attribute(folder + "/ibdev"));
        if (owner == sysfs_name(device)) return read_node(folder, name, folder);
    }
    return std::nullopt;
}

Result<std::optional<NodeRecord>> Sysfs::cm_node() const {
    const std::string folder = classes_ + "misc/rdma_cm";
    return read_node(folder, "rdma_cm", folder);
}

Result<std::optional<NodeRecord>> Sysfs::mad_node(std::string_view device, std::uint8_t port) const {
    const std::string all = classes_ + "infiniband_mad";
    RDMX_ASSIGN(const std::vector<std::string> names, list_folder(all));
    for (const std::string& name : names) {
        if (!name.starts_with("umad")) continue;
        const std::string folder = concat(all, '/', name);
        RDMX_ASSIGN(const auto owner, read_attribute(folder + "/ibdev"));
        RDMX_ASSIGN(const auto number, read_attribute(folder + "/port"));
        if (owner == sysfs_name(device) && number == concat(port)) return read_node(folder, name, all);
    }
    return std::nullopt;
}

Driver Sysfs::described_driver(std::string_view device) const {
    const std::string description =
        read_or_empty(concat(classes_, "infiniband/", sysfs_name(device), "/node_desc")).value_or("");
    if (description == "rxe") return Driver::rxe;
    return description == "Software iWARP stack" ? Driver::siw : Driver::other;
}

Result<std::string> Sysfs::port_folder(const DeviceRecord& device, std::uint8_t port) const {
    // The node keeps its name when the device is renamed.
    std::string name = sysfs_name(device.info.name);
    if (!device.node.empty()) {
        RDMX_ASSIGN(const auto owner, read_attribute(concat(classes_, "infiniband_verbs/", device.node, "/ibdev")));
        name = owner.value_or(name);
    }
    std::string folder = concat(classes_, "infiniband/", name, "/ports/", port);
    if (path_exists(folder)) return folder;
    const std::string operation = concat("read port ", port, " of ", quote(name));
    if (port == 0 || port > device.info.port_count) {
        return Error(Errc::invalid_argument, operation, concat("its ports are 1 to ", device.info.port_count));
    }
    return Error(Errc::no_device, operation,
                 concat(printable(folder), " is missing; in a container, mount sysfs on /sys"));
}

Result<std::vector<GidEntry>> Sysfs::gids(const DeviceRecord& device, std::uint8_t port) const {
    RDMX_ASSIGN(const std::string folder, port_folder(device, port));
    RDMX_ASSIGN(const std::vector<std::uint32_t> indices, list_numbers(folder + "/gids"));
    // sysfs has one name for both "IB/RoCE v1", and uses it for iWARP too.
    RDMX_ASSIGN(const std::string link, read_or_empty(folder + "/link_layer"));
    const bool roce = link == "Ethernet" && device.info.transport != Transport::iwarp;
    std::vector<GidEntry> result;
    for (const std::uint32_t index : indices) {
        RDMX_ASSIGN(const auto entry, read_gid(folder, index, roce ? GidType::roce_v1 : GidType::infiniband));
        if (entry) result.push_back(*entry);
    }
    return result;
}

Result<std::vector<std::uint16_t>> Sysfs::pkeys(const DeviceRecord& device, std::uint8_t port) const {
    RDMX_ASSIGN(const std::string folder, port_folder(device, port));
    std::vector<std::uint16_t> result;
    for (;;) {
        const std::string path = concat(folder, "/pkeys/", result.size());
        RDMX_ASSIGN(const auto text, read_attribute(path));
        if (!text) return result;
        const auto key = text->starts_with("0x") ? parse_unsigned(text->substr(2), 16) : std::nullopt;
        if (!key || *key > UINT16_MAX) return malformed_attribute(path, *text);
        result.push_back(static_cast<std::uint16_t>(*key));
    }
}

std::optional<std::uint64_t> Sysfs::inode(const DeviceRecord& device) const {
    const std::string path = device.node.empty() ? concat(classes_, "infiniband/", sysfs_name(device.info.name))
                                                 : concat(classes_, "infiniband_verbs/", device.node);
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) return std::nullopt;
    return status.st_ino;
}

}  // namespace rdmx::discovery
