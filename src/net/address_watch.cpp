#include "net/address_watch.hpp"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "discovery/interfaces.hpp"

namespace rdmx::net {
namespace {

bool announces_deletion(nlmsghdr* message, int size, const Address& address) {
    const Gid gid = address.gid();
    constexpr std::size_t ipv4_size = 4;
    const bool ipv4 = Address::from_gid(gid).family() == AddressFamily::ipv4;
    const auto wanted = std::span(gid.bytes).last(ipv4 ? ipv4_size : gid.bytes.size());
    for (; nlmsg_ok(message, size) != 0; message = nlmsg_next(message, &size)) {
        if (message->nlmsg_type != RTM_DELADDR || nlmsg_valid_hdr(message, sizeof(ifaddrmsg)) == 0) continue;
        const auto* const subject = static_cast<const ifaddrmsg*>(nlmsg_data(message));
        if (address.is_link_local() && subject->ifa_index != address.scope()) continue;
        // Where there are both, IFA_ADDRESS is the other end of a point-to-point link.
        const nlattr* own = nlmsg_find_attr(message, sizeof(ifaddrmsg), IFA_LOCAL);
        if (own == nullptr) own = nlmsg_find_attr(message, sizeof(ifaddrmsg), IFA_ADDRESS);
        if (own != nullptr && nla_memcmp(own, wanted.data(), wanted.size()) == 0) return true;
    }
    return false;
}

bool is_gone(const Address& address) {
    const auto interfaces = discovery::list_interfaces();
    return interfaces && std::ranges::none_of(*interfaces, [&address](const discovery::Interface& one) {
               return std::ranges::count(one.addresses, address.gid(), &Address::gid) != 0;
           });
}

}  // namespace

Result<> AddressWatch::start(const Address& address) {
    if (loop_.context.backend() != Backend::kernel || address.is_wildcard()) return {};
    if (address.family() != AddressFamily::ipv4 && address.family() != AddressFamily::ipv6) return {};
    address_ = address;
    UniqueFd made(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
    sockaddr_nl groups{};
    groups.nl_family = AF_NETLINK;
    groups.nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR;
    if (!made || bind(made.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
        const int number = errno;
        const Error error = errno_error(concat("watch ", address.to_string(), " through netlink"), number);
        if (error.code() == Errc::out_of_resources) return error;
        // A sandbox may forbid netlink, and all else works without it.
        loop_.logger().log(LogLevel::warn, error.message(), "; a move of the address will go unnoticed");
        return {};
    }
    RDMX_TRY(loop_.watch(*this, made.get()));
    socket_ = std::move(made);
    return {};
}

void AddressWatch::stop() noexcept {
    if (socket_) loop_.unwatch(*this, socket_.get());
    socket_.reset();
}

void AddressWatch::on_readable() {
    bool lost = false;
    for (std::array<nlmsghdr, 256> buffer{}; socket_;) {
        const std::ptrdiff_t size = socket_.read(std::as_writable_bytes(std::span(buffer)));
        if (size > 0) {
            lost = lost || announces_deletion(buffer.data(), static_cast<int>(size), address_);
        } else if (size < 0 && errno == ENOBUFS) {
            lost = lost || is_gone(address_);
        } else {
            break;
        }
    }
    if (lost) on_loss_();
}

}  // namespace rdmx::net
