#pragma once

#include <memory>

#include "base/logger.hpp"
#include "discovery/platform.hpp"
#include "embedded/faults/plan.hpp"
#include "embedded/settings.hpp"

namespace rdmx::embedded {

class Node;

/// The embedded device, `rdmx0`, as one context sees it.
class Platform final : public discovery::Platform {
public:
    /// Joins the fabric and starts the device's thread.
    static Result<std::shared_ptr<Platform>> create(Settings settings);
    /// The same, for a device that takes faults.
    static Result<std::shared_ptr<Platform>> create(const FaultPlan& plan);
    explicit Platform(std::shared_ptr<Node> node) noexcept;

    [[nodiscard]] Node& node() const noexcept { return *node_; }

    Result<std::vector<discovery::DeviceRecord>> devices() override;
    Result<std::unique_ptr<abi::DeviceFile>> open_cm() override;
    Result<std::unique_ptr<abi::DeviceFile>> open_verbs(const discovery::DeviceRecord& device) override;
    Result<std::unique_ptr<abi::DeviceFile>> open_mad(const discovery::DeviceRecord& device,
                                                      std::uint8_t port) override;
    Result<std::vector<GidEntry>> gids(const discovery::DeviceRecord& device, std::uint8_t port) override;
    Result<std::vector<std::uint16_t>> pkeys(const discovery::DeviceRecord& device, std::uint8_t port) override;
    [[nodiscard]] std::span<const int> watch_fds() const noexcept override { return {&watch_fd_, 1}; }
    bool drain_watch() override;
    bool present(const discovery::DeviceRecord& device) override;

private:
    Result<> check(const discovery::DeviceRecord& device, std::uint8_t port, std::string_view operation);

    std::shared_ptr<Node> node_;
    int watch_fd_;
};

}  // namespace rdmx::embedded
