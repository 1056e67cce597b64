#include "discovery/kernel_platform.hpp"

#include <netinet/in.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_cm.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "discovery/interfaces.hpp"
#include "discovery/netlink_devices.hpp"
#include "discovery/nodes.hpp"
#include "discovery/removal_watch.hpp"
#include "discovery/sysfs.hpp"

namespace rdmx::discovery {
namespace {

// Marks an incarnation that is the netlink index, for want of a sysfs inode. The kernel reuses neither.
constexpr std::uint64_t incarnation_from_index = std::uint64_t{1} << 63U;

Driver driver_of_id(std::uint32_t id) noexcept {
    if (id == RDMA_DRIVER_RXE) return Driver::rxe;
    return id == RDMA_DRIVER_SIW ? Driver::siw : Driver::other;
}

Error removed_error(std::string_view verb, const DeviceRecord& device) {
    return {Errc::device_removed, concat(verb, ' ', quote(device.info.name)), "the device has been removed"};
}

/// Interface numbers start afresh in each namespace, and addresses can recur too, so both must agree.
bool is_gid_of(const Interface& interface, const GidEntry& entry) {
    if (entry.interface_index != 0 && entry.interface_index != interface.index) return false;
    return entry.gid == interface.default_gid ||
           std::ranges::find(interface.addresses, entry.gid, &Address::gid) != interface.addresses.end();
}

class KernelPlatform final : public Platform {
public:
    explicit KernelPlatform(const KernelOptions& options)
        : options_(options), sysfs_(options.root), watch_(options.root) {}

    Result<std::vector<DeviceRecord>> devices() override {
        const NoCancel no_cancel;
        Result<std::vector<DeviceInfo>> listed = netlink_devices();
        if (!listed) listed = sysfs_.devices();
        RDMX_TRY(listed);
        std::vector<DeviceRecord> records;
        for (const DeviceInfo& info : *listed) {
            RDMX_ASSIGN(DeviceRecord record, complete(info));
            if (record.incarnation != 0) records.push_back(std::move(record));
        }
        return records;
    }

    Result<std::unique_ptr<abi::DeviceFile>> open_cm() override {
        const NoCancel no_cancel;
        constexpr std::string_view operation = "open the connection manager";
        std::optional<NodeRecord> node = netlink_node("rdma_cm", std::nullopt);
        if (!node) {
            RDMX_ASSIGN(node, sysfs_.cm_node());
        }
        if (!node) {
            return Error(Errc::no_device, operation, "the rdma_ucm module is not loaded; run `sudo modprobe rdma_ucm`");
        }
        if (node->abi != RDMA_USER_CM_ABI_VERSION) {
            return Error(Errc::not_supported, operation,
                         concat("the kernel speaks version ", node->abi, " of its interface, and rdmx version ",
                                RDMA_USER_CM_ABI_VERSION));
        }
        return open_node(options_.root, *node);
    }

    Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const DeviceRecord& device) override {
        const NoCancel no_cancel;
        if (device.node.empty() && present(device)) {
            return Error(Errc::no_device, concat("open ", quote(device.info.name)),
                         "the kernel offers no verbs node for it; run `sudo modprobe ib_uverbs`");
        }
        auto file = open_node(options_.root, {.name = device.node, .device_number = device.device_number});
        // Checked afterwards, since a later device can have the same node and number.
        if (!present(device)) return removed_error("open", device);
        return file;
    }

    Result<std::unique_ptr<abi::DeviceFile>> open_mad(const DeviceRecord& device, std::uint8_t port) override {
        const NoCancel no_cancel;
        RDMX_ASSIGN(const auto node, sysfs_.mad_node(device.info.name, port));
        if (!present(device)) return removed_error("manage", device);
        if (!node) {
            return Error(Errc::no_device, concat("manage ", quote(device.info.name)),
                         "the kernel offers no management node for it; run `sudo modprobe ib_umad`");
        }
        auto file = open_node(options_.root, *node);
        if (file || file.error().system_errno() != EACCES) return file;
        // Unlike the other nodes, this one should not be opened to everybody.
        return explained(file.error(), Errc::permission_denied, file.error().operation(),
                         "management datagrams can reconfigure the fabric, so they are for root; use sudo");
    }

    Result<std::vector<GidEntry>> gids(const DeviceRecord& device, std::uint8_t port) override {
        const NoCancel no_cancel;
        auto table = sysfs_.gids(device, port);
        if (!present(device)) return removed_error("read the GIDs of", device);
        return table;
    }

    Result<std::vector<std::uint16_t>> pkeys(const DeviceRecord& device, std::uint8_t port) override {
        const NoCancel no_cancel;
        auto table = sysfs_.pkeys(device, port);
        if (!present(device)) return removed_error("read the partition keys of", device);
        return table;
    }

