#pragma once

#include "verbs/memory_region_state.hpp"
#include "verbs/queue_pair_core.hpp"

namespace rdmx {

/// A dependant of its region and of its queue pair, so both pointers are good under a checked Use.
class MemoryWindowState final : public Resource {
public:
    MemoryWindowState(DeviceState& device, provider::MemoryWindow& /*backing*/, MemoryRegionState& region,
                      const QueuePairCore* queue_pair)
        : Resource(device), region_(&region), queue_pair_(queue_pair) {}

    /// While there is still a reference, so that a region which is destroyed meanwhile finds it and waits.
    void on_handle_released() noexcept override { release(); }

    /// The request for provider::MemoryWindow::bind(), or what is wrong with the options. Call it under a checked Use.
    [[nodiscard]] Result<detail::RawSend> describe_bind(std::string_view operation, const QueuePairCore& through,
                                                        const BindOptions& options) const;
    [[nodiscard]] provider::MemoryRegion& region() const noexcept { return region_->region(); }

private:
    MemoryRegionState* region_;
    const QueuePairCore* queue_pair_;  // Null if it serves the whole domain.
};

}  // namespace rdmx
