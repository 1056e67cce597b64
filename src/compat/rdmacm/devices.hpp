#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>

#include <rdmx/verbs/context.hpp>

/// librdmacm over abi::cm::RawId. Everything on a device goes through whichever libibverbs is loaded: the system's for
/// kernel devices, and ours for the embedded one.
namespace rdmx::compat::rdmacm {

/// This process's context, on the back end that goes with that libibverbs.
Result<const Context*> cm_context();

/// A device that is open for all ids. It never closes, since a program's objects on it outlive its ids.
class Adapter {
public:
    Adapter(DeviceInfo device, ibv_context* opened, const ibv_device_attr& limits) noexcept;

    /// What a program gets when it names no domain of its own.
    Result<ibv_pd*> default_domain();
    Result<ibv_xrcd*> default_xrc_domain();

    const DeviceInfo info;
    ibv_context* const verbs;
    const std::uint8_t max_responder_resources;
    const std::uint8_t max_initiator_depth;
    /// The next device of this name is another.
    std::atomic<bool> removed{false};

private:
    // `verbs` points into the middle of this, which a leak checker would report.
    [[maybe_unused]] const verbs_context* const allocation_ = verbs_get_ctx(verbs);
    std::mutex mutex_;
    ibv_pd* domain_ = nullptr;
    ibv_xrcd* xrc_domain_ = nullptr;
};

Result<Adapter*> open_adapter(const DeviceInfo& device);

}  // namespace rdmx::compat::rdmacm
