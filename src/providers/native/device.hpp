#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "discovery/platform.hpp"
#include "providers/native/objects.hpp"

namespace rdmx::provider::native {

/// A device that is driven by uverbs commands. A driver derives from it, calls start(), and makes the objects whose
/// formats are its own: address handles, completion queues and queue pairs.
class Device : public provider::Device {
public:
    /// Without a `driver_id` the ioctl is not tried.
    Device(std::unique_ptr<abi::DeviceFile> file, Transport transport, std::optional<std::uint32_t> driver_id) noexcept
        : file_(std::move(file)), transport_(transport), driver_id_(driver_id) {}

    /// Makes the file's context, and fills `limits` and `capabilities`.
    Result<> start(const DriverData& driver = {});

    Result<PortInfo> query_port(std::uint8_t port) override;
    Result<std::vector<GidEntry>> query_gids(std::uint8_t port) override;

    Created<provider::ProtectionDomain> create_protection_domain() override;
    /// With no driver data.
    Created<provider::MemoryRegion> register_memory(provider::ProtectionDomain& domain, std::span<std::byte> memory,
                                                    Access access) override;
    Created<provider::CompletionChannel> create_completion_channel() override;
    Created<provider::MemoryWindow> create_window(provider::ProtectionDomain& domain, WindowType type) override;
    Created<provider::XrcDomain> open_xrc_domain(int fd, int flags) override;
    Created<provider::QueuePair> open_xrc_target(provider::XrcDomain& domain,
                                                 std::optional<std::uint32_t> number) override;

    [[nodiscard]] int async_fd() const noexcept override { return events_->fd(); }
    Result<std::optional<RawAsyncEvent>> read_async_event() override;

    [[nodiscard]] abi::DeviceFile& file() const noexcept { return *file_; }
    /// Never 0, and never the same twice.
    std::uint64_t next_token() noexcept { return ++tokens_; }

private:
    Result<std::unique_ptr<abi::DeviceFile>> adopt_events(std::uint32_t descriptor, std::uint32_t command);

    std::unique_ptr<abi::DeviceFile> file_;
    std::unique_ptr<abi::DeviceFile> events_;
    Transport transport_;
    std::optional<std::uint32_t> driver_id_;
    std::atomic<std::uint64_t> tokens_{0};
};

}  // namespace rdmx::provider::native
