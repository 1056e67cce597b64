#include "base/closed_on_fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>

#include "base/unique_fd.hpp"

namespace rdmx {

/// Linux has no flag for this, so it takes a fork handler and a list for the whole process.
struct ClosedOnFork::Registry {
    /// It is never destroyed, since a thread may fork while another exits.
    static Registry& get() noexcept {
        static Registry& only = []() -> Registry& {
            auto& made = *new Registry;  // NOLINT(bugprone-unhandled-exception-at-new): as in a destructor.
            pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); }, [] { get().close_in_child(); });
            return made;
        }();
        return only;
    }

    void close_in_child() noexcept {
        const UniqueFd placeholder(members.empty() ? -1 : eventfd(0, EFD_CLOEXEC));
        while (!members.empty()) {
            const int fd = members.pop_front().fd_;
            if (placeholder) dup3(placeholder.get(), fd, O_CLOEXEC);
        }
        mutex.unlock();
    }

    std::mutex mutex;
    List<ClosedOnFork> members;
};

ClosedOnFork::ClosedOnFork(int fd) noexcept : fd_(fd) {
    if (fd_ < 0) return;
    Registry& registry = Registry::get();
    const std::lock_guard lock(registry.mutex);
    registry.members.push_back(*this);
}

ClosedOnFork::~ClosedOnFork() {
    if (fd_ < 0) return;
    const std::lock_guard lock(Registry::get().mutex);
    unlink();
}

}  // namespace rdmx
