#include "providers/libibverbs/objects.hpp"

#ifdef RDMX_WITH_LIBIBVERBS

#include <cerrno>

#include "base/try.hpp"
#include "providers/attributes.hpp"

namespace rdmx::provider::libibverbs {
namespace {

ibv_gid raw_gid(const Gid& gid) noexcept {
    ibv_gid raw{};
    std::memcpy(&raw, gid.bytes.data(), sizeof raw);
    return raw;
}

}  // namespace

MemoryRegion::MemoryRegion(const Library& library, ibv_mr* verbs) noexcept : Wrapper(library, verbs) {
    bytes = {static_cast<std::byte*>(verbs->addr), verbs->length};
    local_key = verbs->lkey;
    remote_key = verbs->rkey;
}

Result<> MemoryRegion::reregister(provider::ProtectionDomain* domain, std::optional<std::span<std::byte>> memory,
                                  std::optional<Access> access) {
    const std::span<std::byte> span = memory.value_or(std::span<std::byte>());
    const std::uint32_t flags = wire::encode_region_change(memory.has_value(), domain != nullptr, access.has_value());
    // Its result tells which step failed, and some providers leave `errno` alone when they have no such call.
    errno = EOPNOTSUPP;
    if (library().rereg_mr(verbs(), static_cast<int>(flags),
                           domain != nullptr ? ProtectionDomain::of(*domain) : nullptr, span.data(), span.size(),
                           access ? static_cast<int>(wire::encode_region_access(*access)) : 0) != 0) {
        return last_error("ibv_rereg_mr");
    }
    bytes = memory.value_or(bytes);
    local_key = verbs()->lkey;
    remote_key = verbs()->rkey;
    return {};
}

int MemoryWindow::bind(provider::QueuePair& queue_pair, provider::MemoryRegion& region, detail::RawSend& request) {
    if (verbs()->type == IBV_MW_TYPE_1) {
        ibv_mw_bind change{request.id,
                           request.flags,
                           {MemoryRegion::of(region), request.bind.address, request.bind.size, request.bind.access}};
        const int failure = ibv_bind_mw(QueuePair::of(queue_pair), verbs(), &change);
        key = verbs()->rkey;
        return failure;
    }
    request.bind.window = verbs();
    request.bind.region = MemoryRegion::of(region);
    request.bind.key = next_key();
    detail::RawSend* refused = nullptr;
    const int failure = queue_pair.post_send.call(queue_pair.post_send.queue, &request, &refused);
    if (failure == 0) key = verbs()->rkey = request.bind.key;
    return failure;
}

SharedReceiveQueue::SharedReceiveQueue(const Library& library, ibv_srq* verbs, const ibv_srq_attr& granted) noexcept
    : Wrapper(library, verbs) {
    post = {reinterpret_cast<detail::PostReceive>(verbs->context->ops.post_srq_recv), verbs};
    depth = granted.max_wr;
    slices = granted.max_sge;
}

Result<> SharedReceiveQueue::arm(std::uint32_t limit) {
    ibv_srq_attr change{.max_wr = 0, .max_sge = 0, .srq_limit = limit};
    return check_status("ibv_modify_srq", library().modify_srq(verbs(), &change, IBV_SRQ_LIMIT));
}

Result<std::uint32_t> SharedReceiveQueue::query_limit() {
    ibv_srq_attr present{};
    RDMX_TRY(check_status("ibv_query_srq", library().query_srq(verbs(), &present)));
    return present.srq_limit;
}

Result<> SharedReceiveQueue::resize(std::uint32_t wanted) {
    ibv_srq_attr change{.max_wr = wanted, .max_sge = 0, .srq_limit = 0};
    RDMX_TRY(check_status("ibv_modify_srq", library().modify_srq(verbs(), &change, IBV_SRQ_MAX_WR)));
    depth = library().query_srq(verbs(), &change) == 0 ? change.max_wr : wanted;
    return {};
}

Result<std::optional<std::uint64_t>> CompletionChannel::read() {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    while (library().get_cq_event(verbs(), &queue, &context) != 0) {
        if (errno == EAGAIN) return std::nullopt;
        if (errno != EINTR) return last_error("ibv_get_cq_event");
    }
    // At once, since destroying the queue waits for it.
    library().ack_cq_events(queue, 1);
    return token_of(queue);
}

CompletionQueue::CompletionQueue(const Library& library, ibv_cq* verbs) noexcept : Wrapper(library, verbs) {
    poll = {reinterpret_cast<detail::Poll>(verbs->context->ops.poll_cq), verbs};
    capacity = static_cast<std::uint32_t>(verbs->cqe);
}

Result<> CompletionQueue::arm(NotifyOn what) {
    return check_status("ibv_req_notify_cq", ibv_req_notify_cq(verbs(), what == NotifyOn::solicited ? 1 : 0));
}

Result<> CompletionQueue::resize(std::uint32_t wanted) {
    RDMX_TRY(check_status("ibv_resize_cq", library().resize_cq(verbs(), static_cast<int>(wanted))));
    capacity = static_cast<std::uint32_t>(verbs()->cqe);
    return {};
}

QueuePair::QueuePair(const Library& library, ibv_qp* verbs, const ibv_qp_cap& granted) noexcept
    : Wrapper(library, verbs) {
    post_send = {reinterpret_cast<detail::PostSend>(verbs->context->ops.post_send), verbs};
    post_receive = {reinterpret_cast<detail::PostReceive>(verbs->context->ops.post_recv), verbs};
    number = verbs->qp_num;
    type = static_cast<QueuePairType>(verbs->qp_type);
    capacity = decode_capacity(granted);
}

Result<> QueuePair::apply(const wire::Change& raw) {
    ibv_qp_attr change{};
    copy_attributes(change, raw);
    copy_route(change.ah_attr, raw.ah_attr);
    copy_route(change.alt_ah_attr, raw.alt_ah_attr);
    return check_status("ibv_modify_qp", library().modify_qp(verbs(), &change, static_cast<int>(raw.qp_attr_mask)));
}

Result<QueuePairAttributes> QueuePair::query() {
    namespace mask = wire::mask;
    // EFA refuses a query for anything that datagrams do not have.
    const std::uint32_t wanted = type == QueuePairType::datagram
                                     ? mask::state | mask::port | mask::pkey_index | mask::qkey | mask::send_psn
                                     : mask::queryable;
    ibv_qp_attr present{};
    ibv_qp_init_attr initial{};
    RDMX_TRY(check_status("ibv_query_qp", library().query_qp(verbs(), &present, static_cast<int>(wanted), &initial)));
    ib_uverbs_qp_attr raw{};
    raw.qp_attr_mask = wanted;
    copy_attributes(raw, present);
    copy_route(raw.ah_attr, present.ah_attr);
    copy_route(raw.alt_ah_attr, present.alt_ah_attr);
    return wire::decode(raw);
}

Result<> QueuePair::attach(const Gid& group, std::uint16_t lid) {
    const ibv_gid gid = raw_gid(group);
    return check_status("ibv_attach_mcast", library().attach_mcast(verbs(), &gid, lid));
}

Result<> QueuePair::detach(const Gid& group, std::uint16_t lid) {
    const ibv_gid gid = raw_gid(group);
    return check_status("ibv_detach_mcast", library().detach_mcast(verbs(), &gid, lid));
}

Result<Ece> QueuePair::query_ece() {
    if (library().query_ece == nullptr) return unsupported();
    ibv_ece raw{};
    RDMX_TRY(check_status("ibv_query_ece", library().query_ece(verbs(), &raw)));
    return Ece{raw.vendor_id, raw.options};
}

Result<Ece> QueuePair::set_ece(const Ece& ece) {
    if (library().set_ece == nullptr) return unsupported();
    ibv_ece raw{.vendor_id = ece.vendor_id, .options = ece.options, .comp_mask = 0};
    RDMX_TRY(check_status("ibv_set_ece", library().set_ece(verbs(), &raw)));
    return Ece{raw.vendor_id, raw.options};
}

}  // namespace rdmx::provider::libibverbs

#endif
