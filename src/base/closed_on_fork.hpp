#pragma once

#include "base/list.hpp"

namespace rdmx {

/// While this exists, a forked child gets no copy of a descriptor, and so cannot keep alive what stands behind it. The
/// number stays taken there, so that what the child has inherited never reaches a file of the child's own.
class ClosedOnFork : private ListNode {
public:
    /// A negative descriptor is ignored.
    explicit ClosedOnFork(int fd) noexcept;
    ClosedOnFork(const ClosedOnFork&) = delete;
    ClosedOnFork& operator=(const ClosedOnFork&) = delete;
    ~ClosedOnFork();

private:
    friend class List<ClosedOnFork>;
    struct Registry;

    int fd_;
};

}  // namespace rdmx
