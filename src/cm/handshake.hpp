#pragma once

#include <string>

#include "cm/id_impl.hpp"

namespace rdmx::cm {

class ManagedId;

/// Gives a queue pair what it can take of the peer's vendor options, and returns that. Having none is no error.
Result<Ece> apply_ece(QueuePairImpl& own, const Ece& peers);

/// A managed id's connection, from the first message to its one Closed, with the transitions of its queue pair. This
/// class has what the transports share, and each subclass has one transport's messages. It needs the id's device open.
class Handshake {
public:
    explicit Handshake(ManagedId& own_id) noexcept;
    Handshake(const Handshake&) = delete;
    Handshake& operator=(const Handshake&) = delete;
    virtual ~Handshake() = default;

    Result<> connect(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options);
    Result<> accept(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options);
    virtual Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state);
    virtual Result<> notify_established();
    /// Only in Phase::responded, which only InfiniBand's handshake has.
    virtual void establish() {}
    /// Ends an established connection in order.
    void disconnect(std::chrono::milliseconds timeout);
    virtual Result<> check_queue_pair(std::string_view operation, QueuePairImpl& own) const;
    /// The transitions that come before CONNECT or ACCEPT, whichever side this is.
    virtual Result<> prepare_queue_pair(QueuePairImpl& own);

    /// An event that does not fit the id's phase is stale, and is dropped.
    virtual void on_event(const KernelEvent& event);
    virtual void on_command_written(std::optional<int> /*failure*/) {}
    void on_async_event(const AsyncEvent& event);
    [[nodiscard]] virtual bool blocked_in_connect() const noexcept { return false; }

    /// Destroys the kernel's id, which tells the peer.
    virtual void drop_raw_id();
    /// Emits the event for a failed handshake, and closes.
    void fail(const Error& error);
    /// Every end passes through here, which is why there is exactly one Closed.
    virtual void close(const Result<>& reason);
    /// The queue pair that the library moves, if it still exists and still serves this id.
    [[nodiscard]] OwnQueuePair queue_pair() const;
    /// "connect to 192.0.2.1:7471", or "accept from ...".
    [[nodiscard]] std::string name() const;
    [[nodiscard]] Stage stage() const noexcept;

protected:
    using Bytes = std::span<const std::byte>;

    virtual Result<> send_request(const Offer& offer, Bytes data);
    /// Its errors are complete; see late_failure().
    virtual Result<> send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data);
    /// The handshake has begun, with `own` for this connection alone.
    virtual void take(const OwnQueuePair& own);
    /// The transition that comes before DISCONNECT.
    virtual void begin_disconnect(QueuePairImpl& own);
    virtual void on_established(std::vector<std::byte> private_data, Ece ece);
    /// Sets `failure` if the queue pair has reported one whose notice has not come here yet.
    void find_failure();
    void on_disconnected(int failure);
    [[nodiscard]] virtual Error error_of(const KernelEvent& event) const;
    /// For a command of the connection manager's that failed after the arguments had been checked.
    [[nodiscard]] Error late_failure(const Error& error) const;
    /// The same for a step of the queue pair's.
    [[nodiscard]] Result<> as_step(const Result<>& step) const;
    void tune(ib_uverbs_qp_attr& change) const;

    ManagedId& id;
    ReadDepths depths;  ///< The peer's offer until accept(), this side's until the answer, and then what was agreed.
    bool external = false;
    bool offered_ece = false;
    bool flushed = false;          ///< The queue pair has been moved to `error`.
    std::optional<Error> failure;  ///< What went wrong first, while the disconnect that it caused is under way.

private:
    Result<Offer> make_offer(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options);
    [[nodiscard]] Error failure_of(AsyncEventKind kind) const;
    void begin(const OwnQueuePair& own, const Offer& offer, const HandshakeOptions& options);

    std::weak_ptr<QueuePairImpl> queue_pair_;
    std::chrono::microseconds not_ready_delay_ = default_receiver_not_ready_delay;
    std::uint8_t most_retries_ = HandshakeOptions().retry_count;
};

/// Reliable connections on InfiniBand and RoCE: a request, a reply and a confirmation. The library moves the queue
/// pair.
class InfinibandHandshake final : public Handshake {
public:
    using Handshake::Handshake;
    void establish() override;
    void on_event(const KernelEvent& event) override;
    void on_command_written(std::optional<int> refusal) override;

private:
    Result<> send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data) override;
    Result<> start_queue_pair(QueuePairImpl& own, abi::cm::StartAttributes* fetched);
    void on_response(const KernelEvent& event);
    void on_confirmed(const Result<>& outcome);

    Established response_;  // What the peer's reply said, until it has been confirmed.
};

/// Connections on iWARP, where the driver moves the queue pair, and commands can block on TCP.
class IwarpHandshake final : public Handshake {
public:
    using Handshake::Handshake;
    Result<> notify_established() override { return {}; }
    Result<> prepare_queue_pair(QueuePairImpl& own) override;
    void on_event(const KernelEvent& event) override;
    [[nodiscard]] bool blocked_in_connect() const noexcept override { return blocked_in_connect_; }
    void drop_raw_id() override;
    void close(const Result<>& reason) override;

private:
    struct Hold;

    Result<> send_request(const Offer& offer, Bytes data) override;
    Result<> send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data) override;
    void take(const OwnQueuePair& own) override;
    void begin_disconnect(QueuePairImpl& own) override;
    void on_established(std::vector<std::byte> private_data, Ece ece) override;
    [[nodiscard]] Error error_of(const KernelEvent& event) const override;
    const std::shared_ptr<Hold>& hold();
    void unpin();

    std::shared_ptr<Hold> hold_;
    bool blocked_in_connect_ = false;
};

/// The look-up of a datagram service: one question and one answer. The queue pair can serve many, and outlives them.
class DatagramHandshake final : public Handshake {
public:
    using Handshake::Handshake;
    Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state) override;
    Result<> check_queue_pair(std::string_view operation, QueuePairImpl& own) const override;
    Result<> prepare_queue_pair(QueuePairImpl& own) override;
    void on_event(const KernelEvent& event) override;

private:
    Result<> send_reply(const OwnQueuePair& own, const Offer& offer, Bytes data) override;
    void take(const OwnQueuePair& /*own*/) override {}
};

}  // namespace rdmx::cm
