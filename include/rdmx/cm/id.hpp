#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/cm/event.hpp>
#include <rdmx/cm/options.hpp>
#include <rdmx/cm/path_record.hpp>
#include <rdmx/verbs/device.hpp>

namespace rdmx::cm {

class EventChannel;

/// For Id::query_services().
struct ServiceQuery {
    std::string_view name{};  ///< At most 63 bytes.
    std::optional<std::uint64_t> id{};
};

/// A connection manager id (`rdma_cm_id`), which like a socket is one end of a connection or a listener. No call waits
/// for the network; outcomes arrive as events. It is thread-safe, even while another thread waits on the channel.
///
/// Destroying an id ends its connection, flushes its queue pair, drops its undelivered events and returns at once, even
/// inside its own handler. A handler that is running on another thread at that moment runs to its end.
class RDMX_API Id : public Handle {
public:
    Id() noexcept = default;

    /// Sets the handler for one kind of event, replacing any earlier one. It is called with the event as an rvalue.
    template <EventType T, std::invocable<T&&> Function>
    void on(Function function) {
        set_handler(T::kind, std::make_unique<detail::TypedEventHandler<T, Function>>(std::move(function)));
    }

    /// Sets the IP type of service or traffic class. Call it before resolve_route() or listen().
    Result<> set_type_of_service(std::uint8_t value);
    /// Lets ids share a local port, though never two listeners. Call it before bind().
    Result<> set_reuse_address(bool enable);
    /// Keeps an IPv6 wildcard listener from also accepting IPv4. Call it before bind().
    Result<> set_ipv6_only(bool enable);
    /// Sets QueuePairAttributes::ack_timeout for an RC connection. Call it before resolve_route(). The peer's end gets
    /// the same timeout, lengthened by the adapters' own delays.
    Result<> set_ack_timeout(std::chrono::nanoseconds timeout);

    /// Binds to a local address (`rdma_bind_addr`). With port 0 the system picks one; read it from local_address().
    Result<> bind(const Address& address);
    /// Listens for peers (`rdma_listen`), each of which gives a ConnectRequest. An unbound id is first bound to the
    /// IPv4 wildcard address and any port.
    Result<> listen(const ListenOptions& options = {});
    /// Binds, then listens.
    Result<> listen(const Address& address, const ListenOptions& options = {});

    /// Finds the local device and the neighbour for `peer` (`rdma_resolve_addr`). AddressResolved follows, or else
    /// AddressError, after which the call may be repeated.
    Result<> resolve_address(const Address& peer, const ResolveOptions& options = {});
    /// The same for `host:port`. A name is looked up on a worker thread, and its addresses are tried in turn.
    Result<> resolve_address(std::string_view peer, const ResolveOptions& options = {});
    /// Finds the path (`rdma_resolve_route`). RouteResolved or RouteError follows. If the channel has undelivered
    /// events, the command may be held back for batching, at most until those events have been taken.
    Result<> resolve_route(std::chrono::milliseconds timeout = std::chrono::seconds(2));
    /// Sets a path that is already known, in place of resolve_route(). RouteResolved follows.
    Result<> set_path(const PathRecord& path);
    /// Returns the primary path, followed by the alternate if there is one. The list is empty on iWARP.
    [[nodiscard]] Result<std::vector<PathRecord>> paths() const;

    /// Joins a multicast group (`rdma_join_multicast`). This must be a datagram id that is bound to a device's address,
    /// or has resolved the group's address. `queue_pair` is made ready to send, and is attached before MulticastJoined
    /// is delivered. If the join fails, MulticastError follows instead.
    Result<> join(const Address& group, QueuePair& queue_pair, const JoinOptions& options = {});
    /// The same, for an application that attaches its queue pairs itself.
    Result<> join(const Address& group, const JoinOptions& options = {});
    /// Detaches the queue pair and leaves the group. Destroying the id leaves all its groups.
    Result<> leave(const Address& group);

    /// Connects a new queue pair of device() (`rdma_connect`), and makes its state transitions; post its receives
    /// first. The id does not keep the queue pair alive. The next event is Established, ServiceResolved for a datagram
    /// id, or a failure, and the last is exactly one Closed. If the call itself fails, nothing was sent and no event
    /// follows.
    Result<> connect(QueuePair& queue_pair, const HandshakeOptions& options = {});
    /// The same for a queue pair whose transitions the application makes. On InfiniBand and RoCE a ConnectResponse
    /// comes first: take the queue pair to RTS, then call establish().
    Result<> connect(ExternalQueuePair queue_pair, const HandshakeOptions& options = {});
    /// Returns what QueuePair::modify() needs to reach `state` (`rdma_init_qp_attr`). Ask for INIT, RTR, then RTS.
    [[nodiscard]] Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state) const;
    /// Completes the handshake after a ConnectResponse.
    Result<> establish();
    /// Reports that an external queue pair got AsyncEventKind::communication_established (`rdma_notify`), so that
    /// Established is delivered even if the last message of the handshake (RTU) was lost.
    Result<> notify_established();

    /// Flushes the queue pair and ends the connection, or abandons its handshake. Closed follows within `timeout`,
    /// whatever the peer does. The call is harmless if the connection is already closing or closed.
    Result<> disconnect(std::chrono::milliseconds timeout = std::chrono::seconds(5));

    /// These two answer a request on the id in a manual listener's RawEvent; other requests are answered through
    /// ConnectRequest. reject() can also reject a ConnectResponse.
    Result<> accept(ExternalQueuePair queue_pair, const HandshakeOptions& options = {});
    Result<> reject(std::span<const std::byte> private_data = {}, RejectReason reason = RejectReason::by_application);

    /// Queues a UserEvent behind the events that the channel has already, which also wakes a thread that waits there.
    /// This and query_services() need Linux 6.18 or the embedded device, and otherwise fail with Errc::not_supported.
    Result<> post_event(std::uint64_t value, std::int32_t status = 0);
    /// Asks the subnet administrator (SA) where a service is, by its name, its id or both. ServicesFound or
    /// ServiceError follows. This Id must be bound to an address of an InfiniBand port, and can find services only
    /// once.
    Result<> query_services(const ServiceQuery& query);

    /// Moves the id, with its handlers and its undelivered events, to another channel of the same context.
    Result<> migrate(EventChannel& channel);

    [[nodiscard]] IdKey key() const noexcept;
    [[nodiscard]] Result<Address> local_address() const;
    [[nodiscard]] Result<Address> peer_address() const;
    /// Opens the id's device. An id has one once it is resolved, or bound to an address that is not a wildcard.
    [[nodiscard]] Result<Device> device() const;
    /// These three need the id to have a device, but do not open it.
    [[nodiscard]] Result<DeviceInfo> device_info() const;
    [[nodiscard]] Result<std::uint8_t> device_port() const;
    [[nodiscard]] Result<PrivateDataLimits> private_data_limits() const;

private:
    void set_handler(EventKind kind, std::unique_ptr<detail::EventHandler> handler);
};

}  // namespace rdmx::cm
