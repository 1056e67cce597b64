#include <rdmx/verbs/shared_receive_queue.hpp>

#include <cerrno>

#include "verbs/completion_impls.hpp"
#include "verbs/protection_domain_impl.hpp"
#include "verbs/refusals.hpp"
#include "verbs/shared_receive_queue_impl.hpp"
#include "verbs/xrc_domain_impl.hpp"

namespace rdmx {
namespace {

using detail::Internal;

Error shared_queue_full(std::uint32_t depth) {
    return {Errc::queue_full,
            SharedReceiveQueueImpl::posting,
            concat("all ", depth, " of its slots are taken; poll completions, or raise its depth"),
            {.system_errno = ENOMEM, .stage = Stage::transfer}};
}

Result<> check_shared_depth(std::string_view operation, const DeviceImpl& device, std::uint32_t depth) {
    if (depth == 0) return Error(Errc::invalid_argument, operation, "depth is 0, and must be at least 1");
    return check_limit(operation, device, "depth", depth, device.limits().max_shared_receive_depth);
}

SharedReceiveQueue wrap_shared_queue(const DeviceImpl::ControlLock& control, DeviceImpl& device,
                                     Resource::Parents parents, std::unique_ptr<provider::SharedReceiveQueue> backing) {
    auto state = Resource::create<SharedReceiveQueueImpl>(control, device, std::move(parents), std::move(backing));
    auto* const lane = &state->lane;
    return Internal::wrap<SharedReceiveQueue>(std::move(state), lane);
}

}  // namespace

SharedReceiveQueueImpl::SharedReceiveQueueImpl(DeviceImpl& device, provider::SharedReceiveQueue& backing)
    : Resource(device),
      lane{.call = backing.post.call,
           .queue = backing.post.queue,
           .gate = &device.gate(),
           .accepted{detail::need_receive}},
      depth(backing.depth),
      slices(backing.slices),
      number(backing.number),
      full(shared_queue_full(backing.depth)) {}

Result<SharedReceiveQueue> ProtectionDomain::create_shared_receive_queue(
    const SharedReceiveQueueOptions& options) const {
    constexpr std::string_view operation = "create a shared receive queue";
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainImpl>(*this, operation));
    DeviceImpl& device = domain->device();
    if (!device.capabilities().shared_receive_queues) return lacks(operation, device, "shared receive queues");
    RDMX_TRY(check_shared_depth(operation, device, options.depth));
    RDMX_TRY(check_limit(operation, device, "slices", options.slices, device.limits().max_shared_receive_slices));
    if ((options.xrc_domain == nullptr) != (options.completions == nullptr)) {
        return Error(Errc::invalid_argument, operation, "xrc_domain and completions go together; set both or neither");
    }
    std::shared_ptr<XrcDomainImpl> xrc;
    std::shared_ptr<CompletionQueueImpl> completions;
    if (options.xrc_domain != nullptr) {
        RDMX_ASSIGN(xrc, use_on<XrcDomainImpl>(device, *options.xrc_domain, operation, "XRC domain"));
        RDMX_ASSIGN(completions,
                    use_on<CompletionQueueImpl>(device, *options.completions, operation, "completion queue"));
    }

    const DeviceImpl::ControlLock control(device);
    RDMX_TRY(control.check(operation));
    auto backing = control->create_shared_receive_queue(
        {.domain = &domain->domain(),
         .depth = options.depth,
         .slices = options.slices,
         .xrc_domain = xrc ? &xrc->domain() : nullptr,
         .completions = xrc ? &completions->backing<provider::CompletionQueue>() : nullptr});
    if (!backing) return creation_error(operation, device, backing.error());
    return wrap_shared_queue(control, device, {domain, xrc, completions}, std::move(*backing));
}

Result<SharedReceiveQueue> ProtectionDomain::adopt(ibv_srq* native) const {
    constexpr std::string_view operation = "adopt a shared receive queue";
    RDMX_ASSIGN(const auto domain, Internal::use<ProtectionDomainImpl>(*this, operation));
    const DeviceImpl::ControlLock control(domain->device());
    RDMX_ASSIGN(auto* const library, domain->device().expose_for(control, native, operation));
    RDMX_ASSIGN(auto backing, library->adopt_shared_receive_queue(native, domain->domain()));
    return wrap_shared_queue(control, domain->device(), {domain}, std::move(backing));
}

std::uint32_t SharedReceiveQueue::depth() const noexcept {
    const auto* state = Internal::peek<SharedReceiveQueueImpl>(*this);
    return state != nullptr ? state->depth.load() : 0;
}

std::uint32_t SharedReceiveQueue::slices() const noexcept {
    const auto* state = Internal::peek<SharedReceiveQueueImpl>(*this);
    return state != nullptr ? state->slices : 0;
}

std::optional<std::uint32_t> SharedReceiveQueue::number() const noexcept {
    const auto* state = Internal::peek<SharedReceiveQueueImpl>(*this);
    return state != nullptr ? state->number : std::nullopt;
}

Result<> SharedReceiveQueue::arm(std::uint32_t limit) {
    constexpr std::string_view operation = "arm a shared receive queue";
    RDMX_ASSIGN(const auto state, Internal::use<SharedReceiveQueueImpl>(*this, operation));
    const Resource::UseLock use(*state);
    RDMX_TRY(use.check(operation));
    if (const std::uint32_t most = state->depth; limit > most) {
        return Error(Errc::limit_exceeded, operation, concat("the limit is ", limit, ", but its depth is ", most));
    }
    if (const auto done = state->queue().arm(limit); !done)
        return device_error(operation, state->device(), done.error());
    return {};
}

Result<std::uint32_t> SharedReceiveQueue::limit() const {
    constexpr std::string_view operation = "query a shared receive queue";
    RDMX_ASSIGN(const auto state, Internal::use<SharedReceiveQueueImpl>(*this, operation));
    const Resource::UseLock use(*state);
    RDMX_TRY(use.check(operation));
    auto armed = state->queue().query_limit();
    if (!armed) return device_error(operation, state->device(), armed.error());
    return armed;
}

Result<> SharedReceiveQueue::resize(std::uint32_t depth) {
    constexpr std::string_view operation = "resize a shared receive queue";
    RDMX_ASSIGN(const auto state, Internal::use<SharedReceiveQueueImpl>(*this, operation));
    const Resource::UseLock use(*state);
    RDMX_TRY(use.check(operation));
    const DeviceImpl& device = state->device();
    if (!device.capabilities().resize_shared_receive_queue) {
        return lacks(operation, device, "resizing of shared receive queues");
    }
    RDMX_TRY(check_shared_depth(operation, device, depth));
    if (const auto armed = state->queue().query_limit().value_or(0U); armed > depth) {
        return Error(Errc::invalid_argument, operation, concat("it is armed at ", armed, "; arm() it lower first"));
    }
    if (const auto done = state->queue().resize(depth); !done) return resize_error(operation, device, done.error());
    state->depth = state->queue().depth;
    state->full = shared_queue_full(state->depth);
    return {};
}

Result<std::optional<AsyncEvent>> SharedReceiveQueue::try_next_event() { return next_event_of(*this); }

Result<> SharedReceiveQueue::destroy() { return destroy_handle(*this, "destroy a shared receive queue"); }

Result<ibv_srq*> SharedReceiveQueue::native() const { return native_of<ibv_srq>(*this); }

}  // namespace rdmx
