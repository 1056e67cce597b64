// The calls that make, connect and close rsockets.

#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rsocket.h>

#include "compat/rdmacm/rsockets/socket.hpp"

namespace rdmx::compat::rsockets {
namespace {

using State = Socket::State;

/// How long rshutdown() and rclose() wait for the peer's device to take what has been written.
constexpr std::chrono::seconds closing_time{5};

/// Programs that pass flags to socket() also call accept4(), and older versions of librspreload do not take that
/// call over. It makes a TCP socket instead if this one is refused.
bool preload_lacks_accept4() noexcept {
    Dl_info plain{};
    Dl_info with_flags{};
    return dladdr(dlsym(RTLD_DEFAULT, "accept"), &plain) != 0 &&
           dladdr(dlsym(RTLD_DEFAULT, "accept4"), &with_flags) != 0 && plain.dli_fbase != with_flags.dli_fbase;
}

/// librspreload also sends the library's own sockets here, perhaps under the lock, so these checks come before it.
Result<AddressFamily> check_kind(int domain, int type, int protocol) {
    const int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (domain != AF_INET && domain != AF_INET6 && domain != AF_IB) {
        return refusal(ENOTSUP, "the family must be AF_INET, AF_INET6 or AF_IB");
    }
    if (kind == SOCK_DGRAM) return refusal(ENOTSUP, "rdmx has no datagram rsockets; use SOCK_STREAM, or RDMA_PS_UDP");
    if (kind != SOCK_STREAM || (protocol != 0 && protocol != IPPROTO_TCP)) {
        return refusal(ENOTSUP, "the type must be SOCK_STREAM, and the protocol 0 or IPPROTO_TCP");
    }
    if (kind != type && preload_lacks_accept4()) {
        return refusal(ENOTSUP, "the preloaded library lacks accept4(), so SOCK_NONBLOCK and SOCK_CLOEXEC are refused");
    }
    return domain == AF_INET ? AddressFamily::ipv4
                             : (domain == AF_INET6 ? AddressFamily::ipv6 : AddressFamily::infiniband);
}

Result<Address> read_name(const sockaddr* address, socklen_t size) {
    auto known = Address::from_sockaddr(address, size);
    if (!known) return refusal(EINVAL, known.error().message());
    return known;
}

Result<> write_name(const Address& name, sockaddr* address, socklen_t* size) {
    if (size == nullptr || (address == nullptr && *size != 0)) return refusal(EFAULT, "it needs room for the address");
    if (*size != 0) std::memcpy(address, name.as_sockaddr(), std::min<std::size_t>(*size, name.sockaddr_size()));
    *size = static_cast<socklen_t>(name.sockaddr_size());
    return {};
}

Result<> connect_socket(int fd, const Address& address) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    std::shared_ptr<Socket> socket;
    const auto attempt = [&]() -> Result<bool> {
        if (!socket) {
            RDMX_ASSIGN(socket, engine.find(fd));
            if (socket->state <= State::listening) RDMX_TRY(socket->connect(address));
        }
        RDMX_ASSIGN(const net::StreamCore* const stream, socket->stream());
        if (stream == nullptr && socket->non_blocking) return refusal(EINPROGRESS, "wait for POLLOUT");
        engine.watch(*socket);
        return stream != nullptr;
    };
    RDMX_TRY(engine.await({}, attempt));
    return {};
}

Result<int> accept_socket(int fd, sockaddr* address, socklen_t* size) {
    if (address != nullptr && size == nullptr) return refusal(EFAULT, "it needs the size of the address");
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    std::optional<int> accepted;
    RDMX_TRY(engine.await({}, [&]() -> Result<bool> {
        RDMX_ASSIGN(const auto listener, engine.find(fd));
        RDMX_ASSIGN(accepted, listener->accept());
        if (!accepted && listener->non_blocking) return would_block();
        if (accepted && address != nullptr) RDMX_TRY(write_name(engine.sockets[*accepted]->peer, address, size));
        engine.watch(*listener);
        return accepted.has_value();
    }));
    return *accepted;
}

/// The process may exit next, and what the peer's device has not taken would then be lost.
void await_delivery(Engine& engine, Socket& socket) {
    const NoCancel no_cancel;
    const Engine::Patience patience{.deadline = Clock::now() + closing_time};
    Result<bool> delivered = false;
    do {
        delivered = engine.await(patience, [&]() -> Result<bool> {
            engine.watch(socket);
            return !socket.ending();
        });
    } while (!delivered && delivered.error().system_errno() == EINTR);
    if (!delivered.value_or(true))
        logger().log(LogLevel::warn, "an rsocket's peer has not answered its end within 5 s");
}

Result<> shut_down(int fd, int how) {
    RDMX_ASSIGN(Engine* const engine, Engine::get());
    std::shared_ptr<Socket> socket;
    {
        const Engine::Lock lock(*engine);
        RDMX_ASSIGN(socket, engine->find(fd));
        RDMX_TRY(socket->shutdown(how));
    }
    await_delivery(*engine, *socket);
    return {};
}

Result<> close_descriptor(int fd) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    std::shared_ptr<Socket> socket;
    const NoCancel no_cancel;
    {
        const Engine::Lock lock(engine);
        if (engine.poll_sets.erase(fd) == 0) {
            RDMX_ASSIGN(socket, engine.find(fd));
            engine.sockets.erase(fd);
            if (socket->state == State::connected) static_cast<void>(socket->shutdown(SHUT_RDWR));
        }
        close(fd);
    }
    if (!socket) return {};
    await_delivery(engine, *socket);
    const Engine::Lock lock(engine);
    socket->release();
    return {};
}

}  // namespace

