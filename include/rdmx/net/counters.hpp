#pragma once

#include <chrono>
#include <cstdint>

namespace rdmx {

/// What a Connection has done, and what it has outstanding. A send, read or write counts once it has succeeded.
struct ConnectionCounters {
    std::uint64_t messages_sent = 0;
    std::uint64_t bytes_sent = 0;
    std::uint64_t messages_received = 0;  ///< Counted as they arrive.
    std::uint64_t bytes_received = 0;
    std::uint64_t bytes_written = 0;  ///< By this side. The peer's reads and writes cannot be seen.
    std::uint64_t bytes_read = 0;

    std::uint64_t posted = 0;  ///< Operations that are posted to the device. A batch counts as one.
    std::uint64_t queued = 0;  ///< Operations that wait for the handshake, a fence or room in the send queue.
    std::uint64_t unread = 0;  ///< Messages that have arrived, and that no receive() has taken.
    /// How long ago the oldest posted or queued operation began, to within the kernel's tick; 0 if there is none.
    std::chrono::milliseconds oldest_send_age{0};
};

/// What a Stream has done, and what waits in it. The bytes include the prefixes of messages.
struct StreamCounters {
    std::uint64_t bytes_sent = 0;         ///< Taken from writes, and given to the device.
    std::uint64_t bytes_received = 0;     ///< Arrived, whether read or not.
    std::uint64_t messages_sent = 0;      ///< By Stream::write_message().
    std::uint64_t messages_received = 0;  ///< By Stream::read_message().
    std::uint64_t queued_bytes = 0;       ///< Of writes that wait for the peer to make room.
    std::uint64_t unread_bytes = 0;       ///< Arrived, and still in the receive buffer.
    /// For how long the first of the waiting writes has waited; 0 if there is none.
    std::chrono::milliseconds oldest_send_age{0};
};

/// What is going on in a Loop.
struct LoopCounters {
    std::uint64_t tasks = 0;             ///< Spawned on the loop or in a TaskGroup, and not ended.
    std::uint64_t operations = 0;        ///< Begun, and not ready.
    std::uint64_t open_connections = 0;  ///< Includes datagram sockets, but not streams.
    std::uint64_t open_streams = 0;
    /// The sums over the open connections and the open streams. Each `oldest_send_age` is the greatest among them.
    ConnectionCounters connections{};
    StreamCounters streams{};
};

}  // namespace rdmx
