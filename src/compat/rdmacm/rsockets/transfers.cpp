// The calls that read and write rsockets.

#include <rdma/rsocket.h>
#include <sys/uio.h>

#include <climits>

#include "compat/rdmacm/rsockets/socket.hpp"

namespace rdmx::compat::rsockets {
namespace {

/// Repeats `step`, which adds to `count`, until it is done or must not wait. What has been moved beats an error.
template <class Step>
Result<std::size_t> transfer(int fd, int flags, const std::size_t& count, Step step) {
    RDMX_ASSIGN(Engine* const shared, Engine::get());
    Engine& engine = *shared;
    std::shared_ptr<Socket> socket;
    const Result<bool> outcome = engine.await({}, [&]() -> Result<bool> {
        if (!socket) {
            RDMX_ASSIGN(socket, engine.find(fd));
        }
        RDMX_ASSIGN(const bool done, step(*socket));
        if (!done && (socket->non_blocking || (flags & MSG_DONTWAIT) != 0)) return would_block();
        engine.watch(*socket);
        return done;
    });
    if (!outcome && count == 0) return outcome.error();
    return count;
}

Result<std::size_t> receive(int fd, std::span<const iovec> parts, int flags) {
    if ((flags & MSG_OOB) != 0) return refusal(ENOTSUP, "there is no urgent data");
    std::size_t count = 0;
    return transfer(fd, flags, count, [&](const Socket& socket) -> Result<bool> {
        RDMX_ASSIGN(net::StreamCore* const stream, socket.stream());
        if (stream == nullptr) return false;
        std::size_t start = 0;
        for (const iovec& part : parts) {
            if (count >= start && count - start < part.iov_len) {
                const auto rest =
                    std::span(static_cast<std::byte*>(part.iov_base), part.iov_len).subspan(count - start);
                count += (flags & MSG_PEEK) != 0 ? stream->peek(rest, count) : stream->try_read(rest);
            }
            start += part.iov_len;
        }
        if (count == start || (count != 0 && (flags & MSG_WAITALL) == 0)) return true;
        const auto end = socket.end_of_input();
        if (end) RDMX_TRY(*end);
        return end.has_value();
    });
}

Result<std::size_t> send(int fd, net::Gather bytes, int flags) {
    std::size_t count = 0;
    return transfer(fd, flags, count, [&](Socket& socket) -> Result<bool> {
        RDMX_ASSIGN(net::StreamCore* const stream, socket.stream_to_write());
        if (stream != nullptr) count += stream->try_write(bytes);
        return bytes.size() == 0;
    });
}

net::Gather::Part part_of(const void* bytes, std::size_t size) noexcept {
    return {static_cast<const std::byte*>(bytes), size};
}

template <class Count>
Result<std::span<const iovec>> vector_of(const iovec* parts, Count count) {
    if (static_cast<std::size_t>(count) > IOV_MAX || (parts == nullptr && count != 0)) {
        return refusal(EINVAL, concat("it takes from 0 to ", IOV_MAX, " vectors"));
    }
    return std::span(parts, static_cast<std::size_t>(count));
}

template <class Count>
Result<std::size_t> send_vector(int fd, const iovec* parts, Count count, int flags) {
    RDMX_ASSIGN(const auto given, vector_of(parts, count));
    std::vector<net::Gather::Part> spans;
    spans.reserve(given.size());
    for (const iovec& part : given) spans.push_back(part_of(part.iov_base, part.iov_len));
    return send(fd, net::Gather({}, spans), flags);
}

}  // namespace

extern "C" {

ssize_t rrecv(int socket, void* buf, size_t len, int flags) {
    const iovec whole{buf, len};
    return count_call(__func__, [&] { return receive(socket, {&whole, 1}, flags); });
}

ssize_t rread(int socket, void* buf, size_t count) { return rrecv(socket, buf, count, 0); }

ssize_t rrecvfrom(int socket, void* buf, size_t len, int flags, sockaddr* src_addr, socklen_t* addrlen) {
    const ssize_t count = rrecv(socket, buf, len, flags);
    if (count >= 0 && src_addr != nullptr) rgetpeername(socket, src_addr, addrlen);
    return count;
}

ssize_t rreadv(int socket, const iovec* iov, int iovcnt) {
    return count_call(__func__, [&]() -> Result<std::size_t> {
        RDMX_ASSIGN(const auto parts, vector_of(iov, iovcnt));
        return receive(socket, parts, 0);
    });
}

ssize_t rrecvmsg(int socket, msghdr* msg, int flags) {
    return count_call(__func__, [&]() -> Result<std::size_t> {
        if (msg == nullptr) return refusal(EFAULT, "it needs a msghdr");
        RDMX_ASSIGN(const auto parts, vector_of(msg->msg_iov, msg->msg_iovlen));
        msg->msg_namelen = 0;
        msg->msg_controllen = 0;
        msg->msg_flags = 0;
        return receive(socket, parts, flags);
    });
}

ssize_t rsend(int socket, const void* buf, size_t len, int flags) {
    return count_call(__func__, [&] { return send(socket, net::Gather(part_of(buf, len)), flags); });
}

ssize_t rwrite(int socket, const void* buf, size_t count) { return rsend(socket, buf, count, 0); }

ssize_t rsendto(int socket, const void* buf, size_t len, int flags, const sockaddr* dest_addr, socklen_t addrlen) {
    return count_call(__func__, [&]() -> Result<std::size_t> {
        if (dest_addr != nullptr || addrlen != 0) return refusal(EISCONN, "a stream takes no address to send to");
        return send(socket, net::Gather(part_of(buf, len)), flags);
    });
}

ssize_t rwritev(int socket, const iovec* iov, int iovcnt) {
    return count_call(__func__, [&] { return send_vector(socket, iov, iovcnt, 0); });
}

ssize_t rsendmsg(int socket, const msghdr* msg, int flags) {
    return count_call(__func__, [&]() -> Result<std::size_t> {
        if (msg == nullptr) return refusal(EFAULT, "it needs a msghdr");
        if (msg->msg_control != nullptr && msg->msg_controllen != 0) {
            return refusal(ENOTSUP, "there is no ancillary data");
        }
        return send_vector(socket, msg->msg_iov, msg->msg_iovlen, flags);
    });
}

off_t riomap(int socket, void* buf, size_t len, int prot, int /*flags*/, off_t offset) {
    return count_call(__func__, [&]() -> Result<std::uint64_t> {
        if ((prot & ~PROT_WRITE) != 0) return refusal(EINVAL, "the protection must be PROT_WRITE or PROT_NONE");
        const auto chosen = offset == -1 ? std::nullopt : std::optional(static_cast<std::uint64_t>(offset));
        return with_socket(socket, [&](Socket& own) {
            return own.map({static_cast<std::byte*>(buf), len}, prot == PROT_WRITE, chosen);
        });
    });
}

int riounmap(int socket, void* buf, size_t len) {
    return status_call(__func__,
                       [&] { return with_socket(socket, [&](Socket& own) { return own.unmap(part_of(buf, len)); }); });
}

size_t riowrite(int socket, const void* buf, size_t count, off_t offset, int flags) {
    net::Gather bytes(part_of(buf, count));
    std::size_t written = 0;
    const auto step = [&](Socket& own) -> Result<bool> {
        RDMX_ASSIGN(net::StreamCore* const stream, own.stream_to_write());
        while (stream != nullptr && bytes.size() != 0) {
            const auto taken = stream->try_write_mapped(static_cast<std::uint64_t>(offset) + written, bytes);
            if (taken.value_or(0) == 0) return !taken;
            written += *taken;
        }
        return bytes.size() == 0;
    };
    return static_cast<size_t>(count_call(__func__, [&] { return transfer(socket, flags, written, step); }));
}

}  // extern "C"
}  // namespace rdmx::compat::rsockets
