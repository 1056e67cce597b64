#pragma once

#include <rdmx/cm/options.hpp>

#include "abi/cm_id.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::cm {

/// Where an id is: its addresses, with the device that the kernel means.
struct Location {
    static Result<Location> of(ContextImpl& context, const abi::cm::Addresses& addresses);
    /// It needs a device.
    [[nodiscard]] PrivateDataLimits private_data_limits(bool datagram) const noexcept;
    [[nodiscard]] bool on_iwarp() const noexcept { return device && device->info.transport == Transport::iwarp; }

    Address local{};
    Address peer{};
    ContextImpl::Record device{};  ///< Null if it has none.
    std::uint8_t port = 0;
};

/// The kernel gives no reason for refusing too much, rejects the peer over it, and on siw corrupts the handshake.
Result<> check_private_data(std::string_view operation, std::span<const std::byte> data, std::size_t limit);

}  // namespace rdmx::cm
