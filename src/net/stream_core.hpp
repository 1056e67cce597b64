#pragma once

#include <cstring>
#include <vector>

#include <rdmx/net/stream.hpp>

#include "net/connection_impl.hpp"
#include "net/stream_flow.hpp"

namespace rdmx::net {

/// What is left of the bytes of a write.
class Gather {
public:
    using Part = std::span<const std::byte>;

    Gather() noexcept = default;
    explicit Gather(Part first, std::span<const Part> others = {}) noexcept
        : front(first), rest(others), size_(first.size()) {
        for (const Part& part : others) size_ += part.size();
    }

    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    /// Fills `into`, which is no larger than size().
    void take(std::span<std::byte> into) noexcept {
        size_ -= into.size();
        while (!into.empty()) {
            for (; front.empty(); rest = rest.subspan(1)) front = rest.front();
            const std::size_t count = std::min(into.size(), front.size());
            std::memcpy(into.data(), front.data(), count);
            into = into.subspan(count);
            front = front.subspan(count);
        }
    }

    Part front;
    std::span<const Part> rest;

private:
    std::size_t size_ = 0;
};

/// A stream's buffers and its use of the queue pair. No call waits: whatever a write takes is posted at once, and
/// the state changes only in these calls and while the loop runs.
class StreamCore : public Protocol {
public:
    /// What the connection's queues need, beside what the connection itself posts.
    static constexpr std::uint32_t send_depth = 128;
    /// Messages that cost no credit take receives too, and receives are replaced in batches.
    static constexpr std::uint32_t receive_batch = 16;
    static constexpr std::uint32_t receive_depth = StreamFlow::credits + (2 * receive_batch);

    struct Memory {
        /// Sizes are powers of two.
        static Result<Memory> allocate(const Domain& domain, std::uint32_t send_size, std::uint32_t receive_size,
                                       std::uint32_t map_size);

        Buffer outgoing;  ///< The send ring, a cell for each entry of the send queue, and a word for each receive.
        Buffer incoming;  ///< The receive ring and the table, which the peer writes.
        std::uint32_t send_size;
        std::uint32_t receive_size;
        std::uint32_t map_size;
    };

    StreamCore(ConnectionImpl& own_connection, Memory memory);
    /// Posts the receives.
    Result<> start();

    // Reading.

    [[nodiscard]] std::size_t available() const noexcept { return flow_.arrived() - flow_.consumed(); }
    /// Copies what has arrived, after its first `skip` bytes, and gives the count.
    [[nodiscard]] std::size_t peek(std::span<std::byte> into, std::size_t skip = 0) const noexcept;
    /// The same, and makes room for the peer.
    std::size_t try_read(std::span<std::byte> into);
    /// Whether the peer has ended the stream in good order after the available bytes.
    [[nodiscard]] bool peer_finished() const noexcept { return flow_.peer_finished(); }
    /// Whether nothing will follow the available bytes: if not peer_finished(), then because of status().
    [[nodiscard]] bool input_ended() const noexcept { return flow_.peer_finished() || ended_; }

    // Writing.

    /// Whether try_write() would take something.
    [[nodiscard]] bool writable() const noexcept {
        return can_copy() && flow_.has_credit() && flow_.target().size != 0;
    }
    /// Takes what there is room for, and gives the count. That stays 0 once this side has ended its writing, or
    /// status() is an error.
    std::size_t try_write(Gather& bytes);
    /// These send their message as soon as they can. Closing then ends the connection.
    void begin_shutdown();
    void begin_close();
    /// Whether the peer has the end of this side's writing, or wants no more.
    [[nodiscard]] bool end_delivered() const noexcept;

    // Mappings: memory that the peer writes with no message.

    [[nodiscard]] std::uint32_t peer_map_size() const noexcept { return flow_.peer_map_size(); }
    /// False if there is no room now. The index is below peer_map_size().
    bool try_publish_mapping(std::uint32_t index, std::uint64_t offset, const RemoteBuffer& memory);
    /// Like try_write(), up to the end of the peer's mapping that covers `offset`. Unset if there is none.
    std::optional<std::size_t> try_write_mapped(std::uint64_t offset, Gather& bytes);

    /// Whether the handshake has finished, and this side may send.
    [[nodiscard]] bool established() const noexcept { return greeted_ && sending_; }
    /// Success until the peer has closed the stream or the connection has ended, and then why.
    [[nodiscard]] const Result<>& status() const noexcept { return status_; }
    [[nodiscard]] bool ended() const noexcept { return ended_; }
    [[nodiscard]] std::uint64_t bytes_sent() const noexcept { return bytes_sent_; }
    [[nodiscard]] std::uint64_t bytes_received() const noexcept { return flow_.arrived(); }

