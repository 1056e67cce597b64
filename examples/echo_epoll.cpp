// The echo server inside the application's own epoll loop, which also waits for the signal to stop.

#include <sys/epoll.h>

#include <cerrno>

#include "common/command_line.hpp"
#include "common/echo.hpp"
#include "common/signals.hpp"

namespace {

int checked(int result, const char* call) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), call);
    return result;
}

void run(const std::string& address) {
    const int stop = example::stop_signals();
    auto loop = rdmx::Loop::create().value();
    loop.spawn(example::serve_echo(loop, address));

    const int epoll = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
    for (const int fd : {loop.fd(), stop}) {
        epoll_event wanted{.events = EPOLLIN, .data = {.fd = fd}};
        checked(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &wanted), "epoll_ctl");
    }
    for (;;) {
        epoll_event ready{};
        const int count = epoll_wait(epoll, &ready, 1, -1);
        if (count < 0 && errno == EINTR) continue;
        checked(count, "epoll_wait");
        if (ready.data.fd == stop) return;
        loop.step().value();
    }
}

}  // namespace

int main(int argc, char** argv) {
    std::string address = "0.0.0.0:7471";
    example::parse_command_line(argc, argv, "An echo server under epoll.",
                                {{"address", &address, "HOST:PORT to listen on"}});
    return example::report_errors([&] { run(address); });
}
