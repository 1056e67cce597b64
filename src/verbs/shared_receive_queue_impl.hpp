#pragma once

#include <rdmx/verbs/shared_receive_queue.hpp>

#include "verbs/resource.hpp"

namespace rdmx {

class SharedReceiveQueueImpl final : public Resource {
public:
    static constexpr std::string_view posting = "post to a shared receive queue";

    SharedReceiveQueueImpl(DeviceImpl& device, provider::SharedReceiveQueue& backing);

    [[nodiscard]] provider::SharedReceiveQueue& queue() const noexcept {
        return backing<provider::SharedReceiveQueue>();
    }

    detail::Lane<detail::PostReceive> lane;
    std::atomic<std::uint32_t> depth;
    const std::uint32_t slices;
    const std::optional<std::uint32_t> number;
    /// Made in advance, since a full queue is routine and posting must not allocate.
    Error full;

private:
    [[nodiscard]] bool occupied() const noexcept override { return lane.occupied.load(std::memory_order_acquire); }
};

}  // namespace rdmx
