#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <rdmx/base/result.hpp>

struct nl_sock;

namespace rdmx::discovery {

/// A command of the kernel's RDMA device interface, nldev.
struct NetlinkRequest {
    int command = 0;
    bool dump = false;
    std::vector<std::pair<int, std::variant<std::uint32_t, std::string>>> attributes{};
};

/// The attributes of one message.
using Payload = std::vector<std::byte>;

/// Adds the messages of one datagram to `replies`, and tells whether it ended the answer. A refusal carries its errno.
Result<bool> collect_replies(std::span<const std::byte> datagram, std::vector<Payload>& replies);

/// A NETLINK_RDMA socket, for one thread. No call is a cancellation point.
class NetlinkSocket {
public:
    /// Errc::not_supported if the kernel has no RDMA core.
    static Result<NetlinkSocket> open();

    /// The kernel runs a request inside the call that sends it, so there is no reply to wait for. After a malformed
    /// reply the socket must not be used again.
    Result<std::vector<Payload>> ask(const NetlinkRequest& request);

private:
    struct Free {
        void operator()(nl_sock* socket) const noexcept;
    };

    NetlinkSocket() = default;
    Result<> send(const NetlinkRequest& request);

    std::unique_ptr<nl_sock, Free> socket_;
};

}  // namespace rdmx::discovery