extern "C" {

int rsocket(int domain, int type, int protocol) {
    return static_cast<int>(count_call(__func__, [&]() -> Result<int> {
        RDMX_ASSIGN(const AddressFamily family, check_kind(domain, type, protocol));
        RDMX_ASSIGN(Engine* const shared, Engine::get());
        Engine& engine = *shared;
        const Engine::Lock lock(engine);
        RDMX_TRY(engine.start());
        const auto socket = std::make_shared<Socket>(engine, family);
        socket->non_blocking = (type & SOCK_NONBLOCK) != 0;
        socket->descriptor_flags = (type & SOCK_CLOEXEC) != 0 ? FD_CLOEXEC : 0;
        return engine.adopt(socket);
    }));
}

int rbind(int socket, const sockaddr* addr, socklen_t addrlen) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const Address address, read_name(addr, addrlen));
        return with_socket(socket, [&](Socket& own) { return own.bind(address); });
    });
}

int rlisten(int socket, int backlog) {
    return status_call(__func__, [&] { return with_socket(socket, [&](Socket& own) { return own.listen(backlog); }); });
}

int raccept(int socket, sockaddr* addr, socklen_t* addrlen) {
    return static_cast<int>(count_call(__func__, [&] { return accept_socket(socket, addr, addrlen); }));
}

int rconnect(int socket, const sockaddr* addr, socklen_t addrlen) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const Address address, read_name(addr, addrlen));
        return connect_socket(socket, address);
    });
}

int rshutdown(int socket, int how) {
    return status_call(__func__, [&] { return shut_down(socket, how); });
}

int rclose(int socket) {
    return status_call(__func__, [&] { return close_descriptor(socket); });
}

int rgetsockname(int socket, sockaddr* addr, socklen_t* addrlen) {
    return status_call(__func__, [&] {
        return with_socket(socket, [&](const Socket& own) { return write_name(own.local, addr, addrlen); });
    });
}

int rgetpeername(int socket, sockaddr* addr, socklen_t* addrlen) {
    return status_call(__func__, [&] {
        return with_socket(socket, [&](const Socket& own) -> Result<> {
            if (own.state != State::connected) return refusal(ENOTCONN, "it is not connected");
            return write_name(own.peer, addr, addrlen);
        });
    });
}

}  // extern "C"
}  // namespace rdmx::compat::rsockets
