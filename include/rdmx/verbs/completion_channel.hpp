#pragma once

#include <cstdint>
#include <optional>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>

namespace rdmx {

/// An armed completion queue has a completion. Arm it again, then poll it until it is empty.
struct Notification {
    std::uint64_t user_data = 0;  ///< The queue's.
};

/// One place to sleep for many completion queues. There is nothing to acknowledge, and a destroyed queue's
/// notifications are dropped. Kept alive by its queues.
class RDMX_API CompletionChannel : public Handle {
public:
    CompletionChannel() noexcept = default;

    /// Readable while try_next() has something to do, which includes noticing that the device has gone.
    [[nodiscard]] int fd() const noexcept;
    Result<Notification> next(const Wait& wait = {});
    Result<std::optional<Notification>> try_next();
};

}  // namespace rdmx
