#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <rdmx/net/connection.hpp>

namespace rdmx {

/// A peer that wants to connect. It can be moved to another thread, and destroying it unanswered rejects it.
class RDMX_API IncomingConnection : public Handle {
public:
    IncomingConnection() noexcept = default;

    [[nodiscard]] Address peer_address() const noexcept;
    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] std::span<const std::byte> private_data() const noexcept;
    /// The device that it came in on, for choosing a Domain.
    [[nodiscard]] Result<Device> device() const;

    /// Accepts on any loop of the listener's context, from that loop's thread. The connection can be used at once: its
    /// operations wait for the handshake, and report its failure. An error leaves the request unanswered.
    Result<Connection> accept(Loop& loop, const ConnectionOptions& options = {});
    /// The peer gets Errc::rejected, with the private data. If that is empty or all zeros, the text "rejected" is
    /// added where it fits, since only a rejection with a reason is final: one without looks like a full backlog.
    Result<> reject(std::span<const std::byte> private_data = {});
};

/// For Listener::listen().
struct ListenerOptions {
    /// How many requests may wait for the application, at least 1; more are rejected, and their clients can retry.
    std::uint32_t backlog = 1024;
    /// Keeps `[::]` from also taking IPv4.
    bool ipv6_only = false;
    /// On RoCE, rejects a request whose packets are too large for this side's port. connect() then asks with smaller
    /// ones, and other clients fail. Without it such a request is only logged, and its full packets are lost.
    bool agree_on_mtu = false;
};

/// Takes connections on one address. If its device is removed or its address moves, it listens again when the address
/// is back.
class RDMX_API Listener : public Handle {
public:
    Listener() noexcept = default;

    /// With port 0 the system picks one. A host name is looked up before the call returns, and the first of its
    /// addresses that works is taken.
    static Result<Listener> listen(Loop& loop, std::string_view address, const ListenerOptions& options = {});
    static Result<Listener> listen(Loop& loop, const Address& address, const ListenerOptions& options = {});

    [[nodiscard]] Address local_address() const noexcept;
    /// The id that listens, for queries and rdmx::testing. It is empty while the address is away, and then a new one.
    [[nodiscard]] const cm::Id& id() const noexcept;

    /// The next request, to look at or to hand to another loop.
    Pending<IncomingConnection> next_request(const Wait& wait = {});
    /// Accepts the next request on this loop. After an error, that peer is rejected and the listener carries on.
    Pending<Connection> accept(const ConnectionOptions& options = {}, const Wait& wait = {});
};

}  // namespace rdmx
