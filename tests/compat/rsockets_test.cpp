// The rsocket calls, with both ends in this process.

#include <dlfcn.h>
#include <netinet/tcp.h>
#include <rdma/rsocket.h>
#include <sys/epoll.h>
#include <sys/uio.h>

#include <array>
#include <csignal>
#include <thread>

#include "compat/fixture.hpp"
#include "support/bytes.hpp"

namespace rdmx::test {
namespace {

constexpr int patience_ms = std::chrono::milliseconds(patience).count();

int error_of(ssize_t count) { return count == -1 ? errno : 0; }

/// The system's librdmacm, which this program is linked against, may lack it.
template <class Function>
Function* rsocket_call(const char* name) {
    return reinterpret_cast<Function*>(must(dlvsym(RTLD_DEFAULT, name, "RDMACM_1.5")));
}

class Rsockets : public ::testing::Test {
public:
    Rsockets() {
        set(listener, SOL_RDMA, RDMA_IOMAPSIZE, 1);
        must(rbind(listener, name.get(), sizeof name.raw));
        socklen_t size = sizeof name.raw;
        must(rgetsockname(listener, name.get(), &size));
        must(rlisten(listener, 1));
    }
    ~Rsockets() override {
        for (const int fd : {client, server, listener}) rclose(fd);
    }

    void join() {
        must(rconnect(client, name.get(), sizeof name.raw));
        server = raccept(listener, nullptr, nullptr);
        must(server < 0 ? -1 : 0);
    }
    static void set(int fd, int level, int option, int value) {
        must(rsetsockopt(fd, level, option, &value, sizeof value));
    }
    static int get(int fd, int level, int option) {
        int value = -1;
        socklen_t size = sizeof value;
        must(rgetsockopt(fd, level, option, &value, &size));
        return value;
    }
    static int events(int fd, short wanted, int timeout = patience_ms) {
        pollfd one{fd, wanted, 0};
        EXPECT_GE(rpoll(&one, 1, timeout), 0);
        return one.revents;
    }
    static std::string text(int fd, std::size_t size, int flags = MSG_WAITALL) {
        std::string got(size, '\0');
        got.resize(static_cast<std::size_t>(std::max<ssize_t>(rrecv(fd, got.data(), size, flags), 0)));
        return got;
    }

