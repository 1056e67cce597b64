#pragma once

#include <algorithm>
#include <initializer_list>
#include <variant>

#include "cm/handshake.hpp"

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

/// The usual id. It holds calls and events to the order of its phases, keeps deadlines, and gives typed events. From
/// the first message on, a Handshake does the work.
class ManagedId final : public IdImpl {
public:
    using IdImpl::IdImpl;

    Result<> move_to(std::shared_ptr<ChannelImpl> channel) override;
    Result<> locate(std::string_view operation) override;
    Result<> set_option(std::string_view operation, IdOption option, std::uint8_t value) override;
    Result<> bind(const Address& address) override;
    Result<> listen(const std::optional<Address>& address, const ListenOptions& options) override;
    Result<> resolve_address(const Address& to, const ResolveOptions& options) override;
    Result<> resolve_name(std::string_view name, const ResolveOptions& options) override;
    Result<> resolve_route(std::chrono::milliseconds timeout) override;
    Result<> set_path(const PathRecord& path) override;
    Result<std::vector<PathRecord>> paths() override;
    Result<> join(const Address& group, const OwnQueuePair& own, const JoinOptions& options) override;
    Result<> leave(const Address& group) override;
    Result<> connect(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) override;
    Result<> accept(const OwnQueuePair& own, ExternalQueuePair named, const HandshakeOptions& options) override;
    Result<> reject(std::span<const std::byte> private_data, RejectReason reason) override;
    Result<> establish() override;
    Result<> notify_established() override;
    Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state) override;
    Result<> disconnect(std::chrono::milliseconds timeout) override;

    [[nodiscard]] abi::cm::Prefetch prefetch_for(abi::cm::EventNumber number) const override;
    void on_event(const KernelEvent& event) override;
    bool on_request(const KernelEvent& event, RawId request) override;
    void on_command_written(std::optional<int> failure) override;
    void on_async_event(const AsyncEvent& event) override;
    void on_device_lost(const Notice& notice) override;
    void on_deadline() override;

    [[nodiscard]] bool in(std::initializer_list<Phase> phases) const noexcept {
        for (const Phase one : phases) {
            if (one == phase) return true;
        }
        return false;
    }
    [[nodiscard]] bool in_handshake() const noexcept { return phase >= Phase::connecting && phase <= Phase::accepting; }
    [[nodiscard]] bool in_connection() const noexcept {
        return phase >= Phase::connecting && phase <= Phase::disconnecting;
    }
    void set_timeout(std::chrono::milliseconds timeout);

    struct FetchedStart : abi::cm::StartAttributes, Recycled<FetchedStart> {
        explicit FetchedStart(const abi::cm::StartFrames& frames) noexcept : array(frames.replies()) {}
    };

    Phase phase = Phase::idle;
    std::unique_ptr<FetchedStart> fetched_start;  ///< If they were read along with its request.

private:
    /// A host name that is being resolved.
    struct NameResolution {
        ResolveOptions options{};
        std::string name{};                ///< While it is being looked up.
        std::vector<Address> remaining{};  ///< To try if the present one fails, last first.
        std::optional<Error> failure{};
    };

    /// Fails, with `advice`, outside these phases.
    Result<> require(std::string_view operation, std::initializer_list<Phase> phases, std::string_view advice) const {
        if (raw && in(phases)) return {};
        return out_of_phase(operation, advice);
    }
    [[nodiscard, gnu::cold]] Error out_of_phase(std::string_view operation, std::string_view advice) const;
    /// Opens the device, and makes the handshake of its transport.
    Result<> prepare_handshake(std::string_view operation);
    void abandon() override;
    /// Unmaps an IPv4-mapped address, and gives an InfiniBand one that has only a port this id's port space.
    [[nodiscard]] Address complete(const Address& address) const noexcept;
    Result<> check(std::string_view operation, const Address& address, Stage stage);
    Result<> renew_raw_id();
    Result<> send_resolve(const Address& to, const ResolveOptions& options);
    void try_next_address(const std::optional<Error>& failure);
    void on_address_event(const KernelEvent& event);
    void on_route_event(const Result<>& outcome);
    void on_multicast_event(const KernelEvent& event);
    void lose_device(std::string_view fate = "has been removed");

    std::variant<std::monostate, InfinibandHandshake, IwarpHandshake, DatagramHandshake> handshakes_;
    Handshake* handshake_ = nullptr;
    std::array<std::optional<std::uint8_t>, 4> options_{};  // By IdOption, for renew_raw_id().
    bool stale_raw_id_ = false;  // A failed call left it bound, though to the application it is not.
    Phase before_resolving_ = Phase::idle;
    Address source_;
    std::shared_ptr<NameResolution> by_name_;
    std::chrono::milliseconds timeout_{};
};

}  // namespace rdmx::cm
