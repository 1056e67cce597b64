// Regions and windows.

#include <sys/stat.h>
#include <unistd.h>

#include "compat/ibverbs/objects.hpp"
#include "embedded/node.hpp"

namespace rdmx::compat::ibverbs {
namespace {

Result<ibv_mr*> register_region(ibv_pd* domain, void* start, std::size_t size, std::uint64_t address, unsigned access) {
    if (domain == nullptr) return refusal(EINVAL, "it needs a protection domain");
    auto region = std::make_unique<Region>();
    region->session = own(domain).session;
    if (size != SIZE_MAX) RDMX_TRY(check_bounds({{"the length", size, region->session->limits().region_size}}));
    ib_uverbs_reg_mr request{};
    request.start = reinterpret_cast<std::uintptr_t>(start);
    request.length = size;
    request.hca_va = address;
    request.pd_handle = domain->handle;
    request.access_flags = access;
    RDMX_ASSIGN(const auto reply, region->session->run<uverbs::RegMr>(request));
    static_cast<ibv_mr&>(*region) = {domain->context, domain, start, size, reply->mr_handle, reply->lkey, reply->rkey};
    return region.release();
}

ibv_mw* allocate_window(ibv_pd* domain, ibv_mw_type type) {
    return pointer_call("ibv_alloc_mw", [&]() -> Result<ibv_mw*> {
        auto window = std::make_unique<Object<ibv_mw>>();
        window->session = own(domain).session;
        ib_uverbs_alloc_mw request{};
        request.pd_handle = domain->handle;
        request.mw_type = static_cast<std::uint8_t>(type);
        RDMX_ASSIGN(const auto reply, window->session->run<uverbs::AllocMw>(request));
        static_cast<ibv_mw&>(*window) = {domain->context, domain, reply->rkey, reply->mw_handle, type};
        return window.release();
    });
}

/// The device pages memory in as it checks a key, so a prefetch is that check and no more.
int advise(ibv_pd* pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge* slices, std::uint32_t count) {
    return errno_call("ibv_advise_mr", [&]() -> Result<> {
        RDMX_TRY(own(pd).session->check());
        if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) return refusal(EOPNOTSUPP, "the advice is unknown");
        if ((flags & ~std::uint32_t{IBV_ADVISE_MR_FLAG_FLUSH}) != 0) return refusal(EINVAL, "flags has unknown bits");
        const embedded::Touched touched{.size = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT ? 0 : UINT32_MAX};
        embedded::Node& node = own(pd).session->node();
        const embedded::Node::Locked locked(node);
        const std::uint32_t access =
            embedded::permit::on_demand |
            (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? embedded::permit::local_write : 0);
        for (const ibv_sge& slice : std::span(slices, count)) {
            if (!node.adapter.regions.resolve(*node.adapter.domains.find(pd->handle),
                                              {slice.addr, slice.length, slice.lkey}, access, touched)) {
                return refusal(EFAULT, "an SGE is not in mapped memory of an on-demand region that allows this");
            }
        }
        return {};
    });
}

}  // namespace

void add_memory_functions(verbs_context& table) noexcept {
    table.context.ops.alloc_mw = allocate_window;
    table.context.ops.dealloc_mw = [](ibv_mw* window) {
        return destroy_plain<uverbs::DeallocMw>("ibv_dealloc_mw", window);
    };
    table.advise_mr = advise;
}

extern "C" {

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, unsigned access) {
    return pointer_call("ibv_reg_mr", [&] { return register_region(pd, addr, length, iova, access); });
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
    return ibv_reg_mr_iova(pd, addr, length, reinterpret_cast<std::uintptr_t>(addr), access);
}

/// The device reaches a dma-buf through a mapping, so any file that can be mapped will do.
ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                          int access) {
    return pointer_call(__func__, [&]() -> Result<ibv_mr*> {
        struct stat status{};
        RDMX_TRY(checked("map a dma-buf", fstat(fd, &status)));
        const auto size = static_cast<std::uint64_t>(status.st_size);
        if (offset > size || length > size - offset) return refusal(EINVAL, concat("the buffer has ", size, " bytes"));
        const std::uint64_t lead = offset % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
        RDMX_ASSIGN(Mapping mapping, Mapping::shared(fd, offset - lead, lead + length));
        RDMX_ASSIGN(ibv_mr * region,
                    register_region(pd, mapping.bytes().data() + lead, length, iova, static_cast<unsigned>(access)));
        own(region).dma_buffer = std::move(mapping);
        region->addr = reinterpret_cast<void*>(offset);
        return region;
    });
}

int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, std::size_t length, int access) {
    int outcome = IBV_REREG_MR_ERR_INPUT;
    errno_call(__func__, [&]() -> Result<> {
        const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
        const bool new_domain = (flags & IBV_REREG_MR_CHANGE_PD) != 0;
        if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || (moves && (addr == nullptr || length == 0)) ||
            (access != 0 && (flags & IBV_REREG_MR_CHANGE_ACCESS) == 0)) {
            return refusal(EINVAL, "the flags do not fit the other arguments");
        }
        Session& session = *own(mr).session;
        ib_uverbs_rereg_mr request{};
        request.mr_handle = mr->handle;
        request.flags = static_cast<std::uint32_t>(flags);
        request.start = request.hca_va = reinterpret_cast<std::uintptr_t>(addr);
        request.length = length;
        request.access_flags = static_cast<std::uint32_t>(access);
        RDMX_ASSIGN(request.pd_handle, handle_in(session, new_domain ? pd : mr->pd, "protection domain"));
        outcome = IBV_REREG_MR_ERR_CMD;
        // The device changes the keys unless it is told not to. Adapters keep them, and C programs count on that.
        const std::uint64_t keep_keys = 1;
        RDMX_ASSIGN(const auto reply,
                    session.run<uverbs::ReregMr>(request, {.request = std::as_bytes(std::span(&keep_keys, 1))}));
        if (moves) std::tie(mr->addr, mr->length) = std::pair(addr, length);
        if (new_domain) mr->pd = pd;
        mr->lkey = reply->lkey;
        mr->rkey = reply->rkey;
        outcome = 0;
        return {};
    });
    return outcome;
}

int ibv_dereg_mr(ibv_mr* mr) { return destroy_plain<uverbs::DeregMr>(__func__, mr); }

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
