#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.hpp"

namespace rdmx::discovery {

/// Hears of RDMA devices that come, or begin to go. Netlink's own notice of a removal comes only after the kernel has
/// waited for our files, so this uses inotify on /dev/infiniband and the kernel's uevents. A container may have only
/// one of them, or neither. Thread-safe.
class RemovalWatch {
public:
    /// `root` is put before "/dev".
    explicit RemovalWatch(const std::string& root);

    [[nodiscard]] std::span<const int> fds() const noexcept { return fds_; }
    /// Empties the descriptors; true if they told of RDMA devices, or had overflowed.
    [[nodiscard]] bool drain() const;

private:
    void watch_nodes() const;
    [[nodiscard]] bool drain_inotify() const;
    [[nodiscard]] bool drain_uevents() const;

    std::string nodes_;
    UniqueFd inotify_;
    int parent_watch_ = -1;
    UniqueFd uevents_;
    std::vector<int> fds_;
};

/// `uevent` is a series of strings, each ended by a zero.
bool concerns_rdma(std::string_view uevent) noexcept;

}  // namespace rdmx::discovery
