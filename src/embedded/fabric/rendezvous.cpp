#include "embedded/fabric/rendezvous.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "embedded/fabric/packet.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::size_t most_descriptors = 2;

struct alignas(cmsghdr) DescriptorSpace {
    std::array<std::byte, CMSG_SPACE(most_descriptors * sizeof(int))> bytes{};
};

// Makes a socket and gives it to bind(2) or connect(2).
Result<Socket> socket_at(std::string_view name, int (*attach)(int, const sockaddr*, socklen_t)) {
    constexpr std::string_view operation = "open a Unix socket for the embedded device";
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (name.size() >= sizeof address.sun_path) return errno_error(operation, ENAMETOOLONG);
    std::ranges::copy(name, &address.sun_path[1]);
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());

    const NoCancel no_cancel;
    Socket made(UniqueFd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
    if (!made || attach(made.fd(), reinterpret_cast<const sockaddr*>(&address), size) != 0) {
        return errno_error(operation, errno);
    }
    return made;
}

Result<std::string> read_process_table(const std::string& path) {
    const std::string operation = concat("read ", path, ", where the embedded device finds ports");
    const NoCancel no_cancel;
    const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) return errno_error(operation, errno);
    std::string text;
    std::array<char, 4096> chunk{};
    for (;;) {
        const std::ptrdiff_t count = file.read(std::as_writable_bytes(std::span(chunk)));
        if (count < 0) return errno_error(operation, errno);
        if (count == 0) return text;
        text.append(chunk.data(), static_cast<std::size_t>(count));
    }
}

Result<std::string> read_socket_table() {
    Result<std::string> table = read_process_table("/proc/thread-self/net/unix");
    if (table) return table;
    return read_process_table("/proc/net/unix");
}

std::string_view word_ending_at(std::string_view text, std::size_t end) {
    const std::size_t start = text.rfind(' ', end - 1) + 1;
    return text.substr(start, end - start);
}

// A listener whose backlog is full shows no credentials, but /proc/locks still names the process that made it.
Result<bool> is_locked_by_own_user(std::string_view inode) {
    const UniqueFd any_socket(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    struct stat status{};
    if (!any_socket || fstat(any_socket.get(), &status) != 0) return errno_error("examine a Unix socket", errno);
    std::array<char, 24> device{};
    static_cast<void>(
        std::snprintf(device.data(), device.size(), " %02x:%02x:", major(status.st_dev), minor(status.st_dev)));

    RDMX_ASSIGN(const std::string locks, read_process_table("/proc/locks"));
    const std::size_t lock = locks.find(concat(std::string_view(device.data()), inode, ' '));
    if (lock == std::string::npos) return false;
    const Result<std::string> process = read_process_table(concat("/proc/", word_ending_at(locks, lock), "/status"));
    if (!process && process.error().system_errno() == EMFILE) return process.error();
    // The real user comes first, and then the effective one.
    constexpr std::string_view label = "\nUid:\t";
    const std::size_t users = process ? process->find(label) : std::string::npos;
    if (users == std::string::npos) return false;
    const std::string own = concat('\t', geteuid(), '\t');
    return process->find(own, users + label.size()) == process->find('\t', users + label.size());
}

// FNV-1a, which unlike std::hash is the same in every program.
std::uint64_t stable_hash(std::string_view text) noexcept {
    std::uint64_t hash = 0xCBF2'9CE4'8422'2325;
    for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100'0000'01B3;
    return hash;
}

// A socket's name has room for 32 characters of the fabric's.
std::string shortened(std::string_view fabric) {
    return fabric.size() <= 32 ? std::string(fabric) : concat('#', hex(stable_hash(fabric)));
}

}  // namespace

std::string node_name(std::uint32_t node) { return concat("node/", node); }

Socket& Socket::operator=(Socket&& other) noexcept {
    const Socket old(std::exchange(fd_, std::move(other.fd_)));
    return *this;
}

Socket::~Socket() {
    if (fd_) shutdown(fd_.get(), SHUT_RDWR);
}

