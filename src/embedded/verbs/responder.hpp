#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <rdmx/verbs/completion.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "embedded/fabric/arrival.hpp"
#include "embedded/verbs/objects.hpp"
#include "embedded/verbs/receive_queue.hpp"

namespace rdmx::embedded {

class QueuePair;

/// The response to `request`, with the addresses and the numbers that it must echo.
inline Packet response_to(const Packet& request, PacketKind kind) noexcept {
    return {.kind = kind,
            .flags = Packet::reliable,
            .attempt = request.attempt,
            .destination = request.source,
            .source = request.destination,
            .sequence = request.sequence};
}

/// A queue pair's receiving side: it carries out the peer's requests on this process's memory, and answers them.
class Responder {
public:
    Responder(QueuePair& owner, const QueuePairCapacity& capacity);

    [[nodiscard]] ReceiveQueue& receives() noexcept { return receives_; }
    /// So that serving allocates nothing.
    void reserve_reads(std::uint8_t count) { reads_.reserve(count); }
    /// The short way for a whole send that is in order and fits the first slice of a posted receive. False, with no
    /// effect, for any other packet, and so for every faulty one.
    bool take_at_once(const Arrival& arrival);
    /// Its two halves: where the bytes go, or null; and, once they are there, the completion.
    [[nodiscard]] std::byte* room_at_once(const Packet& packet, std::uint32_t from_node) const noexcept;
    void finish_at_once(const Packet& packet, detail::RawCompletion& done) noexcept;
    /// The other half of Requester::carry_out().
    bool carry_out(const Packet& request, std::byte* requesters_bytes);
    void on_request(const Arrival& arrival);
    /// Whether the next message has come, and has found no receive.
    [[nodiscard]] bool lacks_receives() const noexcept;
    /// Sends the acknowledgement that is owed, which covers every message so far.
    void acknowledge();
    /// Sends the data of reads, as far as the ring allows.
    void serve_reads();

    /// Takes no more requests, and tells the peer of reads that will stay unanswered.
    void stop();
    void flush();

private:
    struct Failure {
        Refusal refusal;
        CompletionStatus receive_status{};  // Unless it is success, the receive that the message took ends with it.
    };
    using Outcome = std::optional<Failure>;

    [[nodiscard]] bool in_sequence(const Packet& packet);
    [[nodiscard]] bool allows(std::uint32_t access) const noexcept;
    /// Whether a receive is ready for the message, after taking one from the shared queue if need be.
    bool has_receive();
    /// The memory that a request names.
    [[nodiscard]] Extent reach(const Packet& request, std::uint32_t size, std::uint32_t access,
                               Touched touched = {}) const noexcept;
    Outcome execute(const Arrival& arrival);
    Outcome take_send(const Arrival& arrival);
    Outcome take_write(const Arrival& arrival);
    Outcome take_read(const Packet& packet);
    Outcome take_atomic(const Arrival& arrival);
    void take_datagram(const Arrival& arrival);
    Outcome scatter(const Arrival& arrival);
    void finish_fragment(const Arrival& arrival);
    void owe_acknowledgement(const Packet& request);
    void advance() noexcept;
    void refuse(const Packet& request, const Failure& failure);
    void respond(const Packet& response, std::span<const std::byte> payload = {});
    void describe(const Packet& packet, detail::RawCompletion& done) noexcept;
    detail::RawCompletion& complete(CompletionStatus status, const Packet& packet = {});

    QueuePair& owner_;
    ReceiveQueue receives_;
    std::uint32_t received_bytes_ = 0;  // Of the message that is arriving.
    std::uint8_t attempt_ = 0;
    std::optional<Acknowledgement> owed_;
    std::optional<std::uint32_t> starved_sequence_;
    std::vector<Packet> reads_;  // Their `offset` counts the bytes sent.
};

}  // namespace rdmx::embedded
