// librspreload sends every epoll call of a process to repoll, which is built on epoll. These are not exported, so they
// serve only this library's own calls, and take those past it.

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" {

int epoll_create1(int flags) noexcept { return static_cast<int>(syscall(SYS_epoll_create1, flags)); }

int epoll_ctl(int epfd, int op, int fd, epoll_event* event) noexcept {
    return static_cast<int>(syscall(SYS_epoll_ctl, epfd, op, fd, event));
}

int epoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
    return epoll_pwait(epfd, events, maxevents, timeout, nullptr);
}

}  // extern "C"
