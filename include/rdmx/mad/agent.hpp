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
    /// The management class that the agent serves. With no `methods`, it only chooses between subnet management (QP0)
    /// and the other classes (QP1).
    Class management_class = Class::first_vendor;
    std::uint8_t class_version = 1;
    /// The request methods that the agent serves, which no other agent of the port may have. Leave it empty for a
    /// client: an agent always receives the responses to its own requests.
    std::span<const Method> methods{};
    std::uint32_t oui = 0;
};

/// For Agent::send().
struct SendOptions {
    /// How long each try waits for the response. It applies only to requests that have one, so not to Method::send. By
    /// default a request is sent three times, a second apart.
    std::chrono::milliseconds timeout{1000};
    std::uint8_t retries = 2;
    /// Uses segments (RMPP) even for data that fits in one datagram, so that the receiver gets the exact length.
    bool segmented = false;
};

/// The most data that one message can have, in the classes that can be segmented.
inline constexpr std::size_t max_segmented_size = std::size_t{16} << 20U;

/// A MAD agent, which sends and receives management datagrams on one InfiniBand or RoCE port; iWARP has none.
/// Destroying the agent unregisters it. Sending is thread-safe, but only one thread at a time may receive.
///
/// It needs the `ib_umad` module. That module's device nodes can reconfigure a fabric, so only root may open them
/// unless the system's administrator allows more. The connection manager needs neither the module nor root. The
/// kernel's connection manager takes every message of Class::communication, so an agent can send those but never
/// receives one.
class RDMX_API Agent : public Handle {
public:
    Agent() noexcept = default;

    static Result<Agent> create(const Device& device, const AgentOptions& options = {});

    /// Returns the Peer for the port with this GID, and on InfiniBand this LID. To answer a message, use Message::peer
    /// instead. On RoCE, give an IPv6 GID: over IPv4 Linux cannot pair a response with its request or send segments, so
    /// send() refuses both.
    [[nodiscard]] Result<Peer> peer(const Gid& gid, std::uint16_t lid = 0) const;

    /// Sends a message. For a request, next() later returns either the response or the request's header in a message
    /// with Message::timed_out set.
    ///
    /// Data that does not fit in one datagram is sent in segments (RMPP), up to max_segmented_size, if its class has
    /// them. One datagram holds:
    /// - 220 bytes in subnet administration, device management, device administration and boot information;
    /// - 216 bytes in the vendor classes with an OUI (0x30 to 0x4f);
    /// - 232 bytes in every other class, and those classes have no segments.
    Result<> send(const Peer& peer, const Header& header, std::span<const std::byte> data = {},
                  const SendOptions& options = {});

    /// A descriptor that is readable while try_next() has something to do.
    [[nodiscard]] int fd() const noexcept;
    /// Waits for the next message. A malformed datagram gives Errc::protocol_error, and the next call continues after
    /// it.
    Result<Message> next(const Wait& wait = {});
    Result<std::optional<Message>> try_next();
};

}  // namespace rdmx::mad
