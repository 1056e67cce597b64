// What only some devices have: shared receive queues, windows, dma-buf regions and XRC.

#include "providers/libibverbs/device.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <cerrno>

#include "base/try.hpp"
#include "providers/native/objects.hpp"
#include "verbs/wire.hpp"

namespace rdmx::provider::libibverbs {

Created<provider::SharedReceiveQueue> Device::create_shared_receive_queue(const SharedReceiveQueueRequest& request) {
    const ibv_srq_attr wanted{.max_wr = request.depth, .max_sge = request.slices, .srq_limit = 0};
    if (request.xrc_domain == nullptr) {
        ibv_srq_init_attr raw{.srq_context = nullptr, .attr = wanted};
        errno = 0;
        ibv_srq* const made = library_.create_srq(ProtectionDomain::of(*request.domain), &raw);
        if (made == nullptr) return last_error("ibv_create_srq");
        return wrap(made, raw.attr);
    }

    // The inline wrapper would need the library at link time.
    const verbs_context* const extended = verbs_get_ctx_op(context_, create_srq_ex);
    if (extended == nullptr) return unsupported();
    ibv_srq_init_attr_ex raw{};
    raw.attr = wanted;
    raw.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    raw.srq_type = IBV_SRQT_XRC;
    raw.pd = ProtectionDomain::of(*request.domain);
    raw.xrcd = XrcDomain::of(*request.xrc_domain);
    raw.cq = CompletionQueue::of(*request.completions);
    errno = 0;
    ibv_srq* const made = extended->create_srq_ex(context_, &raw);
    if (made == nullptr) return last_error("ibv_create_srq_ex");
    auto queue = std::make_unique<SharedReceiveQueue>(library_, made, raw.attr);
    const Result<> numbered = check_status("ibv_get_srq_num", ibv_get_srq_num(made, &queue->number.emplace()));
    return native::finish<provider::SharedReceiveQueue>(std::move(queue), numbered);
}

Created<provider::MemoryWindow> Device::create_window(provider::ProtectionDomain& domain, WindowType type) {
    errno = 0;
    ibv_mw* const made = ibv_alloc_mw(ProtectionDomain::of(domain), static_cast<ibv_mw_type>(type));
    if (made == nullptr) return last_error("ibv_alloc_mw");
    return std::make_unique<MemoryWindow>(library_, made);
}

Created<provider::MemoryRegion> Device::register_dma_buffer(provider::ProtectionDomain& domain, int fd,
                                                            std::uint64_t offset, std::span<std::byte> addresses,
                                                            Access access) {
    if (library_.reg_dmabuf_mr == nullptr) return errno_error("ibv_reg_dmabuf_mr", EOPNOTSUPP);
    errno = 0;
    ibv_mr* const made = library_.reg_dmabuf_mr(ProtectionDomain::of(domain), offset, addresses.size(),
                                                reinterpret_cast<std::uintptr_t>(addresses.data()), fd,
                                                static_cast<int>(wire::encode_region_access(access)));
    if (made == nullptr) return last_error("ibv_reg_dmabuf_mr");
    auto region = std::make_unique<MemoryRegion>(library_, made);
    region->bytes = addresses;
    return region;
}

Created<provider::XrcDomain> Device::open_xrc_domain(int fd, int flags) {
    ibv_xrcd_init_attr raw{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = fd, .oflags = flags};
    errno = 0;
    ibv_xrcd* const made = ibv_open_xrcd(context_, &raw);
    if (made == nullptr) return last_error("ibv_open_xrcd");
    return std::make_unique<XrcDomain>(library_, made);
}

Created<provider::QueuePair> Device::open_xrc_target(provider::XrcDomain& domain, std::optional<std::uint32_t> number) {
    ibv_qp* made = nullptr;
    if (number) {
        ibv_qp_open_attr raw{};
        raw.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
        raw.qp_num = *number;
        raw.xrcd = XrcDomain::of(domain);
        raw.qp_type = IBV_QPT_XRC_RECV;
        made = ibv_open_qp(context_, &raw);
    } else {
        const verbs_context* const extended = verbs_get_ctx_op(context_, create_qp_ex);
        if (extended == nullptr) return unsupported();
        ibv_qp_init_attr_ex raw{};
        raw.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        raw.xrcd = XrcDomain::of(domain);
        raw.qp_type = IBV_QPT_XRC_RECV;
        made = extended->create_qp_ex(context_, &raw);
    }
    if (made == nullptr) return last_error(number ? "ibv_open_qp" : "ibv_create_qp_ex");
    return std::make_unique<QueuePair>(library_, made, ibv_qp_cap{});
}

}  // namespace rdmx::provider::libibverbs

#endif
