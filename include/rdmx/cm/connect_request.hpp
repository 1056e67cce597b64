#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <rdmx/cm/id.hpp>

namespace rdmx::cm {

/// A peer's request to connect (`RDMA_CM_EVENT_CONNECT_REQUEST`), or to look up a datagram service (SIDR). The request
/// can be kept, moved to another thread and answered later; destroying it unanswered rejects it. If a call fails
/// because of its arguments, the request can still be answered.
class RDMX_API ConnectRequest {
public:
    static constexpr EventKind kind = EventKind::connect_request;

    [[nodiscard]] std::span<const std::byte> private_data() const noexcept { return private_data_; }
    [[nodiscard]] const PeerParameters& peer() const noexcept { return peer_; }

    /// The path MTU that the peer has chosen for both ends. It is unset for a datagram look-up and on iWARP. On RoCE
    /// the peer chose it from its own port alone, and nothing has compared it with the MTU of this side's port.
    [[nodiscard]] std::optional<Mtu> path_mtu() const;

    /// These calls do the same as those of Id, for the request's new id.
    [[nodiscard]] Result<Address> local_address() const { return id_.local_address(); }
    [[nodiscard]] Result<Address> peer_address() const { return id_.peer_address(); }
    [[nodiscard]] Result<Device> device() const { return id_.device(); }
    [[nodiscard]] Result<std::uint8_t> device_port() const { return id_.device_port(); }
    [[nodiscard]] Result<PrivateDataLimits> private_data_limits() const { return id_.private_data_limits(); }
    [[nodiscard]] Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state) const {
        return id_.queue_pair_attributes(state);
    }
    [[nodiscard]] Result<std::vector<PathRecord>> paths() const { return id_.paths(); }
    Result<> migrate(EventChannel& channel) { return id_.migrate(channel); }

    /// Sets a handler on the id that accept() returns, as Id::on() does. One that is set before accept() misses no
    /// event, whichever thread dispatches; it can then run before accept() has returned.
    template <EventType T, std::invocable<T&&> Function>
    void on(Function function) {
        id_.on<T>(std::move(function));
    }

    /// Accepts the request (`rdma_accept`) with a new queue pair of device(); post its receives first. The returned id
    /// gets Established or a failure event, and finally exactly one Closed. For a datagram look-up it gets only Closed.
    /// If another thread takes the channel's events, set the handlers first, with on().
    Result<Id> accept(QueuePair& queue_pair, const HandshakeOptions& options = {});
    /// The same for a queue pair that the application has taken to RTS itself.
    Result<Id> accept(ExternalQueuePair queue_pair, const HandshakeOptions& options = {});
    /// Rejects the request (`rdma_reject`). Without private data the peer cannot tell the rejection from a server that
    /// is busy or stopping, and may try again.
    Result<> reject(std::span<const std::byte> private_data = {}, RejectReason reason = RejectReason::by_application);

private:
    friend struct detail::Internal;

    ConnectRequest(Id id, std::vector<std::byte> private_data, const PeerParameters& peer) noexcept
        : id_(std::move(id)), private_data_(std::move(private_data)), peer_(peer) {}

    Id id_;
    std::vector<std::byte> private_data_;
    PeerParameters peer_;
};

}  // namespace rdmx::cm
