// The framing of the mock's verbs file, and the commands that make and destroy objects.

#include <netinet/in.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_rxe.h>

#include <array>
#include <cerrno>

#include "base/errors.hpp"
#include "testing/mock/kernel.hpp"
#include "verbs/wire.hpp"

namespace rdmx::testing::mock {
namespace {

/// A ring's mapping offset is made of its owner's handle and one of these.
enum class RingRole : std::uint8_t { completions, receives, sends };
constexpr unsigned ring_role_shift = 16;
constexpr unsigned ring_handle_shift = 20;

mminfo ring_place(std::uint32_t handle, RingRole role, const Ring& ring) noexcept {
    return {.offset = std::uint64_t{handle} << ring_handle_shift | static_cast<std::uint64_t>(role) << ring_role_shift,
            .size = ring.size(),
            .pad = 0};
}

/// The least that a command and its reply room may hold, without the header.
struct VerbsShape {
    std::size_t request_size = 0;
    std::size_t reply_size = 0;
    std::size_t driver_reply_size = 0;
};

std::optional<VerbsShape> verbs_shape(Command command) noexcept {
    switch (command) {
        case Command::get_context: return VerbsShape{8, 8};
        case Command::query_device: return VerbsShape{8, 176};
        case Command::query_port: return VerbsShape{16, 40};
        case Command::alloc_pd:
        case Command::create_comp_channel: return VerbsShape{8, 4};
        case Command::dealloc_pd:
        case Command::destroy_ah:
        case Command::dereg_mr: return VerbsShape{4};
        case Command::create_ah: return VerbsShape{56, 4};
        case Command::reg_mr: return VerbsShape{40, 12};
        case Command::create_cq: return VerbsShape{32, 8, 16};
        case Command::destroy_cq: return VerbsShape{16, 8};
        case Command::req_notify_cq: return VerbsShape{8};
        case Command::create_qp: return VerbsShape{56, 32, 32};
        case Command::query_qp: return VerbsShape{16, 128};
        case Command::modify_qp: return VerbsShape{112};
        case Command::destroy_qp: return VerbsShape{16, 4};
        case Command::post_send: return VerbsShape{24, 4};
        case Command::attach_mcast:
        case Command::detach_mcast: return VerbsShape{24};
        case Command::create_srq: return VerbsShape{32, 16, 24};
        case Command::modify_srq: return VerbsShape{16};
        case Command::query_srq: return VerbsShape{16, 16};
        case Command::destroy_srq: return VerbsShape{16, 4};
        default: return std::nullopt;
    }
}

/// Null if descriptors have run out.
std::shared_ptr<EventRecords> open_event_file(Session& session) {
    Result<Signal> signal = Signal::create();
    if (!signal) return nullptr;
    auto records = std::make_shared<EventRecords>(std::move(*signal));
    session.unadopted[records->fd()] = records;
    return records;
}

int run_get_context(Session& session, Call& call) {
    if (session.async_events) return EINVAL;
    session.async_events = open_event_file(session);
    if (!session.async_events) return EMFILE;
    call.respond(session.async_events->fd());
    return call.respond(session.adapter->description.limits.completion_vectors);
}

int run_create_comp_channel(Session& session, Call& call) {
    const std::shared_ptr<EventRecords> records = open_event_file(session);
    if (!records) return EMFILE;
    session.channels[records->fd()] = records;
    return call.respond(records->fd());
}

int run_alloc_pd(Session& session, Call& call) {
    if (session.domains.size() >= session.adapter->description.limits.max_protection_domains) return ENOMEM;
    session.domains[session.next_handle] = {};
    return call.respond(session.next_handle++);
}

template <class Map, class Predicate>
bool any_object(const Map& objects, Predicate predicate) {
    return std::any_of(objects.begin(), objects.end(), [&](const auto& item) { return predicate(item.second); });
}

int run_dealloc_pd(Session& session, std::uint32_t handle) {
    const auto in_domain = [handle](const auto& object) { return object.domain == handle; };
    if (any_object(session.regions, in_domain) || any_object(session.address_handles, in_domain) ||
        any_object(session.shared_queues, in_domain) || any_object(session.queue_pairs, in_domain)) {
        return EBUSY;
    }
    return session.domains.erase(handle) == 1 ? 0 : EINVAL;
}

int run_reg_mr(Kernel& kernel, Session& session, Call& call) {
    constexpr std::uint64_t page_offset_bits = 0xfff;
    const auto request = call.request<ib_uverbs_reg_mr>();
    const DeviceLimits& limits = session.adapter->description.limits;
    const bool writable = (request.access_flags & IB_UVERBS_ACCESS_LOCAL_WRITE) != 0;
    const bool peers_write =
        (request.access_flags & (IB_UVERBS_ACCESS_REMOTE_WRITE | IB_UVERBS_ACCESS_REMOTE_ATOMIC)) != 0;
    if (!session.domains.contains(request.pd_handle) || ((request.start ^ request.hca_va) & page_offset_bits) != 0 ||
        (peers_write && !writable) || request.length == 0 || request.length > limits.max_region_size) {
        return EINVAL;
    }
    if (session.regions.size() >= limits.max_regions) return ENOMEM;
    const std::uint32_t key = kernel.next_key++;
    session.regions[session.next_handle] = {request.pd_handle, key, request.start, request.length, writable};
    return call.respond(std::array{session.next_handle++, key, key});
}

int run_create_ah(Session& session, Call& call) {
    const auto request = call.request<ib_uverbs_create_ah>();
    const Route route = wire::decode(request.attr);
    if (session.adapter->is(Transport::iwarp)) return EOPNOTSUPP;
    if (!session.domains.contains(request.pd_handle) || !session.adapter->can_use(route)) return EINVAL;
    if (session.address_handles.size() >= session.adapter->description.limits.max_address_handles) return ENOMEM;
    const std::uint32_t handle = session.next_handle++;
    session.address_handles[handle] = {request.pd_handle, route};
    return call.respond(std::array{handle, address_handle_number(handle), 0U});
}

int run_create_cq(Session& session, Call& call) {
    const auto request = call.request<ib_uverbs_create_cq>();
    const DeviceLimits& limits = session.adapter->description.limits;
    if (request.cqe == 0 || request.cqe > limits.max_completion_queue_capacity ||
        request.comp_vector >= limits.completion_vectors) {
        return EINVAL;
    }
    const auto* known = find(session.channels, request.comp_channel);
    const std::shared_ptr<EventRecords> channel = known != nullptr ? known->lock() : nullptr;
    if (request.comp_channel >= 0 && !channel) return EBADF;
    if (session.completion_queues.size() >= limits.max_completion_queues) return ENOMEM;
    Result<Ring> ring = Ring::create(request.cqe, sizeof(ib_uverbs_wc));
    if (!ring) return ring.error().system_errno();

    const std::uint32_t handle = session.next_handle++;
    call.respond(std::array{handle, ring->capacity()});
    call.respond(ring_place(handle, RingRole::completions, *ring));
    session.completion_queues.emplace(handle, KernelCompletionQueue{std::move(*ring), request.user_handle, channel});
    return 0;
}

/// Drops the unread events of an object that is being destroyed.
void drop_events(const std::shared_ptr<EventRecords>& records, const void* source) {
    if (records) records->extract([source](const EventRecord& record) { return record.source == source; });
}

int run_destroy_cq(Session& session, Call& call) {
    const std::uint32_t handle = call.request<ib_uverbs_destroy_cq>().cq_handle;
    const KernelCompletionQueue* queue = find(session.completion_queues, handle);
    if (queue == nullptr) return EINVAL;
    const auto reports_here = [handle](const KernelQueuePair& own) {
        return own.send_completions == handle || own.receive_completions == handle;
    };
    if (any_object(session.queue_pairs, reports_here)) return EBUSY;
    drop_events(queue->channel, queue);
    drop_events(session.async_events, queue);
    session.completion_queues.erase(handle);
    return call.respond(ib_uverbs_destroy_cq_resp{});
}

int run_req_notify_cq(Session& session, const Call& call) {
    const auto request = call.request<ib_uverbs_req_notify_cq>();
    KernelCompletionQueue* queue = find(session.completion_queues, request.cq_handle);
    if (queue == nullptr) return EINVAL;
    if (queue->armed != NotifyOn::any) queue->armed = request.solicited_only != 0 ? NotifyOn::solicited : NotifyOn::any;
    return 0;
}

int run_create_srq(Session& session, Call& call) {
    const auto request = call.request<ib_uverbs_create_srq>();
    const DeviceLimits& limits = session.adapter->description.limits;
    if (limits.max_shared_receive_queues == 0) return EOPNOTSUPP;
    if (!session.domains.contains(request.pd_handle) || request.max_wr == 0 ||
        request.max_wr > limits.max_shared_receive_depth || request.max_sge > limits.max_shared_receive_slices) {
        return EINVAL;
    }
    if (session.shared_queues.size() >= limits.max_shared_receive_queues) return ENOMEM;
    const std::uint32_t slices = std::max(request.max_sge, 1U);
    Result<Ring> ring = Ring::create(request.max_wr, receive_header_size + slices * sizeof(rxe_sge));
    if (!ring) return ring.error().system_errno();

    const std::uint32_t handle = session.next_handle++;
    call.respond(std::array{handle, ring->capacity(), slices, 0U});
    call.respond(rxe_create_srq_resp{ring_place(handle, RingRole::receives, *ring), handle, 0});
    session.shared_queues.emplace(handle,
                                  KernelSharedQueue{std::move(*ring), request.user_handle, request.pd_handle, slices});
    return 0;
}

int run_on_shared_queue(Session& session, Call& call) {
    const std::size_t offset = call.command == Command::modify_srq ? 0 : sizeof call.response;
    const auto handle = load<std::uint32_t>(call.bytes, Call::header_size + offset);
    KernelSharedQueue* queue = find(session.shared_queues, handle);
    if (queue == nullptr) return EINVAL;
    if (call.command == Command::query_srq) {
        return call.respond(ib_uverbs_query_srq_resp{queue->ring.capacity(), queue->slices, queue->limit, 0});
    }
    if (call.command == Command::modify_srq) {
        const auto change = call.request<ib_uverbs_modify_srq>();
        if (change.attr_mask != wire::shared_queue_mask::limit) return EOPNOTSUPP;
        if (change.srq_limit > queue->ring.capacity()) return EINVAL;
        queue->limit = change.srq_limit;
        return 0;
    }
    if (any_object(session.queue_pairs, [queue](const KernelQueuePair& own) { return own.shared == queue; }))
        return EBUSY;
    drop_events(session.async_events, queue);
    session.shared_queues.erase(handle);
    return call.respond(ib_uverbs_destroy_srq_resp{});
}

int check_queue_pair_request(const Session& session, const ib_uverbs_create_qp& request) {
    const MockDevice& device = session.adapter->description;
    const QueuePairType type{request.qp_type};
    if (type < QueuePairType::reliable || type > QueuePairType::datagram) return EINVAL;
    if (session.adapter->is(Transport::iwarp) && type != QueuePairType::reliable) return EOPNOTSUPP;
    if (!session.domains.contains(request.pd_handle) || !session.completion_queues.contains(request.send_cq_handle) ||
        !session.completion_queues.contains(request.recv_cq_handle) ||
        (request.is_srq != 0 && !session.shared_queues.contains(request.srq_handle)) ||
        std::max(request.max_send_wr, request.max_recv_wr) > device.limits.max_queue_depth ||
        std::max(request.max_send_sge, request.max_recv_sge) > device.limits.max_slices ||
        request.max_inline_data > device.max_inline_bytes) {
        return EINVAL;
    }
    return session.queue_pairs.size() >= device.limits.max_queue_pairs ? ENOMEM : 0;
}

int run_create_qp(Kernel& kernel, Session& session, Call& call) {
    const auto request = call.request<ib_uverbs_create_qp>();
    if (call.bytes.size() != Call::header_size + sizeof request) return EINVAL;
    if (const int error = check_queue_pair_request(session, request); error != 0) return error;
    const std::size_t send_room =
        std::max<std::size_t>(request.max_send_sge * sizeof(rxe_sge), request.max_inline_data);
    Result<Ring> sends = Ring::create(request.max_send_wr, send_header_size + send_room);
    if (!sends) return sends.error().system_errno();
    KernelSharedQueue* const shared = request.is_srq != 0 ? find(session.shared_queues, request.srq_handle) : nullptr;
    Result<Ring> receives = Ring::create(shared != nullptr ? 0 : request.max_recv_wr,
                                         receive_header_size + request.max_recv_sge * sizeof(rxe_sge));
    if (!receives) return receives.error().system_errno();
    const auto inline_bytes =
        static_cast<std::uint32_t>(std::min<std::size_t>(send_room, session.adapter->description.max_inline_bytes));

    const std::uint32_t handle = session.next_handle++;
    const std::uint32_t number = kernel.next_queue_pair++;
    call.respond(std::array{handle, number, sends->capacity(), receives->capacity(), request.max_send_sge,
                            request.max_recv_sge, inline_bytes, 0U});
    call.respond(ring_place(handle, RingRole::receives, *receives));
    call.respond(ring_place(handle, RingRole::sends, *sends));
    KernelQueuePair queue_pair{.send_ring = std::move(*sends),
                               .receive_ring = std::move(*receives),
                               .shared = shared,
                               .user_handle = request.user_handle,
                               .domain = request.pd_handle,
                               .send_completions = request.send_cq_handle,
                               .receive_completions = request.recv_cq_handle,
                               .type = QueuePairType{request.qp_type},
                               .number = number};
    ib_uverbs_query_qp_resp& granted = *queue_pair.attributes;
    granted.max_send_wr = queue_pair.send_ring.capacity();
    granted.max_recv_wr = queue_pair.receive_ring.capacity();
    granted.max_send_sge = request.max_send_sge;
    granted.max_recv_sge = request.max_recv_sge;
    granted.max_inline_data = inline_bytes;
    granted.sq_sig_all = request.sq_sig_all;
    session.queue_pairs.emplace(handle, std::move(queue_pair));
    return 0;
}

int run_query_qp(const KernelQueuePair& queue_pair, Call& call) {
    ib_uverbs_query_qp_resp reply = *queue_pair.attributes;
    reply.qp_state = reply.cur_qp_state = static_cast<std::uint8_t>(queue_pair.state);
    return call.respond(reply);
}

int run_doorbell(Kernel& kernel, Session& session, KernelQueuePair& queue_pair, Call& call) {
    const std::size_t body = Call::header_size + sizeof call.response;
    const auto [handle, requests, slices, entry_size] = load<std::array<std::uint32_t, 4>>(call.bytes, body);
    if (requests != 0 || slices != 0 || entry_size < sizeof(ib_uverbs_send_wr)) return EINVAL;
    if (queue_pair.state < QueuePairState::ready_to_send) return EINVAL;
    session.fetch_sends(queue_pair);
    if (queue_pair.state == QueuePairState::error) {
        session.flush(queue_pair);
    } else if (!kernel.script.sequels.take(call.command)) {
        while (queue_pair.completed < queue_pair.sent.size()) session.finish_send(queue_pair, {});
    }
    return call.respond(ib_uverbs_post_send_resp{});
}

int run_on_queue_pair(Kernel& kernel, Session& session, Call& call) {
    const std::size_t offset =
        call.command == Command::modify_qp ? offsetof(ib_uverbs_modify_qp, qp_handle) : sizeof call.response;
    const auto handle = load<std::uint32_t>(call.bytes, Call::header_size + offset);
    KernelQueuePair* queue_pair = find(session.queue_pairs, handle);
    if (queue_pair == nullptr) return EINVAL;
    switch (call.command) {
        case Command::query_qp: return run_query_qp(*queue_pair, call);
        case Command::modify_qp: return session.modify(*queue_pair, call.request<ib_uverbs_modify_qp>());
        case Command::post_send: return run_doorbell(kernel, session, *queue_pair, call);
        default:
            drop_events(session.async_events, queue_pair);
            session.queue_pairs.erase(handle);
            return call.respond(ib_uverbs_destroy_qp_resp{});
    }
}

}  // namespace

Command identify_verbs_command(std::span<const std::byte> bytes) noexcept {
    const std::uint32_t number = load<ib_uverbs_cmd_hdr>(bytes).command;
    if (bytes.size() < Call::header_size || number > IB_USER_VERBS_CMD_COMMAND_MASK) return Command::unknown;
    return static_cast<Command>(static_cast<std::uint32_t>(Command::get_context) + number);
}

int run_verbs_command(Kernel& kernel, Session& session, Call& call) {
    const auto header = load<ib_uverbs_cmd_hdr>(call.bytes);
    if (call.bytes.size() < Call::header_size) return EINVAL;
    const std::optional<VerbsShape> shape = verbs_shape(call.command);
    if (!shape) return EOPNOTSUPP;
    if (header.in_words * std::size_t{4} != call.bytes.size()) return EINVAL;
    const std::size_t room = header.out_words * std::size_t{4};
    if (call.bytes.size() < Call::header_size + shape->request_size || room < shape->reply_size) return ENOSPC;
    if (room < shape->reply_size + shape->driver_reply_size) return EINVAL;
    if (shape->reply_size != 0) {
        call.response = call.request<std::uint64_t>();
        if (call.response == 0) return EFAULT;
        call.room = room;
    }
    if (call.command == Command::get_context) return run_get_context(session, call);
    if (!session.async_events) return EINVAL;

    const auto handle = call.request<std::uint32_t>();
    switch (call.command) {
        case Command::query_device: return run_query_device(*session.adapter, call);
        case Command::query_port: return run_query_port(*session.adapter, call);
        case Command::alloc_pd: return run_alloc_pd(session, call);
        case Command::dealloc_pd: return run_dealloc_pd(session, handle);
        case Command::create_ah: return run_create_ah(session, call);
        case Command::destroy_ah: return session.address_handles.erase(handle) == 1 ? 0 : EINVAL;
        case Command::reg_mr: return run_reg_mr(kernel, session, call);
        case Command::dereg_mr: return session.regions.erase(handle) == 1 ? 0 : EINVAL;
        case Command::create_comp_channel: return run_create_comp_channel(session, call);
        case Command::create_cq: return run_create_cq(session, call);
        case Command::destroy_cq: return run_destroy_cq(session, call);
        case Command::req_notify_cq: return run_req_notify_cq(session, call);
        case Command::create_srq: return run_create_srq(session, call);
        case Command::modify_srq:
        case Command::query_srq:
        case Command::destroy_srq: return run_on_shared_queue(session, call);
        case Command::create_qp: return run_create_qp(kernel, session, call);
        case Command::attach_mcast:
        case Command::detach_mcast:
            return session.queue_pairs.contains(call.request<ib_uverbs_attach_mcast>().qp_handle) ? 0 : EINVAL;
        default: return run_on_queue_pair(kernel, session, call);
    }
}

Result<Mapping> map_ring(Session& session, std::uint64_t offset, std::size_t size) {
    const auto handle = static_cast<std::uint32_t>(offset >> ring_handle_shift);
    const auto is = [&](RingRole role, const Ring& ring) { return ring_place(handle, role, ring).offset == offset; };
    if (auto* queue = find(session.completion_queues, handle);
        queue != nullptr && is(RingRole::completions, queue->ring)) {
        return queue->ring.map(size);
    }
    if (auto* queue = find(session.shared_queues, handle); queue != nullptr && is(RingRole::receives, queue->ring)) {
        return queue->ring.map(size);
    }
    if (KernelQueuePair* queue_pair = find(session.queue_pairs, handle)) {
        if (is(RingRole::receives, queue_pair->receive_ring)) return queue_pair->receive_ring.map(size);
        if (is(RingRole::sends, queue_pair->send_ring)) return queue_pair->send_ring.map(size);
    }
    return errno_error("map a ring", EINVAL);
}

}  // namespace rdmx::testing::mock
