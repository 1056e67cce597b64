#pragma once

#include <cstdint>

#include <rdmx/verbs/completion.hpp>
#include <rdmx/verbs/queue_pair_attributes.hpp>

#include "embedded/alarm.hpp"
#include "embedded/fabric/arrival.hpp"
#include "embedded/verbs/objects.hpp"
#include "embedded/verbs/windows.hpp"
#include "embedded/verbs/work_queue.hpp"

namespace rdmx::embedded {

class QueuePair;
class Responder;

/// Only C programs post it. It is an inline write of one aligned word, and so lands in one store.
inline constexpr detail::Opcode atomic_write{15};

/// A queue pair's send queue: it turns work requests into packets, and responses into completions. After a refusal it
/// goes back to the oldest request, as an adapter does, so one connection never holds up the ring that all share.
class Requester {
public:
    Requester(QueuePair& owner, const QueuePairCapacity& capacity);

    /// 0 or an errno. Nothing is sent before transmit().
    int push(const detail::RawSend& request);
    /// push() and transmit() in one short step, for a small send or write that nothing holds up. False, with no effect,
    /// for any other request, and so for every faulty one.
    bool send_at_once(const detail::RawSend& request);
    /// Takes the acknowledgement of the only request that is under way. False, with no effect, for any other.
    bool complete_at_once(const Acknowledgement& acknowledgement);
    /// The same for a peer in this node: it makes the one copy and both completions.
    bool carry_out(const detail::RawSend& request, Responder& peer);
    /// Sends what the state, the ordering rules and the ring allow.
    void transmit();
    void on_response(const Arrival& arrival);
    void on_acknowledgement(const Acknowledgement& acknowledgement);
    /// The peer's node has gone, so what is in flight will not be answered.
    void on_peer_lost();

    /// A completion has been polled.
    void free_slots(std::uint32_t life, std::uint32_t up_to) noexcept {
        if (life == life_) freed_ = up_to;
    }
    /// Sends nothing new until the state is ready_to_send again.
    void pause(bool notify);
    [[nodiscard]] bool draining() const noexcept { return completed_ != begun_; }
    /// Sends nothing more before flush() or reset().
    void halt() noexcept {
        backing_off_ = true;
        retry_.cancel();
    }
    void flush();
    void reset();

    /// Where the oldest request that is under way went, or 0.
    [[nodiscard]] std::uint32_t destination() const noexcept { return draining() ? queue_[completed_].destination : 0; }
    [[nodiscard]] bool awaits_receives() const noexcept { return probing_ && last_refusal_ == Refusal::not_ready; }
    /// Whether a request is under way that nothing has dropped, so that only a stopped peer would leave it unanswered.
    [[nodiscard]] bool awaits_living_peer() const noexcept {
        return draining() && !(probing_ && last_refusal_ == Refusal::dropped);
    }
    /// Has the peer follow to the alternate path.
    void announce_migration() noexcept { migrating_ = true; }
    [[nodiscard]] std::uint32_t occupancy() const noexcept { return posted_ - freed_; }
    /// Undoes the last pushes, with no transmit() since.
    void take_back(std::uint32_t count) noexcept { posted_ -= count; }
    /// `depth` is at least occupancy().
    void resize(std::uint32_t depth) { queue_.resize(depth, completed_, posted_); }

private:
    struct Entry {
        std::uint64_t id;
        detail::Opcode opcode;
        std::uint32_t flags;
        std::uint32_t size;
        std::uint16_t slice_count;
        subnet::Header route;  // A datagram's, as is the next.
        std::uint8_t service_level;
        std::uint32_t sequence;
        std::uint32_t immediate;
        std::uint32_t key;  // The remote key, or the Q_Key.
        std::uint32_t destination;
        union {
            struct {
                std::uint64_t address;
                std::uint64_t compare_or_add;
                std::uint64_t swap;
            } remote;
            DatagramHeader header;
            WindowBinding binding;
        };
    };
    /// In an entry's flags: it is kept as a plain write, and completes as an atomic one.
    static constexpr std::uint32_t writes_atomically = 1U << 30U;
    enum class Step : std::uint8_t { sent, blocked, bad_key, too_long, not_allowed };

    static CompletionStatus status_of(Step failure) noexcept;
    [[nodiscard]] bool may_start(const Entry& entry) const noexcept;
    [[nodiscard]] subnet::Header header_for(const Entry& entry) const noexcept;
    [[nodiscard]] Packet packet_for(const Entry& entry) const noexcept;
    [[nodiscard]] bool keys_valid(std::uint32_t index, std::uint32_t access) const;
    bool gather(std::uint32_t size, std::byte* to) const;
    /// Carries out a bind or an invalidation, which sends nothing; false if that failed the queue pair.
    bool run_locally(const Entry& entry);
    Step transmit_one(const Entry& entry, Link* link);
    Step wait_or_drop(Link& link);
    Step transmit_to_group(const Entry& entry);
    Step transmit_message(const Entry& entry, Link& link);
    Step transmit_fetch(const Entry& entry, Link& link);
    Step transmit_datagram(const Entry& entry, Link* link);
    std::optional<Reference> refer_to_next(const Entry& entry, Link& link) const;

    void complete_up_to(std::uint32_t sequence);
    void on_refusal(Refusal refusal, std::uint32_t delay_code);
    void on_fetched(const Arrival& arrival);
    void go_back();
    void forget();
    void retry();
    void complete(CompletionStatus status);
    void fail(CompletionStatus status);
    void report_if_drained();

    QueuePair& owner_;
    WorkStorage<Entry> queue_;
    std::uint32_t life_;  // Changes at a reset, so that older completions free no slot.

    // freed_ <= completed_ <= sent_ <= begun_ <= posted_
    std::uint32_t freed_ = 0;
    std::uint32_t completed_ = 0;
    std::uint32_t sent_ = 0;
    std::uint32_t begun_ = 0;
    std::uint32_t posted_ = 0;
    std::uint32_t sent_bytes_ = 0;     // Of request sent_.
    std::uint32_t fetched_bytes_ = 0;  // Of request completed_.
    std::uint32_t reads_ = 0;          // In flight, as are atomics_.
    std::uint32_t atomics_ = 0;

    std::uint8_t attempt_ = 0;
    std::uint8_t retries_ = 0;
    std::uint8_t not_ready_retries_ = 0;
    Refusal last_refusal_ = Refusal::dropped;
    bool backing_off_ = false;
    bool probing_ = false;  // After a refusal only the oldest request goes, until it succeeds.
    bool copy_only_ = false;
    bool timed_out_ = false;
    bool migrating_ = false;
    bool notify_when_drained_ = false;
    Alarm retry_;
};

}  // namespace rdmx::embedded
