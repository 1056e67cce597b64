#include "compat/rdmacm/devices.hpp"

#include <fcntl.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cstring>
#include <list>

#include "base/no_cancel.hpp"
#include "base/per_process.hpp"
#include "compat/common/bridge.hpp"
#include "compat/common/c_call.hpp"

namespace rdmx::compat::rdmacm {
namespace {

struct Devices {
    std::mutex mutex;
    Context kernel;
    std::list<Adapter> adapters;
};

std::uint8_t depth_limit(int limit) noexcept { return static_cast<std::uint8_t>(std::clamp(limit, 0, UINT8_MAX)); }

Result<ibv_context*> open_by_name(const std::string& name) {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr), ibv_free_device_list);
    if (!list) return errno_error("ibv_get_device_list", errno);
    for (ibv_device** each = list.get(); *each != nullptr; ++each) {
        if (name != ibv_get_device_name(*each)) continue;
        if (ibv_context* opened = ibv_open_device(*each)) return opened;
        return errno_error(concat("open ", quote(name)), errno);
    }
    return refusal(ENODEV, concat("libibverbs does not list ", quote(name), "; install its provider"));
}

}  // namespace

Result<const Context*> cm_context() {
    if (rdmx_embedded_bridge != nullptr) {
        if (std::strcmp(rdmx_embedded_bridge()->build, build_id) == 0) return rdmx_embedded_bridge()->context();
        const Error error =
            refusal(ELIBBAD, "rdmx's librdmacm.so.1 and libibverbs.so.1 are of different builds; install rdmx again");
        logger().log(LogLevel::warn, error.cause());
        return error;
    }
    auto& devices = per_process<Devices>();
    const NoCancel no_cancel;
    const std::lock_guard lock(devices.mutex);
    if (!devices.kernel) {
        Result<Context> opened = Context::open({.backend = Backend::kernel});
        if (!opened) logger().log(LogLevel::warn, opened.error().message());
        RDMX_ASSIGN(devices.kernel, std::move(opened));
    }
    return &devices.kernel;
}

Adapter::Adapter(DeviceInfo device, ibv_context* opened, const ibv_device_attr& limits) noexcept
    : info(std::move(device)),
      verbs(opened),
      max_responder_resources(depth_limit(limits.max_qp_rd_atom)),
      max_initiator_depth(depth_limit(limits.max_qp_init_rd_atom)) {}

Result<ibv_pd*> Adapter::default_domain() {
    const std::lock_guard lock(mutex_);
    if (domain_ == nullptr) domain_ = ibv_alloc_pd(verbs);
    if (domain_ == nullptr) return errno_error("ibv_alloc_pd", errno);
    return domain_;
}

Result<ibv_xrcd*> Adapter::default_xrc_domain() {
    const std::lock_guard lock(mutex_);
    ibv_xrcd_init_attr unshared{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    if (xrc_domain_ == nullptr) xrc_domain_ = ibv_open_xrcd(verbs, &unshared);
    if (xrc_domain_ == nullptr) return errno_error("ibv_open_xrcd", errno);
    return xrc_domain_;
}

Result<Adapter*> open_adapter(const DeviceInfo& device) {
    auto& devices = per_process<Devices>();
    const NoCancel no_cancel;
    const std::lock_guard lock(devices.mutex);
    for (Adapter& known : devices.adapters) {
        const bool same = device.index ? known.info.index == device.index
                                       : known.info.name == device.name && known.info.guid == device.guid;
        if (same && !known.removed) return &known;
    }
    RDMX_ASSIGN(ibv_context * opened, open_by_name(device.name));
    ibv_device_attr limits{};
    if (const Result<> queried = checked("ibv_query_device", ibv_query_device(opened, &limits)); !queried) {
        ibv_close_device(opened);
        return queried.error();
    }
    return &devices.adapters.emplace_back(device, opened, limits);
}

extern "C" {

ibv_context** rdma_get_devices(int* num_devices) {
    if (num_devices != nullptr) *num_devices = 0;
    return pointer_call(__func__, [&]() -> Result<ibv_context**> {
        RDMX_ASSIGN(const Context* context, cm_context());
        RDMX_ASSIGN(const auto devices, context->devices());
        auto list = std::make_unique<ibv_context*[]>(devices.size() + 1);
        std::size_t count = 0;
        // One device that does not open should not hide the others.
        Error failure = refusal(ENODEV, "there is no RDMA device");
        for (const DeviceInfo& device : devices) {
            if (const auto adapter = open_adapter(device)) {
                list[count++] = (*adapter)->verbs;
            } else {
                failure = adapter.error();
            }
        }
        if (count == 0) return failure;
        if (num_devices != nullptr) *num_devices = static_cast<int>(count);
        return list.release();
    });
}

void rdma_free_devices(ibv_context** list) { delete[] list; }

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
