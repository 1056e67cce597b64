#include <rdmx/base/address.hpp>

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/host_port.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx {
namespace {

constexpr std::size_t ipv4_offset_in_gid = 12;

Error malformed_address(std::string_view text, std::string_view cause) {
    return {Errc::invalid_argument, concat("read the address ", quote(text)), cause};
}

template <class Number>
std::optional<Number> whole_number(std::string_view text) {
    Number number = 0;
    const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return number;
}

template <class Sockaddr>
Sockaddr view_as(const Address& address) noexcept {
    Sockaddr native{};
    std::memcpy(&native, address.as_sockaddr(), sizeof native);
    return native;
}

template <class Sockaddr>
void store_in(std::span<std::byte> storage, const Sockaddr& native) noexcept {
    std::memcpy(storage.data(), &native, sizeof native);
}

}  // namespace

Result<HostPort> split_host_port(std::string_view text) {
    constexpr auto absent = std::string_view::npos;
    if (text.find('\0') != absent) return malformed_address(text, "it contains a NUL character");
    HostPort parts{.host = text};
    std::optional<std::string_view> port;
    if (text.starts_with('[')) {
        const std::size_t close = text.find(']');
        if (close == absent) return malformed_address(text, "the closing bracket is missing");
        parts.host = text.substr(1, close - 1);
        const std::string_view rest = text.substr(close + 1);
        if (rest.starts_with(':')) {
            port = rest.substr(1);
        } else if (!rest.empty()) {
            return malformed_address(text, "only :PORT may follow the closing bracket");
        }
    } else if (const std::size_t colon = text.find(':'); colon != absent && colon == text.rfind(':')) {
        parts.host = text.substr(0, colon);
        port = text.substr(colon + 1);
    }
    if (parts.host.empty()) return malformed_address(text, "the host is missing; the wildcards are 0.0.0.0 and [::]");
    if (port) {
        const auto number = whole_number<std::uint16_t>(*port);
        if (!number) return malformed_address(text, "the port must be a number from 0 to 65535");
        parts.port = *number;
    }
    parts.numeric = text.starts_with('[') || parts.host.find(':') != absent ||
                    parts.host.find_first_not_of("0123456789.") == absent;
    return parts;
}

Result<Address> Address::parse(std::string_view text) {
    RDMX_ASSIGN(const HostPort parts, split_host_port(text));
    const std::size_t percent = parts.host.find('%');
    const std::string host(parts.host.substr(0, percent));
    Address address;

    sockaddr_in ipv4{};
    if (host == parts.host && inet_pton(AF_INET, host.c_str(), &ipv4.sin_addr) == 1) {
        ipv4.sin_family = AF_INET;
        store_in(address.storage_, ipv4);
        return address.with_port(parts.port);
    }

    sockaddr_in6 ipv6{};
    if (inet_pton(AF_INET6, host.c_str(), &ipv6.sin6_addr) != 1) {
        return malformed_address(text, "expected a numeric address, such as 192.0.2.1:7471 or [2001:db8::1]:7471");
    }
    ipv6.sin6_family = AF_INET6;
    if (percent != std::string_view::npos) {
        const NoCancel no_cancel;
        const std::string scope(parts.host.substr(percent + 1));
        ipv6.sin6_scope_id = whole_number<std::uint32_t>(scope).value_or(if_nametoindex(scope.c_str()));
        if (ipv6.sin6_scope_id == 0) {
            return malformed_address(text, concat("there is no network interface ", quote(scope), "; see `ip link`"));
        }
    }
    store_in(address.storage_, ipv6);
    return address.with_port(parts.port);
}

Address Address::any(AddressFamily family, std::uint16_t port) noexcept {
    Address address;
    if (family == AddressFamily::ipv4) store_in(address.storage_, sa_family_t{AF_INET});
    if (family == AddressFamily::ipv6) store_in(address.storage_, sa_family_t{AF_INET6});
    return address.with_port(port);
}

Address Address::from_gid(const Gid& gid, std::uint32_t scope) noexcept {
    Address address;
    if (gid.is_ipv4()) {
        sockaddr_in ipv4{};
        ipv4.sin_family = AF_INET;
        std::memcpy(&ipv4.sin_addr, &gid.bytes[ipv4_offset_in_gid], sizeof ipv4.sin_addr);
        store_in(address.storage_, ipv4);
    } else {
        sockaddr_in6 ipv6{};
        ipv6.sin6_family = AF_INET6;
        std::memcpy(&ipv6.sin6_addr, gid.bytes.data(), gid.bytes.size());
        ipv6.sin6_scope_id = gid.is_link_local() ? scope : 0;
        store_in(address.storage_, ipv6);
    }
    return address;
}

Result<Address> Address::from_sockaddr(const sockaddr* address, std::size_t size) {
    constexpr std::string_view operation = "read a socket address";
    if (address == nullptr || size < sizeof(sa_family_t))
        return Error(Errc::invalid_argument, operation, "it is empty");
    sa_family_t family = 0;
    std::memcpy(&family, address, sizeof family);
    Address result;
    store_in(result.storage_, family);
    if (result.family() == AddressFamily::none) {
        return Error(Errc::not_supported, operation, concat("family ", family, " is neither AF_INET nor AF_INET6"));
    }
    if (size < result.sockaddr_size()) {
        return Error(Errc::invalid_argument, operation,
                     concat("it has ", size, " bytes, and its family needs ", result.sockaddr_size()));
    }
    // sin_zero stays zero, so that equal addresses compare equal.
    std::memcpy(result.storage_.data(), address,
                family == AF_INET ? offsetof(sockaddr_in, sin_zero) : result.sockaddr_size());
    return result;
}

AddressFamily Address::family() const noexcept {
    switch (view_as<sa_family_t>(*this)) {
        case AF_INET: return AddressFamily::ipv4;
        case AF_INET6: return AddressFamily::ipv6;
        default: return AddressFamily::none;
    }
}

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

std::uint16_t Address::port() const noexcept { return ntohs(view_as<sockaddr_in>(*this).sin_port); }

Address Address::with_port(std::uint16_t port) const noexcept {
    Address address = *this;
    if (family() != AddressFamily::none) {
        store_in(std::span(address.storage_).subspan(offsetof(sockaddr_in, sin_port)), htons(port));
    }
    return address;
}

std::uint32_t Address::scope() const noexcept { return view_as<sockaddr_in6>(*this).sin6_scope_id; }

Gid Address::gid() const noexcept {
    Gid gid;
    if (family() == AddressFamily::ipv4) {
        const in_addr ipv4 = view_as<sockaddr_in>(*this).sin_addr;
        gid.bytes[ipv4_offset_in_gid - 2] = gid.bytes[ipv4_offset_in_gid - 1] = 0xff;
        std::memcpy(&gid.bytes[ipv4_offset_in_gid], &ipv4, sizeof ipv4);
    } else {
        const in6_addr ipv6 = view_as<sockaddr_in6>(*this).sin6_addr;
        std::memcpy(gid.bytes.data(), &ipv6, sizeof ipv6);
    }
    return gid;
}

bool Address::is_wildcard() const noexcept { return family() != AddressFamily::none && gid() == any(family()).gid(); }

bool Address::is_loopback() const noexcept {
    const Gid own = gid();
    if (own.is_ipv4()) return own.bytes[ipv4_offset_in_gid] == IN_LOOPBACKNET;
    return std::memcmp(own.bytes.data(), &in6addr_loopback, own.bytes.size()) == 0;
}

bool Address::is_link_local() const noexcept { return gid().is_link_local(); }

std::string Address::to_string() const {
    if (family() == AddressFamily::none) return "(no address)";
    std::string host = gid().to_string();
    if (family() == AddressFamily::ipv4) {
        host.erase(0, host.rfind(':') + 1);
        return port() == 0 ? host : concat(host, ':', port());
    }
    if (scope() != 0) {
        const NoCancel no_cancel;
        std::array<char, IF_NAMESIZE> name{};
        host += if_indextoname(scope(), name.data()) != nullptr ? concat('%', name.data()) : concat('%', scope());
    }
    return port() == 0 ? host : concat('[', host, "]:", port());
}

const sockaddr* Address::as_sockaddr() const noexcept { return reinterpret_cast<const sockaddr*>(storage_.data()); }

std::size_t Address::sockaddr_size() const noexcept {
    switch (family()) {
        case AddressFamily::ipv4: return sizeof(sockaddr_in);
        case AddressFamily::ipv6: return sizeof(sockaddr_in6);
        case AddressFamily::none: break;
    }
    return 0;
}

}  // namespace rdmx
