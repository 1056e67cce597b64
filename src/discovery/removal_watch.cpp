#include "discovery/removal_watch.hpp"

#include <linux/netlink.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace rdmx::discovery {
namespace {

UniqueFd open_uevents() {
    constexpr unsigned from_the_kernel = 1;
    UniqueFd fd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT));
    const sockaddr_nl group{.nl_family = AF_NETLINK, .nl_pad = 0, .nl_pid = 0, .nl_groups = from_the_kernel};
    if (fd && bind(fd.get(), reinterpret_cast<const sockaddr*>(&group), sizeof group) != 0) fd.reset();
    return fd;
}

}  // namespace

bool concerns_rdma(std::string_view uevent) noexcept {
    using namespace std::string_view_literals;
    return uevent.find("\0SUBSYSTEM=infiniband"sv) != std::string_view::npos;
}

RemovalWatch::RemovalWatch(const std::string& root)
    : nodes_(root + "/dev/infiniband"), inotify_(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)), uevents_(open_uevents()) {
    if (inotify_) {
        // The folder itself comes with the first node and goes with the last.
        parent_watch_ = inotify_add_watch(inotify_.get(), (root + "/dev").c_str(), IN_CREATE | IN_MOVED_TO);
        watch_nodes();
        fds_.push_back(inotify_.get());
    }
    if (uevents_) fds_.push_back(uevents_.get());
}

void RemovalWatch::watch_nodes() const {
    inotify_add_watch(inotify_.get(), nodes_.c_str(), IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR);
}

bool RemovalWatch::drain() const {
    const bool nodes_changed = inotify_ && drain_inotify();
    const bool announced = uevents_ && drain_uevents();
    return nodes_changed || announced;
}

bool RemovalWatch::drain_inotify() const {
    bool relevant = false;
    std::array<char, 4096> buffer{};
    for (std::ptrdiff_t size = 0; (size = inotify_.read(std::as_writable_bytes(std::span(buffer)))) > 0;) {
        for (std::size_t at = 0; at < static_cast<std::size_t>(size);) {
            inotify_event event{};
            std::memcpy(&event, &buffer[at], sizeof event);
            at += sizeof event;
            const bool in_parent = event.wd == parent_watch_ && event.len != 0;
            relevant = relevant || !in_parent || std::string_view(&buffer[at]) == "infiniband";
            at += event.len;
        }
    }
    if (relevant) watch_nodes();
    return relevant;
}

bool RemovalWatch::drain_uevents() const {
    bool relevant = false;
    std::array<char, 8192> buffer{};
    for (;;) {
        const std::ptrdiff_t size = uevents_.read(std::as_writable_bytes(std::span(buffer)));
        if (size < 0 && errno != ENOBUFS) return relevant;
        relevant = relevant || size < 0 || concerns_rdma({buffer.data(), static_cast<std::size_t>(size)});
    }
}

}  // namespace rdmx::discovery
