// The uverbs commands that not every adapter has: windows, changes of size, shared receive queues and XRC.

#include <rdma/ib_user_ioctl_verbs.h>

#include <cerrno>

#include "embedded/verbs/verbs_file.hpp"
#include "verbs/wire.hpp"

namespace rdmx::embedded {

int VerbsFile::reregister_region(const ib_uverbs_rereg_mr& request, ib_uverbs_rereg_mr_resp& reply) {
    Adapter& adapter = node_->adapter;
    const bool keeps_key = driver_word_.has_value();
    const Region* old = owned(adapter.regions, request.mr_handle);
    if (old == nullptr || old->window != WindowType::none) return ENOENT;
    const bool moves = (request.flags & wire::encode_region_change(true, false, false)) != 0;
    const bool new_domain = (request.flags & wire::encode_region_change(false, true, false)) != 0;
    const bool new_access = (request.flags & wire::encode_region_change(false, false, true)) != 0;
    const bool implicit = old->memory.size() > adapter.limits.region_size;
    const std::uint64_t start = moves      ? request.start
                                : implicit ? 0
                                           : reinterpret_cast<std::uintptr_t>(old->memory.data());
    const std::uint64_t length = moves ? request.length : implicit ? whole_address_space : old->memory.size();
    const std::uint64_t address = moves ? request.hca_va : implicit ? 0 : old->address;
    const std::uint32_t access = new_access ? request.access_flags : old->access;
    if (const int error = check_registration(start, length, address, access); error != 0) {
        return error;
    }
    if (old != owned(adapter.regions, request.mr_handle)) return EINVAL;
    Domain* domain = new_domain ? owned(adapter.domains, request.pd_handle) : &*old->domain;
    if (domain == nullptr) return ENOENT;
    if (old->users != 0) return EBUSY;

    auto region = std::make_unique<Region>(*domain);
    region->cover(start, length, address, access);
    region->key =
        keeps_key ? old->key : request.mr_handle << Regions::key_shift | ((old->key & UINT8_MAX) % UINT8_MAX + 1);
    if (region->memory.data() == old->memory.data() && length <= old->memory.size())
        region->library_offset = old->library_offset;
    reply.lkey = reply.rkey = region->key;
    adapter.fabric.revoke_references();
    adapter.regions.replace(request.mr_handle, std::move(region));
    return 0;
}

int VerbsFile::create_window(const ib_uverbs_alloc_mw& request, ib_uverbs_alloc_mw_resp& reply) {
    Adapter& adapter = node_->adapter;
    Domain* domain = owned(adapter.domains, request.pd_handle);
    const WindowType type{request.mw_type};
    if (domain == nullptr || (type != WindowType::domain && type != WindowType::connection)) return EINVAL;
    const auto number = adapter.regions.vacancy(adapter.limits.regions);
    if (!number) return ENOMEM;
    Region& window = adapter.regions.add(*number, std::make_unique<Region>(*domain));
    window.window = type;
    reply.rkey = window.key = *number << Regions::key_shift | adapter.next_key_byte();
    reply.mw_handle = *number;
    return 0;
}

int VerbsFile::destroy_window(const ib_uverbs_dealloc_mw& request) {
    const Region* window = owned(node_->adapter.regions, request.mw_handle);
    if (window == nullptr || window->window == WindowType::none) return ENOENT;
    node_->adapter.deregister(request.mw_handle);
    return 0;
}

int VerbsFile::resize_completion_queue(const ib_uverbs_resize_cq& request, ib_uverbs_resize_cq_resp& reply) {
    CompletionQueue* queue = owned(node_->adapter.completion_queues, request.cq_handle);
    if (queue != nullptr) queue->purge();
    if (queue == nullptr || request.cqe < std::max(queue->size(), 1U) ||
        request.cqe > node_->adapter.limits.completion_queue_capacity) {
        return EINVAL;
    }
    queue->resize(request.cqe);
    reply.cqe = request.cqe;
    return 0;
}

int VerbsFile::create_shared_queue(const ib_uverbs_create_srq& request, ib_uverbs_create_srq_resp& reply) {
    Adapter& adapter = node_->adapter;
    Domain* domain = owned(adapter.domains, request.pd_handle);
    if (domain == nullptr || request.max_wr == 0 || request.max_wr > adapter.limits.queue_depth ||
        request.max_sge > adapter.limits.slices) {
        return EINVAL;
    }
    const auto index = adapter.shared_queues.vacancy(std::min(adapter.limits.queue_pairs, Limits().queue_pairs));
    if (!index) return ENOMEM;
    reply.max_wr = granted(request.max_wr, adapter.limits.queue_depth, 1);
    reply.max_sge = granted(request.max_sge, adapter.limits.slices, 1);
    SharedReceiveQueue& queue =
        adapter.shared_queues.add(*index, std::make_unique<SharedReceiveQueue>(*domain, reply.max_wr, reply.max_sge));
    queue.owner = async_.get();
    queue.token = request.user_handle;
    reply.srq_handle = *index;
    driver_word_ = reinterpret_cast<std::uintptr_t>(&queue);
    return 0;
}

int VerbsFile::create_xrc_queue(const ib_uverbs_create_xsrq& request, ib_uverbs_create_srq_resp& reply) {
    Adapter& adapter = node_->adapter;
    if (request.srq_type != IB_UVERBS_SRQT_XRC) return EOPNOTSUPP;
    XrcDomain* domain = owned(adapter.xrc_domains, request.xrcd_handle);
    CompletionQueue* completions = owned(adapter.completion_queues, request.cq_handle);
    if (domain == nullptr || completions == nullptr) return EINVAL;
    ib_uverbs_create_srq basic{};
    basic.user_handle = request.user_handle;
    basic.pd_handle = request.pd_handle;
    basic.max_wr = request.max_wr;
    basic.max_sge = request.max_sge;
    if (const int error = create_shared_queue(basic, reply); error != 0) return error;
    adapter.shared_queues.find(reply.srq_handle)->xrc.emplace(*domain, *completions);
    reply.srqn = adapter.fabric.node() << queue_pair_bits | reply.srq_handle;
    return 0;
}

int VerbsFile::modify_shared_queue(const ib_uverbs_modify_srq& request) {
    SharedReceiveQueue* queue = owned(node_->adapter.shared_queues, request.srq_handle);
    if (queue == nullptr) return ENOENT;
    const bool resizes = (request.attr_mask & wire::shared_queue_mask::depth) != 0;
    const std::uint32_t depth = resizes ? request.max_wr : queue->receives.depth();
    const std::uint32_t limit =
        (request.attr_mask & wire::shared_queue_mask::limit) != 0 ? request.srq_limit : queue->limit;
    if (depth < std::max({queue->receives.size(), limit, 1U}) || depth > node_->adapter.limits.queue_depth)
        return EINVAL;
    if (resizes) queue->receives.resize(depth);
    queue->limit = limit;
    return 0;
}

int VerbsFile::query_shared_queue(const ib_uverbs_query_srq& request, ib_uverbs_query_srq_resp& reply) const {
    const SharedReceiveQueue* queue = owned(node_->adapter.shared_queues, request.srq_handle);
    if (queue == nullptr) return ENOENT;
    reply = {queue->receives.depth(), queue->receives.slices(), queue->limit, 0};
    return 0;
}

int VerbsFile::destroy_shared_queue(const ib_uverbs_destroy_srq& request, ib_uverbs_destroy_srq_resp& reply) {
    Adapter& adapter = node_->adapter;
    const SharedReceiveQueue* queue = owned(adapter.shared_queues, request.srq_handle);
    if (queue == nullptr) return ENOENT;
    if (queue->xrc) {
        for (const auto& [place, server] : queue->xrc->servers) adapter.queue_pairs.remove(index_of(server));
    } else if (queue->users != 0) {
        return EBUSY;
    }
    reply.events_reported = queue->withdraw_events();
    adapter.shared_queues.remove(request.srq_handle);
    return 0;
}

int VerbsFile::open_xrc_domain(const ib_uverbs_open_xrcd& request, ib_uverbs_open_xrcd_resp& reply) {
    Adapter& adapter = node_->adapter;
    if (adapter.iwarp) return EOPNOTSUPP;
    const auto number = adapter.xrc_domains.vacancy(adapter.limits.protection_domains);
    if (!number) return ENOMEM;
    auto domain = std::make_unique<XrcDomain>(adapter.fabric);
    if (const int error = domain->open(static_cast<int>(request.fd), request.oflags); error != 0) return error;
    domain->owner = domain->no_domain.owner = async_.get();
    adapter.xrc_domains.add(*number, std::move(domain));
    reply.xrcd_handle = *number;
    return 0;
}

int VerbsFile::close_xrc_domain(const ib_uverbs_close_xrcd& request) {
    const XrcDomain* domain = owned(node_->adapter.xrc_domains, request.xrcd_handle);
    if (domain == nullptr) return ENOENT;
    if (domain->users != 0) return EBUSY;
    node_->adapter.xrc_domains.remove(request.xrcd_handle);
    return 0;
}

int VerbsFile::open_target(const ib_uverbs_open_qp& request, ib_uverbs_create_qp_resp& reply) {
    if (QueuePairType{request.qp_type} != QueuePairType::xrc_target) return EINVAL;
    return hold_target(request.pd_handle, request.qpn, request.user_handle, reply);
}

int VerbsFile::hold_target(std::uint32_t domain_handle, std::optional<std::uint32_t> number, std::uint64_t token,
                           ib_uverbs_create_qp_resp& reply) {
    Adapter& adapter = node_->adapter;
    XrcDomain* domain = owned(adapter.xrc_domains, domain_handle);
    if (domain == nullptr) return ENOENT;
    const XrcDomain::Guard guard(*domain);
    if (!guard) return ETIMEDOUT;
    auto place = number ? domain->find(*number) : std::nullopt;
    if (number && !place) return EINVAL;

    // A new target takes its handle's number, unless a target that has outlived its maker still has that.
    for (std::uint32_t tries = 0; tries <= XrcDomain::most_targets; ++tries) {
        QueuePair* handle = adapter.add_queue_pair(domain->no_domain, domain->no_completions, domain->no_completions,
                                                   {0, QueuePairType::xrc_target, {0, 0, 0, 0, 0}, false});
        if (handle == nullptr) break;
        const std::uint32_t own = handle->description.number;
        const bool taken = !number && domain->find(own);
        if (!number && !taken) place = domain->add(own);
        if (place) {
            handle->target_hold = std::make_unique<TargetHold>(*domain, *place);
            handle->token = token;
            reply.qp_handle = index_of(own);
            reply.qpn = number.value_or(own);
            return 0;
        }
        adapter.queue_pairs.remove(index_of(own));
        if (!taken) break;
    }
    return ENOMEM;
}

}  // namespace rdmx::embedded
