// Other tests skip what a device says that it cannot do. This one holds each known device to what it should say, so
// that a lost capability is a failure and not a few more skips.

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "support/process.hpp"
#include "support/testbed.hpp"

namespace rdmx::test {
namespace {

enum KnownDevice : std::uint8_t { on_embedded = 1, on_rxe = 2, on_siw = 4, on_embedded_iwarp = 8, on_all = 15 };

struct PinnedFlag {
    std::string_view name;
    bool DeviceCapabilities::* flag;
    unsigned devices;
    /// The first Linux in which rxe has it.
    std::pair<int, int> rxe_since{};
};

using Can = DeviceCapabilities;
constexpr std::array pinned_flags{
    PinnedFlag{"unreliable_connected", &Can::unreliable_connected, on_embedded | on_rxe},
    PinnedFlag{"datagrams", &Can::datagrams, on_embedded | on_rxe},
    PinnedFlag{"immediates", &Can::immediates, on_embedded | on_rxe},
    PinnedFlag{"atomics", &Can::atomics, on_embedded | on_rxe},
    PinnedFlag{"send_with_invalidate", &Can::send_with_invalidate, on_all},
    PinnedFlag{"receiver_not_ready_retry", &Can::receiver_not_ready_retry, on_embedded | on_rxe},
    PinnedFlag{"shared_receive_queues", &Can::shared_receive_queues, on_all},
    PinnedFlag{"last_receive_event", &Can::last_receive_event, on_embedded | on_rxe, {6, 5}},
    PinnedFlag{"multicast", &Can::multicast, on_embedded | on_rxe},
    PinnedFlag{"xrc", &Can::xrc, on_embedded},
    PinnedFlag{"domain_windows", &Can::domain_windows, on_embedded | on_embedded_iwarp | on_rxe},
    PinnedFlag{"connection_windows", &Can::connection_windows, on_embedded | on_embedded_iwarp | on_rxe},
    PinnedFlag{"dma_buffers", &Can::dma_buffers, on_embedded | on_embedded_iwarp},
    PinnedFlag{"resize_completion_queue", &Can::resize_completion_queue, on_embedded | on_embedded_iwarp | on_rxe},
    PinnedFlag{"resize_shared_receive_queue", &Can::resize_shared_receive_queue,
               on_embedded | on_embedded_iwarp | on_rxe},
    PinnedFlag{"resize_queue_pair", &Can::resize_queue_pair, on_embedded | on_embedded_iwarp},
    PinnedFlag{"pause", &Can::pause, on_embedded | on_rxe},
    PinnedFlag{"path_migration", &Can::path_migration, on_embedded},
    PinnedFlag{"reliable_connected", &Can::reliable_connected, on_all},
};
static_assert(pinned_flags.size() * sizeof(bool) == sizeof(DeviceCapabilities), "pin the new capability too");

class Capabilities : public DeviceTest {
public:
    /// A device can have any name, but of the kernel's only rxe and siw have a native provider.
    [[nodiscard]] std::optional<KnownDevice> identify() const {
        if (context.backend() == Backend::embedded) return iwarp() ? on_embedded_iwarp : on_embedded;
        const Context native = Context::open({.verbs = VerbsProvider::native}).value();
        if (!native.open_device(device.info().name)) return std::nullopt;
        return iwarp() ? on_siw : on_rxe;
    }

    [[nodiscard]] std::string claims() const {
        std::string text;
        for (const PinnedFlag& pin : pinned_flags) {
            if (device.capabilities().*pin.flag) text.append(pin.name).append(", ");
        }
        return text + "max_read_slices " + std::to_string(device.limits().max_read_slices);
    }
};

TEST_F(Capabilities, OfAKnownDeviceAreExactlyThoseExpected) {
    const std::optional<KnownDevice> known = identify();
    if (!known) GTEST_SKIP() << "nothing is pinned for " << device.info().name << ", which has " << claims();
    for (const PinnedFlag& pin : pinned_flags) {
        const bool no_call = pin.flag == &Can::resize_queue_pair && device.provider() == VerbsProvider::libibverbs;
        const bool expected =
            (pin.devices & *known) != 0 && !no_call && (known != on_rxe || linux_version() >= pin.rxe_since);
        EXPECT_EQ(device.capabilities().*pin.flag, expected) << pin.name;
    }
    EXPECT_TRUE(known != on_rxe || device.info().transport == Transport::roce);
    EXPECT_EQ(device.limits().max_read_slices > 1, !iwarp() && !has_habits());
}

}  // namespace
}  // namespace rdmx::test
