#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <rdmx/base/address.hpp>
#include <rdmx/net/loop.hpp>
#include <rdmx/net/message.hpp>

namespace rdmx {

/// For DatagramSocket::open().
struct DatagramOptions {
    std::uint32_t send_depth = 64;     ///< Sends in flight; more wait their turn.
    std::uint32_t receive_depth = 64;  ///< Datagrams that can arrive before the application takes one; more are lost.
    const Domain* domain = nullptr;    ///< In place of the loop's own.
};

/// An unreliable datagram (UD) endpoint that exchanges datagrams with any number of peers and multicast groups. Any of
/// its operations can be abandoned without harm. iWARP has no datagrams.
class RDMX_API DatagramSocket : public Handle {
public:
    DatagramSocket() noexcept = default;

    /// Opens a socket on an address of one device, where peers can resolve() it. With port 0 the system picks one.
    static Result<DatagramSocket> open(Loop& loop, const Address& local, const DatagramOptions& options = {});

    /// Looks up the endpoint at `peer` (SIDR), and returns an address handle for sending to it.
    Pending<AddressHandle> resolve(const Address& peer, const Wait& wait = std::chrono::seconds(10));
    /// Joins a multicast group, and returns an address handle for sending to it. If the network ends the membership,
    /// the socket joins again, and the handle stays valid.
    Pending<AddressHandle> join(const Address& group, const Wait& wait = std::chrono::seconds(10));
    Result<> leave(const Address& group);
    /// Creates an address handle for replying to a received message. That is a command to the device, so keep the
    /// handle for a regular peer.
    [[nodiscard]] Result<AddressHandle> sender(const Message& message) const;

    /// Sends a copy of at most max_message_size() bytes. It is ready once the datagram has left, even if it is lost.
    Pending<> send(const AddressHandle& to, std::span<const std::byte> bytes, const Wait& wait = {});
    Pending<> send(const AddressHandle& to, std::string_view text, const Wait& wait = {}) {
        return send(to, std::as_bytes(std::span(text)), wait);
    }
    Pending<Message> receive(const Wait& wait = {});

    [[nodiscard]] Address local_address() const noexcept;
    /// The port's MTU. A path's MTU can be smaller, and then it is the limit of send() for a handle from resolve().
    [[nodiscard]] std::size_t max_message_size() const noexcept;
    [[nodiscard]] const Domain& domain() const noexcept;
};

}  // namespace rdmx
