#include "net/address_watch.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "discovery/interfaces.hpp"

namespace rdmx::net {
namespace {

/// Calls `visit` with the header and the body of each record. Netlink lays out messages and attributes alike.
template <class Header, class Length, class Visit>
void for_each_record(std::span<const std::byte> bytes, Length Header::* length, Visit visit) {
    for (Header header{}; bytes.size() >= sizeof header;) {
        std::memcpy(&header, bytes.data(), sizeof header);
        const std::size_t size = header.*length;
        if (size < sizeof header || size > bytes.size()) return;
        visit(header, bytes.first(size).subspan(sizeof header));
        bytes = bytes.subspan(std::min<std::size_t>(NLMSG_ALIGN(size), bytes.size()));
    }
}

bool announces_deletion(std::span<const std::byte> messages, const Address& address) {
    const Gid gid = address.gid();
    const std::span<const std::byte> whole = std::as_bytes(std::span(gid.bytes));
    constexpr std::size_t ipv4_size = 4;
    const bool ipv4 = Address::from_gid(gid).family() == AddressFamily::ipv4;
    bool found = false;
    for_each_record(messages, &nlmsghdr::nlmsg_len, [&](const nlmsghdr& message, std::span<const std::byte> body) {
        ifaddrmsg subject{};
        if (message.nlmsg_type != RTM_DELADDR || body.size() < sizeof subject) return;
        std::memcpy(&subject, body.data(), sizeof subject);
        if (address.is_link_local() && subject.ifa_index != address.scope()) return;
        for_each_record(body.subspan(sizeof subject), &rtattr::rta_len, [&](const rtattr& attribute, auto value) {
            if (attribute.rta_type != IFA_LOCAL && attribute.rta_type != IFA_ADDRESS) return;
            found = found || std::ranges::equal(value, ipv4 ? whole.last(ipv4_size) : whole);
        });
    });
    return found;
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
    for (std::array<std::byte, 4096> buffer{}; socket_;) {
        const std::ptrdiff_t size = socket_.read(buffer);
        if (size > 0) {
            lost = lost || announces_deletion(std::span(buffer).first(static_cast<std::size_t>(size)), address_);
        } else if (size < 0 && errno == ENOBUFS) {
            lost = lost || is_gone(address_);
        } else {
            break;
        }
    }
    if (lost) on_loss_();
}

}  // namespace rdmx::net
