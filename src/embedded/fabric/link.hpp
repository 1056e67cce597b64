#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/polling.hpp"
#include "base/sanitizer.hpp"
#include "embedded/fabric/acknowledgement.hpp"
#include "embedded/fabric/rendezvous.hpp"
#include "embedded/fabric/ring.hpp"
#include "embedded/fabric/shared_memory.hpp"

namespace rdmx::embedded {

/// What two nodes share. The first ring is written by the one that connected.
using LinkMemory = std::array<Ring, 2>;

/// The first record on a link's socket, each way. Its descriptors are the LinkMemory, from the node that connects,
/// and then the sender's library memory if it shares that. Every later record is a doorbell. Node 0 asks for a
/// survey, and the answer's descriptor holds it.
struct Greeting {
    std::uint32_t node = 0;
};

/// The way to one other node, shared by all connections with it; or a node's way to itself, which has no socket.
class Link {
public:
    enum class Side : std::uint8_t { connecting, accepting, loop };

    Link(Side side, std::uint32_t node, Mapping memory, Socket socket = {}, PeerProcess process = {});

    [[nodiscard]] std::uint32_t node() const noexcept { return node_; }
    [[nodiscard]] const Socket& socket() const noexcept { return socket_; }
    [[nodiscard]] const PeerProcess& process() const noexcept { return process_; }
    [[nodiscard]] bool broken() const noexcept { return broken_ || in_.corrupt() || out_.corrupt(); }
    void mark_broken() noexcept { broken_ = true; }

    /// Where to put the next packet's payload. After null, wait_for_room() says when to try again.
    std::byte* reserve(std::uint32_t size) noexcept {
        if (withholds()) send_withheld();
        std::byte* payload = backlog_.empty() ? out_.reserve(size) : nullptr;
        return payload != nullptr || !backlog_.empty() ? payload : reserve_or_ask(size);
    }
    /// Sends the packet that was last reserved; see RingWriter::commit().
    template <class Source>
    void commit(const Source& packet) noexcept {
        publish_to_sanitizer();
        out_.commit(packet);
        notify();
        unanswered_ = 0;
    }
    /// Sends a short packet in order, keeping it here for as long as the ring is full.
    void send(Packet packet, std::span<const std::byte> payload = {});

    /// As reserve(), for a send that can carry an acknowledgement. After null, reserve() may yet find room.
    std::byte* reserve_send(std::uint32_t size) noexcept { return congested_ ? nullptr : out_.reserve(size); }

    /// What that send must carry, or 0.
    std::uint64_t begin_send() noexcept {
        constexpr std::uint32_t streaming = 2;
        if (++sends_since_acknowledging_ > streaming) out_.claim_ahead();
        return withholds() ? take_withheld() : 0;
    }

    /// In a conversation, a packet for this would delay the answer that is about to follow. So it is withheld for that
    /// to carry, and left as the ring's pending acknowledgement in case this process stops or dies first.
    void acknowledge(const Acknowledgement& acknowledgement);
    /// Whether acknowledge() would withhold.
    [[nodiscard]] bool converses() noexcept {
        return sends_since_acknowledging_ != 0 && socket_ && peer_polls() && !withholds() && reserve_send(0) != nullptr;
    }
    void withhold(std::uint64_t acknowledgement, std::uint32_t own_node) noexcept {
        // The slot comes over from the peer's cache while the application makes up its answer.
        out_.prefetch();
        sends_since_acknowledging_ = 0;
        own_node_ = own_node;
        withheld_ = acknowledgement;
        publish_to_sanitizer();
        out_.ring().pending_ack.store(withheld_, std::memory_order_release);
    }
    [[nodiscard]] bool withholds() const noexcept { return withheld_ != 0; }
    [[gnu::noinline]] void send_withheld() noexcept;
    /// As RingReader::take_pending acknowledgement().
    std::uint64_t take_pending_ack() noexcept {
        const std::uint64_t word = in_.take_pending_ack();
        if (word != 0) learn_from_sanitizer();
        return word;
    }

    void wait_for_room(std::uint32_t queue_pair) {
        waiting_.push_back(queue_pair);
        congested_ = true;
    }
    [[nodiscard]] bool congested() const noexcept { return congested_; }
    [[nodiscard]] std::size_t backlog_bytes() const noexcept { return backlog_bytes_; }
    /// How much longer unreliable traffic waits for room. Once that is zero, it stays so until the peer reads.
    Clock::duration patience_left() noexcept;
    /// Moves the backlog into the ring; true if any of it went.
    bool flush_backlog();
    /// The queue pair that has waited longest, if any packet would fit now.
    std::optional<std::uint32_t> next_to_resume();

    /// A reference to these bytes, if the peer can follow one and that beats copying. It may cover only their start.
    std::optional<Reference> refer_to(std::span<const std::byte> bytes, std::uint64_t library_offset) noexcept;
    /// Makes the peer disregard every reference that it has been sent, without waiting for it.
    void revoke_references() noexcept;
    /// Fetches part of what the peer refers to; false if that failed or the reference was revoked meanwhile. What
    /// was copied during a revocation is replaced by zeros.
    bool follow(const Reference& reference, std::uint32_t offset, std::span<std::byte> to);
    void attach_peer_memory(UniqueFd library_memory) noexcept;

