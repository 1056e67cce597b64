#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/cm/id.hpp>
#include <rdmx/cm/options.hpp>
#include <rdmx/net/loop.hpp>
#include <rdmx/net/message.hpp>

namespace rdmx {

/// Where a connection's incoming messages land.
enum class ReceiveMode : std::uint8_t {
    pooled,  ///< In `receive_depth` buffers of its own, from the domain's pool.
    shared,  ///< In an SRQ shared with the loop's other connections of the same message size.
    lent,    ///< In the application's memory, from Connection::lend().
};

/// Options for connecting and for accepting. Whatever they point to is copied or retained before the call returns.
struct ConnectionOptions {
    /// The time allowed to establish the connection, retries included. If it is unset, a connect() whose Wait has a
    /// deadline may take until then, and any other call gets 10 s.
    std::optional<std::chrono::milliseconds> timeout{};
    /// Data for the peer, sent with the request or with the acceptance. InfiniBand and RoCE pad it with zeros.
    std::span<const std::byte> private_data{};

    /// The largest message that this side sends or receives. It is not sent to the peer, so agree on it.
    std::uint32_t max_message_size = 4096;
    std::uint32_t send_depth = 64;     ///< Operations in flight; more wait their turn.
    std::uint32_t receive_depth = 64;  ///< Messages that can arrive before the application takes one.
    ReceiveMode receive_mode = ReceiveMode::pooled;
    /// With ReceiveMode::lent: buffers to lend before the handshake, so that even the first message finds one.
    std::span<const BufferView> lend{};
    /// How many RDMA Reads and atomics can be in flight each way. If unset, 16, or less if either device needs that.
    std::optional<std::uint8_t> read_depth{};
    /// If not zero, an idle connection whose peer's host has gone silent fails within this time.
    std::chrono::milliseconds keepalive{0};

    /// The domain to use in place of the loop's own. For connect() it also chooses the device.
    const Domain* domain = nullptr;

    // Only for connect(). Accepting refuses `device` and `source`.
    std::string_view device{};  ///< The name of the device to connect from.
    Address source{};           ///< The local address to connect from.
    /// How often to start again after an error that is Error::retryable().
    std::uint32_t retries = 0;
    /// The longest pause before the first retry. This bound doubles with each retry, up to 32 times the value, and each
    /// pause is chosen at random between half the bound and the bound.
    std::chrono::milliseconds retry_delay{100};
    /// See cm::Id::set_type_of_service() and cm::Id::set_ack_timeout(). The peer's side of the connection follows both
    /// settings. Lossless RoCE networks mostly classify traffic by the type of service.
    std::optional<std::uint8_t> type_of_service{};
    std::optional<std::chrono::nanoseconds> ack_timeout{};

    // For accepting too.
    /// How many queue pairs of closed connections the loop keeps for later connections with the same depths; 0 keeps
    /// none. Reuse saves much of a connection's cost, and follows the rules of QueuePairPool.
    std::uint32_t queue_pair_pool = 0;
};

/// One read or write of a batch. `remote` must be at least as large as `local`.
struct Transfer {
    BufferView local{};
    RemoteBuffer remote{};
};

/// A reliable connection (an RC queue pair and its cm::Id) that carries whole messages in order, and reads and writes
/// the peer's memory.
///
/// Operations start in the order of their calls, and wait while the send queue is full. A later one can still take
/// effect before a read has finished, unless there is a fence() between them. Memory in a BufferView must be left alone
/// until its operation is ready. A posted work request cannot be taken back, so abandoning its operation (see Pending)
/// ends the connection. Receives, and operations that are not yet posted, are abandoned without harm.
///
/// Once the connection has ended, every call fails with the reason that ended it, and no error is retryable. After a
/// close by either side, that reason is Errc::disconnected. If an operation caused the end, the others that were in
/// flight fail with Errc::flushed. Destroying the connection ends it at once, and fails what is pending with
/// Errc::cancelled.
class RDMX_API Connection : public Handle {
public:
    Connection() noexcept = default;

    /// Sends a copy of the bytes as one message. It is ready when the peer's device has it (on iWARP, when TCP has).
    Pending<> send(std::span<const std::byte> bytes, const Wait& wait = {});
    Pending<> send(std::string_view text, const Wait& wait = {}) { return send(std::as_bytes(std::span(text)), wait); }
    /// The same without a copy.
    Pending<> send(BufferView message, const Wait& wait = {});
    Pending<> send_with_immediate(BufferView message, std::uint32_t immediate, const Wait& wait = {});
    /// Sends a copy of any number of parts as one message.
    Pending<> send_gather(std::span<const std::span<const std::byte>> parts, const Wait& wait = {});
    /// The same without a copy, for up to four parts that are not empty. The list itself need not outlive the call.
    Pending<> send_gather(std::span<const BufferView> parts, const Wait& wait = {});

