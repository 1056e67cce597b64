#include "providers/libibverbs/device.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <cerrno>

#include "base/text.hpp"
#include "base/try.hpp"
#include "providers/attributes.hpp"
#include "providers/libibverbs/rxe.hpp"
#include "providers/libibverbs/siw.hpp"

namespace rdmx::provider::libibverbs {
namespace {

// A borrowed context comes with no record of its driver, so the software ones are known by what they report.
constexpr std::uint32_t siw_vendor = 0x626d74;
constexpr std::uint32_t rxe_vendor = 0xffffff;

std::uint64_t element_of(const ibv_async_event& event) noexcept {
    switch (event.event_type) {
        case IBV_EVENT_DEVICE_FATAL: return 0;
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
        case IBV_EVENT_SM_CHANGE:
        case IBV_EVENT_CLIENT_REREGISTER:
        case IBV_EVENT_GID_CHANGE: return static_cast<std::uint32_t>(event.element.port_num);
        default: return token_of(event.element.qp);
    }
}

Result<> check_parent(const void* actual, const void* given, std::string_view object, std::string_view parent) {
    if (actual == given) return {};
    return Error(Errc::invalid_argument, concat("take over an ", object), concat("it was made on another ", parent));
}

}  // namespace

Device::~Device() {
    if (ownership_ == Ownership::owned) library_.close_device(context_);
}

Transport Device::transport() const noexcept {
    switch (context_->device->transport_type) {
        case IBV_TRANSPORT_IB: return Transport::infiniband;  // Or RoCE, which each port's link layer tells.
        case IBV_TRANSPORT_IWARP: return Transport::iwarp;
        default: return Transport::unknown;
    }
}

Result<> Device::start() {
    if (ownership_ == Ownership::owned) {
        RDMX_TRY(make_non_blocking(context_->async_fd));
    } else {
        RDMX_ASSIGN(silence_, Signal::create());
    }
    ibv_device_attr raw{};
    RDMX_TRY(check_status("ibv_query_device", library_.query_device(context_, &raw)));
    vendor_ = raw.vendor_id;
    limits = decode_limits(raw, static_cast<std::uint32_t>(context_->num_comp_vectors));
    capabilities = decode_capabilities(raw, transport());
    // No flag tells of these two, and trying them can harm a provider, so the driver's quirks say where they are
    // missing.
    capabilities.resize_completion_queue = true;
    capabilities.dma_buffers = library_.reg_dmabuf_mr != nullptr;
    // Some drivers claim windows that their providers have no call for.
    if (context_->ops.alloc_mw == nullptr) capabilities.domain_windows = capabilities.connection_windows = false;
    return {};
}

std::unique_ptr<CompletionQueue> Device::wrap(ibv_cq* queue) const {
    if (vendor_ == siw_vendor) return std::make_unique<SiwCompletionQueue>(library_, queue);
    return std::make_unique<CompletionQueue>(library_, queue);
}

std::unique_ptr<SharedReceiveQueue> Device::wrap(ibv_srq* queue, const ibv_srq_attr& granted) const {
    if (vendor_ == siw_vendor) return std::make_unique<SiwSharedReceiveQueue>(library_, queue, granted);
    return std::make_unique<SharedReceiveQueue>(library_, queue, granted);
}

std::unique_ptr<QueuePair> Device::wrap(ibv_qp* pair, const ibv_qp_cap& granted) const {
    if (vendor_ == siw_vendor) return std::make_unique<SiwQueuePair>(library_, pair, granted);
    if (vendor_ == rxe_vendor) return std::make_unique<RxeQueuePair>(library_, pair, granted);
    return std::make_unique<QueuePair>(library_, pair, granted);
}

Result<PortInfo> Device::query_port(std::uint8_t port) {
    // The exported function fills only the oldest fields, so it is the last resort.
    ibv_port_attr raw{};
    const verbs_context* const extended = verbs_get_ctx_op(context_, query_port);
    RDMX_TRY(check_status("ibv_query_port",
                          extended != nullptr
                              ? extended->query_port(context_, port, &raw, sizeof raw)
                              : library_.query_port(context_, port, reinterpret_cast<_compat_ibv_port_attr*>(&raw))));
    return decode_port(raw, port, transport());
}

Result<std::vector<GidEntry>> Device::query_gids(std::uint8_t port) {
    constexpr std::size_t room = 256;
    std::vector<ibv_gid_entry> table(room);
    const ssize_t count = library_.query_gid_table == nullptr
                              ? -1
                              : library_.query_gid_table(context_, table.data(), room, 0, sizeof(ibv_gid_entry));
    if (count < 0) return Error(Errc::not_supported, "ibv_query_gid_table", "it is missing, or the table is too large");
    table.resize(static_cast<std::size_t>(count));
    std::vector<GidEntry> entries;
    for (const ibv_gid_entry& entry : table) {
        // An unused slot of an InfiniBand port still has the subnet prefix.
        const bool unused =
            entry.gid_type == IBV_GID_TYPE_IB && entry.gid.global.interface_id == 0 && transport() != Transport::iwarp;
        if (entry.port_num == port && !unused) entries.push_back(decode_gid(entry, entry.ndev_ifindex));
    }
    return entries;
}

Created<provider::ProtectionDomain> Device::create_protection_domain() {
    errno = 0;
    ibv_pd* const made = library_.alloc_pd(context_);
    if (made == nullptr) return last_error("ibv_alloc_pd");
    return std::make_unique<ProtectionDomain>(library_, made);
}

Created<provider::MemoryRegion> Device::register_memory(provider::ProtectionDomain& domain, std::span<std::byte> memory,
                                                        Access access) {
    errno = 0;
    ibv_mr* const made =
        library_.reg_mr_iova2(ProtectionDomain::of(domain), memory.data(), memory.size(),
                              reinterpret_cast<std::uintptr_t>(memory.data()), wire::encode_region_access(access));
    if (made == nullptr) return last_error("ibv_reg_mr");
    return std::make_unique<MemoryRegion>(library_, made);
}

Created<provider::AddressHandle> Device::create_address_handle(provider::ProtectionDomain& domain, const Route& route) {
    ibv_ah_attr raw{};
    copy_route(raw, wire::encode(route));
    errno = 0;
    ibv_ah* const made = library_.create_ah(ProtectionDomain::of(domain), &raw);
    if (made == nullptr) return last_error("ibv_create_ah");
    return std::make_unique<AddressHandle>(library_, made);
}

Created<provider::CompletionChannel> Device::create_completion_channel() {
    errno = 0;
    ibv_comp_channel* const made = library_.create_comp_channel(context_);
    if (made == nullptr) return last_error("ibv_create_comp_channel");
    if (const Result<> prepared = make_non_blocking(made->fd); !prepared) {
        library_.destroy_comp_channel(made);
        return prepared.error();
    }
    return std::make_unique<CompletionChannel>(library_, made);
}

Created<provider::CompletionQueue> Device::create_completion_queue(std::uint32_t capacity,
                                                                   provider::CompletionChannel* channel,
                                                                   std::uint32_t vector) {
    errno = 0;
    ibv_cq* const made =
        library_.create_cq(context_, static_cast<int>(capacity), nullptr,
                           channel != nullptr ? CompletionChannel::of(*channel) : nullptr, static_cast<int>(vector));
    if (made == nullptr) return last_error("ibv_create_cq");
    return wrap(made);
}

Created<provider::QueuePair> Device::create_queue_pair(const QueuePairRequest& request) {
    ibv_qp_init_attr raw{};
    raw.send_cq = CompletionQueue::of(*request.send_completions);
    raw.recv_cq = CompletionQueue::of(*request.receive_completions);
    raw.qp_type = static_cast<ibv_qp_type>(request.type);
    encode_capacity(raw.cap, request.capacity);
    if (request.shared_receive_queue != nullptr) raw.srq = SharedReceiveQueue::of(*request.shared_receive_queue);
    if (request.type == QueuePairType::xrc_initiator) raw.recv_cq = nullptr;
    errno = 0;
    ibv_qp* const made = library_.create_qp(ProtectionDomain::of(*request.domain), &raw);
    if (made == nullptr) return last_error("ibv_create_qp");
    return wrap(made, raw.cap);
}

Result<std::optional<RawAsyncEvent>> Device::read_async_event() {
    if (silence_) return std::nullopt;
    ibv_async_event event{};
    while (library_.get_async_event(context_, &event) != 0) {
        if (errno == EAGAIN) return std::nullopt;
        if (errno != EINTR) return event_file_error("ibv_get_async_event", errno);
    }
    // At once, since destroying the queue waits for it.
    library_.ack_async_event(&event);
    return RawAsyncEvent{static_cast<AsyncEventKind>(event.event_type), element_of(event)};
}

Created<provider::ProtectionDomain> Device::adopt_protection_domain(void* object) {
    auto* const domain = static_cast<ibv_pd*>(object);
    RDMX_TRY(check_parent(domain->context, context_, "ibv_pd", "ibv_context than Device::native()"));
    return std::make_unique<ProtectionDomain>(library_, domain);
}

Created<provider::CompletionQueue> Device::adopt_completion_queue(void* object) {
    auto* const queue = static_cast<ibv_cq*>(object);
    RDMX_TRY(check_parent(queue->context, context_, "ibv_cq", "ibv_context than Device::native()"));
    return wrap(queue);
}

Created<provider::MemoryRegion> Device::adopt_memory_region(void* object, provider::ProtectionDomain& domain) {
    auto* const region = static_cast<ibv_mr*>(object);
    RDMX_TRY(check_parent(region->pd, domain.native(), "ibv_mr", "protection domain"));
    return std::make_unique<MemoryRegion>(library_, region);
}

Created<provider::SharedReceiveQueue> Device::adopt_shared_receive_queue(void* object,
                                                                         provider::ProtectionDomain& domain) {
    auto* const queue = static_cast<ibv_srq*>(object);
    RDMX_TRY(check_parent(queue->pd, domain.native(), "ibv_srq", "protection domain"));
    ibv_srq_attr present{};
    RDMX_TRY(check_status("ibv_query_srq", library_.query_srq(queue, &present)));
    return wrap(queue, present);
}

Created<provider::QueuePair> Device::adopt_queue_pair(void* object, const QueuePairRequest& parents) {
    auto* const pair = static_cast<ibv_qp*>(object);
    RDMX_TRY(check_parent(pair->pd, parents.domain->native(), "ibv_qp", "protection domain"));
    RDMX_TRY(check_parent(pair->send_cq, parents.send_completions->native(), "ibv_qp", "send completion queue"));
    RDMX_TRY(check_parent(pair->recv_cq, parents.receive_completions->native(), "ibv_qp", "receive completion queue"));
    const provider::SharedReceiveQueue* const shared = parents.shared_receive_queue;
    RDMX_TRY(check_parent(pair->srq, shared != nullptr ? shared->native() : nullptr, "ibv_qp", "shared receive queue"));
    if (pair->qp_type != IBV_QPT_RC && pair->qp_type != IBV_QPT_UC && pair->qp_type != IBV_QPT_UD) {
        return Error(Errc::not_supported, "take over an ibv_qp",
                     concat("its type is ", static_cast<std::uint32_t>(pair->qp_type), ", and not RC, UC or UD"));
    }
    ibv_qp_attr present{};
    ibv_qp_init_attr initial{};
    RDMX_TRY(check_status("ibv_query_qp", library_.query_qp(pair, &present, IBV_QP_CAP, &initial)));
    return wrap(pair, present.cap);
}

}  // namespace rdmx::provider::libibverbs

#endif
