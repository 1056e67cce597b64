#pragma once

// What udaddy and ucmatose share: both exchange a fixed number of messages over each of several ids.

#include <cstdint>
#include <optional>
#include <string>

#include <rdmx/rdmx.hpp>

namespace example {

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
    /// `server`, in the form that the library reads.
    [[nodiscard]] std::string server_address() const;
    [[nodiscard]] rdmx::cm::Id create_id(const rdmx::cm::EventChannel& events, rdmx::PortSpace space) const;
};

/// One end of an exchange, with room for all its messages and every receive posted.
struct Node {
    Node(const rdmx::Device& device, rdmx::QueuePairType type, const Exchange& exchange);

    /// Sleeps until `queue` has had a successful completion for each message, and returns the last.
    rdmx::Completion await_all(rdmx::CompletionQueue& queue) const;

    const Exchange& settings;
    rdmx::ProtectionDomain domain;
    rdmx::CompletionQueue sent;
    rdmx::CompletionQueue received;
    rdmx::MemoryRegion outgoing;
    rdmx::MemoryRegion incoming;
    rdmx::QueuePair queue_pair;
    rdmx::cm::Id id;
};

/// Prints the closing lines of the stock programs, and returns `status`.
int print_status(int status);

}  // namespace example
