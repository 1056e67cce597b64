#include "net/descriptor_waits.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/no_cancel.hpp"
#include "base/text.hpp"

namespace rdmx::net {

/// One wait. It watches a duplicate of the descriptor, so any number can wait for the same one, and closing the
/// original cannot leave a stale member in the set.
class DescriptorWaits::Entry final : public OperationOwner {
public:
    explicit Entry(int fd) noexcept : original(fd) {}

    [[nodiscard]] std::string subject() const override { return concat("descriptor ", original); }
    void give_up(Operation& operation, const Error& why) override { end(operation, why); }

    void end(Operation& operation, const Result<>& outcome) {
        if (duplicate) operation.loop->descriptor_waits->epoll_.remove(duplicate.get());
        duplicate.reset();
        operation.loop->finish(operation, outcome);
    }

    const int original;
    UniqueFd duplicate;
};

Operation& DescriptorWaits::begin(LoopImpl& loop, int fd, short events, const Wait& wait) {
    const auto entry = std::make_shared<Entry>(fd);
    Operation& operation = loop.begin(events == POLLIN ? "wait to read from" : "wait to write to", entry.get());
    operation.attachment = entry;

    // This also answers for regular files, which epoll refuses.
    pollfd state{.fd = fd, .events = events, .revents = 0};
    const NoCancel no_cancel;
    while (poll(&state, 1, 0) < 0 && errno == EINTR) {
    }
    if (fd < 0 || (state.revents & POLLNVAL) != 0) {
        entry->end(operation,
                   Error(Errc::invalid_argument, operation.describe(), "it is not open", {.system_errno = EBADF}));
    } else if (state.revents != 0) {
        entry->end(operation, {});
    } else if (const Result<> entered = enter(loop, operation, *entry, events); !entered) {
        entry->end(operation, during(operation.describe(), entered.error()));
    }
    loop.limit(operation, wait);
    return operation;
}

Result<> DescriptorWaits::enter(LoopImpl& loop, Operation& operation, Entry& entry, short events) {
    if (!loop.descriptor_waits) {
        RDMX_ASSIGN(Epoll epoll, Epoll::create());
        auto made = std::make_shared<DescriptorWaits>(std::move(epoll));
        RDMX_TRY(loop.watch(*made, made->epoll_.fd()));
        loop.descriptor_waits = std::move(made);
    }
    entry.duplicate.reset(fcntl(entry.original, F_DUPFD_CLOEXEC, 3));
    if (!entry.duplicate) return errno_error("duplicate it", errno);
    epoll_event wanted{.events = events == POLLIN ? EPOLLIN : EPOLLOUT, .data = {.ptr = &operation}};
    if (epoll_ctl(loop.descriptor_waits->epoll_.fd(), EPOLL_CTL_ADD, entry.duplicate.get(), &wanted) != 0) {
        return errno_error("add to an epoll set", errno);
    }
    return {};
}

void DescriptorWaits::on_readable() {
    const NoCancel no_cancel;
    std::array<epoll_event, 64> found;  // NOLINT(*-member-init): only the part that is filled is read.
    // All are taken now, since what is ready beats a deadline that has passed.
    for (std::size_t count = found.size(); count == found.size();) {
        count = static_cast<std::size_t>(std::max(epoll_wait(epoll_.fd(), found.data(), found.size(), 0), 0));
        for (const epoll_event& event : std::span(found).first(count)) {
            Operation& operation = *static_cast<Operation*>(event.data.ptr);
            static_cast<Entry*>(operation.owner)->end(operation, {});
        }
    }
}

}  // namespace rdmx::net
