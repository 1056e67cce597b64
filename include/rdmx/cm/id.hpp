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

/// For Id::find_services().
struct ServiceQuery {
    std::string_view name{};  ///< At most 63 bytes.
    std::optional<std::uint64_t> id{};
};

/// One end of a connection, or a listener: the connection manager's socket. No call waits for the network; outcomes
/// arrive as events. Thread-safe, also while another thread waits on the channel.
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

    /// The IP type of service or traffic class. Before resolve_route() or listen().
    Result<> set_type_of_service(std::uint8_t value);
    /// Lets ids share a local port, though never two listeners. Before bind().
    Result<> set_reuse_address(bool enable);
    /// Keeps an IPv6 wildcard listener from also taking IPv4. Before bind().
    Result<> set_ipv6_only(bool enable);
    /// See QueuePairAttributes::ack_timeout. For a reliable connection, before resolve_route(). The peer's end gets
    /// the same, lengthened by the adapters' own delays.
    Result<> set_ack_timeout(std::chrono::nanoseconds timeout);

    /// With port 0 the system picks one; read it from local_address().
    Result<> bind(const Address& address);
    /// Each peer that connects gives a ConnectRequest. An unbound id gets the IPv4 wildcard and any port.
    Result<> listen(const ListenOptions& options = {});
    /// Binds, then listens.
    Result<> listen(const Address& address, const ListenOptions& options = {});

    /// Finds the device and the neighbour: AddressResolved, or AddressError, after which it may be called again.
    Result<> resolve_address(const Address& peer, const ResolveOptions& options = {});
    /// The same for `host:port`. A name is looked up on a worker thread, and its addresses are tried in turn.
    Result<> resolve_address(std::string_view peer, const ResolveOptions& options = {});
    /// Finds the path: RouteResolved, or RouteError. The search begins at the latest when the events that wait now have
    /// been taken.
    Result<> resolve_route(std::chrono::milliseconds timeout = std::chrono::seconds(2));
    /// In place of resolve_route(), with a path that is known already: RouteResolved follows.
    Result<> set_path(const PathRecord& path);
    /// The primary path, then any alternate; none on iWARP.
    [[nodiscard]] Result<std::vector<PathRecord>> paths() const;

    /// Joins a multicast group with a datagram id that is bound to a device's address, or has resolved the group's.
    /// `queue_pair` is made ready, and is attached before MulticastJoined is delivered. Otherwise MulticastError
    /// follows.
    Result<> join(const Address& group, QueuePair& queue_pair, const JoinOptions& options = {});
    /// The same, for an application that attaches its queue pairs itself.
    Result<> join(const Address& group, const JoinOptions& options = {});
    /// Detaches and leaves. Destroying the id leaves all its groups.
    Result<> leave(const Address& group);

    /// Connects a new queue pair of device(), and moves it through its states; post its receives first. The id refers
    /// to it weakly. Established follows, or for datagrams ServiceResolved, or a failure; and in the end exactly one
    /// Closed. If the call itself fails, nothing was sent and no event follows.
    Result<> connect(QueuePair& queue_pair, const HandshakeOptions& options = {});
    /// The same, but on InfiniBand and RoCE a ConnectResponse comes first: move the queue pair, then call establish().
    Result<> connect(ExternalQueuePair queue_pair, const HandshakeOptions& options = {});
    /// What to give QueuePair::modify() to reach `state`: init, ready_to_receive, then ready_to_send.
    [[nodiscard]] Result<QueuePairAttributes> queue_pair_attributes(QueuePairState state) const;
    /// Completes the handshake after a ConnectResponse.
    Result<> establish();
    /// Says that an external queue pair got AsyncEventKind::communication_established, so that Established comes even
    /// if the last message of the handshake was lost.
    Result<> notify_established();

    /// Flushes the queue pair and ends the connection, or abandons its handshake. Closed follows within `timeout`,
    /// whatever the peer does. Harmless if the connection is closing or closed already.
    Result<> disconnect(std::chrono::milliseconds timeout = std::chrono::seconds(5));

    /// For the id in a manual listener's RawEvent; other requests are answered through ConnectRequest. reject() also
    /// turns down a ConnectResponse.
    Result<> accept(ExternalQueuePair queue_pair, const HandshakeOptions& options = {});
    Result<> reject(std::span<const std::byte> private_data = {}, RejectReason reason = RejectReason::by_application);

    /// Queues a UserEvent behind the events that the channel has already, which also wakes a thread that waits there.
    /// This call and the next need Linux 6.18 or the embedded device, and otherwise fail with Errc::not_supported.
    Result<> post_event(std::uint64_t value, std::int32_t status = 0);
    /// Asks the subnet administrator where a service is, by its name, its id or both. ServicesFound or ServiceError
    /// follows. The id must be bound to an address of an InfiniBand port, and can find services only once.
    Result<> find_services(const ServiceQuery& query);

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
