#pragma once

#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cm/channel_impl.hpp"
#include "cm/kernel_id.hpp"
#include "cm/location.hpp"

namespace rdmx {
class DeviceImpl;
}

namespace rdmx::cm {

enum class Phase : std::uint8_t {
    idle,
    bound,
    listening,
    resolving_address,
    address_resolved,
    resolving_route,
    route_resolved,
    requested,   ///< A peer's request, not answered yet.
    connecting,  ///< Waiting for the peer's answer.
    responded,   ///< The peer accepted; waiting for the application's establish().
    accepting,   ///< Waiting for the peer's confirmation.
    established,
    disconnecting,
    closed,
    removed,  ///< Its device went before it began to connect.
};

/// One end of a connection. Unless a member says otherwise, it needs the lock of the id's channel. The steps of its
/// life are in the other id_*.cpp files; id_events.cpp leads kernel events to them.
class IdImpl final : public detail::Object, public std::enable_shared_from_this<IdImpl> {
public:
    IdImpl(std::shared_ptr<ChannelImpl> channel, IdKey own_key, IdKind kind, std::shared_ptr<KernelId> kernel);

    // These need no lock.
    [[nodiscard]] bool inherited() const noexcept override { return context_->inherited(); }
    void on_handle_released() noexcept override;
    [[nodiscard]] std::shared_ptr<ChannelImpl> current_channel();
    [[nodiscard]] const ContextImpl& context() const noexcept { return *context_; }

    void set_handler(EventKind kind, std::shared_ptr<detail::EventHandler> handler);
    [[nodiscard]] std::shared_ptr<detail::EventHandler> handler(EventKind kind) const;
    /// Needs the locks of both channels.
    Result<> move_to(std::shared_ptr<ChannelImpl> channel);

    Result<Location> locate(std::string_view operation);
    /// The same, and it fails if there is no device.
    Result<Location> locate_device(std::string_view operation);
    Result<std::shared_ptr<DeviceImpl>> open_device(std::string_view operation);
    Result<PrivateDataLimits> private_data_limits(std::string_view operation);

    /// An RDMA_OPTION_ID_* with its value.
    struct Option {
        std::uint32_t name = 0;
        std::uint8_t value = 0;
    };
    Result<> set_option(std::string_view operation, Option option);
    Result<> bind(const Address& address);
    Result<> listen(const ListenOptions& options);
    /// After a failure the id is unbound again.
    Result<> listen_at(const Address& address, const ListenOptions& options);
    Result<> resolve_address(const Address& peer, const ResolveOptions& options);
    Result<> resolve_name(std::string_view name, const ResolveOptions& options);
    Result<> resolve_route(std::chrono::milliseconds timeout);
    Result<> set_path(const PathRecord& path);
    Result<std::vector<PathRecord>> paths();
    Result<> join(const Address& group, const std::shared_ptr<QueuePairImpl>& own, const JoinOptions& options);
    Result<> leave(const Address& group);

    /// `own` is null for an external queue pair.
    Result<> connect(const std::shared_ptr<QueuePairImpl>& own, ExternalQueuePair named,
                     const HandshakeOptions& options);
    Result<> accept(const std::shared_ptr<QueuePairImpl>& own, ExternalQueuePair named,
                    const HandshakeOptions& options);
    Result<> reject(std::span<const std::byte> private_data, RejectReason reason);
    Result<> establish();
    Result<> notify_established();
    Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state);
    Result<> disconnect(std::chrono::milliseconds timeout);

    /// For a request, this is the listener and the questions are the new id's.
    [[nodiscard]] Questions questions_after(const rdma_ucm_event_resp& raw) const;
    void on_kernel_event(const rdma_ucm_event_resp& raw, Answers answers);
    void on_request(const rdma_ucm_event_resp& raw, std::shared_ptr<KernelId> kernel, Answers answers);
    void on_async_event(const AsyncEvent& event);
    void on_device_removed();
    void on_deadline();
    [[nodiscard]] bool uses_device(std::uint64_t incarnation) const noexcept;

    const IdKey key;
    // The channel's book-keeping.
    Clock::time_point deadline = Clock::time_point::max();
    std::size_t queued_events = 0;

private:
    /// A resolve_address() in progress.
    struct Resolution {
        std::uint64_t serial = 0;
        ResolveOptions options{};
        Phase before = Phase::idle;
        std::string name{};                ///< While it is being looked up.
        std::vector<Address> remaining{};  ///< To try if the present one fails, last first.
        std::optional<Error> failure{};
    };

    struct Membership {
        Address group{};
        std::uint32_t number = 0;
        std::weak_ptr<QueuePairImpl> receiver{};
        std::optional<Route> attached{};

        void detach() const;
    };

