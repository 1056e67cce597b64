#include "cm/location.hpp"

#include <cerrno>

#include "cm/address_diagnosis.hpp"

namespace rdmx::cm {

Result<Location> Location::of(ContextImpl& context, const abi::cm::Addresses& addresses) {
    Location found{.local = addresses.local, .peer = addresses.peer, .port = addresses.port};
    if (found.port == 0) return found;
    RDMX_ASSIGN(found.device, context.find_device(addresses.device_index, addresses.device_guid, found.local.gid()));
    restore_scopes(context, *found.device, found.local, found.peer);
    return found;
}

PrivateDataLimits Location::private_data_limits(bool datagram) const noexcept {
    // iWARP: what the command can hold, less the four bytes in which MPA carries the read depths.
    if (on_iwarp()) return {251, 251, 251};
    // InfiniBand's messages, less the bytes in which a request carries IP addresses.
    const std::size_t addresses = local.family() == AddressFamily::infiniband ? 0 : 36;
    return datagram ? PrivateDataLimits{216 - addresses, 136, 136} : PrivateDataLimits{92 - addresses, 196, 148};
}

Result<> check_private_data(std::string_view operation, std::span<const std::byte> data, std::size_t limit) {
    if (data.size() <= limit) return {};
    return Error(Errc::limit_exceeded, operation,
                 concat("there are ", data.size(), " bytes of private data, but this message carries at most ", limit,
                        "; send the rest once connected"),
                 {.system_errno = EINVAL});
}

}  // namespace rdmx::cm
