// The one place that chooses what stands behind a context.

#include <rdmx/verbs/context.hpp>

#include "base/try.hpp"
#include "discovery/kernel_platform.hpp"
#include "discovery/tracing.hpp"
#include "providers/choose_provider.hpp"
#include "verbs/context_state.hpp"
#include "verbs/settings.hpp"

namespace rdmx {
namespace {

// Leaves the back end that was chosen in `settings`.
Result<std::shared_ptr<discovery::Platform>> choose_platform(ContextSettings& settings) {
    constexpr std::string_view operation = "open a context";
    if (settings.backend == Backend::embedded) {
        return Error(Errc::not_supported, operation, "this build has no embedded device; use RDMX_BACKEND=kernel");
    }
    std::shared_ptr<discovery::Platform> kernel = discovery::make_kernel_platform();
    RDMX_ASSIGN(const auto devices, kernel->devices());
    if (devices.empty()) {
        return Error(Errc::no_device, operation,
                     "the kernel lists no RDMA device; load the adapter's driver, or add a software device with "
                     "`sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev INTERFACE`");
    }
    settings.backend = Backend::kernel;
    return kernel;
}

}  // namespace

Result<Context> Context::open(const ContextOptions& options) {
    RDMX_ASSIGN(ContextSettings settings, resolve_settings(options));
    RDMX_ASSIGN(std::shared_ptr<discovery::Platform> platform, choose_platform(settings));
    return ContextState::create(discovery::with_tracing(std::move(platform), settings.logger),
                                provider::default_chooser(), settings);
}

}  // namespace rdmx
