#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <rdmx/cm/id.hpp>
#include <rdmx/testing/mock_command.hpp>
#include <rdmx/testing/mock_traffic.hpp>
#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx::embedded {
class Node;
}

namespace rdmx::testing {

/// The messages between two connection managers. A connection takes `request`, `reply` and `ready` (REQ, REP and RTU);
/// a datagram service is found with `lookup_request` and `lookup_reply` (SIDR_REQ and SIDR_REP).
enum class Step : std::uint8_t {
    request,
    reply,
    ready,
    reject,
    disconnect_request,
    disconnect_reply,
    lookup_request,
    lookup_reply,
};

/// Quirks of real adapters that the embedded device can imitate, whether or not the verbs interface allows them. If two
/// that are switched on contradict each other, even-numbered queue pairs have the first and the others the second.
enum class Habit : std::uint8_t {
    all,
    rounded_capacities,         ///< Queues get more entries, slices and inline bytes than they asked for.
    poisoned_completions,       ///< The fields that a completion's opcode or error leaves undefined hold 0xDEADBEEF.
    late_flushes,               ///< Flushes, and then the last-receive event, come 2 ms after a queue pair has failed.
    einval_after_end,           ///< A queue pair in the error state refuses requests with EINVAL.
    eio_after_end,              ///< The same with EIO.
    enomem_if_never_ready,      ///< The same with ENOMEM, if it never reached `ready_to_send`.
    empty_slice_is_2gib,        ///< In a receive, a slice of no bytes takes as much as comes.
    extra_read_slices_ignored,  ///< `max_read_slices` is 1, and a read with more succeeds and fills only the first.
    eio_for_shortage,           ///< A verbs command that meets a limit fails with EIO, as if the device had gone.
    ece_absent,                 ///< Through libibverbs: a query for ECE names a vendor, but setting it is refused.
    ece_masked_late,            ///< Through libibverbs: any options can be set, and the next transition drops some.
};

/// How the InfiniBand transport's subnet administrator answers path queries and multicast joins.
enum class Administrator : std::uint8_t { ready, absent, busy };

/// Lowers what the embedded device can hold. A field that is unset keeps the device's own limit.
struct EmbeddedLimits {
    std::optional<std::uint64_t> max_region_size{};
    std::optional<std::uint32_t> max_regions{};
    std::optional<std::uint32_t> max_protection_domains{};
    std::optional<std::uint32_t> max_completion_queues{};
    std::optional<std::uint32_t> max_completion_queue_capacity{};
    std::optional<std::uint32_t> completion_vectors{};
    std::optional<std::uint32_t> max_queue_pairs{};
    std::optional<std::uint32_t> max_queue_depth{};
    std::optional<std::uint32_t> max_slices{};
    std::optional<std::uint32_t> max_read_depth{};  ///< Both the initiator depth and the responder resources.
    std::optional<std::uint32_t> max_address_handles{};
    std::optional<std::uint32_t> max_inline_bytes{};
    std::optional<std::uint32_t> max_message_size{};
    std::optional<std::uint32_t> max_ids{};
    std::optional<std::uint32_t> max_backlog{};
};

/// How the embedded device starts out under test.
struct FaultOptions {
    /// The options of the context. Its back end is always the embedded device, and RDMX_FAULTS and RDMX_VERBS are not
    /// read.
    ContextOptions context{};
    /// The same seed gives the same choices to rules that have a chance.
    std::uint64_t seed = 0;
    EmbeddedLimits limits{};
    /// The used slots of the GID table, which are then the only addresses that the context can bind or reach. If empty,
    /// it has the host's.
    std::vector<GidEntry> gids{};
    /// How long the device waits for the next step of a handshake.
    std::optional<std::chrono::milliseconds> handshake_timeout{};
    /// Further rules, in the syntax of RDMX_FAULTS. Settings in them override the fields above.
    std::string_view rules{};
    std::vector<Habit> habits{};
};

/// A context on the embedded device, with fault injection. It can reach every other context of its fabric, in this
/// process or another.
///
/// It is thread-safe. Objects made from it may outlive it, and its rules then stay in force. A call that cannot be
/// carried out is a mistake in the test, and throws Exception.
class RDMX_API Faults {
public:
    explicit Faults(const FaultOptions& options = {});

    /// Give this to the code under test.
    [[nodiscard]] const Context& context() const noexcept { return context_; }

    // Rules for later commands, steps and events. A rule skips the first `when.after` matches, then strikes each with
    // probability `chance`, until it has struck `when.times` times.

    /// Makes the command fail with this errno, and have no effect.
    void fail(Command command, int error, When when = {}, double chance = 1);
    /// Makes the thread that issues the command sleep first.
    void delay(Command command, std::chrono::microseconds time, When when = {}, double chance = 1);

    // These three apply to a step whether this context sends it or receives it.

    /// Turns the step into a rejection: each end that knows of the handshake is told that the other rejected it.
    /// `reason` is InfiniBand's, where 28 means that the application rejected and 8 that nobody listens. For a look-up
    /// those are 2 and 1.
    void reject(Step step, std::optional<std::uint8_t> reason = {}, When when = {}, double chance = 1);
    /// Loses the step, which is not sent again.
    void drop(Step step, When when = {}, double chance = 1);
    /// Makes the step arrive later. No thread waits, and other steps can overtake it.
    void postpone(Step step, std::chrono::microseconds time, When when = {}, double chance = 1);

    /// Loses datagrams that arrive at this context.
    void lose_datagrams(When when = {}, double chance = 1);
    /// Where the library would read the `usual` event, it reads `other`.
    void replace(EventNumber usual, EventNumber other, std::int32_t status = 0, When when = {}, double chance = 1);

    // Faults that take effect at once.

    /// Delivers any event, whether or not it suits the id's state; the peer learns nothing of it. A connect_request
    /// needs a listener, and comes from a peer that never answers. A multicast event is delivered for each group that
    /// the id has joined.
    void deliver(const cm::Id& id, EventNumber number, std::int32_t status = 0);
    /// Raises an asynchronous event on the queue pair, its send CQ or its SRQ, depending on the kind. The three fatal
    /// kinds also put the queue pair in the ERR state.
    void deliver(const QueuePair& queue_pair, AsyncEventKind kind);
    /// Raises an event on the device or its port, or, if the kind concerns a queue, on every such queue.
    void deliver(AsyncEventKind kind);

    /// Acts as if the cable were pulled: until resume(), no handshake step or request leaves or reaches this context.
    void silence();
    void resume();

    /// Removes the device, for this context alone. restore_device() brings it back as a new device, to be opened again.
    void remove_device();
    void restore_device();

    /// These two need the InfiniBand transport, and affect this context alone. A restart leaves the administrator
    /// ready, and ends the context's multicast memberships.
    void set_administrator(Administrator state);
    void restart_administrator();

    /// How many times the rules have struck, in total.
    [[nodiscard]] std::size_t strikes() const;

private:
    Context context_;
    embedded::Node* node_ = nullptr;
};

}  // namespace rdmx::testing
