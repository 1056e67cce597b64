#include "discovery/netlink_socket.hpp"

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "base/unique_fd.hpp"
#include "discovery/netlink_attributes.hpp"

namespace rdmx::discovery {
namespace {

constexpr std::string_view asking_netlink = "ask the kernel over netlink";

Error libnl_error(int code) {
    return {code == -NLE_NOMEM ? Errc::out_of_resources : Errc::system_error, asking_netlink, nl_geterror(code)};
}

// An acknowledgement and the end of a dump both begin with 0 or a negative errno.
Result<bool> final_status(std::span<const std::byte> body) {
    constexpr int highest_errno = 4095;
    int status = 0;
    if (body.size() < sizeof status) return malformed_reply("its status is cut short");
    std::memcpy(&status, body.data(), sizeof status);
    if (status > 0 || status < -highest_errno) return malformed_reply(concat("its status is ", status));
    if (status != 0) return errno_error(asking_netlink, -status);
    return true;
}

}  // namespace

Result<bool> collect_replies(std::span<const std::byte> datagram, std::vector<Payload>& replies) {
    int left = static_cast<int>(datagram.size());
    // libnl takes no pointer to const here, though it only reads.
    for (auto* header = reinterpret_cast<nlmsghdr*>(const_cast<std::byte*>(datagram.data())); left > 0;
         header = nlmsg_next(header, &left)) {
        if (nlmsg_ok(header, left) == 0) return malformed_reply("a message is cut short");
        const std::span body(static_cast<const std::byte*>(nlmsg_data(header)),
                             static_cast<std::size_t>(nlmsg_datalen(header)));
        if (header->nlmsg_type == NLMSG_ERROR || header->nlmsg_type == NLMSG_DONE) return final_status(body);
        if (header->nlmsg_type >= NLMSG_MIN_TYPE) replies.emplace_back(body.begin(), body.end());
    }
    return false;
}

void NetlinkSocket::Free::operator()(nl_sock* socket) const noexcept {
    const NoCancel no_cancel;
    nl_socket_free(socket);
}

Result<NetlinkSocket> NetlinkSocket::open() {
    constexpr std::string_view operation = "open an RDMA netlink socket";
    // Not nl_connect(): it loses the errno, and takes a global lock that a forked child may find held for ever.
    UniqueFd fd(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_RDMA));
    const sockaddr_nl any{.nl_family = AF_NETLINK, .nl_pad = 0, .nl_pid = 0, .nl_groups = 0};
    if (!fd || bind(fd.get(), reinterpret_cast<const sockaddr*>(&any), sizeof any) != 0) {
        const Error error = errno_error(operation, errno);
        if (error.code() != Errc::not_supported) return error;
        return explained(error, error.code(), operation,
                         "the kernel has no RDMA support loaded; run `sudo modprobe ib_core`");
    }
    NetlinkSocket result;
    result.socket_.reset(nl_socket_alloc());
    if (!result.socket_) return libnl_error(-NLE_NOMEM);
    if (const int code = nl_socket_set_fd(result.socket_.get(), NETLINK_RDMA, fd.get()); code < 0) {
        return libnl_error(code);
    }
    fd.release();
    nl_socket_disable_auto_ack(result.socket_.get());
    nl_socket_enable_msg_peek(result.socket_.get());
    return result;
}

Result<> NetlinkSocket::send(const NetlinkRequest& request) {
    const std::unique_ptr<nl_msg, decltype(&nlmsg_free)> message(
        nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, request.command), request.dump ? NLM_F_DUMP : NLM_F_ACK),
        nlmsg_free);
    if (!message) return libnl_error(-NLE_NOMEM);
    for (const auto& [type, value] : request.attributes) {
        const auto* number = std::get_if<std::uint32_t>(&value);
        const int code = number != nullptr ? nla_put_u32(message.get(), type, *number)
                                           : nla_put_string(message.get(), type, std::get<std::string>(value).c_str());
        if (code < 0) return libnl_error(code);
    }
    if (const int code = nl_send_auto(socket_.get(), message.get()); code < 0) return libnl_error(code);
    return {};
}

Result<std::vector<Payload>> NetlinkSocket::ask(const NetlinkRequest& request) {
    const NoCancel no_cancel;
    RDMX_TRY(send(request));
    std::vector<Payload> replies;
    for (bool finished = false; !finished;) {
        sockaddr_nl sender{};
        unsigned char* data = nullptr;
        const int size = nl_recv(socket_.get(), &sender, &data, nullptr);
        const std::unique_ptr<unsigned char, decltype(&std::free)> owned(data, std::free);
        if (size == 0 || size == -NLE_AGAIN) return malformed_reply("it has no end");
        if (size < 0) return libnl_error(size);
        if (sender.nl_pid != 0) continue;  // Another process, not the kernel.
        RDMX_ASSIGN(finished, collect_replies(std::as_bytes(std::span(data, static_cast<std::size_t>(size))), replies));
    }
    return replies;
}

}  // namespace rdmx::discovery
