#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/discovery/device_info.hpp>

#include "abi/device_file.hpp"

namespace rdmx::discovery {

/// Whose queue formats a device uses.
enum class Driver : std::uint8_t { other, rxe, siw, embedded };

struct DeviceRecord {
    DeviceInfo info{};
    Driver driver = Driver::other;
    std::optional<std::uint32_t> driver_id{};  ///< RDMA_DRIVER_*, which the uverbs ioctl must quote.
    std::uint32_t driver_abi = 0;
    std::string node{};               ///< "uverbs0"
    std::uint64_t device_number = 0;  ///< The node's dev_t.
    /// Tells this device from an earlier one with the same name and node, and is unique among those present.
    std::uint64_t incarnation = 0;
};

/// Where devices and their files come from: the kernel, the embedded device or the mock. Thread-safe.
class Platform {
public:
    Platform() = default;
    Platform(const Platform&) = delete;
    Platform& operator=(const Platform&) = delete;
    virtual ~Platform() = default;

    /// The devices present now, usable or not, which may be none.
    virtual Result<std::vector<DeviceRecord>> devices() = 0;

    /// A failure to open names the cause and the fix.
    virtual Result<std::unique_ptr<abi::DeviceFile>> open_cm() = 0;
    virtual Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const DeviceRecord& device) = 0;
    virtual Result<std::unique_ptr<abi::DeviceFile>> open_mad(const DeviceRecord& /*device*/, std::uint8_t /*port*/) {
        return Error(Errc::not_supported, "create a management agent", "this back end has no management datagrams");
    }

    /// These do not open the device.
    virtual Result<std::vector<GidEntry>> gids(const DeviceRecord& device, std::uint8_t port) = 0;
    virtual Result<std::vector<std::uint16_t>> pkeys(const DeviceRecord& device, std::uint8_t port) = 0;
    /// The IP addresses of this network namespace that lead to the port whose table is `gids`. The kernel lists the
    /// GIDs of every namespace. By default, a RoCE port has those of its GIDs, and any other has all of the host's.
    virtual std::vector<Address> addresses(const DeviceRecord& device, std::span<const GidEntry> gids);
    /// The address that the host's routes would send to `peer` from, where there are routes.
    virtual std::optional<Address> source_towards(const Address& /*peer*/) { return std::nullopt; }

    /// At most four descriptors, fixed for the platform's life, of which one becomes readable when a device may have
    /// come or begun to go. They are not epoll sets, since the kernel limits how those nest.
    [[nodiscard]] virtual std::span<const int> watch_fds() const noexcept = 0;
    /// Empties them; true if what they held concerned RDMA devices.
    virtual bool drain_watch() = 0;
    /// False from the moment that the device's removal begins, when devices() may still list it or may block.
    virtual bool present(const DeviceRecord& device) = 0;
};

}  // namespace rdmx::discovery
