#include "providers/choose_provider.hpp"

#include <array>

#include "base/text.hpp"
#include "base/try.hpp"
#include "providers/driver_quirks.hpp"
#include "providers/embedded/device.hpp"
#include "providers/libibverbs/open.hpp"
#include "providers/rxe/device.hpp"
#include "providers/siw/device.hpp"

namespace rdmx::provider {
namespace {

using discovery::DeviceRecord;
using discovery::Driver;

struct NativeProvider {
    Driver driver;
    std::uint32_t newest_abi;
    Created<Device> (*open)(std::unique_ptr<abi::DeviceFile> file, Transport transport);
};

/// For a driver that has only one transport.
template <auto Open>
Created<Device> open_kernel_driver(std::unique_ptr<abi::DeviceFile> file, Transport /*transport*/) {
    return Open(std::move(file));
}

constexpr std::array native_providers{
    NativeProvider{Driver::rxe, 2, open_kernel_driver<rxe::open>},
    NativeProvider{Driver::siw, 1, open_kernel_driver<siw::open>},
    NativeProvider{Driver::embedded, UINT32_MAX, embedded::open},
};

Result<const NativeProvider*> find_native(const DeviceRecord& device) {
    const auto lacking = [&device](std::string_view why) {
        return Error(Errc::not_supported, "choose a provider",
                     concat("rdmx has no native provider for ", quote(device.info.name), ", ", why,
                            "; set RDMX_VERBS or ContextOptions::verbs to auto or libibverbs"));
    };
    for (const NativeProvider& provider : native_providers) {
        if (provider.driver != device.driver) continue;
        if (device.driver_abi <= provider.newest_abi) return &provider;
        return lacking(concat("whose driver has ABI ", device.driver_abi, " and not ", provider.newest_abi));
    }
    return lacking("whose queue formats are its vendor's");
}

Result<Opened> open_through_libibverbs(discovery::Platform& platform, const DeviceRecord& device) {
    if (device.driver == Driver::embedded) return libibverbs::open_embedded(platform, device);
    auto opened = libibverbs::open(device);
    // libibverbs says little about a node that is missing or forbidden, and the platform names the fix.
    if (!opened) RDMX_TRY(platform.open_verbs(device));
    return opened;
}

Result<Opened> open_device(discovery::Platform& platform, const DeviceRecord& device, VerbsProvider wanted) {
    const auto provider = find_native(device);
    if (wanted == VerbsProvider::libibverbs || (wanted == VerbsProvider::automatic && !provider)) {
        return open_through_libibverbs(platform, device);
    }
    RDMX_TRY(provider);
    RDMX_ASSIGN(auto file, platform.open_verbs(device));
    RDMX_ASSIGN(auto opened, (*provider)->open(std::move(file), device.info.transport));
    return Opened{std::move(opened), VerbsProvider::native, device.info.name};
}

}  // namespace

const Chooser& default_chooser() {
    static constexpr Chooser chooser{
        .open = open_device, .borrow = libibverbs::borrow, .apply_quirks = apply_driver_quirks};
    return chooser;
}

}  // namespace rdmx::provider
