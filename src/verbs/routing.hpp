#pragma once

#include <optional>
#include <span>

#include <rdmx/discovery/device_info.hpp>
#include <rdmx/verbs/detail/data_path.hpp>
#include <rdmx/verbs/endpoint.hpp>

/// Choosing GIDs and making routes, where there is no connection manager to do it.
namespace rdmx {

class DeviceImpl;

/// The entry to send from: among those with the GID `wanted` if that is set, and of the same kind of address as `peer`
/// if that is set. What counts, in order: being this network namespace's, being link-local only if the peer is, being
/// the source of the route to the peer, RoCE v2, and IPv4. With no `device`, the namespace and its routes are unknown.
Result<GidEntry> choose_gid(std::string_view operation, const DeviceImpl* device, std::span<const GidEntry> table,
                            const std::optional<Gid>& wanted, const std::optional<Gid>& peer = {});

Route route_to(const PortInfo& port, const GidEntry& source, const Endpoint& peer);

/// The way back to the sender of a datagram that came with `header`.
Result<Route> route_back(std::string_view operation, const PortInfo& port, std::span<const GidEntry> table,
                         const detail::RawCompletion& completion,
                         std::span<const std::byte, datagram_header_size> header, const DeviceImpl* device = nullptr);

/// The failure of a call that gave the kernel a route.
Error route_error(std::string_view operation, const Route& route, const Error& error);

}  // namespace rdmx
