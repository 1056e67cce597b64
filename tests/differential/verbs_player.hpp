#pragma once

#include <algorithm>

#include <rdmx/base/address.hpp>

#include "differential/player.hpp"
#include "providers/choose_provider.hpp"
#include "providers/native/device.hpp"

namespace rdmx::test {

/// A player with the platform's first device open.
class VerbsPlayer : public Player {
protected:
    VerbsPlayer(discovery::Platform& platform, std::uint64_t seed) : Player(seed) {
        const discovery::DeviceRecord record = platform.devices().value().at(0);
        device = provider::default_chooser().open(platform, record, VerbsProvider::native).value().device;
        const Gid own = Address::parse("192.0.2.1").value().gid();
        const auto quick = device->query_gids(1);
        for (const GidEntry& entry : quick ? *quick : platform.gids(record, 1).value()) {
            if (entry.gid == own)
                route.global = {.gid = own, .source_gid_index = static_cast<std::uint8_t>(entry.index)};
        }
    }

    [[nodiscard]] abi::DeviceFile& file() const { return static_cast<provider::native::Device&>(*device).file(); }

    std::unique_ptr<provider::Device> device;
    Route route;  ///< To the device itself.
};

}  // namespace rdmx::test
