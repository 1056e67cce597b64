// The one place that chooses what stands behind a context.

#include <rdmx/verbs/context.hpp>

#include <cstdlib>

#include "base/text.hpp"
#include "base/try.hpp"
#include "discovery/kernel_platform.hpp"
#include "discovery/tracing.hpp"
#include "embedded/platform.hpp"
#include "providers/choose_provider.hpp"
#include "verbs/context_impl.hpp"
#include "verbs/settings.hpp"

namespace rdmx {
namespace {

// Leaves the back end that was chosen in `settings`.
Result<std::shared_ptr<discovery::Platform>> choose_platform(const ContextOptions& options, ContextSettings& settings) {
    embedded::FaultPlan plan{.settings = {.transport = settings.transport, .logger = settings.logger}};
    RDMX_ASSIGN(plan.settings.fabric, resolve_fabric(options));
    const char* faults = secure_getenv("RDMX_FAULTS");
    const bool has_faults = faults != nullptr && *faults != '\0';
    if (has_faults) RDMX_TRY(embedded::parse_faults("read RDMX_FAULTS", faults, plan));
    if (settings.backend != Backend::embedded) {
        std::shared_ptr<discovery::Platform> kernel = discovery::make_kernel_platform();
        RDMX_ASSIGN(const auto devices, kernel->devices());
        if (has_faults && (!devices.empty() || settings.backend == Backend::kernel)) {
            return Error(Errc::invalid_argument, "read RDMX_FAULTS",
                         "only the embedded device takes faults, and this context would use the kernel's; set "
                         "RDMX_BACKEND=embedded, or unset RDMX_FAULTS");
        }
        if (!devices.empty()) {
            if (settings.transport != Transport::roce) {
                settings.logger.log(LogLevel::warn,
                                    "RDMX_TRANSPORT has no effect on the kernel's devices; set RDMX_BACKEND=embedded");
            }
            settings.backend = Backend::kernel;
            return kernel;
        }
        if (settings.backend == Backend::kernel) {
            return Error(Errc::no_device, "open a context",
                         "the kernel lists no RDMA device; load the adapter's driver, or add a software device with "
                         "`sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev INTERFACE`");
        }
        settings.logger.log(LogLevel::warn,
                            "the kernel lists no RDMA device, so the embedded device rdmx0 is used, which reaches only "
                            "this host; set RDMX_BACKEND to embedded or kernel to choose");
        settings.backend = Backend::embedded;
    }
    if (has_faults) settings.logger.log(LogLevel::warn, "RDMX_FAULTS is in force: ", quote(faults));
    RDMX_ASSIGN(auto platform,
                has_faults ? embedded::Platform::create(plan) : embedded::Platform::create(std::move(plan.settings)));
    return platform;
}

}  // namespace

Result<Context> Context::open(const ContextOptions& options) {
    RDMX_ASSIGN(ContextSettings settings, resolve_settings(options));
    RDMX_ASSIGN(std::shared_ptr<discovery::Platform> platform, choose_platform(options, settings));
    return ContextImpl::create(discovery::with_tracing(std::move(platform), settings.logger),
                               provider::default_chooser(), settings);
}

}  // namespace rdmx
