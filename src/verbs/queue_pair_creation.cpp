#include "verbs/queue_pair_creation.hpp"

#include <algorithm>
#include <cerrno>

#include "verbs/completion_impls.hpp"
#include "verbs/protection_domain_impl.hpp"
#include "verbs/refusals.hpp"
#include "verbs/shared_receive_queue_impl.hpp"
#include "verbs/xrc_domain_impl.hpp"

namespace rdmx {

using detail::Internal;

Result<QueuePairParents> QueuePairParents::of(std::string_view operation, const ProtectionDomain& domain,
                                              const CompletionQueue& send, const CompletionQueue& receive,
                                              const SharedReceiveQueue* shared) {
    QueuePairParents parents;
    RDMX_ASSIGN(parents.domain, Internal::use<ProtectionDomainImpl>(domain, operation));
    const DeviceImpl& device = parents.domain->device();
    RDMX_TRY(device.check(operation));
    RDMX_ASSIGN(parents.send, use_on<CompletionQueueImpl>(device, send, operation, "completion queue"));
    RDMX_ASSIGN(parents.receive, &receive == &send
                                     ? parents.send
                                     : use_on<CompletionQueueImpl>(device, receive, operation, "completion queue"));
    if (shared == nullptr) return parents;
    RDMX_ASSIGN(parents.shared, use_on<SharedReceiveQueueImpl>(device, *shared, operation, "shared receive queue"));
    if (!parents.shared->number) return parents;
    return Error(Errc::invalid_argument, operation,
                 "the shared receive queue is for XRC, and serves only its domain's targets");
}

provider::QueuePairRequest QueuePairParents::request(const QueuePairOptions& options) const {
    QueuePairCapacity capacity = options.capacity;
    if (shared || options.type == QueuePairType::xrc_initiator) capacity.receive_depth = capacity.receive_slices = 0;
    return {.domain = &domain->domain(),
            .send_completions = &send->backing<provider::CompletionQueue>(),
            .receive_completions = &receive->backing<provider::CompletionQueue>(),
            .type = options.type,
            .capacity = capacity,
            .shared_receive_queue = shared ? &shared->queue() : nullptr};
}

std::shared_ptr<QueuePairImpl> QueuePairParents::own(const DeviceImpl::ControlLock& control,
                                                     std::unique_ptr<provider::QueuePair> backing,
                                                     const QueuePairOptions& options) && {
    DeviceImpl& device = domain->device();
    const bool shares_receives = shared != nullptr;
    CompletionQueueImpl& receives = *receive;
    auto core = Resource::create<QueuePairImpl>(
        control, device, {std::move(domain), std::move(send), std::move(receive), std::move(shared)},
        std::move(backing), options, shares_receives);
    if (core->type == QueuePairType::datagram) core->datagram_receives.guard(core->receive_lane, receives);
    return core;
}

namespace {

std::uint8_t choose_port(DeviceImpl& device, std::optional<std::uint8_t> asked) {
    if (asked || device.record().info.port_count == 1) return asked.value_or(1);
    return device.active_port().value_or(1);
}

Result<> check_queue_pair_options(std::string_view operation, const DeviceImpl& device,
                                  const QueuePairOptions& options) {
    if (options.type == QueuePairType::datagram && !device.capabilities().datagrams) {
        return lacks(operation, device, "datagrams");
    }
    if (options.type != QueuePairType::datagram && !device.capabilities().reliable_connected) {
        return lacks(operation, device, "connected queue pairs and no connection manager, only datagrams");
    }
    if (options.type == QueuePairType::unreliable && !device.capabilities().unreliable_connected) {
        return lacks(operation, device, "unreliable connections");
    }
    if (options.type == QueuePairType::xrc_target) {
        return Error(Errc::invalid_argument, operation, "an XRC target is made by XrcDomain::create_target()");
    }
    if (options.type == QueuePairType::xrc_initiator) {
        if (!device.capabilities().xrc) return lacks(operation, device, "XRC");
        if (options.shared_receive_queue != nullptr) {
            return Error(Errc::invalid_argument, operation,
                         "an XRC initiator only sends, so it takes no shared_receive_queue");
        }
    }
    const QueuePairCapacity& asked = options.capacity;
    const DeviceLimits& limits = device.limits();
    RDMX_TRY(device.check_port(operation, options.port.value_or(1)));
    RDMX_TRY(check_limit(operation, device, "send_depth", asked.send_depth, limits.max_queue_depth));
    RDMX_TRY(check_limit(operation, device, "receive_depth", asked.receive_depth, limits.max_queue_depth));
    RDMX_TRY(check_limit(operation, device, "send_slices", asked.send_slices, limits.max_slices));
    return check_limit(operation, device, "receive_slices", asked.receive_slices, limits.max_slices);
}

/// Creates a queue pair that has all the inline room it asks for. If the device grants less, that is the limit.
provider::Created<provider::QueuePair> create_in_full(std::string_view operation,
                                                      const DeviceImpl::ControlLock& control, const DeviceImpl& device,
                                                      const provider::QueuePairRequest& request) {
    auto backing = control->create_queue_pair(request);
    if (!backing) return backing;
    const auto enough = check_limit(operation, device, "inline_bytes", request.capacity.inline_bytes,
                                    (*backing)->capacity.inline_bytes);
    if (enough) return backing;
    static_cast<void>((*backing)->destroy());
    return enough.error();
}

/// No query tells the inline limit, nor the send depth that fits beside the other capacities; so after a refusal they
/// are found by bisection. Unset if the refusal does not come again, or comes even with the `least`.
std::optional<std::uint32_t> probe_limit(const DeviceImpl::ControlLock& control, const DeviceImpl& device,
                                         provider::QueuePairRequest request, std::uint32_t QueuePairCapacity::* field,
                                         std::uint32_t least) {
    std::uint32_t refused = request.capacity.*field;
    const auto works = [&](std::uint32_t amount) {
        request.capacity.*field = amount;
        const auto trial = create_in_full("probe", control, device, request);
        return trial && (*trial)->destroy();
    };
    if (refused <= least || works(refused) || !works(least)) return std::nullopt;
    std::uint32_t granted = least;
    while (refused - granted > 1) {
        const std::uint32_t middle = granted + ((refused - granted) / 2);
        (works(middle) ? granted : refused) = middle;
    }
    return granted;
}

Result<std::shared_ptr<QueuePairImpl>> create_core(std::string_view operation, QueuePairParents&& parents,
                                                   const QueuePairOptions& options) {
    DeviceImpl& device = parents.domain->device();
    std::shared_ptr<QueuePairImpl> core;
    const DeviceImpl::ControlLock control(device);
    RDMX_TRY(control.check(operation));
    auto backing = create_in_full(operation, control, device, parents.request(options));
    if (backing) {
        core = std::move(parents).own(control, std::move(*backing), options);
        if (options.initialize) RDMX_TRY(core->initialize_new(control));
        return core;
    }
    if (backing.error().code() == Errc::limit_exceeded) return backing.error();
    // Some providers give no reason.
    if (const int number = backing.error().system_errno(); number == EINVAL || number == 0) {
        const provider::QueuePairRequest request = parents.request(options);
        if (const auto limit = probe_limit(control, device, request, &QueuePairCapacity::inline_bytes, 0)) {
            return over_limit(operation, device, "inline_bytes", options.capacity.inline_bytes, *limit);
        }
        if (const auto limit = probe_limit(control, device, request, &QueuePairCapacity::send_depth, 1)) {
            return over_limit(operation, device, "send_depth", options.capacity.send_depth, *limit);
        }
    }
    return creation_error(operation, device, backing.error());
}

/// A new target in `init`, or with a number, one that exists.
Result<QueuePair> make_target(std::string_view operation, const std::shared_ptr<XrcDomainImpl>& domain,
                              std::optional<std::uint32_t> number, std::uint8_t port) {
    DeviceImpl& device = domain->device();
    RDMX_TRY(device.check_port(operation, port));
    std::shared_ptr<QueuePairImpl> core;
    {
        const DeviceImpl::ControlLock control(device);
        RDMX_TRY(control.check(operation));
        auto backing = control->open_xrc_target(domain->domain(), number);
        if (!backing && number && backing.error().system_errno() == EINVAL) {
            return explained(backing.error(), Errc::invalid_argument, operation,
                             concat("the domain has no target ", *number));
        }
        if (!backing) return creation_error(operation, device, backing.error());
        core = Resource::create<QueuePairImpl>(control, device, {domain}, std::move(*backing),
                                               QueuePairOptions{.port = port}, false);
    }
    if (number) {
        RDMX_ASSIGN(const QueuePairAttributes present, core->query());
        if (present.state != QueuePairState::reset) core->assume(present);
    } else {
        RDMX_TRY(core->initialize());
    }
    return QueuePairImpl::handle(std::move(core));
}

}  // namespace

Result<std::shared_ptr<QueuePairImpl>> QueuePairParents::create(std::string_view operation,
                                                                QueuePairOptions options) && {
    options.port = choose_port(domain->device(), options.port);
    RDMX_TRY(check_queue_pair_options(operation, domain->device(), options));
    return create_core(operation, std::move(*this), options);
}

Result<QueuePair> ProtectionDomain::create_queue_pair(const CompletionQueue& completions,
                                                      const QueuePairOptions& options) const {
    return create_queue_pair(completions, completions, options);
}

Result<QueuePair> ProtectionDomain::create_queue_pair(const CompletionQueue& send_completions,
                                                      const CompletionQueue& receive_completions,
                                                      const QueuePairOptions& options) const {
    constexpr std::string_view operation = "create a queue pair";
    RDMX_ASSIGN(auto parents, QueuePairParents::of(operation, *this, send_completions, receive_completions,
                                                   options.shared_receive_queue));
    RDMX_ASSIGN(auto core, std::move(parents).create(operation, options));
    return QueuePairImpl::handle(std::move(core));
}

Result<QueuePair> QueuePair::create_similar() const {
    constexpr std::string_view operation = "create a queue pair like another";
    RDMX_ASSIGN(const auto model, Internal::use<QueuePairImpl>(*this, operation));
    const QueuePairImpl::Known known = model->known();
    if (model->type == QueuePairType::xrc_target) {
        return make_target(operation, model->parent<XrcDomainImpl>(0), std::nullopt, known.port);
    }
    QueuePairParents parents{model->parent<ProtectionDomainImpl>(0), model->parent<CompletionQueueImpl>(1),
                             model->parent<CompletionQueueImpl>(2), model->parent<SharedReceiveQueueImpl>(3)};
    // What a device grants can be over what it lets one ask for.
    const DeviceLimits& limits = model->device().limits();
    QueuePairCapacity room = model->capacity;
    room.send_depth = std::min(room.send_depth, limits.max_queue_depth);
    room.receive_depth = std::min(room.receive_depth, limits.max_queue_depth);
    room.send_slices = std::min(room.send_slices, limits.max_slices);
    room.receive_slices = std::min(room.receive_slices, limits.max_slices);
    RDMX_ASSIGN(auto core, create_core(operation, std::move(parents),
                                       {.type = model->type,
                                        .capacity = room,
                                        .port = known.port,
                                        .pkey_index = known.pkey_index,
                                        .qkey = known.qkey}));
    return QueuePairImpl::handle(std::move(core));
}

Result<QueuePair> XrcDomain::create_target(std::optional<std::uint8_t> port) const {
    constexpr std::string_view operation = "create an XRC target";
    RDMX_ASSIGN(const auto domain, Internal::use<XrcDomainImpl>(*this, operation));
    return make_target(operation, domain, std::nullopt, choose_port(domain->device(), port));
}

Result<QueuePair> XrcDomain::open_target(std::uint32_t number) const {
    constexpr std::string_view operation = "open an XRC target";
    RDMX_ASSIGN(const auto domain, Internal::use<XrcDomainImpl>(*this, operation));
    return make_target(operation, domain, number, 1);
}

Result<QueuePair> ProtectionDomain::adopt(ibv_qp* native, const CompletionQueue& send_completions,
                                          const CompletionQueue& receive_completions,
                                          const SharedReceiveQueue* shared_receive_queue) const {
    constexpr std::string_view operation = "adopt a queue pair";
    RDMX_ASSIGN(auto parents,
                QueuePairParents::of(operation, *this, send_completions, receive_completions, shared_receive_queue));
    DeviceImpl& device = parents.domain->device();
    const DeviceImpl::ControlLock control(device);
    RDMX_ASSIGN(auto* const library, device.expose_for(control, native, operation));
    RDMX_ASSIGN(auto backing, library->adopt_queue_pair(native, parents.request()));
    const QueuePairAttributes present = backing->query().value_or(QueuePairAttributes{});
    auto core = std::move(parents).own(control, std::move(backing));
    if (present.state != QueuePairState::reset) core->assume(present);
    return QueuePairImpl::handle(std::move(core));
}

}  // namespace rdmx
