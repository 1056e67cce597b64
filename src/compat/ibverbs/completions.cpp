// Completion queues, in their plain and their extended form, and completion channels.

#include "compat/ibverbs/objects.hpp"
#include "embedded/node.hpp"

namespace rdmx::compat::ibverbs {
namespace {

template <auto Poll>
int poll_queue(ibv_cq* cq, int most, ibv_wc* completions) {
    const CompletionQueue& queue = own(cq);
    if (!queue.session->usable()) [[unlikely]]
        return -EBADF;
    return (queue.session->node().*Poll)(*queue.device, most, reinterpret_cast<detail::RawCompletion*>(completions));
}

int next_poll(ibv_cq_ex* extended) {
    CompletionQueue& queue = own(extended);
    const int count = ibv_poll_cq(ibv_cq_ex_to_cq(extended), 1, &queue.current);
    if (count <= 0) return count == 0 ? ENOENT : -count;
    queue.status = queue.current.status;
    queue.wr_id = queue.current.wr_id;
    return 0;
}

int start_poll(ibv_cq_ex* extended, ibv_poll_cq_attr* attributes) {
    if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
    if (!own(extended).session->usable()) return EBADF;
    own(extended).polling.lock();
    const int failure = next_poll(extended);
    if (failure != 0) own(extended).polling.unlock();
    return failure;
}

void add_extended_functions(ibv_cq_ex& table) noexcept {
    table.start_poll = start_poll;
    table.next_poll = next_poll;
    table.end_poll = [](ibv_cq_ex* queue) { own(queue).polling.unlock(); };
    table.read_opcode = [](ibv_cq_ex* queue) { return own(queue).current.opcode; };
    table.read_vendor_err = [](ibv_cq_ex* queue) { return own(queue).current.vendor_err; };
    table.read_byte_len = [](ibv_cq_ex* queue) { return own(queue).current.byte_len; };
    table.read_imm_data = [](ibv_cq_ex* queue) { return own(queue).current.imm_data; };
    table.read_qp_num = [](ibv_cq_ex* queue) { return own(queue).current.qp_num; };
    table.read_src_qp = [](ibv_cq_ex* queue) { return own(queue).current.src_qp; };
    table.read_wc_flags = [](ibv_cq_ex* queue) { return own(queue).current.wc_flags; };
    table.read_slid = [](ibv_cq_ex* queue) -> std::uint32_t { return own(queue).current.slid; };
    table.read_sl = [](ibv_cq_ex* queue) { return own(queue).current.sl; };
    table.read_dlid_path_bits = [](ibv_cq_ex* queue) { return own(queue).current.dlid_path_bits; };
}

Result<ibv_cq_ex*> create_queue(ibv_context* context, const ibv_cq_init_attr_ex& wanted) {
    const std::uint32_t flags = (wanted.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? wanted.flags : 0;
    if ((wanted.comp_mask & ~std::uint32_t{IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD}) != 0 ||
        (flags & ~std::uint32_t{IBV_CREATE_CQ_ATTR_SINGLE_THREADED}) != 0 ||
        (wanted.wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) != 0) {
        return refusal(EOPNOTSUPP, "rdmx0 has only IBV_WC_STANDARD_FLAGS and IBV_CREATE_CQ_ATTR_SINGLE_THREADED");
    }
    auto queue = std::make_unique<CompletionQueue>();
    RDMX_ASSIGN(queue->session, session_of(context));
    if (wanted.channel != nullptr && own(wanted.channel).session != queue->session) {
        return refusal(EINVAL, "the completion channel is of another context or process");
    }
    const embedded::Limits& limits = queue->session->limits();
    RDMX_TRY(check_bounds({{"cqe", wanted.cqe, limits.completion_queue_capacity},
                           {"comp_vector", wanted.comp_vector, limits.completion_vectors - 1}}));
    ib_uverbs_create_cq request{};
    request.user_handle = token_of(*queue);
    request.cqe = wanted.cqe;
    request.comp_vector = wanted.comp_vector;
    request.comp_channel = wanted.channel != nullptr ? own(wanted.channel).events.device_fd() : -1;
    std::uint64_t address = 0;
    RDMX_ASSIGN(const auto reply, queue->session->run<uverbs::CreateCq>(request, uverbs::DriverData::into(address)));
    queue->device = reinterpret_cast<embedded::CompletionQueue*>(address);
    queue->context = context;
    queue->channel = wanted.channel;
    queue->cq_context = wanted.cq_context;
    queue->handle = reply->cq_handle;
    queue->cqe = static_cast<int>(reply->cqe);
    add_extended_functions(*queue);
    if (wanted.channel != nullptr) ++std::atomic_ref(wanted.channel->refcnt);
    return queue.release();
}

int arm_queue(ibv_cq* cq, int solicited_only) {
    return errno_call("ibv_req_notify_cq", [&] {
        return own(cq).session->order<uverbs::ReqNotifyCq>({own(cq).handle, solicited_only != 0 ? 1U : 0U});
    });
}

}  // namespace

void add_completion_functions(verbs_context& table) noexcept {
    const bool poisoned =
        static_cast<Object<verbs_context>&>(table).session->node().settings.habits.poisoned_completions;
    table.context.ops.poll_cq =
        poisoned ? poll_queue<&embedded::Node::poll_with_poison> : poll_queue<&embedded::Node::poll>;
    table.context.ops.req_notify_cq = arm_queue;
    table.create_cq_ex = [](ibv_context* context, ibv_cq_init_attr_ex* wanted) {
        return pointer_call("ibv_create_cq_ex", [&] { return create_queue(context, *wanted); });
    };
}

extern "C" {

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel, int comp_vector) {
    ibv_cq_init_attr_ex wanted{};
    wanted.cqe = static_cast<std::uint32_t>(cqe);
    wanted.cq_context = cq_context;
    wanted.channel = channel;
    wanted.comp_vector = static_cast<std::uint32_t>(comp_vector);
    return ibv_cq_ex_to_cq(pointer_call(__func__, [&] { return create_queue(context, wanted); }));
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
    return errno_call(__func__, [&]() -> Result<> {
        CompletionQueue& queue = own(cq);
        RDMX_TRY(check_bounds(
            {{"cqe", static_cast<std::uint32_t>(cqe), queue.session->limits().completion_queue_capacity}}));
        RDMX_ASSIGN(const auto reply,
                    queue.session->run<uverbs::ResizeCq>({0, queue.handle, static_cast<std::uint32_t>(cqe)}));
        queue.cqe = static_cast<int>(reply->cqe);
        return {};
    });
}

int ibv_destroy_cq(ibv_cq* cq) {
    return errno_call(__func__, [&]() -> Result<> {
        CompletionQueue& queue = own(cq);
        RDMX_TRY(queue.session->destroy<uverbs::DestroyCq>({0, queue.handle, 0}));
        if (queue.channel != nullptr && !queue.session->inherited()) {
            own(queue.channel).events.drain();
            --std::atomic_ref(queue.channel->refcnt);
        }
        free_queue("ibv_destroy_cq", queue);
        return {};
    });
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return pointer_call(__func__, [&]() -> Result<ibv_comp_channel*> {
        const auto channel = std::make_shared<Channel>();
        RDMX_ASSIGN(channel->session, session_of(context));
        RDMX_ASSIGN(const auto reply, channel->session->run<uverbs::CreateCompChannel>({}));
        RDMX_TRY(channel->events.open(channel->session->file(), reply->fd, channel->session->lent()));
        channel->context = context;
        channel->fd = channel->events.fd();
        channel->self = channel;
        return channel.get();
    });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return errno_call(__func__, [&]() -> Result<> {
        if (own(channel).session->inherited()) return {};
        if (std::atomic_ref(channel->refcnt) != 0) return refusal(EBUSY, "destroy its completion queues first");
        own(channel).events.close();
        retire(std::move(own(channel).self));
        return {};
    });
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    return status_call(__func__, [&]() -> Result<> {
        const std::shared_ptr<Channel> kept = own(channel).shared_from_this();
        if (kept->session->inherited()) return kept->session->check();
        return kept->events.take<ib_uverbs_comp_event_desc>([&](const ib_uverbs_comp_event_desc& raw) -> Result<> {
            // Closing the device takes no notifications back, so their queues may be gone.
            RDMX_TRY(kept->session->check());
            auto* queue = reinterpret_cast<CompletionQueue*>(raw.cq_handle);
            queue->events.expect();
            *cq = ibv_cq_ex_to_cq(queue);
            *cq_context = queue->cq_context;
            return {};
        });
    });
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
    if (!own(cq).session->inherited()) own(cq).events.receive(nevents);
}

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
