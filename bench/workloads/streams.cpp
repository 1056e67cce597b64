// What rstream does, on a Stream and on TCP. Under 64 KiB the ends take turns. From there on, one writes all that it
// has and then the other. The figures are means.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <rdmx/net/stream.hpp>

#include "partner.hpp"

namespace bench {
namespace {

struct StreamEnd {
    void write(std::span<const std::byte> bytes) { stream.write(bytes).wait().value(); }
    void read(std::span<std::byte> bytes) { stream.read(bytes).wait().value(); }

    rdmx::Stream stream;
};

struct TcpEnd {
    TcpEnd(int own_fd, int own_flags) : fd(own_fd), flags(own_flags) {
        const int yes = 1;
        require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0, "cannot connect");
    }
    void write(std::span<const std::byte> bytes) const {
        while (!bytes.empty()) bytes = bytes.subspan(moved(send(fd, bytes.data(), bytes.size(), flags)));
    }
    void read(std::span<std::byte> bytes) const {
        while (!bytes.empty()) bytes = bytes.subspan(moved(recv(fd, bytes.data(), bytes.size(), flags)));
    }
    static std::size_t moved(ssize_t count) {
        require(count > 0 || (count < 0 && errno == EAGAIN), "the connection failed");
        return count > 0 ? static_cast<std::size_t>(count) : 0;
    }

    int fd;
    int flags;
};

template <class End>
void converse(const Job& job, End& end, bool client) {
    std::vector<std::byte> bytes(job.size);
    std::uint8_t sent = 0;
    std::uint8_t received = 0;
    const auto exchange = [&](std::uint32_t count) {
        const std::uint32_t together = job.size < 65536 ? 1 : count;
        for (std::uint32_t turn = 0; turn < 2 * count / together; ++turn) {
            for (std::uint32_t i = 0; i < together; ++i) {
                if ((turn % 2 == 0) == client) {
                    bytes.back() = std::byte{++sent};
                    end.write(bytes);
                } else {
                    end.read(bytes);
                    require(bytes.back() == std::byte{++received}, "wrong data arrived");
                }
            }
        }
    };
    exchange(job.warm_up());
    const auto start = rdmx::Clock::now();
    exchange(job.count);
    const double microseconds = seconds_since(start) * 1e6 / 2 / job.count;
    if (!client) return;
    report(microseconds, "µs");
    report(job.size / microseconds, "MB/s");
    report(job.size / microseconds / 1e3, "GB/s");
}

void over_tcp(const Job& job, int flags) {
    const auto open = [&] { return socket(job.address.as_sockaddr()->sa_family, SOCK_STREAM, 0); };
    const auto size = static_cast<socklen_t>(job.address.sockaddr_size());
    play(
        [&](const Partner& server) {
            TcpEnd end(open(), flags);
            require(connect(end.fd, server.hear<rdmx::Address>().as_sockaddr(), size) == 0, "cannot connect");
            converse(job, end, true);
        },
        [&](const Partner& client) {
            const int listener = open();
            sockaddr_storage bound{};
            auto* const name = reinterpret_cast<sockaddr*>(&bound);
            socklen_t room = sizeof bound;
            require(bind(listener, job.address.as_sockaddr(), size) == 0 && listen(listener, 1) == 0 &&
                        getsockname(listener, name, &room) == 0,
                    "cannot listen");
            client.tell(rdmx::Address::from_sockaddr(name, room).value());
            TcpEnd end(accept(listener, nullptr, nullptr), flags);
            converse(job, end, false);
        });
}

}  // namespace

void stream(const Job& job) {
    rdmx::StreamOptions buffers;
    rdmx::LoopOptions waiting;
    if (job.as_rstream) {
        buffers.send_buffer_size = buffers.receive_buffer_size = 1 << 20;
        waiting = job.size < 65536 ? always_polling : rdmx::LoopOptions{.poll_time = {}};
    }
    play(
        [&](const Partner& server) {
            auto loop = rdmx::Loop::create(waiting).value();
            StreamEnd end{rdmx::Stream::connect(loop, server.hear<rdmx::Address>(), buffers).wait().value()};
            converse(job, end, true);
            end.stream.close().wait().value();
        },
        [&](const Partner& client) {
            auto loop = rdmx::Loop::create(waiting).value();
            auto listener = rdmx::Listener::listen(loop, job.address).value();
            client.tell(listener.local_address());
            StreamEnd end{rdmx::Stream::accept(listener, buffers).wait().value()};
            converse(job, end, false);
            end.stream.close().wait().value();
        });
}

void tcp(const Job& job) { over_tcp(job, 0); }
void polled_tcp(const Job& job) { over_tcp(job, MSG_DONTWAIT); }

}  // namespace bench
