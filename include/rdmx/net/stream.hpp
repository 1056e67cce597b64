#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <rdmx/net/listener.hpp>

namespace rdmx {

/// For Stream::connect() and Stream::accept(). Whatever it points to is copied or retained before the call returns.
struct StreamOptions {
    /// As in ConnectionOptions.
    std::optional<std::chrono::milliseconds> timeout{};
    /// How many bytes can be on their way to the peer, and how many can wait here unread. Each buffer is from 4 KiB to
    /// 1 GiB, is rounded up to a power of two, and is pinned in memory. The peer's sizes can differ.
    std::uint32_t send_buffer_size = 128 << 10;
    std::uint32_t receive_buffer_size = 128 << 10;
    /// These two are as in ConnectionOptions.
    std::chrono::milliseconds keepalive{0};
    const Domain* domain = nullptr;

    /// The remaining fields apply only to connecting, and are as in ConnectionOptions.
    std::string_view device{};
    Address source{};
    std::uint32_t retries = 0;
    std::chrono::milliseconds retry_delay{100};
    std::optional<std::uint8_t> type_of_service{};
    std::optional<std::chrono::nanoseconds> ack_timeout{};
};

/// A reliable byte stream with flow control. It speaks the rsockets protocol, so the peer can be any rsockets program.
///
/// Writes are sent in the order of their calls and are never interleaved, so many tasks can write at once; reads are
/// served in order too. An operation's memory need not be registered, but must last until the operation is ready or
/// abandoned. Abandoning a read or a write never harms the stream, and Error::transferred() tells how far it had come.
///
/// Destroying the stream ends it at once, and fails what is pending with Errc::cancelled. What was written may then be
/// lost, so close() first.
class RDMX_API Stream : public Handle {
public:
    Stream() noexcept = default;

    /// These three work like rdmx::connect(). They fail with Errc::protocol_error if the peer speaks another protocol.
    static Pending<Stream> connect(Loop& loop, std::string_view peer, const StreamOptions& options = {},
                                   const Wait& wait = {});
    static Pending<Stream> connect(Loop& loop, const Address& peer, const StreamOptions& options = {},
                                   const Wait& wait = {});
    static Result<Stream> connect(std::string_view peer, const StreamOptions& options = {}, const Wait& wait = {});
    /// Like Listener::accept(): after an error, that peer is rejected and the listener carries on.
    static Pending<Stream> accept(Listener& listener, const StreamOptions& options = {}, const Wait& wait = {});
    /// Like IncomingConnection::accept(): an error leaves the request unanswered.
    static Result<Stream> accept(Loop& loop, IncomingConnection& request, const StreamOptions& options = {});

    /// Reads at least one byte, and returns the count. The count is 0 for an empty buffer, and once the peer has ended
    /// the stream in good order and everything has been read. If the Pending is dropped without its result being taken,
    /// the bytes stay unread, unless another read has begun.
    Pending<std::size_t> read_some(std::span<std::byte> buffer, const Wait& wait = {});
    /// Fills the whole buffer. Fails with Errc::disconnected if the peer ends the stream first.
    Pending<> read(std::span<std::byte> buffer, const Wait& wait = {});

    /// Writes the bytes, waiting while the peer has no room. It is ready when all have been copied and are on their
    /// way.
    Pending<> write(std::span<const std::byte> bytes, const Wait& wait = {}) { return write({&bytes, 1}, wait); }
    Pending<> write(std::string_view text, const Wait& wait = {}) {
        return write(std::as_bytes(std::span(text)), wait);
    }
    /// Writes the parts one after the other. The list itself is copied.
    Pending<> write(std::span<const std::span<const std::byte>> parts, const Wait& wait = {});

    /// Writes the size as 8 bytes, big-endian, and then the bytes. A message goes whole or not at all: if it is
    /// abandoned after a part has gone, the stream keeps a copy of the rest to send, and the call succeeds.
    Pending<> write_message(std::span<const std::byte> bytes, const Wait& wait = {}) {
        return write_message({&bytes, 1}, wait);
    }
    Pending<> write_message(std::string_view text, const Wait& wait = {}) {
        return write_message(std::as_bytes(std::span(text)), wait);
    }
    /// Writes the parts as one message.
    Pending<> write_message(std::span<const std::span<const std::byte>> parts, const Wait& wait = {});
    /// Reads the next message. One of more than `limit` bytes gives Errc::limit_exceeded, and stays unread. An orderly
    /// end between two messages gives Errc::disconnected. If the call is abandoned, the next call continues the same
    /// message.
    Pending<std::vector<std::byte>> read_message(std::size_t limit, const Wait& wait = {});

    /// Closes the sending direction: the peer reads the end of the stream after the writes that have begun, and can
    /// still write. It is ready when the peer's device has all the data (on iWARP, when TCP has). It takes effect even
    /// if it is abandoned.
    Pending<> shutdown(const Wait& wait = {});
    /// Lets the writes that have begun finish, then ends the stream in both directions. What has arrived can still be
    /// read. If `wait` ends first, the stream is ended at once.
    Pending<> close(const Wait& wait = std::chrono::seconds(5));

    /// Returns success until either side has closed the stream or it has failed, and afterwards the reason.
    Result<> status() const;
    [[nodiscard]] StreamCounters counters() const noexcept;
    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] Address peer_address() const noexcept;

private:
    friend struct detail::Internal;

    explicit Stream(Connection&& connection) noexcept : Handle(std::move(connection)) {}
};

}  // namespace rdmx
