#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <rdmx/net/connection.hpp>

namespace rdmx {

/// A peer's request to connect. It can be moved to another thread, and destroying it unanswered rejects it.
class RDMX_API IncomingConnection : public Handle {
public:
    IncomingConnection() noexcept = default;

    [[nodiscard]] Address peer_address() const noexcept;
    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] std::span<const std::byte> private_data() const noexcept;
    /// The device that the request arrived on, for choosing a Domain.
    [[nodiscard]] Result<Device> device() const;

    /// Accepts on any loop of the listener's context, from that loop's thread. The connection can be used at once: its
    /// operations wait for the handshake, and report its failure. An error leaves the request unanswered.
    Result<Connection> accept(Loop& loop, const ConnectionOptions& options = {});
    /// Rejects the request: the peer gets Errc::rejected, with the private data. If that is empty or all zeros, the
    /// text "rejected" is added where it fits, because a peer takes a rejection without data for a full backlog, and
    /// may retry.
    Result<> reject(std::span<const std::byte> private_data = {});
};

/// For Listener::listen().
struct ListenerOptions {
    /// How many requests may wait for the application, at least 1; more are rejected, and their clients can retry.
    std::uint32_t backlog = 1024;
    /// Keeps `[::]` from also taking IPv4.
    bool ipv6_only = false;
    /// On RoCE, rejects a request whose path MTU is too large for this side's port. rdmx::connect() then tries again
    /// with a smaller MTU, and other clients fail. If this is off, such a request is only logged, and the connection
    /// loses its full-sized packets.
    bool agree_on_mtu = false;
};

/// Listens for connections on one address. If its device is removed or its address moves, it listens again when the
/// address is back.
class RDMX_API Listener : public Handle {
public:
    Listener() noexcept = default;

    /// Starts listening. With port 0 the system picks one. A host name is looked up before the call returns, and the
    /// first of its addresses that works is taken.
    static Result<Listener> listen(Loop& loop, std::string_view address, const ListenerOptions& options = {});
    static Result<Listener> listen(Loop& loop, const Address& address, const ListenerOptions& options = {});

    [[nodiscard]] Address local_address() const noexcept;
    /// The listening id, for queries and for rdmx::testing. It is empty while the address is gone, and is a new id once
    /// the address is back.
    [[nodiscard]] const cm::Id& id() const noexcept;

    /// Waits for the next request, which the caller can inspect or hand to another loop.
    Pending<IncomingConnection> next_request(const Wait& wait = {});
    /// Accepts the next request on this loop. After an error, that peer is rejected and the listener carries on.
    Pending<Connection> accept(const ConnectionOptions& options = {}, const Wait& wait = {});
};

}  // namespace rdmx
