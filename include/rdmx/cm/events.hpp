#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <rdmx/base/result.hpp>
#include <rdmx/cm/connect_request.hpp>
#include <rdmx/cm/event.hpp>
#include <rdmx/cm/id.hpp>
#include <rdmx/verbs/route.hpp>

namespace rdmx::cm {

/// The address has been resolved, and the id has a device. Call Id::resolve_route() next.
struct AddressResolved {
    static constexpr EventKind kind = EventKind::address_resolved;
};

/// The name or the address did not resolve.
struct AddressError {
    static constexpr EventKind kind = EventKind::address_error;
    Error error;
};

/// The route has been resolved, and the id can connect.
struct RouteResolved {
    static constexpr EventKind kind = EventKind::route_resolved;
};

/// There is no path to the peer.
struct RouteError {
    static constexpr EventKind kind = EventKind::route_error;
    Error error;
};

/// The peer accepted a connection from an ExternalQueuePair. Take the queue pair to RTS, then call Id::establish(). If
/// this event has no handler, the connection is rejected.
struct ConnectResponse {
    static constexpr EventKind kind = EventKind::connect_response;
    std::vector<std::byte> private_data{};
    PeerParameters peer{};
};

/// The connection is established. On the accepting side, receives can complete before this event is delivered.
struct Established {
    static constexpr EventKind kind = EventKind::established;
    std::vector<std::byte> private_data{};  ///< From the peer's accept; empty on the accepting side.
    ReadDepths depths{};                    ///< As agreed.
    Ece ece{};                              ///< From the peer's accept.
};

/// A datagram service answered a look-up (SIDR). There is no connection, so Closed follows at once; the queue pair
/// stays usable.
struct ServiceResolved {
    static constexpr EventKind kind = EventKind::service_resolved;
    Destination destination{};
    std::vector<std::byte> private_data{};
};

/// The handshake failed on this side. Closed follows.
struct ConnectError {
    static constexpr EventKind kind = EventKind::connect_error;
    Error error;
};

/// The peer did not answer in time. Closed follows, unless the id was connected already: RoCE also raises this event
/// when the neighbour's hardware address changes, and the connection may survive that.
struct Unreachable {
    static constexpr EventKind kind = EventKind::unreachable;
    Error error;
};

/// Nobody is listening, or the peer rejected the request. The error tells which, and holds the peer's private data.
/// Closed follows.
struct Rejected {
    static constexpr EventKind kind = EventKind::rejected;
    Error error;
};

/// One of the two sides disconnected. The library has answered the peer and flushed the queue pair. Closed follows.
struct Disconnected {
    static constexpr EventKind kind = EventKind::disconnected;
};

/// The final event of every id that connected or accepted, delivered exactly once. Only TimewaitExit can follow it.
/// rdmx adds this event; the kernel has no counterpart.
struct Closed {
    static constexpr EventKind kind = EventKind::closed;
    Result<> reason{};  ///< Success after an orderly disconnect or a finished look-up.
};

/// The id's device has gone, and the id is of no further use. Closed follows if it had begun to connect.
struct DeviceRemoved {
    static constexpr EventKind kind = EventKind::device_removed;
};

/// The id has joined a multicast group.
struct MulticastJoined {
    static constexpr EventKind kind = EventKind::multicast_joined;
    Address group{};
    Destination destination{};
};

/// A multicast group could not be joined, or was lost. The id is not in it, and may join again.
struct MulticastError {
    static constexpr EventKind kind = EventKind::multicast_error;
    Address group{};
    Error error;
};

/// A bonded interface failed over to another port. The connection is left as it is.
struct AddressChanged {
    static constexpr EventKind kind = EventKind::address_changed;
};

/// Stray packets of the closed connection have expired, so its queue pair may be reused. Not on iWARP.
struct TimewaitExit {
    static constexpr EventKind kind = EventKind::timewait_exit;
};

/// The application's own event, from Id::post_event().
struct UserEvent {
    static constexpr EventKind kind = EventKind::user;
    std::uint64_t value = 0;
    std::int32_t status = 0;
};

/// A service that is registered with an InfiniBand subnet administrator.
struct ServiceRecord {
    Address address{};  ///< Its GID, service id and P_Key. Connect to it with a new id.
    std::string name{};
};

/// The answer to Id::query_services(), with 1 to 64 records.
struct ServicesFound {
    static constexpr EventKind kind = EventKind::services_found;
    std::vector<ServiceRecord> records{};
};

/// The subnet administrator knows no such service, or did not answer.
struct ServiceError {
    static constexpr EventKind kind = EventKind::service_error;
    Error error;
};

/// An event as the kernel reported it. A manual id (IdOptions::manual) gets this in place of every event but UserEvent,
/// ServicesFound and ServiceError. Other ids get it only for an event that this version does not know.
struct RawEvent {
    static constexpr EventKind kind = EventKind::raw;
    std::uint32_t number = 0;  ///< RDMA_CM_EVENT_*
    std::int32_t status = 0;
    std::vector<std::byte> private_data{};
    PeerParameters peer{};                     ///< For a connected id.
    std::optional<Destination> destination{};  ///< For a datagram id.
    Id request{};                              ///< For a connect request: the new id, which is manual too.
    Address group{};                           ///< For a multicast event.
};

}  // namespace rdmx::cm
