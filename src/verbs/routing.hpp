#pragma once

#include <optional>
#include <span>

#include <rdmx/discovery/device_info.hpp>
#include <rdmx/verbs/detail/data_path.hpp>
#include <rdmx/verbs/endpoint.hpp>

/// Choosing GIDs and making routes, where there is no connection manager to do it.
namespace rdmx {

/// The entry to send from: among those with the GID `wanted` if that is set, and of the same kind of address as `peer`
/// if that is set. Link-local comes last, then RoCE v2 wins over v1, and IPv4 over IPv6.
Result<GidEntry> choose_gid(std::string_view operation, std::span<const GidEntry> table,
                            const std::optional<Gid>& wanted, const std::optional<Gid>& peer = {});

Route route_to(const PortInfo& port, const GidEntry& source, const Endpoint& peer);

/// The way back to the sender of a datagram that came with `header`.
Result<Route> route_back(std::string_view operation, const PortInfo& port, std::span<const GidEntry> table,
                         const detail::RawCompletion& completion,
                         std::span<const std::byte, datagram_header_size> header);

/// The failure of a call that gave the kernel a route.
Error route_error(std::string_view operation, const Route& route, const Error& error);

}  // namespace rdmx
