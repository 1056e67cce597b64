#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>

namespace rdmx {

/// A completion event: an armed CQ has a new completion. Arm the queue again, then poll it until it is empty.
struct Notification {
    std::uint64_t user_data = 0;  ///< The Handle::user_data() of the completion queue.
};

/// A completion channel (`ibv_comp_channel`), on which one thread can wait for many completion queues. Notifications
/// need no acknowledgement, and those of a destroyed queue are dropped. The channel's queues keep it alive.
class RDMX_API CompletionChannel : public Handle {
public:
    CompletionChannel() noexcept = default;

    /// A descriptor that is readable while try_next() has work to do, which includes noticing the device's removal.
    [[nodiscard]] int fd() const noexcept;
    Result<Notification> next(const Wait& wait = {});
    Result<std::optional<Notification>> try_next();
};

}  // namespace rdmx
