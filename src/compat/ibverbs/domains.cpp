// Protection, parent, thread and XRC domains.

#include "compat/ibverbs/objects.hpp"

namespace rdmx::compat::ibverbs {
namespace {

ibv_xrcd* open_xrc_domain(ibv_context* context, ibv_xrcd_init_attr* wanted) {
    return pointer_call("ibv_open_xrcd", [&]() -> Result<ibv_xrcd*> {
        if (wanted->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED) return refusal(EOPNOTSUPP, "comp_mask has unknown bits");
        if (wanted->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
            return refusal(EINVAL, "comp_mask must name both fd and oflags");
        }
        auto domain = std::make_unique<XrcDomain>();
        RDMX_ASSIGN(domain->session, session_of(context));
        RDMX_ASSIGN(const auto reply,
                    domain->session->run<uverbs::OpenXrcd>(
                        {0, static_cast<std::uint32_t>(wanted->fd), static_cast<std::uint32_t>(wanted->oflags)}));
        domain->context = context;
        domain->handle = reply->xrcd_handle;
        return domain.release();
    });
}

ibv_td* allocate_thread_domain(ibv_context* context, ibv_td_init_attr* wanted) {
    return pointer_call("ibv_alloc_td", [&]() -> Result<ibv_td*> {
        if (wanted->comp_mask != 0) return refusal(EINVAL, "comp_mask must be 0");
        return new ThreadDomain{{context}};
    });
}

int free_thread_domain(ibv_td* td) {
    return errno_call("ibv_dealloc_td", [&]() -> Result<> {
        auto* const domain = static_cast<ThreadDomain*>(td);
        if (domain->parents != 0) return refusal(EBUSY, "a parent domain uses it");
        delete domain;
        return {};
    });
}

/// Its allocators are never called, which the interface allows.
ibv_pd* allocate_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* wanted) {
    return pointer_call("ibv_alloc_parent_domain", [&]() -> Result<ibv_pd*> {
        if ((wanted->comp_mask &
             ~std::uint32_t{IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT}) != 0) {
            return refusal(EOPNOTSUPP, "comp_mask has unknown bits");
        }
        auto domain = std::make_unique<Domain>();
        RDMX_ASSIGN(domain->session, session_of(context));
        RDMX_ASSIGN(domain->handle, handle_in(*domain->session, wanted->pd, "protection domain"));
        domain->context = context;
        domain->protection = &own(wanted->pd);
        domain->thread = static_cast<ThreadDomain*>(wanted->td);
        ++domain->protection->parents;
        if (domain->thread != nullptr) ++domain->thread->parents;
        return domain.release();
    });
}

}  // namespace

void add_domain_functions(verbs_context& table) noexcept {
    table.open_xrcd = open_xrc_domain;
    table.close_xrcd = [](ibv_xrcd* domain) { return destroy_plain<uverbs::CloseXrcd>("ibv_close_xrcd", domain); };
    table.alloc_td = allocate_thread_domain;
    table.dealloc_td = free_thread_domain;
    table.alloc_parent_domain = allocate_parent_domain;
}

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    return pointer_call(__func__, [&]() -> Result<ibv_pd*> {
        auto domain = std::make_unique<Domain>();
        RDMX_ASSIGN(domain->session, session_of(context));
        RDMX_ASSIGN(const auto reply, domain->session->run<uverbs::AllocPd>({}));
        domain->context = context;
        domain->handle = reply->pd_handle;
        return domain.release();
    });
}

int ibv_dealloc_pd(ibv_pd* pd) {
    Domain& domain = own(pd);
    if (domain.parents != 0) return errno_call(__func__, [] { return refusal(EBUSY, "a parent domain uses it"); });
    if (domain.protection == nullptr) return destroy_plain<uverbs::DeallocPd>(__func__, pd);
    --domain.protection->parents;
    if (domain.thread != nullptr) --domain.thread->parents;
    retire(std::unique_ptr<Domain>(&domain));
    return 0;
}

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
