#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "net/stream_wire.hpp"

namespace rdmx::net {

/// One side's account of a stream: what it may send, what has arrived, and what it has to tell the peer. It checks
/// everything that the peer says, and does no input or output.
///
/// The receive buffer is a ring of equal segments. Each is published in a slot of the peer's table when it has been
/// read and that slot is free. The peer fills them in order.
class StreamFlow {
public:
    /// Of the receive buffer, and also how many slots this side's table has.
    static constexpr std::uint32_t segments = 4;
    /// How many data messages the peer may send before it hears from this side.
    static constexpr std::uint16_t credits = 256;

    static constexpr std::size_t table_size(std::uint32_t map_size) noexcept {
        return (segments * sizeof(wire::Slot)) + (map_size * sizeof(wire::Mapping));
    }

    /// A message for the peer, and where in its table `payload` goes first, unless that place is empty.
    template <class Payload>
    struct Notice {
        std::uint32_t message = 0;
        RemoteBuffer place{};
        Payload payload{};
    };

    /// The ring's size is a power of two. `table` is zeroed and aligned, and the peer can write it at any time.
    StreamFlow(const RemoteBuffer& ring, std::span<std::byte> table, std::uint32_t map_size);

    [[nodiscard]] wire::Greeting greeting() const noexcept;
    void on_greeting(const wire::Greeting& peer) noexcept;
    /// An error is the peer's fault, and final.
    Result<> on_message(std::uint32_t message);

    [[nodiscard]] bool peer_finished() const noexcept { return peer_finished_; }
    [[nodiscard]] bool peer_closed() const noexcept { return peer_closed_; }

    // Sending.

    [[nodiscard]] bool has_credit() const noexcept { return static_cast<std::uint16_t>(limit_ - sent_) > held_back_; }
    /// Where the next bytes go. Its size is 0 while the peer has no room.
    [[nodiscard]] const RemoteBuffer& target() const noexcept { return targets_[targets_filled_ % segments]; }
    /// Uses a credit and the start of the target, and gives the message.
    std::uint32_t send_data(std::uint32_t size) noexcept {
        RemoteBuffer& front = targets_[targets_filled_ % segments];
        front.address += size;
        front.size -= size;
        if (front.size == 0) ++targets_filled_;
        ++sent_;
        return wire::message(wire::Type::data, size);
    }
    /// A valid address for a write of no bytes.
    [[nodiscard]] RemoteBuffer nowhere() const noexcept { return {peer_.table_address, peer_.table_key, 0}; }

    // Receiving. Positions count from the start of the stream.

    [[nodiscard]] std::uint64_t arrived() const noexcept { return arrived_; }
    [[nodiscard]] std::uint64_t consumed() const noexcept { return consumed_; }
    [[nodiscard]] std::uint32_t segment_size() const noexcept { return ring_.size / segments; }
    void consume(std::size_t size) noexcept { consumed_ += size; }
    [[nodiscard]] bool update_due() const noexcept {
        return (static_cast<std::uint16_t>(granted_ - received_) <= credits / 2 || can_publish()) && !peer_finished_;
    }
    /// Grants credits for all that has arrived, and publishes a segment if it can.
    Notice<wire::Slot> send_update() noexcept;

    // Mappings.

    [[nodiscard]] std::uint32_t peer_map_size() const noexcept { return peer_.map_size; }
    /// Uses a credit. The index is below peer_map_size().
    Notice<wire::Mapping> send_mapping(std::uint32_t index, std::uint64_t offset, const RemoteBuffer& memory) noexcept;
    /// The rest of the peer's mapping that covers `offset`.
    [[nodiscard]] std::optional<RemoteBuffer> find_mapping(std::uint64_t offset) const noexcept;

private:
    [[nodiscard]] bool can_publish() const noexcept {
        return published_ + segment_size() - consumed_ <= ring_.size &&
               published_ - arrived_ <= std::uint64_t{peer_.slot_count - 1} * segment_size();
    }
    [[nodiscard]] wire::Slot for_peer(const RemoteBuffer& memory) const noexcept;
    Result<> take_credit();
    Result<> on_data(std::uint32_t size);
    Result<> on_update(std::uint16_t limit);
    Result<> on_mapping(std::uint32_t index);

    const RemoteBuffer ring_;
    const std::span<std::byte> table_;
    wire::Greeting peer_{.slot_count = 1};

    std::uint16_t sent_ = 0;  // These count data and mapping messages, and wrap.
    std::uint16_t limit_ = 0;
    std::uint16_t held_back_ = 0;
    std::array<RemoteBuffer, segments> targets_{};  // Checked copies of the slots.
    std::uint32_t targets_known_ = 0;
    std::uint32_t targets_filled_ = 0;
    std::vector<wire::Mapping> mappings_;  // The same of the mappings.

    std::uint16_t received_ = 0;
    std::uint16_t granted_ = credits;
    std::uint64_t published_;
    std::uint64_t arrived_ = 0;
    std::uint64_t consumed_ = 0;
    bool peer_finished_ = false;
    bool peer_closed_ = false;
};

}  // namespace rdmx::net