    [[nodiscard]] bool has_news() const noexcept { return in_.changed(); }
    [[nodiscard]] bool has_chores() const noexcept { return withholds() || congested() || broken(); }
    [[nodiscard]] bool needs_service() noexcept { return (!hangs_back() && has_news()) || has_chores(); }
    /// Follows a run of packets. A reader that keeps up with a one-way stream takes each slot from the writer just
    /// before that fills it, and both then wait on every packet. So it hangs back a moment, and reads many together.
    void end_run(std::uint32_t packets, bool caught_up) noexcept {
        constexpr std::chrono::nanoseconds moment{1500};
        unanswered_ = std::min(unanswered_ + packets, one_way_stream);
        if (unanswered_ == one_way_stream && caught_up) hangs_back_until_ = Clock::now() + moment;
    }
    [[nodiscard]] bool is_streamed_to() const noexcept { return unanswered_ == one_way_stream; }
    void prefetch_stream() const noexcept {
        if (is_streamed_to()) in_.prefetch_written();
    }
    /// These are as RingReader's.
    const std::byte* next(Packet& packet) noexcept { return peek(packet) ? skip(packet) : nullptr; }
    bool peek(Packet& packet) noexcept { return in_.peek(packet); }
    const std::byte* skip(const Packet& packet) noexcept {
        learn_from_sanitizer();
        return in_.skip(packet);
    }
    void release() noexcept {
        if (in_.release()) ring_if_asleep();
    }

    /// True once the link has carried nothing for some calls, and the peer has long been asked to ring.
    bool can_rest() noexcept;
    [[nodiscard]] bool references_unread() noexcept;

    /// Asks the peer to ring for its next packet; false if that had been asked already.
    bool request_doorbell() noexcept;
    /// Rings for a peer that was polling but has read nothing since the last call.
    void nudge() noexcept;

    bool resting = false;    ///< The Fabric does not poll it.
    UniqueFd unsent_memory;  ///< The LinkMemory's file, until the greeting has taken it to the peer.

private:
    static constexpr std::uint32_t one_way_stream = 8;

    struct Deferred {
        Packet packet;
        std::vector<std::byte> payload;
    };

    // Wakes the reader if it sleeps. While the reader polls, this costs the writer one unfenced load, which can miss a
    // reader that has only just stopped; so a reader looks at the ring once more shortly after it stops. Once a reader
    // has been found asleep, the writer fences that load for its next packets, which rules the race out.
    void notify() noexcept {
        if (!peer_polls()) [[unlikely]] {
            ring_if_asleep();
        }
    }
    [[nodiscard]] bool peer_polls() const noexcept {
        return fences_left_ == 0 && out_.ring().reader_awake.load(std::memory_order_relaxed) != 0;
    }
    [[nodiscard]] bool hangs_back() noexcept {
        if (!hangs_back_until_) return false;
        if (unanswered_ != one_way_stream || Clock::now() >= *hangs_back_until_) hangs_back_until_.reset();
        return hangs_back_until_.has_value();
    }
    // 0 if the peer has taken it.
    std::uint64_t take_withheld() noexcept {
        const std::uint64_t word = std::exchange(withheld_, 0);
        return out_.ring().pending_ack.exchange(0) != 0 ? word : 0;
    }
    [[gnu::noinline]] void ring_if_asleep() noexcept;
    void ring_doorbell() const noexcept;
    [[gnu::noinline]] std::byte* reserve_or_ask(std::uint32_t size) noexcept;
    bool try_send(const Packet& packet, std::span<const std::byte> payload) noexcept;

    Mapping memory_;
    RingReader in_;
    RingWriter out_;
    std::uint32_t node_;
    std::uint32_t fences_left_ = 0;
    std::uint32_t sends_since_acknowledging_ = 0;
    std::uint32_t own_node_ = 0;  // As the withheld acknowledgement names it.
    std::uint64_t withheld_ = 0;
    std::uint32_t unanswered_ = 0;  // Packets since this side last sent more than an acknowledgement.
    std::optional<Clock::time_point> hangs_back_until_;
    bool broken_ = false;
    bool congested_ = false;  // Either of the two queues has something.
    std::deque<Deferred> backlog_;
    std::size_t backlog_bytes_ = 0;
    std::deque<std::uint32_t> waiting_;
    std::optional<std::uint32_t> read_when_blocked_;
    Clock::time_point patience_ends_;

    std::uint32_t epoch_ = 0;
    std::optional<std::uint32_t> last_reference_;  // How many packets had been written before it.
    std::uint32_t read_at_last_nudge_ = 0;
    std::uint32_t idle_nudges_ = 0;
    std::uint32_t traffic_seen_ = 0;
    std::uint32_t quiet_looks_ = 0;

    Socket socket_;
    PeerProcess process_;
    PeerMemory peer_memory_;
};

}  // namespace rdmx::embedded