    template <EventType T>
    void emit(T event, IdKey request = {}) {
        channel_->enqueue(*this, {detail::Internal::make<Event>(key, std::move(event)), request});
    }
    [[nodiscard]] bool in(std::initializer_list<Phase> phases) const noexcept;
    [[nodiscard]] bool in_handshake() const noexcept {
        return in({Phase::connecting, Phase::responded, Phase::accepting});
    }
    [[nodiscard]] bool is_datagram() const noexcept { return kind_.type == QueuePairType::datagram; }
    [[nodiscard]] bool is_iwarp() const noexcept;
    /// Fails, with `advice`, outside these phases. A manual id passes.
    Result<> require(std::string_view operation, std::initializer_list<Phase> phases, std::string_view advice) const;
    void set_timeout(std::chrono::milliseconds timeout);
    Result<Location> learn_location(const rdma_ucm_query_addr_resp& reply);

    /// Returns the size. An InfiniBand address with only a port gets this id's port space.
    std::uint16_t store_address(__kernel_sockaddr_storage& storage, const Address& address) const;
    Result<> send_option(Option option) const;
    Result<> send_resolve(const Address& peer, const ResolveOptions& options);
    Result<> check_and_resolve(std::string_view operation, const Address& peer, const ResolveOptions& options);
    Result<> renew_kernel_id();
    void on_name_found(std::uint64_t serial, const Result<std::vector<Address>>& found);
    void try_next_address(std::optional<Error> failure);
    void on_address_event(int status, bool resolved);
    void on_route_event(int status, bool resolved);
    void on_multicast_event(const rdma_ucm_event_resp& raw, int failure);

    [[nodiscard]] Stage handshake_stage() const noexcept { return passive_ ? Stage::accept : Stage::connect; }
    /// "connect to 192.0.2.1:7471", or "accept from ...".
    [[nodiscard]] std::string_view handshake_verb() const noexcept { return passive_ ? "accept from" : "connect to"; }
    [[nodiscard]] std::string handshake_name() const;
    Result<rdma_ucm_conn_param> prepare_handshake(const std::shared_ptr<QueuePairImpl>& own, ExternalQueuePair named,
                                                  const HandshakeOptions& options);
    void begin_handshake(Phase phase, const std::shared_ptr<QueuePairImpl>& own, const HandshakeOptions& options);
    void connect_on_worker(const rdma_ucm_connect& request);
    Result<> check_queue_pair(std::string_view operation, QueuePairImpl& queue_pair, const DeviceImpl& device) const;
    void tune(QueuePairAttributes& attributes) const;
    Result<> prepare_queue_pair(QueuePairImpl& queue_pair);
    Result<> start_queue_pair(QueuePairImpl& queue_pair);
    void on_response(const PeerParameters& peer, std::vector<std::byte> private_data);
    [[nodiscard]] Error late_failure(const Error& error) const;
    void on_established(std::vector<std::byte> private_data, Ece ece = {});

    /// The queue pair that the library moves, if it still exists and still serves this id.
    [[nodiscard]] std::shared_ptr<QueuePairImpl> queue_pair() const;
    void fail_handshake(const Error& error);
    void on_disconnected(int status);
    void close(const Result<>& reason);
    void drop_kernel_id();

    const std::shared_ptr<ContextImpl> context_;
    const IdKind kind_;
    const bool manual_;

    std::mutex channel_mutex_;  // Guards `channel_` for those who hold no channel's lock.
    std::shared_ptr<ChannelImpl> channel_;

    std::shared_ptr<KernelId> kernel_;  // Null once the handle has gone, or the connection was abandoned.
    bool stale_kernel_id_ = false;      // A failed call left it bound, though to the application it is not.
    Phase phase_ = Phase::idle;
    std::vector<std::pair<EventKind, std::shared_ptr<detail::EventHandler>>> handlers_;
    std::vector<Option> options_;
    std::optional<Resolution> resolution_;
    std::optional<Location> location_;
    std::shared_ptr<DeviceImpl> device_;
    Address peer_;
    std::vector<Membership> groups_;

    bool passive_ = false;
    bool external_ = false;
    Established response_;  // What a ConnectResponse said, until establish().
    bool blocked_in_connect_ = false;
    std::weak_ptr<QueuePairImpl> queue_pair_;
    std::unique_ptr<StartAttributes> start_attributes_;  // If they were fetched ahead.
    ReadDepths depths_;  // The peer's offer until accept(), this side's until the answer, and then what was agreed.
    std::chrono::microseconds not_ready_delay_ = default_receiver_not_ready_delay;
    std::uint8_t most_retries_ = HandshakeOptions().retry_count;
    std::chrono::milliseconds timeout_{};
    std::optional<Error> failure_;  // What went wrong first, while the disconnect that it caused is under way.
};

}  // namespace rdmx::cm