    std::vector<Address> addresses(const DeviceRecord& device, std::span<const GidEntry> gids) override {
        const NoCancel no_cancel;
        const Result<std::vector<Interface>> interfaces = list_interfaces();
        if (!interfaces) return Platform::addresses(device, gids);
        std::vector<Address> found;
        for (const GidEntry& entry : gids) {
            const auto has_it = [&entry](const Interface& interface) { return is_gid_of(interface, entry); };
            if (entry.type != GidType::infiniband && std::ranges::any_of(*interfaces, has_it)) {
                found.push_back(Address::from_gid(entry.gid, entry.interface_index));
            }
        }
        const std::vector<std::uint32_t> own = iwarp_interfaces(device, gids);
        for (const Interface& interface : *interfaces) {
            if (device.info.transport == Transport::infiniband ? interface.ipoib
                                                               : std::ranges::count(own, interface.index) != 0) {
                found.insert(found.end(), interface.addresses.begin(), interface.addresses.end());
            }
        }
        return found;
    }

    std::optional<Address> source_towards(const Address& peer) override { return route_source(peer); }

    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return watch_.fds(); }
    bool drain_watch() override { return watch_.drain(); }

    bool present(const DeviceRecord& device) override {
        if (!device.info.index || device.incarnation != (incarnation_from_index | *device.info.index)) {
            return sysfs_.inode(device) == device.incarnation;
        }
        // A failure to ask, say for want of descriptors, is no reason to give a device up.
        const Result<std::vector<DeviceInfo>> listed = netlink_devices();
        return !listed || std::any_of(listed->begin(), listed->end(),
                                      [&](const DeviceInfo& info) { return info.index == device.info.index; });
    }

private:
    // Each question has a socket of its own, which threads and forked children therefore cannot share.
    [[nodiscard]] Result<NetlinkSocket> connect() const {
        if (!options_.netlink) return Error(Errc::not_supported, "use netlink", "it is turned off");
        return NetlinkSocket::open();
    }

    [[nodiscard]] Result<std::vector<DeviceInfo>> netlink_devices() const {
        RDMX_ASSIGN(NetlinkSocket socket, connect());
        return ask_devices(socket);
    }

    [[nodiscard]] std::optional<NodeRecord> netlink_node(const std::string& type,
                                                         std::optional<std::uint32_t> device) const {
        Result<NetlinkSocket> socket = connect();
        if (!socket) return std::nullopt;
        Result<NodeRecord> node = ask_node(*socket, type, device);
        return node ? std::optional(std::move(*node)) : std::nullopt;
    }

    // Netlink names a port's interface only if that is in this namespace; sysfs gives a name that may be another's.
    [[nodiscard]] std::vector<std::uint32_t> iwarp_interfaces(const DeviceRecord& device,
                                                              std::span<const GidEntry> gids) const {
        std::vector<std::uint32_t> indices;
        if (device.info.transport != Transport::iwarp) return indices;
        for (const GidEntry& entry : gids) indices.push_back(entry.interface_index);
        if (!options_.netlink) return indices;
        if (const auto ports = list_ports(device.info.name)) {
            std::erase_if(indices, [&ports](std::uint32_t index) {
                return std::ranges::count(*ports, index, &PortStatus::interface_index) == 0;
            });
        }
        return indices;
    }

    // The incarnation stays 0 if the device went in the meantime.
    [[nodiscard]] Result<DeviceRecord> complete(const DeviceInfo& info) const {
        std::optional<NodeRecord> node = info.index ? netlink_node("uverbs", info.index) : std::nullopt;
        if (!node) {
            RDMX_ASSIGN(node, sysfs_.verbs_node(info.name));
        }
        DeviceRecord record{.info = info};
        if (node) {
            record.node = node->name;
            record.device_number = node->device_number;
            record.driver_abi = node->abi;
            record.driver_id = node->driver_id;
            if (!record.driver_id) {
                if (const auto file = open_node(options_.root, *node)) record.driver_id = probe_driver_id(**file);
            }
        }
        record.driver = record.driver_id ? driver_of_id(*record.driver_id) : sysfs_.described_driver(info.name);
        record.incarnation = sysfs_.inode(record).value_or(info.index ? incarnation_from_index | *info.index : 0);
        return record;
    }

    KernelOptions options_;
    Sysfs sysfs_;
    RemovalWatch watch_;
};

}  // namespace

std::shared_ptr<Platform> make_kernel_platform(const KernelOptions& options) {
    return std::make_shared<KernelPlatform>(options);
}

}  // namespace rdmx::discovery
