#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/mad/message.hpp>
#include <rdmx/verbs/device.hpp>

namespace rdmx::mad {

/// For Agent::create().
struct AgentOptions {
    std::uint8_t port = 1;
    /// The class that it serves; with no `methods`, this only tells subnet management from the rest.
    Class management_class = Class::first_vendor;
    std::uint8_t class_version = 1;
    /// The requests that come to it, which no other agent of the port may have. Responses to its own always do.
    std::span<const Method> methods{};
    std::uint32_t oui = 0;
};

/// For Agent::send().
struct SendOptions {
    /// For each try of a request that has a response, and so not for Method::send.
    std::chrono::milliseconds timeout{1000};
    std::uint8_t retries = 2;
    /// Sends in segments even what would fit in one datagram, so that the receiver gets the exact length.
    bool segmented = false;
};

/// The most data that one message can have, in the classes that can be segmented.
inline constexpr std::size_t max_segmented_size = std::size_t{16} << 20U;

/// Sends and receives management datagrams on one port, until it is destroyed. Sending is thread-safe; one thread at a
/// time receives. The kernel's node is for root only unless the administrator opens it, and iWARP has none.
class RDMX_API Agent : public Handle {
public:
    Agent() noexcept = default;

    static Result<Agent> create(const Device& device, const AgentOptions& options = {});

    /// The port with this GID, and on InfiniBand this LID.
    [[nodiscard]] Result<Peer> peer(const Gid& gid, std::uint16_t lid = 0) const;

    /// A request's response comes through next(), or else a message that has timed_out. Data that does not fit in one
    /// datagram goes in segments, if its class has them.
    Result<> send(const Peer& peer, const Header& header, std::span<const std::byte> data = {},
                  const SendOptions& options = {});

    /// Readable while try_next() has something to do.
    [[nodiscard]] int fd() const noexcept;
    /// A malformed datagram is Errc::protocol_error, and the next call goes on after it.
    Result<Message> next(const Wait& wait = {});
    Result<std::optional<Message>> try_next();
};

}  // namespace rdmx::mad
