// Connecting and closing, in waves: a wave is opened with up to 64 handshakes at once, and then all of it is closed. A
// connection is over when the client has heard that the server has closed too. Both processes use blocking waits.

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <list>
#include <memory>

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/verbs/protection_domain.hpp>

#include "partner.hpp"

namespace bench {
namespace {

namespace cm = rdmx::cm;

constexpr std::size_t most_handshakes = 64;

double resident_kibibytes() {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen("/proc/self/statm", "re"), std::fclose);
    double pages = 0;
    require(file && std::fscanf(file.get(), "%*f %lf", &pages) == 1, "cannot read /proc/self/statm");
    return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1024;
}

/// The first connection finds the other process, and is not timed.
template <class Client>
void time_waves(const Job& job, Client& client) {
    client.open(1);
    client.close();
    const double resident_before = resident_kibibytes();
    double resident = 0;
    const auto start = rdmx::Clock::now();
    for (std::uint32_t done = 0; done < job.count; done += job.size) {
        client.open(std::min(job.size, job.count - done));
        if (done == 0) resident = resident_kibibytes() - resident_before;
        client.close();
    }
    report(seconds_since(start) * 1e6 / job.count, "µs");
    report(resident / std::min(job.size, job.count), "KiB");
}

/// Each connection has a fresh queue pair of the default size, with one receive posted.
struct Host {
    struct Peer {
        rdmx::QueuePair queue_pair;
        cm::Id id;
    };

    rdmx::QueuePair& add_queue_pair(Peer& peer) const {
        peer.queue_pair = domain.create_queue_pair(completions).value();
        peer.queue_pair.post(rdmx::Receive{.local = memory.slice()}).value();
        return peer.queue_pair;
    }

    /// The next event, after dropping a peer that has closed. That peer's user data is its address.
    cm::Event next() {
        cm::Event event = channel.next().value();
        if (const auto* closed = event.get_if<cm::Closed>()) {
            closed->reason.value();
            *reinterpret_cast<Peer*>(event.user_data()) = {};
            std::array<rdmx::Completion, 2> flushed;  // NOLINT(*-member-init)
            completions.poll(flushed).value();
            ++closed_count;
        }
        return event;
    }

    rdmx::Context context = rdmx::Context::open().value();
    cm::EventChannel channel = cm::EventChannel::create(context).value();
    rdmx::Device device = context.open_device().value();
    rdmx::ProtectionDomain domain = device.create_protection_domain().value();
    rdmx::CompletionQueue completions = device.create_completion_queue({.capacity = 1U << 15U}).value();
    rdmx::MemoryRegion memory = domain.allocate(64).value();
    std::list<Peer> peers;
    std::size_t closed_count = 0;
};

class RdmaClient : Host {
public:
    explicit RdmaClient(const rdmx::Address& server) : server_(server) {}

    void open(std::size_t count) {
        for (std::size_t established = 0; established < count;) {
            while (peers.size() < std::min(count, established + most_handshakes)) {
                Peer& peer = peers.emplace_back();
                peer.id = channel.create_id().value();
                peer.id.set_user_data(reinterpret_cast<std::uintptr_t>(&peer));
                peer.id.resolve_address(server_).value();
            }
            const cm::Event event = next();
            Peer& peer = *reinterpret_cast<Peer*>(event.user_data());
            if (event.is<cm::AddressResolved>()) {
                peer.id.resolve_route().value();
            } else if (event.is<cm::RouteResolved>()) {
                peer.id.connect(add_queue_pair(peer)).value();
            } else {
                require(event.is<cm::Established>(), "a connection failed");
                ++established;
            }
        }
    }