    ConnectionImpl& connection;

protected:
    /// Something has arrived, has completed or has ended.
    virtual void on_progress() = 0;

    /// The first available bytes that lie together, after `skip`.
    [[nodiscard]] std::span<const std::byte> unread(std::size_t skip = 0) const noexcept;
    void consume(std::size_t size);
    [[nodiscard]] std::uint32_t receive_size() const noexcept { return memory_.receive_size; }
    /// For a stream that is being destroyed: tells the peer if that can be done at once.
    void say_goodbye();
    [[nodiscard]] Error stream_error(Errc code, std::string_view cause) const;

private:
    /// How much had been posted, up to a signalled request.
    struct Mark {
        std::uint64_t entries = 0;
        std::uint64_t bytes = 0;
    };
    /// On iWARP a message is a send that follows its write.
    static constexpr std::uint32_t most_entries = 2;
    /// A request is signalled when this part of the send queue or of the send ring has gone unsignalled.
    static constexpr std::uint32_t signal_divisor = 4;
    enum class Step : std::uint8_t { unwanted, wanted, posted };

    [[nodiscard]] std::span<const std::byte> greeting(bool accepting) const final;
    Result<> on_greeting(std::span<const std::byte> private_data, bool accepting) final;
    void on_sending() final;
    void on_completion(const Completion& completion) final;
    void on_ended() final;

    [[nodiscard]] bool can_post() const noexcept {
        return open_ && posted_.entries - done_.entries + most_entries <= send_depth;
    }
    /// A sliver of the ring is not worth a message, and a completion that frees more is due.
    [[nodiscard]] bool can_copy() const noexcept {
        return can_post() && writing_ && ring_room() >= memory_.send_size / (2 * signal_divisor);
    }
    [[nodiscard]] std::uint64_t ring_room() const noexcept { return memory_.send_size - (posted_.bytes - done_.bytes); }
    Slice copy_to_ring(Gather& bytes, std::uint32_t most);
    [[nodiscard]] Slice copy_to_cell(std::size_t offset, std::span<const std::byte> bytes) const;
    bool post(Slice payload, const RemoteBuffer& place, std::optional<std::uint32_t> message, bool signalled = false);
    template <class Payload>
    bool post(const StreamFlow::Notice<Payload>& notice);
    bool check_posted(const Result<>& outcome);
    Result<> replace_receives();
    void on_received(const Completion& completion);
    Result<std::uint32_t> message_of(const Completion& completion);
    void reject_peer(const Error& why);
    void send_controls();
    void send_endings();
    void disconnect();

    const Memory memory_;
    StreamFlow flow_;
    const bool iwarp_;
    const std::uint32_t inline_bytes_;
    std::vector<std::byte> greeting_;  // After room for the header of a request.
    std::vector<Completion> early_;    // What came before the peer's greeting.

    Mark posted_;
    Mark signalled_;
    Mark done_;
    std::array<Mark, 4 * signal_divisor> marks_{};  // Of the signalled requests in flight.
    std::uint32_t marks_set_ = 0;
    std::uint32_t marks_reached_ = 0;
    std::uint64_t bytes_sent_ = 0;
    std::uint64_t receives_posted_ = 0;
    std::uint64_t receives_used_ = 0;

    Step shutdown_ = Step::unwanted;
    Step close_ = Step::unwanted;
    std::uint64_t end_entry_ = 0;  // How many entries had been posted with the last of those two.
    Pending<> disconnecting_;
    Result<> status_;
    bool greeted_ = false;
    bool sending_ = false;
    bool open_ = false;  // Requests may be posted.
    bool writing_ = true;
    bool rejected_ = false;
    bool disconnected_ = false;
    bool ended_ = false;
};

inline constexpr std::uint32_t smallest_stream_buffer = 4U << 10U;
inline constexpr std::uint32_t largest_stream_buffer = 1U << 30U;

/// What to connect or accept with, so that the connection carries a stream.
struct StreamPlan {
    using CoreMaker = std::function<std::shared_ptr<StreamCore>(ConnectionImpl&, StreamCore::Memory)>;

    /// The stream has room for `map_size` of the peer's mappings, up to wire::largest_map_size.
    static Result<StreamPlan> make(std::string_view operation, const StreamOptions& options, std::uint32_t map_size,
                                   CoreMaker make_core);

    ConnectionOptions connection;
    ProtocolMaker maker;
};

}  // namespace rdmx::net