bool Socket::send(std::span<const std::byte> record, std::span<const int> descriptors) const noexcept {
    iovec part{const_cast<std::byte*>(record.data()), record.size()};
    DescriptorSpace space;
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    if (!descriptors.empty()) {
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
        auto* header = reinterpret_cast<cmsghdr*>(&space);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
        std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
    }
    const NoCancel no_cancel;
    return sendmsg(fd_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

std::optional<std::size_t> Socket::receive(std::span<std::byte> record, std::vector<UniqueFd>& descriptors) const {
    int flags = 0;
    return read(record, descriptors, flags);
}

std::optional<std::size_t> Socket::peek(std::span<std::byte> record, std::vector<UniqueFd>& descriptors,
                                        bool& starved) const {
    int flags = MSG_PEEK;
    const auto size = read(record, descriptors, flags);
    starved = (flags & MSG_CTRUNC) != 0 && descriptors.size() < most_descriptors;
    return size;
}

// `flags` are those for recvmsg(2), and come back as those of the message.
std::optional<std::size_t> Socket::read(std::span<std::byte> record, std::vector<UniqueFd>& descriptors,
                                        int& flags) const {
    iovec part{record.data(), record.size()};
    DescriptorSpace space;
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    message.msg_control = &space;
    message.msg_controllen = sizeof space;
    const NoCancel no_cancel;
    flags |= MSG_DONTWAIT | MSG_CMSG_CLOEXEC;
    ssize_t size = recvmsg(fd_.get(), &message, flags);
    // A peer that left records unread causes this once, ahead of what it had sent.
    if (size < 0 && errno == ECONNRESET) size = recvmsg(fd_.get(), &message, flags);
    flags = message.msg_flags;
    if (size < 0) return errno == EAGAIN || errno == EINTR ? std::nullopt : std::optional<std::size_t>(0);
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
        for (std::size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
            int descriptor = -1;
            std::memcpy(&descriptor, CMSG_DATA(header) + offset, sizeof descriptor);
            descriptors.emplace_back(descriptor);
        }
    }
    return static_cast<std::size_t>(size);
}

std::optional<PeerProcess> PeerProcess::of(const Socket& socket) {
    ucred credentials{};
    socklen_t size = sizeof credentials;
    if (getsockopt(socket.fd(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0 || credentials.uid != geteuid()) {
        return std::nullopt;
    }
    PeerProcess process;
    process.id = credentials.pid;
    static std::atomic<bool> has_pidfds = true;  // Valgrind has none, and says so at each call.
    if (process.id == 0 || !has_pidfds) return process;
    process.watch.reset(static_cast<int>(syscall(SYS_pidfd_open, process.id, 0)));
    if (!process.watch && errno == ENOSYS) has_pidfds = false;
    return process;
}

bool PeerProcess::has_ended() const noexcept {
    if (!watch) return id != 0 && kill(id, 0) != 0 && errno == ESRCH;
    const NoCancel no_cancel;
    pollfd polled{.fd = watch.get(), .events = POLLIN, .revents = 0};
    return poll(&polled, 1, 0) > 0;
}

Rendezvous::Rendezvous(std::string_view fabric, Transport transport)
    : prefix_(concat("rdmx", protocol_version, '.', static_cast<unsigned>(transport), '/', geteuid(), '/',
                     shortened(fabric), '/')) {}

Result<Socket> Rendezvous::listen(std::string_view name) const {
    RDMX_ASSIGN(Socket listener, socket_at(concat(prefix_, name), ::bind));
    if (::listen(listener.fd(), SOMAXCONN) != 0) return errno_error("listen on a Unix socket", errno);
    // Unlike the socket, this lock does not pass to a forked child, so it ends with this process.
    struct flock mark{};
    mark.l_type = F_WRLCK;
    fcntl(listener.fd(), F_SETLK, &mark);
    return listener;
}

Result<Socket> Rendezvous::connect(std::string_view name) const { return socket_at(concat(prefix_, name), ::connect); }

// The product carries the last letters into the high bits.
std::uint64_t Rendezvous::hash(std::string_view name) const {
    return stable_hash(concat(prefix_, name)) * 0x9E37'79B9'7F4A'7C15;
}

Result<std::vector<std::string>> Rendezvous::list(std::string_view start) const {
    RDMX_ASSIGN(const std::string table, read_socket_table());
    const std::string wanted = concat(" @", prefix_, start);
    // A connection is listed under its listener's name, and only the listener has this flag.
    constexpr std::string_view listening = " 00010000 ";
    std::map<std::string, std::string_view> inodes;
    for (std::size_t at = table.find(wanted); at != std::string::npos; at = table.find(wanted, at)) {
        const std::size_t line = table.rfind('\n', at) + 1;
        const std::string_view fields = std::string_view(table).substr(line, at - line);
        at += wanted.size();
        std::string_view& inode = inodes[table.substr(at, table.find('\n', at) - at)];
        if (fields.find(listening) != std::string_view::npos) inode = word_ending_at(fields, fields.size());
    }
    std::vector<std::string> live;
    for (const auto& [name, inode] : inodes) {
        const Result<Socket> probe = connect(concat(start, name));
        const int error = probe ? 0 : probe.error().system_errno();
        if (error == EMFILE || error == ENFILE || error == ENOMEM) return probe.error();
        const auto holder = probe ? PeerProcess::of(*probe) : std::nullopt;
        bool held = holder && !holder->has_ended();
        if (error == EAGAIN) {
            RDMX_ASSIGN(held, is_locked_by_own_user(inode));
        }
        if (held) live.push_back(name);
    }
    return live;
}

}  // namespace rdmx::embedded
