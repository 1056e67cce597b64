#pragma once

#include <functional>
#include <memory>

#include <rdmx/net/listener.hpp>

namespace rdmx::net {

class ConnectionImpl;
struct Operation;

/// Takes over a connection's transfers: it posts its own sends and receives, under MessageQueuePair::protocol_id(). The
/// connection owns it, and goes on looking after the handshake, keepalive and the end of the queue pair.
class Protocol {
public:
    Protocol() = default;
    Protocol(const Protocol&) = delete;
    Protocol& operator=(const Protocol&) = delete;
    virtual ~Protocol() = default;

    /// The private data of this side's request or reply.
    [[nodiscard]] virtual std::span<const std::byte> greeting(bool accepting) const = 0;
    /// That of the peer. An error fails the handshake.
    virtual Result<> on_greeting(std::span<const std::byte> private_data, bool accepting) = 0;
    /// Finishes a connect or an accept with the handle that the application gets for this connection.
    virtual void hand_over(Operation& operation, Connection handle) = 0;
    /// From now on it may send.
    virtual void on_sending() = 0;
    /// Only for a success; a failure ends the connection.
    virtual void on_completion(const Completion& completion) = 0;
    /// The handle is being destroyed, and the queue pair is about to be.
    virtual void on_released() = 0;
    /// The queue pair has gone.
    virtual void on_ended() = 0;
    [[nodiscard]] virtual StreamCounters counters() const noexcept { return {}; }
};

/// Called for each new connection once it has its queue pair, with no receives posted. Empty for plain messages.
using ProtocolMaker = std::function<Result<std::shared_ptr<Protocol>>(ConnectionImpl&)>;

/// connect() and the two forms of accepting, with a protocol.
Operation& dial(Loop& loop, std::string_view name, const Address& address, const ConnectionOptions& options,
                const ProtocolMaker& maker, const Wait& wait);
Operation& accept_next(Listener& listener, const ConnectionOptions& options, const ProtocolMaker& maker,
                       const Wait& wait);
Result<Connection> accept_request(Loop& loop, IncomingConnection& request, const ConnectionOptions& options,
                                  const ProtocolMaker& maker);
/// The loop that a connect() without one uses.
Result<Loop> private_loop(const Domain* domain);

}  // namespace rdmx::net
