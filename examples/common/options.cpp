#include "options.hpp"

#include <cstdio>

#include "command_line.hpp"

namespace example {

rdmx::ContextOptions context_options(bool debug) {
    rdmx::ContextOptions options;
    if (debug) options.log_level = rdmx::LogLevel::info;
    return options;
}

rdmx::Address find_address(const rdmx::Context& context, const std::string& host) {
    if (host.empty()) return {};
    const rdmx::Address found = rdmx::cm::NameLookup::start(context, host).value().get().value().front();
    if (found.port() != 0) throw std::runtime_error("give the address '" + host + "' without a port");
    return found;
}

rdmx::Address listening_address(const rdmx::Address& local, std::uint32_t port) {
    const bool given = local.family() != rdmx::AddressFamily::none;
    return (given ? local : rdmx::Address::any(rdmx::AddressFamily::ipv4)).with_port(static_cast<std::uint16_t>(port));
}

std::string host_and_port(const std::string& host, std::uint32_t port) {
    const bool needs_brackets = host.find(':') != host.rfind(':') && host.find('[') == std::string::npos;
    return (needs_brackets ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

rdmx::Address Exchange::local_address(const rdmx::Context& context) const {
    if (address_format == "name") return find_address(context, bind_address);
    if (address_format == "gid") {
        return bind_address.empty() ? rdmx::Address::any(rdmx::AddressFamily::infiniband)
                                    : rdmx::Address::infiniband(rdmx::Gid::parse(bind_address).value());
    }
    if (address_format != "ip" && address_format != "ipv6") {
        throw std::runtime_error("-f takes name, ip, ipv6 or gid, not '" + address_format + "'");
    }
    const auto family = address_format == "ip" ? rdmx::AddressFamily::ipv4 : rdmx::AddressFamily::ipv6;
    for (const std::string& host : {server, bind_address}) {
        if (!host.empty() && rdmx::Address::parse(host).value().family() != family) {
            throw std::runtime_error("'" + host + "' is not in the format of -f " + address_format);
        }
    }
    return server.empty() && bind_address.empty() ? rdmx::Address::any(family) : find_address(context, bind_address);
}

std::string Exchange::server_address(std::uint32_t port) const {
    return host_and_port(address_format == "gid" ? "ib:[" + server + "]" : server, port);
}

int print_status(int status) {
    std::printf("test complete\nreturn status %d\n", status);
    return status != 0 ? status : report_errors([] {});
}

}  // namespace example
