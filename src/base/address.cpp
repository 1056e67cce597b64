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
constexpr std::string_view infiniband_prefix = "ib:[";

/// The kernel's sockaddr_ib, which its user headers leave out. All but the family and the scope are big-endian.
struct InfinibandSockaddr {
    sa_family_t family;
    std::uint16_t pkey;
    std::uint32_t flow;
    Gid gid;
    std::uint64_t service_id;
    std::uint64_t service_mask;
    std::uint64_t scope;
};
static_assert(sizeof(InfinibandSockaddr) == 48);

Error malformed_address(std::string_view text, std::string_view cause) {
    return {Errc::invalid_argument, concat("read the address ", quote(text)), cause};
}

template <class Number>
std::optional<Number> whole_number(std::string_view text, int base = 10) {
    Number number = 0;
    const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return number;
}

template <class Sockaddr>
Sockaddr view_as(const Address& address) noexcept {
    Sockaddr native{};
    std::memcpy(static_cast<void*>(&native), address.as_sockaddr(), sizeof native);
    return native;
}

template <class Sockaddr>
void store_in(std::span<std::byte> storage, const Sockaddr& native) noexcept {
    std::memcpy(storage.data(), &native, sizeof native);
}

template <class Number>
std::optional<Number> decimal_or_hex(std::string_view text) {
    return text.starts_with("0x") ? whole_number<Number>(text.substr(2), 16) : whole_number<Number>(text);
}

Result<Address> parse_infiniband(std::string_view text) {
    const std::size_t close = text.find(']');
    if (close == std::string_view::npos) return malformed_address(text, "the closing bracket is missing");
    const auto gid = Gid::parse(text.substr(infiniband_prefix.size(), close - infiniband_prefix.size()));
    const std::size_t slash = std::min(text.find('/', close), text.size());
    const std::string_view service = text.substr(close + 1, slash - close - 1);
    std::optional<std::uint64_t> service_id;
    if (service.empty()) service_id = 0;
    if (service.starts_with(':')) service_id = decimal_or_hex<std::uint64_t>(service.substr(1));
    const auto pkey = slash == text.size() ? std::optional<std::uint16_t>(0xffff)
                                           : decimal_or_hex<std::uint16_t>(text.substr(slash + 1));
    if (gid && service_id && pkey) return Address::infiniband(*gid, *service_id, *pkey);
    return malformed_address(text, "expected ib:[GID]:SERVICE/PKEY, such as ib:[fe80::1]:7471");
}

}  // namespace

Result<HostPort> split_host_port(std::string_view text) {
    if (text.starts_with(infiniband_prefix)) return HostPort{.host = text, .numeric = true};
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

Address unmapped(const Address& address) noexcept {
    if (address.family() != AddressFamily::ipv6 || !address.gid().is_ipv4()) return address;
    return Address::from_gid(address.gid()).with_port(address.port());
}

Result<Address> Address::parse(std::string_view text) {
    if (text.starts_with(infiniband_prefix)) return parse_infiniband(text);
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

Address Address::infiniband(const Gid& gid, std::uint64_t service_id, std::uint16_t pkey) noexcept {
    Address address;
    store_in(address.storage_, InfinibandSockaddr{AF_IB, htobe16(pkey), 0, gid, htobe64(service_id), UINT64_MAX, 0});
    return address;
}

Address Address::any(AddressFamily family, std::uint16_t port) noexcept {
    if (family == AddressFamily::infiniband) return infiniband({}, port);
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
        return Error(Errc::not_supported, operation, concat("family ", family, " is not AF_INET, AF_INET6 or AF_IB"));
    }
    if (size < result.sockaddr_size()) {
        return Error(Errc::invalid_argument, operation,
                     concat("it has ", size, " bytes, and its family needs ", result.sockaddr_size()));
    }
    // sin_zero stays zero, so that equal addresses compare equal.
    if (family == AF_INET) {
        std::memcpy(result.storage_.data(), address, offsetof(sockaddr_in, sin_zero));
    } else {
        std::memcpy(result.storage_.data(), address, result.sockaddr_size());
    }
    return result;
}

AddressFamily Address::family() const noexcept {
    switch (view_as<sa_family_t>(*this)) {
        case AF_INET: return AddressFamily::ipv4;
        case AF_INET6: return AddressFamily::ipv6;
        case AF_IB: return AddressFamily::infiniband;
        default: return AddressFamily::none;
    }
}

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

std::uint16_t Address::port() const noexcept {
    if (family() == AddressFamily::infiniband) return static_cast<std::uint16_t>(service_id());
    return ntohs(view_as<sockaddr_in>(*this).sin_port);
}

std::uint64_t Address::service_id() const noexcept {
    const auto native = view_as<InfinibandSockaddr>(*this);
    return family() == AddressFamily::infiniband ? be64toh(native.service_id & native.service_mask) : 0;
}

std::uint16_t Address::pkey() const noexcept {
    return family() == AddressFamily::infiniband ? be16toh(view_as<InfinibandSockaddr>(*this).pkey) : 0;
}

Address Address::with_port(std::uint16_t port) const noexcept {
    if (family() == AddressFamily::infiniband) return infiniband(gid(), service_id() >> 16U << 16U | port, pkey());
    Address address = *this;
    if (family() != AddressFamily::none) {
        store_in(std::span(address.storage_).subspan(offsetof(sockaddr_in, sin_port)), htons(port));
    }
    return address;
}

std::uint32_t Address::scope() const noexcept {
    return family() == AddressFamily::ipv6 ? view_as<sockaddr_in6>(*this).sin6_scope_id : 0;
}

Gid Address::gid() const noexcept {
    if (family() == AddressFamily::infiniband) return view_as<InfinibandSockaddr>(*this).gid;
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

bool Address::is_multicast() const noexcept {
    const Gid own = gid();
    return own.is_ipv4() ? own.bytes[ipv4_offset_in_gid] >> 4U == 0xe : own.bytes[0] == 0xff;
}

bool Address::is_link_local() const noexcept { return family() == AddressFamily::ipv6 && gid().is_link_local(); }

std::string Address::to_string() const {
    if (family() == AddressFamily::none) return "(no address)";
    if (family() == AddressFamily::ipv4) {
        const auto bytes = gid().bytes;
        const std::string host = concat(+bytes[12], '.', +bytes[13], '.', +bytes[14], '.', +bytes[15]);
        return port() == 0 ? host : concat(host, ':', port());
    }
    std::string host = gid().to_string();
    if (family() == AddressFamily::infiniband) {
        return concat(infiniband_prefix, host, ']', service_id() == 0 ? "" : ":" + hex(service_id()),
                      pkey() == 0xffff ? "" : "/" + hex(pkey()));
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
        case AddressFamily::infiniband: return sizeof(InfinibandSockaddr);
        case AddressFamily::none: break;
    }
    return 0;
}

}  // namespace rdmx
