#pragma once

#include <cstddef>

#include <rdmx/net/loop.hpp>

namespace rdmx {

/// Holds units of a Semaphore. Destroying it or assigning `{}` returns them, and must happen on its loop's thread.
class RDMX_API Permit : public Handle {
public:
    Permit() noexcept = default;
};

/// Shares a fixed number of units, such as calls in progress or bytes of memory, among the tasks of one loop. With one
/// unit it is a mutex. Destroying it fails those that wait with Errc::cancelled.
class RDMX_API Semaphore : public Handle {
public:
    Semaphore() noexcept = default;
    /// Throws Exception if the loop is empty.
    Semaphore(const Loop& loop, std::size_t units);

    /// Waits for `units`. Requests are served strictly in order, so small ones cannot starve a large one. Abandoning
    /// one loses no units. Asking for more than the semaphore was made with fails with Errc::limit_exceeded.
    Pending<Permit> acquire(std::size_t units = 1, const Wait& wait = {});
    /// The units that no Permit holds.
    [[nodiscard]] std::size_t available() const noexcept;
};

}  // namespace rdmx
