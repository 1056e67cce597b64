#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include <rdmx/net/connection.hpp>

#include "net/loop_domain.hpp"
#include "net/protocol.hpp"

namespace rdmx::net {

/// The most that fits Ethernet without jumbo frames, and so needs no check.
inline constexpr Mtu plain_ethernet_mtu = Mtu::bytes_1024;
/// An empty transfer's key is not checked, but iWARP's drivers all keep 0 out of their own, which some adapters refuse.
inline constexpr RemoteBuffer nowhere_at_peer{.key = 1};

/// A queue pair with the operations and messages that pass through it: what connections and datagram endpoints have in
/// common. Every way to its end leads through end(), which destroys the queue pair before any buffer goes back.
///
/// A message's path is flattened into its callers, so whatever branches off it is `noinline`.
class MessageQueuePair : public detail::Object, public OperationOwner {
public:
    struct Shape {
        QueuePairType type = QueuePairType::reliable;
        std::uint8_t port = 1;
        std::uint16_t pkey_index = 0;
        std::uint32_t message_size = 0;
        std::uint32_t send_depth = 0;
        std::uint32_t spare_sends = 0;  ///< Room for requests that are posted past the operations.
        std::uint32_t receive_depth = 0;
        ReceiveMode mode = ReceiveMode::pooled;
        std::uint32_t pool_size = 0;
    };

    explicit MessageQueuePair(std::shared_ptr<LoopImpl> own_loop);
    ~MessageQueuePair() override;

    [[nodiscard]] bool inherited() const noexcept final { return loop->inherited(); }
    void on_handle_released() noexcept final;
    void give_up(Operation& operation, const Error& why) override;

    /// Creates the queue pair on `device`, in `chosen` or else in the loop's domain, and posts its receives.
    Result<> open(const Device& device, const Domain* chosen, const Shape& shape);

    /// A new operation for the send queue. It is done already if the queue pair takes no more, or the wait is over.
    Operation& begin_send(std::string_view verb, const Wait& wait, SendKind kind = SendKind::other) {
        Operation& operation = loop->begin(verb, this);
        operation.sending.kind = kind;
        operation.sending.batched = false;
        operation.sending.bytes = 0;
        if (reason_ || refusal_ || wait.deadline() != never || wait.stop_token().stop_possible()) [[unlikely]]
            admit(operation, wait);
        return operation;
    }
    /// These three finish the operation and return false if it cannot go on.
    bool check_size(Operation& operation, std::size_t size) {
        return !operation.done && (size <= shape_.message_size || refuse_size(operation, size));
    }
    bool check_memory(Operation& operation, const BufferView& view);
    bool add_buffer(Operation& operation, bool for_atomic = false);
    /// Posts it now or when its turn comes.
    template <class Request>
    void submit(Operation& operation, const Request& request) {
        if (can_post_next() && post(operation, request)) return;
        operation.request = request;
        enqueue(operation);
    }
    /// The same for a Send or a SendTo of a copy of `bytes`.
    template <class SendRequest>
    void submit_copy(Operation& operation, const SendRequest& kind, std::span<const std::byte> bytes) {
        if (!check_size(operation, bytes.size())) [[unlikely]]
            return;
        operation.sending.bytes = bytes.size();
        if (!bytes.empty() && bytes.size() <= inline_bytes_ && can_post_next()) [[likely]] {
            SendRequest request = kind;
            request.local = Slice::unregistered(bytes);
            request.id = operation.work_id();
            request.inline_data = true;
            // Its bytes are gone after this call, so it cannot be the one that waits.
            if (post(operation, request)) [[likely]]
                return;
        }
        submit_buffered(operation, kind, bytes);
    }
    /// These check their arguments, and keep a copy of the list if the operation has to wait.
    void submit_gather(Operation& operation, std::span<const BufferView> parts);
    void submit_gather(Operation& operation, std::span<const std::span<const std::byte>> parts);
    void submit_batch(Operation& operation, std::span<const Transfer> transfers);
    void submit_flush(Operation& operation);
    void fence();

    Operation& receive(std::string_view verb, const Wait& wait);
    /// Pairs messages with receives, and posts what there is room for.
    [[gnu::noinline]] void deliver();
    /// Takes back a message that nobody came for.
    void put_back(Slot& slot);
    Result<> lend(const BufferView& buffer);
    Result<std::vector<BufferView>> reclaim();

    void on_sent(Operation& operation, const Completion& completion);
    void on_received(const Completion& completion);
    void on_shared_received(Slot& slot, const Completion& completion);

