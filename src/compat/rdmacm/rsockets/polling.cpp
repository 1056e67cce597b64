// The calls that wait for several rsockets and ordinary descriptors.

#include <rdma/rsocket.h>
#include <sys/epoll.h>

#include <array>
#include <map>

#include "compat/rdmacm/rsockets/socket.hpp"

namespace rdmx::compat::rsockets {

/// The rsockets of an epoll set. The kernel has its ordinary descriptors.
class PollSet : public Waitable {
public:
    struct Member {
        std::weak_ptr<Socket> socket;
        epoll_event wanted{};
        std::optional<std::uint64_t> reported{};  // The socket's changes() at its last event.
    };

    std::map<int, Member> members;
    int last = -1;  // The next scan begins after this descriptor, so that a short array starves none.
    bool files_first = false;
};

namespace {

constexpr unsigned always_reported = POLLERR | POLLHUP;

Clock::time_point deadline_after(int milliseconds) {
    if (milliseconds <= 0) return milliseconds == 0 ? Engine::at_once : never;
    return Clock::now() + std::chrono::milliseconds(milliseconds);
}

Result<int> poll_all(std::span<pollfd> all, Clock::time_point deadline) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    std::vector<pollfd> files;
    int ready = 0;
    RDMX_TRY(engine.await({deadline, Engine::Signals::interrupt, &files}, [&]() -> Result<bool> {
        files.clear();
        for (const pollfd& each : all) {
            if (!engine.sockets.contains(each.fd)) files.push_back(each);
        }
        const timespec no_time{};
        if (!files.empty() && ppoll(files.data(), files.size(), &no_time, nullptr) < 0)
            return errno_error("poll", errno);
        auto file = files.begin();
        ready = 0;
        for (pollfd& each : all) {
            if (const auto found = engine.sockets.find(each.fd); found != engine.sockets.end()) {
                engine.watch(*found->second);
                const unsigned wanted = static_cast<unsigned short>(each.events) | always_reported;
                each.revents = static_cast<short>(found->second->events() & wanted);
            } else {
                each.revents = file++->revents;
            }
            ready += each.revents != 0 ? 1 : 0;
        }
        return ready != 0;
    }));
    return ready;
}

Result<int> select_all(int count, const std::array<fd_set*, 3>& sets, timeval* timeout) {
    constexpr std::array<short, 3> asked{POLLIN, POLLOUT, POLLPRI};
    constexpr std::array<short, 3> answering{POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};
    if (count < 0 || count > FD_SETSIZE || (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0))) {
        return refusal(EINVAL, "the count must be from 0 to FD_SETSIZE, and the timeout cannot be negative");
    }
    std::vector<pollfd> all;
    for (int fd = 0; fd < count; ++fd) {
        pollfd each{.fd = fd, .events = 0, .revents = 0};
        for (std::size_t i = 0; i < sets.size(); ++i) {
            if (sets[i] != nullptr && FD_ISSET(fd, sets[i])) each.events = static_cast<short>(each.events | asked[i]);
        }
        if (each.events != 0) all.push_back(each);
    }
    Clock::time_point deadline = never;
    if (timeout != nullptr) {
        const double seconds = static_cast<double>(timeout->tv_sec) + (static_cast<double>(timeout->tv_usec) / 1e6);
        deadline = Wait(std::chrono::duration<double>(seconds)).deadline();
    }
    for (;;) {
        RDMX_ASSIGN(const int ready, poll_all(all, deadline));
        std::array<fd_set, 3> found{};
        int bits = 0;
        for (pollfd& each : all) {
            if ((each.revents & POLLNVAL) != 0) return refusal(EBADF, concat("descriptor ", each.fd, " is not open"));
            for (std::size_t i = 0; i < sets.size(); ++i) {
                if ((each.events & asked[i]) == 0 || (each.revents & answering[i]) == 0) continue;
                FD_SET(each.fd, &found[i]);
                ++bits;
            }
            // poll() tells of a hang-up that nobody asked for, and would go on doing so.
            if (each.revents != 0) each.fd = -1;
        }
        if (ready != 0 && bits == 0) continue;
        for (std::size_t i = 0; i < sets.size(); ++i) {
            if (sets[i] != nullptr) *sets[i] = found[i];
        }
        return bits;
    }
}

/// A set that was made before a fork, or by epoll_create() itself, is as good as one of repoll_create()'s.
std::shared_ptr<PollSet> set_of(Engine& engine, int fd) {
    std::shared_ptr<PollSet>& set = engine.poll_sets[fd];
    if (!set) set = std::make_shared<PollSet>();
    return set;
}

