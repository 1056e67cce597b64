#include "compat/ibverbs/objects.hpp"
#include "embedded/settings.hpp"

namespace rdmx::compat::ibverbs {
namespace {

Result<ibv_srq*> create_shared_queue(ibv_srq_init_attr_ex& wanted) {
    const auto has = [&wanted](std::uint32_t bit) { return (wanted.comp_mask & bit) != 0; };
    const ibv_srq_type type = has(IBV_SRQ_INIT_ATTR_TYPE) ? wanted.srq_type : IBV_SRQT_BASIC;
    if (wanted.comp_mask >= IBV_SRQ_INIT_ATTR_TM || type > IBV_SRQT_XRC) {
        return refusal(EOPNOTSUPP, "rdmx0 has only basic and XRC shared receive queues");
    }
    if (!has(IBV_SRQ_INIT_ATTR_PD) || wanted.pd == nullptr) return refusal(EINVAL, "it needs a protection domain");
    auto queue = std::make_unique<SharedQueue>();
    queue->session = own(wanted.pd).session;
    Session& session = *queue->session;
    RDMX_TRY(check_bounds({{"max_wr", wanted.attr.max_wr, session.limits().queue_depth},
                           {"max_sge", wanted.attr.max_sge, session.limits().slices}}));

    const auto create = [&]<class Command>(Command /*command*/, typename Command::Request& request) -> Result<> {
        request.user_handle = token_of(*queue);
        request.pd_handle = wanted.pd->handle;
        request.max_wr = wanted.attr.max_wr;
        request.max_sge = wanted.attr.max_sge;
        std::uint64_t address = 0;
        RDMX_ASSIGN(const auto reply, session.run<Command>(request, uverbs::DriverData::into(address)));
        queue->device = reinterpret_cast<embedded::SharedReceiveQueue*>(address);
        queue->handle = reply->srq_handle;
        if (type == IBV_SRQT_XRC) queue->number = reply->srqn;
        wanted.attr.max_wr = reply->max_wr;
        wanted.attr.max_sge = reply->max_sge;
        return {};
    };
    if (type == IBV_SRQT_XRC) {
        ib_uverbs_create_xsrq request{};
        request.srq_type = type;
        RDMX_ASSIGN(request.xrcd_handle,
                    handle_in(session, has(IBV_SRQ_INIT_ATTR_XRCD) ? wanted.xrcd : nullptr, "domain for XRC"));
        RDMX_ASSIGN(request.cq_handle,
                    handle_in(session, has(IBV_SRQ_INIT_ATTR_CQ) ? wanted.cq : nullptr, "completion queue"));
        RDMX_TRY(create(uverbs::CreateXsrq{}, request));
    } else {
        ib_uverbs_create_srq request{};
        RDMX_TRY(create(uverbs::CreateSrq{}, request));
    }
    queue->context = wanted.pd->context;
    queue->srq_context = wanted.srq_context;
    queue->pd = wanted.pd;
    return queue.release();
}

}  // namespace

void add_shared_queue_functions(verbs_context& table) noexcept {
    table.create_srq_ex = [](ibv_context* /*context*/, ibv_srq_init_attr_ex* wanted) {
        return pointer_call("ibv_create_srq_ex", [&] { return create_shared_queue(*wanted); });
    };
    table.get_srq_num = [](ibv_srq* srq, std::uint32_t* number) {
        if (!own(srq).number) return EOPNOTSUPP;
        *number = *own(srq).number;
        return 0;
    };
}

extern "C" {

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    ibv_srq_init_attr_ex wanted{};
    wanted.srq_context = srq_init_attr->srq_context;
    wanted.attr = srq_init_attr->attr;
    wanted.comp_mask = IBV_SRQ_INIT_ATTR_PD;
    wanted.pd = pd;
    ibv_srq* made = pointer_call(__func__, [&] { return create_shared_queue(wanted); });
    srq_init_attr->attr = wanted.attr;
    return made;
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
    return errno_call(__func__, [&] {
        return own(srq).session->order<uverbs::ModifySrq>(
            {srq->handle, static_cast<std::uint32_t>(srq_attr_mask), srq_attr->max_wr, srq_attr->srq_limit});
    });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
    return errno_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto reply, own(srq).session->run<uverbs::QuerySrq>({0, srq->handle, 0}));
        *srq_attr = {reply->max_wr, reply->max_sge, reply->srq_limit};
        return {};
    });
}

int ibv_destroy_srq(ibv_srq* srq) {
    return errno_call(__func__, [&]() -> Result<> {
        RDMX_TRY(own(srq).session->destroy<uverbs::DestroySrq>({0, srq->handle, 0}));
        free_queue("ibv_destroy_srq", own(srq));
        return {};
    });
}

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
