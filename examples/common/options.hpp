#pragma once

// What the options of rdma-core's programs mean, for the examples that take the same ones. Each throws when it fails.

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include <rdmx/rdmx.hpp>

namespace example {

/// With `debug`, the library says which device it uses.
rdmx::ContextOptions context_options(bool debug);

/// The address of a host, given by name or number; for an empty one, no address.
rdmx::Address find_address(const rdmx::Context& context, const std::string& host);
/// `local` with this port, or with no address every IPv4 address.
rdmx::Address listening_address(const rdmx::Address& local, std::uint32_t port);
/// `host:port`, with brackets around an IPv6 address.
std::string host_and_port(const std::string& host, std::uint32_t port);

/// The value of a wait that had the seconds of --timeout.
template <class T>
T in_time(rdmx::Result<T> outcome, std::uint32_t timeout) {
    if (outcome || outcome.error().code() != rdmx::Errc::timed_out) return std::move(outcome).value();
    throw std::runtime_error("nothing came from the peer for " + std::to_string(timeout) + " s (" +
                             std::string(outcome.error().message()) + "); if it is only slow, raise --timeout");
}

/// The options of udaddy, ucmatose and mckey, which exchange a fixed number of messages over each of several ids.
struct Exchange {
    std::string server{};
    std::string bind_address{};
    std::string address_format = "name";
    std::uint32_t connections = 1;
    std::uint32_t count = 10;
    std::uint32_t size = 100;
    std::optional<std::uint32_t> type_of_service{};
    std::uint32_t timeout = 30;
    bool debug = false;

    /// The address to listen on or connect from. Throws unless the addresses are in `address_format`.
    [[nodiscard]] rdmx::Address local_address(const rdmx::Context& context) const;
    /// `server` and a port, in the form that the library reads.
    [[nodiscard]] std::string server_address(std::uint32_t port) const;
};

/// Prints the closing lines of those three programs, and returns `status`.
int print_status(int status);

}  // namespace example