    void close() {
        for (Peer& peer : peers) peer.id.disconnect().value();
        for (closed_count = 0; closed_count < peers.size();) next();
        peers.clear();
    }

private:
    rdmx::Address server_;
};

void serve_rdma(const Job& job, const Partner& client) {
    Host host;
    cm::Id listener = host.channel.create_id().value();
    listener.listen(job.address).value();
    client.tell(listener.local_address().value());
    while (host.closed_count <= job.count) {
        cm::Event event = host.next();
        while (!host.peers.empty() && !host.peers.front().id) host.peers.pop_front();
        auto* const request = event.get_if<cm::ConnectRequest>();
        if (request == nullptr) continue;
        Host::Peer& peer = host.peers.emplace_back();
        peer.id = request->accept(host.add_queue_pair(peer)).value();
        peer.id.set_user_data(reinterpret_cast<std::uintptr_t>(&peer));
    }
    client.meet();
}

/// Edge-triggered, so that a socket is named to epoll only once.
class Sockets {
public:
    int watch(int fd, std::uint32_t events) const {
        epoll_event event{.events = events | EPOLLET, .data = {.fd = fd}};
        require(fd >= 0 && epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event) == 0, "cannot watch a socket");
        return fd;
    }
    std::span<const epoll_event> wait() {
        const int count = epoll_wait(epoll_, events_.data(), most_handshakes, -1);
        const auto ready = std::span(events_).first(static_cast<std::size_t>(std::max(count, 0)));
        for (const epoll_event& event : ready) require((event.events & EPOLLERR) == 0, "a connection failed");
        return ready;
    }

private:
    int epoll_ = epoll_create1(0);
    std::array<epoll_event, most_handshakes> events_{};
};

socklen_t size_of(const rdmx::Address& address) { return static_cast<socklen_t>(address.sockaddr_size()); }

int tcp_socket(const rdmx::Address& address) {
    return socket(address.as_sockaddr()->sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
}

class TcpClient {
public:
    explicit TcpClient(const rdmx::Address& server) : server_(server) {}

    void open(std::size_t count) {
        for (std::size_t established = 0; established < count; established += sockets_.wait().size()) {
            while (open_.size() < std::min(count, established + most_handshakes)) {
                const int fd = tcp_socket(server_);
                require(connect(fd, server_.as_sockaddr(), size_of(server_)) == 0 || errno == EINPROGRESS,
                        "cannot connect");
                open_.push_back(sockets_.watch(fd, EPOLLOUT | EPOLLRDHUP));
            }
        }
    }

    void close() {
        for (const int fd : open_) shutdown(fd, SHUT_WR);
        for (std::size_t closed = 0; closed < open_.size();) {
            for (const epoll_event& event : sockets_.wait()) {
                if ((event.events & EPOLLRDHUP) != 0 && ::close(event.data.fd) == 0) ++closed;
            }
        }
        open_.clear();
    }

private:
    rdmx::Address server_;
    Sockets sockets_;
    std::vector<int> open_;
};

void serve_tcp(const Job& job, const Partner& client) {
    const int listener = tcp_socket(job.address);
    sockaddr_storage bound{};
    auto* const name = reinterpret_cast<sockaddr*>(&bound);
    socklen_t size = sizeof bound;
    require(bind(listener, job.address.as_sockaddr(), size_of(job.address)) == 0 && listen(listener, SOMAXCONN) == 0 &&
                getsockname(listener, name, &size) == 0,
            "cannot listen");
    Sockets sockets;
    sockets.watch(listener, EPOLLIN);
    client.tell(rdmx::Address::from_sockaddr(name, size).value());
    for (std::size_t closed = 0; closed <= job.count;) {
        for (const epoll_event& event : sockets.wait()) {
            if (event.data.fd == listener) {
                for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0;) sockets.watch(fd, EPOLLRDHUP);
            } else if (close(event.data.fd) == 0) {
                ++closed;
            }
        }
    }
    client.meet();
}

template <class Client>
void play_waves(const Job& job, void (*serve)(const Job&, const Partner&)) {
    play(
        [&](const Partner& server) {
            Client client(server.hear<rdmx::Address>());
            time_waves(job, client);
            server.meet();
        },
        [&](const Partner& client) { serve(job, client); });
}

}  // namespace

void connections(const Job& job) { play_waves<RdmaClient>(job, serve_rdma); }
void tcp_connections(const Job& job) { play_waves<TcpClient>(job, serve_tcp); }

}  // namespace bench
