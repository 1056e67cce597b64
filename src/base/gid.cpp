#include <rdmx/base/gid.hpp>

#include <arpa/inet.h>

#include <algorithm>

#include "base/text.hpp"

namespace rdmx {

Result<Gid> Gid::parse(std::string_view text) {
    Gid gid;
    if (text.find('\0') != std::string_view::npos ||
        inet_pton(AF_INET6, std::string(text).c_str(), gid.bytes.data()) != 1) {
        return Error(Errc::invalid_argument, concat("read the GID ", quote(text)),
                     "write it as an IPv6 address, such as fe80::1 or ::ffff:192.0.2.1");
    }
    return gid;
}

std::string Gid::to_string() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

bool Gid::is_ipv4() const noexcept {
    constexpr std::array<std::uint8_t, 12> prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(prefix.begin(), prefix.end(), bytes.begin());
}

bool Gid::is_link_local() const noexcept { return bytes[0] == 0xfe && (bytes[1] & 0xc0U) == 0x80; }

}  // namespace rdmx