Result<> change_set(int set_fd, int change, int fd, epoll_event* wanted) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    const Engine::Lock lock(engine);
    const auto socket = engine.sockets.find(fd);
    if (socket == engine.sockets.end()) return checked("epoll_ctl", epoll_ctl(set_fd, change, fd, wanted));
    if (change != EPOLL_CTL_DEL && wanted == nullptr) return refusal(EFAULT, "it needs an epoll_event");
    // The socket's descriptor is never ready. As a member it has the kernel check the set, the change and the order.
    epoll_event nothing{};
    RDMX_TRY(checked("epoll_ctl", epoll_ctl(set_fd, change, fd, &nothing)));
    const auto set = set_of(engine, set_fd);
    set->members.erase(fd);
    if (change != EPOLL_CTL_DEL) set->members[fd] = {socket->second, *wanted};
    set->changed();
    return {};
}

std::size_t scan_members(Engine& engine, PollSet& set, std::span<epoll_event> room) {
    std::erase_if(set.members, [](const auto& member) {
        const auto socket = member.second.socket.lock();
        return !socket || socket->state == Socket::State::closed;
    });
    std::size_t count = 0;
    auto next = set.members.upper_bound(set.last);
    for (std::size_t left = set.members.size(); left != 0 && count < room.size(); --left, ++next) {
        if (next == set.members.end()) next = set.members.begin();
        auto& [weak, wanted, reported] = next->second;
        const auto socket = weak.lock();
        engine.watch(*socket);
        const std::uint32_t events = socket->events() & (wanted.events | always_reported);
        const bool spent = (wanted.events & EPOLLONESHOT) != 0 && reported;
        if (events == 0 || spent || ((wanted.events & EPOLLET) != 0 && reported == socket->changes())) continue;
        reported = socket->changes();
        room[count++] = {events, wanted.data};
        set.last = next->first;
    }
    return count;
}

Result<std::size_t> wait_on_set(int set_fd, std::span<epoll_event> room, Clock::time_point deadline) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    const std::vector<pollfd> files{{set_fd, POLLIN, 0}};
    std::size_t count = 0;
    RDMX_TRY(engine.await({deadline, Engine::Signals::interrupt, &files}, [&]() -> Result<bool> {
        const auto set = set_of(engine, set_fd);
        engine.watch(*set);
        set->files_first = !set->files_first;
        if (!set->files_first) count = scan_members(engine, *set, room);
        if (count == room.size()) return true;
        const int found = epoll_wait(set_fd, &room[count], static_cast<int>(room.size() - count), 0);
        if (found < 0) {
            const Error error = errno_error("epoll_wait", errno);
            engine.poll_sets.erase(set_fd);
            return error;
        }
        count += static_cast<std::size_t>(found);
        if (set->files_first) count += scan_members(engine, *set, room.subspan(count));
        return count != 0;
    }));
    return count;
}

}  // namespace

extern "C" {

int rpoll(pollfd* fds, nfds_t nfds, int timeout) {
    return static_cast<int>(count_call(__func__, [&] { return poll_all({fds, nfds}, deadline_after(timeout)); }));
}

int rselect(int nfds, fd_set* readfds, fd_set* writefds, fd_set* exceptfds, timeval* timeout) {
    return static_cast<int>(
        count_call(__func__, [&] { return select_all(nfds, {readfds, writefds, exceptfds}, timeout); }));
}

int repoll_create(int flags) {
    return static_cast<int>(count_call(__func__, [&]() -> Result<int> {
        RDMX_ASSIGN(Engine* const shared, Engine::get());
        Engine& engine = *shared;
        const Engine::Lock lock(engine);
        UniqueFd fd(epoll_create1(flags));
        if (!fd) return errno_error("epoll_create1", errno);
        engine.poll_sets[fd.get()] = std::make_shared<PollSet>();
        return fd.release();
    }));
}

int repoll_ctl(int epfd, int op, int fd, epoll_event* event) {
    return status_call(__func__, [&] { return change_set(epfd, op, fd, event); });
}

int repoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
    return static_cast<int>(count_call(__func__, [&]() -> Result<std::size_t> {
        if (events == nullptr || maxevents <= 0) return refusal(EINVAL, "it needs room for at least one event");
        return wait_on_set(epfd, {events, static_cast<std::size_t>(maxevents)}, deadline_after(timeout));
    }));
}

}  // extern "C"
}  // namespace rdmx::compat::rsockets
