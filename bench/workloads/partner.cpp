#include "partner.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <future>
#include <memory>
#include <string>

namespace bench {

void keep_to_one_processor(bool second) {
    cpu_set_t allowed;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "cannot list the processors");
    if (CPU_COUNT(&allowed) < 2) return;
    std::size_t processor = 0;
    for (bool skip = second; !CPU_ISSET(processor, &allowed) || std::exchange(skip, false);) ++processor;
    CPU_ZERO(&allowed);
    CPU_SET(processor, &allowed);
    require(sched_setaffinity(0, sizeof allowed, &allowed) == 0, "cannot keep to one processor");
}

void play_here(const Part& client, const Part& server) {
    std::array<int, 2> sockets{};
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "cannot make a pair of sockets");
    alarm(120);
    const auto start = [](const Part& part, int socket) {
        return std::async(std::launch::async, [&part, socket] {
            const auto hang_up = [](const int* own) { close(*own); };
            const std::unique_ptr<const int, decltype(hang_up)> closer(&socket);
            part(Partner(socket));
        });
    };
    for (std::future<void>& done : std::array{start(server, sockets[1]), start(client, sockets[0])}) done.get();
}

void play(const Part& client, const Part& server) {
    setenv("RDMX_FABRIC", ("bench-" + std::to_string(getpid())).c_str(), 1);
    std::array<int, 2> sockets{};
    const pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0 ? fork() : -1;
    require(child >= 0, "cannot start the other process");
    close(sockets[child == 0 ? 0 : 1]);
    keep_to_one_processor(child == 0);
    // Neither polls for ever if the other dies.
    alarm(120);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return server(Partner(sockets[1]));
    }
    client(Partner(sockets[0]));
    int status = 0;
    require(waitpid(child, &status, 0) == child && status == 0, "the other process failed");
}

}  // namespace bench
