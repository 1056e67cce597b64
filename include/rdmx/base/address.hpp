#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include <rdmx/base/gid.hpp>
#include <rdmx/base/result.hpp>

struct sockaddr;

namespace rdmx {

/// The family of an Address. `infiniband` is AF_IB, whose addresses are a GID and a service id.
enum class AddressFamily : std::uint8_t { none, ipv4, ipv6, infiniband };

/// A numeric address with a port. For host names see cm::NameLookup and cm::Id::resolve_address().
class RDMX_API Address {
public:
    /// No address: family() is AddressFamily::none.
    Address() noexcept = default;

    /// Parses `192.0.2.1:7471`, `[2001:db8::1]:7471` or `[fe80::1%eth0]:7471`. If the port is left out it is 0, and the
    /// brackets are optional. An InfiniBand address is `ib:[GID]`, optionally followed by `:SERVICE` and `/PKEY`, each
    /// in decimal or in hexadecimal after 0x.
    static Result<Address> parse(std::string_view text);
    /// The wildcard address of a family.
    static Address any(AddressFamily family, std::uint16_t port = 0) noexcept;
    /// The IP address that a RoCE GID stands for; `scope` is the interface index, used if it is link-local.
    static Address from_gid(const Gid& gid, std::uint32_t scope = 0) noexcept;
    /// An AF_IB address, which needs no IP on the fabric. The low 16 bits of `service_id` are the port. If the other
    /// bits are 0, a cm::Id fills in the prefix of its port space; Linux accepts no prefix but those of the port
    /// spaces.
    static Address infiniband(const Gid& gid, std::uint64_t service_id = 0, std::uint16_t pkey = 0xffff) noexcept;
    /// Copies a socket address, including what the text form lacks, such as a flow label. `==` compares that too.
    static Result<Address> from_sockaddr(const sockaddr* address, std::size_t size);

    [[nodiscard]] AddressFamily family() const noexcept;
    [[nodiscard]] std::uint16_t port() const noexcept;
    [[nodiscard]] Address with_port(std::uint16_t port) const noexcept;
    /// The interface index of an IPv6 address, or 0.
    [[nodiscard]] std::uint32_t scope() const noexcept;
    [[nodiscard]] Gid gid() const noexcept;
    /// The service id and the P_Key of an InfiniBand address. Both are 0 for other families.
    [[nodiscard]] std::uint64_t service_id() const noexcept;
    [[nodiscard]] std::uint16_t pkey() const noexcept;

    [[nodiscard]] bool is_wildcard() const noexcept;
    [[nodiscard]] bool is_loopback() const noexcept;
    [[nodiscard]] bool is_multicast() const noexcept;
    /// True for IPv6's fe80::/10, which means nothing without a scope.
    [[nodiscard]] bool is_link_local() const noexcept;

    /// The form that parse() reads; a port of 0 is left out.
    [[nodiscard]] std::string to_string() const;

    [[nodiscard]] const sockaddr* as_sockaddr() const noexcept;
    [[nodiscard]] std::size_t sockaddr_size() const noexcept;

    friend bool operator==(const Address&, const Address&) = default;

private:
    alignas(8) std::array<std::byte, 48> storage_{};
};

/// Writes to_string().
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Address& address) {
    return stream << std::string_view(address.to_string());
}

}  // namespace rdmx
