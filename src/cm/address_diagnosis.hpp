#pragma once

#include <rdmx/base/address.hpp>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "verbs/context_impl.hpp"

/// Why an address does not work for RDMA, and which would.
namespace rdmx::cm {

/// Refuses what the kernel would take and fail on later, or fail on with no explanation.
Result<> check_address(ContextImpl& context, std::string_view operation, const Address& address, Stage stage);

/// Fails if there are devices, but the connection manager serves none of them.
Result<> check_managed_device(ContextImpl& context, std::string_view operation);

/// What to do about a handshake on `device` that got no answer.
std::string_view silence_advice(const ContextImpl& context, const discovery::DeviceRecord& device);

/// The kernel leaves the scope out of a request's link-local addresses, without which they cannot be used again.
void restore_scopes(ContextImpl& context, const discovery::DeviceRecord& device, Address& local, Address& peer);

/// The same for the IPoIB port space, in which the kernel blames the address when there is no InfiniBand port.
Result<> check_ipoib(ContextImpl& context, std::string_view operation, Stage stage);

/// Puts `address` after the operation of a failure, so that a call which succeeds never spells an address out.
template <class T>
Result<T> naming(const Address& address, Result<T> outcome) {
    if (outcome) [[likely]]
        return outcome;
    const Error& error = outcome.error();
    return explained(error, error.code(), concat(error.operation(), ' ', address.to_string()), error.cause());
}

Result<> check_multicast_id(std::string_view operation, bool datagram);
Error join_error(std::string_view operation, const Address& group, const Error& error);
/// For a MULTICAST_ERROR event.
Error group_error(std::string_view operation, int number);

Error bind_error(ContextImpl& context, std::string_view operation, const Address& address, const Error& error);

/// For a failure to resolve an address or a route, from the command or as an event.
Error resolve_error(ContextImpl& context, std::string_view operation, const Address& source, int number, Stage stage);

/// The same for RESOLVE_ROUTE itself, and for a ROUTE_ERROR event.
Error route_command_error(ContextImpl& context, std::string_view operation, const Address& peer, int number);
Error route_event_error(ContextImpl& context, std::string_view operation, int number);

}  // namespace rdmx::cm