    [[nodiscard]] std::uint64_t protocol_id() const noexcept {
        return WorkId{WorkKind::protocol, token_.index, token_.generation}.encode();
    }
    [[gnu::noinline]] void on_protocol_work(const Completion& completion);
    /// For a request of the protocol's that the queue pair did not take.
    void on_protocol_refused(const Error& error);

    /// `cause` as something that happened to this queue pair.
    [[nodiscard]] Error failure(const Error& cause) const;
    /// Keeps the first reason, and has the queue pair end in the loop's next turn.
    void fail(const Error& why);
    /// The same, but it ends now. Not while a completion queue is being polled.
    void end(const Error& why);
    void end();

    /// Why it has ended. That is for good, so it is never retryable.
    [[nodiscard]] const std::optional<Error>& reason() const noexcept { return reason_; }
    [[nodiscard]] const Domain& domain() const noexcept { return domain_; }
    [[nodiscard]] std::uint32_t message_size() const noexcept { return shape_.message_size; }
    [[nodiscard]] ConnectionCounters counters() const noexcept;
    [[nodiscard]] bool received(const Slot& slot) const noexcept {
        return slot.receiver == receive_id_ && slot.completion.queue_pair() == queue_pair.number();
    }

    const std::shared_ptr<LoopImpl> loop;
    std::shared_ptr<Protocol> protocol;  ///< Null for plain messages.
    QueuePair queue_pair;

protected:
    /// "connection with 192.0.2.1:7471"
    [[nodiscard]] virtual std::string name() const = 0;
    /// The device has begun to flush, and nothing has said why yet.
    virtual void on_flushing() = 0;
    /// The last operation of the send queue has finished, after report_sends_finished().
    virtual void on_sends_finished() {}
    /// The queue pair has gone, and every operation that this class knows of has finished.
    virtual void on_ended() = 0;

    /// Until this is called, or a message arrives, operations wait.
    [[gnu::noinline]] void start_sending();
    /// New operations fail with `why`; those that have begun go on.
    void refuse_sends(const Error& why) {
        refusal_ = refusal_.value_or(why);
        report_sends_finished(true);
    }
    void report_sends_finished(bool wanted) noexcept { reports_sends_finished_ = wanted; }
    /// reason() as it was given, which tells whether a new queue pair could do better.
    [[nodiscard]] std::optional<Error> original_reason() const {
        return reason_ ? std::optional(with_retryable(*reason_, was_retryable_)) : std::nullopt;
    }
    /// False if the device is known to have no vendor options, or the queue pair is a pool's, which they would bar it
    /// from.
    [[nodiscard]] bool may_use_ece() const noexcept { return loop_domain_->may_have_ece && shape_.pool_size == 0; }
    void note_no_ece() noexcept { loop_domain_->may_have_ece = false; }
    [[nodiscard]] bool sends_finished() const noexcept { return posted_.empty() && queued_.empty(); }
    [[nodiscard]] bool has_ended() const noexcept { return ended_; }
    /// Whether a message that came now would find no room.
    [[nodiscard]] bool out_of_receives() const noexcept;
    /// Hands over what has completed so far.
    void drain();
    /// Whether anything has completed since the last call.
    bool take_activity() noexcept { return std::exchange(active_, false); }
    /// A clause to append to a cause, if the packets are larger than every Ethernet carries.
    [[nodiscard]] std::string mtu_advice() const;

private:
    /// These take no more room in a send queue's entry than the inline bytes do.
    static constexpr std::uint32_t most_send_slices = 4;
    static constexpr std::string_view foreign_memory =
        "the memory is from another Domain; allocate it from this connection's domain(), or share one through "
        "ConnectionOptions::domain";

    struct Total {
        std::uint64_t operations = 0;
        std::uint64_t bytes = 0;
    };

    static Error unexpected_refusal(const Error& error);
    static void stamp(Operation& operation) noexcept {
        clock_gettime(CLOCK_MONOTONIC_COARSE, &operation.sending.began);
    }

