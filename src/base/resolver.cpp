#include "base/resolver.hpp"

#include <netdb.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/errors.hpp"
#include "base/host_port.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx {
namespace {

Result<std::vector<Address>> ask_resolver(std::string_view name) {
    RDMX_ASSIGN(const HostPort parts, split_host_port(name));
    const std::string operation = concat("look up ", quote(parts.host));
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    const int status = getaddrinfo(std::string(parts.host).c_str(), nullptr, &hints, &first);
    if (status == EAI_SYSTEM) return errno_error(operation, errno, Stage::name_lookup);
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);

    std::vector<Address> addresses;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
        const auto address = Address::from_sockaddr(entry->ai_addr, entry->ai_addrlen);
        if (address && std::ranges::find(addresses, address->with_port(parts.port)) == addresses.end()) {
            addresses.push_back(address->with_port(parts.port));
        }
    }
    if (!addresses.empty()) return addresses;
    return Error(Errc::name_not_found, operation,
                 concat(gai_strerror(status != 0 ? status : EAI_NONAME), "; check the name, DNS and /etc/hosts"),
                 {.stage = Stage::name_lookup, .retryable = status == EAI_AGAIN});
}

}  // namespace

Result<std::optional<Address>> numeric_address(std::string_view text) {
    RDMX_ASSIGN(const HostPort parts, split_host_port(text));
    if (!parts.numeric) return std::nullopt;
    RDMX_ASSIGN(const Address address, Address::parse(text));
    return address;
}

void look_up(const Workers& workers, std::string name, LookupDone done) {
    workers.run([name = std::move(name), done = std::move(done)] { done(ask_resolver(name)); });
}

}  // namespace rdmx
