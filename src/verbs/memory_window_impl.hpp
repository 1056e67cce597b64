#pragma once

#include "verbs/memory_region_impl.hpp"
#include "verbs/queue_pair_impl.hpp"

namespace rdmx {

/// A dependant of its region and of its queue pair, so both pointers are good under a checked UseLock.
class MemoryWindowImpl final : public Resource {
public:
    MemoryWindowImpl(DeviceImpl& device, provider::MemoryWindow& /*backing*/, MemoryRegionImpl& region,
                     const QueuePairImpl* queue_pair)
        : Resource(device), region_(&region), queue_pair_(queue_pair) {}

    /// While there is still a reference, so that a region which is destroyed meanwhile finds it and waits.
    void on_handle_released() noexcept override { release(); }

    /// The request for provider::MemoryWindow::bind(), or what is wrong with the options. Call it under a checked
    /// UseLock.
    [[nodiscard]] Result<detail::RawSend> describe_bind(std::string_view operation, const QueuePairImpl& through,
                                                        const BindOptions& options) const;
    [[nodiscard]] provider::MemoryRegion& region() const noexcept { return region_->region(); }

private:
    MemoryRegionImpl* region_;
    const QueuePairImpl* queue_pair_;  // Null if it serves the whole domain.
};

}  // namespace rdmx
