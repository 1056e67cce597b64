#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <rdmx/base/result.hpp>
#include <rdmx/discovery/device_info.hpp>

#include "base/unique_fd.hpp"

namespace rdmx::embedded {

/// A Unix socket that is shut down as it closes, so that a forked child's copy does not keep it going.
class Socket {
public:
    Socket() noexcept = default;
    explicit Socket(UniqueFd fd) noexcept : fd_(std::move(fd)) {}
    Socket(Socket&&) noexcept = default;
    Socket& operator=(Socket&& other) noexcept;
    ~Socket();

    [[nodiscard]] int fd() const noexcept { return fd_.get(); }
    explicit operator bool() const noexcept { return static_cast<bool>(fd_); }

    /// One record with at most two descriptors. Neither call blocks or is a cancellation point.
    [[nodiscard]] bool send(std::span<const std::byte> record, std::span<const int> descriptors = {}) const noexcept;
    /// The record's size, 0 at the end, or nothing if none waits. Descriptors are appended.
    std::optional<std::size_t> receive(std::span<std::byte> record, std::vector<UniqueFd>& descriptors) const;
    /// The same, but the record stays. `starved` tells that a descriptor came which this process had no room for.
    std::optional<std::size_t> peek(std::span<std::byte> record, std::vector<UniqueFd>& descriptors,
                                    bool& starved) const;

private:
    std::optional<std::size_t> read(std::span<std::byte> record, std::vector<UniqueFd>& descriptors, int& flags) const;

    UniqueFd fd_;
};

/// The process at the other end of a socket. Its children may outlive it and hold the socket open.
struct PeerProcess {
    pid_t id = 0;    ///< 0 if it is in a PID namespace that cannot be seen from here.
    UniqueFd watch;  ///< Readable once it has ended; empty where there are no pidfds.

    [[nodiscard]] bool has_ended() const noexcept;
    /// Nothing if it is another user's.
    static std::optional<PeerProcess> of(const Socket& socket);
};

/// The name under which a node listens.
std::string node_name(std::uint32_t node);

/// How the nodes of one user, fabric and transport find each other: by abstract socket names, which belong to the
/// network namespace and leave nothing behind.
class Rendezvous {
public:
    explicit Rendezvous(std::string_view fabric, Transport transport = Transport::roce);

    /// Fails with EADDRINUSE if the name is taken.
    [[nodiscard]] Result<Socket> listen(std::string_view name) const;
    /// Fails with ECONNREFUSED if nobody listens, and with EAGAIN if the listener has long stopped accepting.
    [[nodiscard]] Result<Socket> connect(std::string_view name) const;
    /// A number for the name, which differs between users, fabrics and transports.
    [[nodiscard]] std::uint64_t hash(std::string_view name) const;
    /// The rest of each name that begins with `start` and is held by a living process of this user. It reads the
    /// host's whole table of Unix sockets, so ask the Directory first.
    [[nodiscard]] Result<std::vector<std::string>> list(std::string_view start) const;

private:
    std::string prefix_;
};

}  // namespace rdmx::embedded