    [[nodiscard]] bool can_post() const noexcept { return sending_ && !halted_ && in_flight_ < shape_.send_depth; }
    [[nodiscard]] bool can_post_next() const noexcept { return can_post() && queued_.empty(); }
    Result<> create_queue_pair();
    [[gnu::noinline]] void admit(Operation& operation, const Wait& wait);
    template <class SendRequest>
    [[gnu::noinline]] void submit_buffered(Operation& operation, SendRequest request,
                                           std::span<const std::byte> bytes) {
        request.id = operation.work_id();
        if (!bytes.empty()) {
            if (!add_buffer(operation)) return;
            std::ranges::copy(bytes, operation.slot->buffer.bytes().begin());
            request.local = operation.slot->buffer.as_slice().slice(0, bytes.size());
        }
        submit(operation, request);
    }
    /// False if the device has no room after all.
    template <class Request>
    bool post(Operation& operation, const Request& request) {
        const Result<> outcome = queue_pair.post(request);
        if (!outcome) [[unlikely]] {
            return on_post_failed(operation, outcome.error());
        }
        note_posted(operation);
        return true;
    }
    [[gnu::cold, gnu::noinline]] bool on_post_failed(Operation& operation, const Error& error);
    void note_posted(Operation& operation) noexcept;
    void list_as_posted(Operation& operation) noexcept;
    void enqueue(Operation& operation) noexcept;
    void dequeue(Operation& operation) noexcept;
    [[gnu::noinline]] void post_queued();
    /// These three are false if the operation has to go on waiting.
    bool post_waiting(Operation& operation);
    bool post_batch(Operation& operation, std::span<const Transfer> transfers);
    bool post_flush(Operation& operation);
    [[gnu::cold]] void refuse_transfer(Operation& operation, const Transfer& transfer, std::size_t index);
    [[gnu::cold]] void on_batch_cut_short(Operation& operation, const Error& error);
    [[gnu::noinline]] void on_run_completed(Operation& operation);
    void finish_sent(Operation& operation);
    [[nodiscard]] bool is_fetching() const noexcept;
    bool refuse(Operation& operation, Errc code, std::string_view cause);
    [[gnu::cold, gnu::noinline]] bool refuse_size(Operation& operation, std::size_t size);
    [[gnu::cold, gnu::noinline]] void on_work_failed(Operation* operation, const Completion& completion);
    void note_flushing();
    void set_reason(const Error& why);
    void await_last_receive();

    void arrive(Slot& slot, const Completion& completion);
    Result<> expect(Slot& slot);
    Result<> replenish();
    /// replenish(), with its failure dealt with.
    void top_up();
    [[gnu::noinline]] void top_up_slowly();
    [[gnu::cold, gnu::noinline]] void on_replenish_failed(const Error& error);
    [[nodiscard]] std::uint64_t unread_limit() const noexcept;
    [[gnu::cold, gnu::noinline]] void charge();
    void discharge(std::uint32_t count) noexcept;
    void check_reading();
    void give_way();
    void release_receives();

    const WorkId token_;
    const std::uint64_t receive_id_ = token_.encode();
    Shape shape_;
    Domain domain_;
    const void* identity_ = nullptr;
    LoopDomain* loop_domain_ = nullptr;  // Null unless it has a reservation.
    CompletionReservation reservation_;
    BufferCache* message_buffers_ = nullptr;
    BufferCache* receive_buffers_ = nullptr;
    BufferCache* atomic_buffers_ = nullptr;
    std::uint32_t inline_bytes_ = 0;
    std::uint32_t send_slices_ = 1;

    List<Operation> queued_;  // The first may be a batch that is partly posted.
    List<Operation> posted_;
    std::uint32_t in_flight_ = 0;  // In slots of the send queue.
    SendKind last_posted_ = SendKind::other;
    std::uint64_t queued_count_ = 0;
    std::array<Total, send_kinds> totals_{};  // Of what has succeeded.

    List<Slot> lent_;      // Not posted yet.
    List<Slot> expected_;  // Posted, oldest first.
    List<Slot> unread_;
    std::uint32_t expected_count_ = 0;
    std::uint32_t unread_count_ = 0;
    std::uint64_t arrivals_ = 0;
    std::uint64_t bytes_received_ = 0;
    List<Operation> receivers_;
    std::vector<BufferView> unused_;
    std::uint32_t charged_ = 0;        // Its part of SharedReceives::charged.
    std::uint64_t oldest_unread_ = 0;  // Its sequence number, when `reading_check_` was set.
    Alarm<MessageQueuePair, &MessageQueuePair::check_reading> reading_check_{*this};

    std::optional<Error> reason_;
    std::optional<Error> refusal_;
    std::optional<std::uint64_t> culprit_;  // The work id of the operation that `reason_` is about.
    bool was_retryable_ = false;
    bool reports_sends_finished_ = false;
    bool sending_ = false;
    bool halted_ = false;  // Nothing more is posted.
    bool ended_ = false;
    bool active_ = false;
};

}  // namespace rdmx::net
