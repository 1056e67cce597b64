#include "discovery/platform.hpp"

#include "discovery/interfaces.hpp"

namespace rdmx::discovery {

std::vector<Address> Platform::addresses(const DeviceRecord& device, std::span<const GidEntry> gids) {
    std::vector<Address> found;
    if (device.info.transport == Transport::roce) {
        for (const GidEntry& entry : gids) found.push_back(Address::from_gid(entry.gid, entry.interface_index));
        return found;
    }
    for (const Interface& interface : list_interfaces().value_or(std::vector<Interface>())) {
        found.insert(found.end(), interface.addresses.begin(), interface.addresses.end());
    }
    return found;
}

}  // namespace rdmx::discovery