    SocketAddress name;
    int listener = rsocket(AF_INET, SOCK_STREAM, 0);
    int client = rsocket(AF_INET, SOCK_STREAM, IPPROTO_TCP);
    int server = -1;
};

TEST_F(Rsockets, GatherScatterPeekAndHalfClose) {
    join();
    SocketAddress own;
    SocketAddress seen;
    socklen_t size = sizeof own.raw;
    must(rgetsockname(client, own.get(), &size));
    must(rgetpeername(server, seen.get(), &size));
    EXPECT_EQ(own.raw.sin_port, seen.raw.sin_port);

    std::string words = "onetwothree";
    const std::array<iovec, 3> parts{{{words.data(), 3}, {nullptr, 0}, {&words[3], 8}}};
    EXPECT_EQ(error_of(rrecv(server, words.data(), 1, MSG_DONTWAIT)), EAGAIN);
    EXPECT_EQ(rwritev(client, parts.data(), 3), 11);
    must(rshutdown(client, SHUT_WR));
    EXPECT_EQ(error_of(rwrite(client, "x", 1)), EPIPE);
    EXPECT_EQ(text(server, 11, MSG_PEEK | MSG_WAITALL), "onetwothree");
    words.assign(11, '-');
    EXPECT_EQ(rreadv(server, parts.data(), 3), 11);
    EXPECT_EQ(words, "onetwothree");
    EXPECT_EQ(rread(server, words.data(), 1), 0);

    EXPECT_EQ(rsend(server, "back", 4, 0), 4);
    must(rclose(std::exchange(server, -1)));
    EXPECT_EQ(text(client, 9), "back");
    EXPECT_EQ(events(client, POLLIN), POLLIN | POLLHUP);
    EXPECT_EQ(get(client, SOL_SOCKET, SO_ERROR), 0);
}

TEST_F(Rsockets, FourThreadsFillBothDirections) {
    set(client, SOL_SOCKET, SO_RCVBUF, 1);
    EXPECT_EQ(get(client, SOL_SOCKET, SO_RCVBUF), 4096);
    join();
    const Bytes bytes = pattern(400'000, 1);
    std::vector<std::jthread> threads;
    for (const int fd : {client, server}) {
        threads.emplace_back([&, fd] { EXPECT_EQ(rwrite(fd, bytes.data(), bytes.size()), std::ssize(bytes)); });
        threads.emplace_back([&, fd] {
            Bytes got(bytes.size());
            EXPECT_EQ(rrecv(fd, got.data(), got.size(), MSG_WAITALL), std::ssize(got));
            EXPECT_TRUE(same_bytes(got, bytes));
        });
    }
}

TEST_F(Rsockets, NonBlockingWriterStopsUntilThePeerReads) {
    must(rfcntl(client, F_SETFL, O_NONBLOCK));
    EXPECT_EQ(failure(rconnect(client, name.get(), sizeof name.raw)), EINPROGRESS);
    EXPECT_EQ(events(listener, POLLIN), POLLIN);
    server = raccept(listener, nullptr, nullptr);
    EXPECT_EQ(events(client, POLLOUT), POLLOUT);
    EXPECT_EQ(get(client, SOL_SOCKET, SO_ERROR), 0);

    const auto room = static_cast<std::size_t>(get(server, SOL_SOCKET, SO_RCVBUF));
    const Bytes bytes = pattern(2 * room, 2);
    for (std::size_t sent = 0; sent != room;) {
        ASSERT_EQ(events(client, POLLOUT), POLLOUT);
        sent += static_cast<std::size_t>(rwrite(client, &bytes[sent], bytes.size() - sent));
    }
    EXPECT_EQ(error_of(rwrite(client, "x", 1)), EAGAIN);
    EXPECT_EQ(events(client, POLLOUT, 10), 0);
    EXPECT_EQ(text(server, room).size(), room);
    EXPECT_EQ(events(client, POLLOUT), POLLOUT);
}

TEST_F(Rsockets, RefusalComesFromConnectOrFromSoError) {
    must(rclose(std::exchange(listener, -1)));
    EXPECT_EQ(failure(rconnect(client, name.get(), sizeof name.raw)), ECONNREFUSED);
    server = rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    const int first = failure(rconnect(server, name.get(), sizeof name.raw));
    EXPECT_TRUE(first == EINPROGRESS || first == ECONNREFUSED);
    EXPECT_EQ(events(server, POLLOUT), POLLOUT | POLLERR | POLLHUP);
    EXPECT_EQ(get(server, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EXPECT_EQ(get(server, SOL_SOCKET, SO_ERROR), 0);
}

TEST_F(Rsockets, ChildHasItsOwnAndIsServedWhileThisProcessMakesNoCall) {
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_EQ(failure(rlisten(listener, 1)), EBADF);
        const int own = rsocket(AF_INET, SOCK_STREAM, 0);
        must(rconnect(own, name.get(), sizeof name.raw));
        EXPECT_EQ(rwrite(own, "child", 5), 5);
        must(rshutdown(own, SHUT_WR));
    }));
    server = raccept(listener, nullptr, nullptr);
    EXPECT_EQ(text(server, 9), "child");
}

TEST_F(Rsockets, SleeperIsWokenByDataSignalsClosingAndCancellation) {
    join();
    while_asleep([&] { EXPECT_EQ(text(server, 2), "up"); }, [&] { rwrite(client, "up", 2); });
    EXPECT_TRUE(unwinds_when_cancelled([&] { text(server, 1); }));

    struct sigaction action{};
    action.sa_handler = [](int) {};
    must(sigaction(SIGUSR1, &action, nullptr));
    std::atomic<bool> woken = false;
    char byte = 0;
    while_asleep(
        [&] {
            EXPECT_EQ(error_of(rread(server, &byte, 1)), EINTR);
            woken = true;
        },
        [&, sleeper = pthread_self()] {
            EXPECT_TRUE(eventually([&] { return woken || pthread_kill(sleeper, SIGUSR1) != 0; }));
        });
    action.sa_handler = SIG_IGN;
    must(sigaction(SIGUSR1, &action, nullptr));

    const int closing = std::exchange(listener, -1);
    while_asleep([&] { EXPECT_EQ(failure(raccept(closing, nullptr, nullptr)), EBADF); }, [&] { rclose(closing); });
}

TEST_F(Rsockets, SelectAndEpollMixThemWithOrdinaryDescriptors) {
    join();
    std::array<int, 2> ends{};
    must(pipe(ends.data()));
    const int set = rsocket_call<int(int)>("repoll_create")(0);
    const auto change = rsocket_call<int(int, int, int, epoll_event*)>("repoll_ctl");
    const auto next = [&, wait = rsocket_call<int(int, epoll_event*, int, int)>("repoll_wait")](int timeout) {
        epoll_event found{.events = 0, .data = {.fd = -1}};
        EXPECT_GE(wait(set, &found, 1, timeout), 0);
        return found.data.fd;
    };
    const auto watch = [&](int how, int fd, std::uint32_t wanted) {
        epoll_event event{.events = wanted, .data = {.fd = fd}};
        return failure(change(set, how, fd, &event));
    };
    must(watch(EPOLL_CTL_ADD, server, EPOLLIN));
    must(watch(EPOLL_CTL_ADD, ends[0], EPOLLIN));
    EXPECT_EQ(watch(EPOLL_CTL_ADD, server, EPOLLIN), EEXIST);
    EXPECT_EQ(next(10), -1);
    while_asleep([&] { EXPECT_EQ(next(patience_ms), server); }, [&] { rwrite(client, "a", 1); });
    EXPECT_EQ(write(ends[1], "b", 1), 1);
    EXPECT_EQ(next(0) + next(0), server + ends[0]);

    fd_set readable{};
    for (const int fd : {client, server, ends[0]}) FD_SET(fd, &readable);
    EXPECT_EQ(rselect(FD_SETSIZE, &readable, nullptr, nullptr, nullptr), 2);
    EXPECT_FALSE(FD_ISSET(client, &readable));

    must(watch(EPOLL_CTL_DEL, ends[0], 0));
    must(watch(EPOLL_CTL_MOD, server, EPOLLIN | EPOLLONESHOT));
    EXPECT_EQ(next(0), server);
    EXPECT_EQ(next(0), -1);
    must(watch(EPOLL_CTL_MOD, server, EPOLLIN | EPOLLET));
    EXPECT_TRUE(eventually([&] { return next(0) == -1; }));
    rwrite(client, "c", 1);
    EXPECT_EQ(next(patience_ms), server);
    must(rclose(set));
    for (const int fd : ends) close(fd);
}

TEST_F(Rsockets, MappedMemoryIsWrittenInOrderWithTheStream) {
    join();
    Bytes target(10'000);
    const Bytes bytes = pattern(target.size(), 3);
    EXPECT_EQ(error_of(riomap(server, target.data(), target.size(), PROT_WRITE, 0, 0)), ENOMEM);
    EXPECT_EQ(riomap(client, target.data(), target.size(), PROT_WRITE, 0, 500), 500);
    rwrite(client, "go", 2);
    EXPECT_EQ(text(server, 2), "go");
    EXPECT_EQ(riowrite(server, bytes.data(), 1, 499, 0), 0U);
    EXPECT_EQ(riowrite(server, bytes.data(), bytes.size(), 501, 0), bytes.size() - 1);
    rwrite(server, "done", 4);
    EXPECT_EQ(text(client, 4), "done");
    EXPECT_TRUE(same_bytes(std::span(target).subspan(1), std::span(bytes).first(bytes.size() - 1)));
    must(riounmap(client, target.data(), target.size()));
    EXPECT_EQ(failure(riounmap(client, target.data(), target.size())), EINVAL);
}

TEST_F(Rsockets, MistakesGetTheErrnoOfSockets) {
    EXPECT_EQ(failure(rsocket(AF_INET, SOCK_DGRAM, 0)), ENOTSUP);
    EXPECT_EQ(failure(rsocket(AF_UNIX, SOCK_STREAM, 0)), ENOTSUP);
    EXPECT_EQ(failure(rclose(STDIN_FILENO)), EBADF);
    EXPECT_EQ(failure(rbind(client, name.get(), sizeof name.raw)), EADDRINUSE);
    EXPECT_EQ(failure(rbind(client, name.get(), 3)), EINVAL);
    EXPECT_EQ(failure(raccept(client, nullptr, nullptr)), EINVAL);
    EXPECT_EQ(error_of(rwrite(client, "x", 1)), ENOTCONN);
    const int zero = 0;
    EXPECT_EQ(failure(rsetsockopt(client, IPPROTO_TCP, TCP_KEEPIDLE, &zero, sizeof zero)), EINVAL);
    EXPECT_EQ(failure(rsetsockopt(client, IPPROTO_TCP, TCP_CORK, &zero, sizeof zero)), ENOTSUP);
    join();
    set(server, SOL_SOCKET, SO_KEEPALIVE, 1);
    EXPECT_EQ(failure(rsetsockopt(client, SOL_RDMA, RDMA_IOMAPSIZE, &zero, sizeof zero)), EINVAL);
    EXPECT_EQ(error_of(rsendto(client, "x", 1, 0, name.get(), sizeof name.raw)), EISCONN);
    must(rclose(std::exchange(server, -1)));
    EXPECT_EQ(events(client, 0), POLLHUP);
    EXPECT_EQ(error_of(rwrite(client, "x", 1)), ECONNRESET);
}

}  // namespace
}  // namespace rdmx::test