    /// Receives the next message. Messages that arrived before the connection ended are still delivered.
    Pending<Message> receive(const Wait& wait = {});
    /// Provides the buffer for one message, in ReceiveMode::lent. Buffers are filled in order, and each comes back in a
    /// Message.
    Result<> lend(BufferView buffer);
    /// Returns the lent buffers that no message arrived in. Call it once the connection has ended.
    Result<std::vector<BufferView>> reclaim();

    /// Fills `local` from the start of `remote`, by an RDMA Read.
    Pending<> read(BufferView local, const RemoteBuffer& remote, const Wait& wait = {});
    /// Copies `local` to the start of `remote`, by an RDMA Write. With an immediate, the peer also receives a Message.
    /// The operation is ready when `local` can be reused, which on iWARP is before the data has reached the peer; use
    /// flush() to learn that it has.
    Pending<> write(BufferView local, const RemoteBuffer& remote, const Wait& wait = {});
    Pending<> write_with_immediate(BufferView local, const RemoteBuffer& remote, std::uint32_t immediate,
                                   const Wait& wait = {});
    /// Makes any number of reads or writes as one operation. A batch within `send_depth` has one doorbell and one
    /// completion; a longer one is posted as room comes free, while the loop runs. If any transfer is invalid, none is
    /// made. The list itself need not outlive the call.
    Pending<> read_batch(std::span<const Transfer> transfers, const Wait& wait = {});
    Pending<> write_batch(std::span<const Transfer> transfers, const Wait& wait = {});
    /// These atomics work on the aligned 8 bytes at the start of `remote`, and return their old value.
    Pending<std::uint64_t> fetch_add(const RemoteBuffer& remote, std::uint64_t add, const Wait& wait = {});
    Pending<std::uint64_t> compare_swap(const RemoteBuffer& remote, std::uint64_t expected, std::uint64_t desired,
                                        const Wait& wait = {});

    /// Holds later operations back until the reads, atomics and flushes that have begun are finished. It is the loop
    /// that then posts them, so the loop must be running.
    void fence();
    /// Becomes ready when all earlier operations have finished and the peer's device has carried them out, on iWARP
    /// too. Unlike QueuePair::flush(), it discards nothing. It is a zero-length RDMA Read, so on iWARP `read_depth`
    /// must not be 0. A peer on siw (software iWARP) fails such a read if it is sending at that moment.
    Pending<> flush(const Wait& wait = {});

    /// Lets the operations that have begun finish, then disconnects. It succeeds if either side closed in good order.
    /// When it is ready, so is every other operation. If `wait` ends first, the connection is ended at once.
    Pending<> close(const Wait& wait = std::chrono::seconds(5));

    /// Returns success until the connection has ended, and afterwards the reason why it ended.
    Result<> status() const;
    /// Returns the counters as of the loop's last turn. The totals remain after the connection has ended.
    [[nodiscard]] ConnectionCounters counters() const noexcept;
    [[nodiscard]] Address local_address() const noexcept;
    [[nodiscard]] Address peer_address() const noexcept;
    /// The private data that the peer sent with its request or its acceptance.
    [[nodiscard]] std::span<const std::byte> private_data() const noexcept;
    /// The read depths that the two sides agreed on, once the handshake has finished.
    [[nodiscard]] cm::ReadDepths read_depths() const noexcept;
    /// The connection's domain. The capabilities of its device tell whether there are immediates and atomics, and
    /// whether a sender may outrun the peer's receives (RNR retry).
    [[nodiscard]] const Domain& domain() const noexcept;

    /// The underlying queue pair and id, for queries and for rdmx::testing. Only the connection may post to the queue
    /// pair. Both handles become empty when the connection ends.
    [[nodiscard]] const QueuePair& queue_pair() const noexcept;
    [[nodiscard]] const cm::Id& id() const noexcept;
};

/// Connects to `host:port`, trying each of its addresses in turn. The error is that of the address that got furthest.
RDMX_API Pending<Connection> connect(Loop& loop, std::string_view peer, const ConnectionOptions& options = {},
                                     const Wait& wait = {});
RDMX_API Pending<Connection> connect(Loop& loop, const Address& peer, const ConnectionOptions& options = {},
                                     const Wait& wait = {});
/// Connects and blocks, for a program with no Loop. The connection gets a loop of its own, in the context of
/// ConnectionOptions::domain, or else in one context that all such connections of the process share.
RDMX_API Result<Connection> connect(std::string_view peer, const ConnectionOptions& options = {},
                                    const Wait& wait = {});

}  // namespace rdmx
