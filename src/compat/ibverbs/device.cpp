// Listing, opening and closing the device, and its asynchronous events.

#include <endian.h>

#include <array>
#include <cstring>

#include "compat/common/bridge.hpp"
#include "compat/ibverbs/objects.hpp"
#include "embedded/settings.hpp"
#include "providers/libibverbs/lending.hpp"

namespace rdmx::compat::ibverbs {
namespace {

/// A vendor's library tells its devices by a pointer that follows the public struct.
struct PaddedDevice {
    ibv_device device{};
    std::array<void*, 16> not_a_vendors{};
};

constexpr PaddedDevice device_of_kind(ibv_node_type node, ibv_transport_type transport) noexcept {
    return {{._ops = {},
             .node_type = node,
             .transport_type = transport,
             .name = "rdmx0",
             .dev_name = "rdmx0",
             .dev_path = "",
             .ibdev_path = "/sys/class/infiniband/rdmx0"}};
}
constinit PaddedDevice channel_adapter = device_of_kind(IBV_NODE_CA, IBV_TRANSPORT_IB);
constinit PaddedDevice iwarp_adapter = device_of_kind(IBV_NODE_RNIC, IBV_TRANSPORT_IWARP);

ibv_device* device_for(const DeviceInfo& info) noexcept {
    return info.transport == Transport::iwarp ? &iwarp_adapter.device : &channel_adapter.device;
}

struct Contexts {
    std::mutex mutex;  // Guards the `session` of every context.
};

Object<verbs_context>& opened(ibv_context* context) noexcept {
    return *static_cast<Object<verbs_context>*>(verbs_get_ctx(context));
}

void take_session(Object<verbs_context>& table, std::shared_ptr<Session> session) noexcept {
    table.session = std::move(session);
    table.context.cmd_fd = table.session->file().fd();  // It takes no commands, but programs duplicate it.
    table.context.async_fd = table.session->async_events.fd();
    table.context.num_comp_vectors = table.session->completion_vectors();
}

ibv_context* new_context(std::shared_ptr<Session> session) {
    auto table = std::make_unique<Object<verbs_context>>();
    take_session(*table, std::move(session));
    table->sz = sizeof(verbs_context);
    table->context.device = device_for(table->session->device());
    table->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    for (const auto add : {add_query_functions, add_domain_functions, add_memory_functions, add_completion_functions,
                           add_shared_queue_functions, add_queue_pair_functions, add_posting_functions}) {
        add(*table);
    }
    return &table.release()->context;
}

/// Null for an event of a port or of the device.
Acknowledgements* acknowledgements_of(const ibv_async_event& event) noexcept {
    const auto unless_inherited = [](auto& queue) { return queue.session->inherited() ? nullptr : &queue.events; };
    switch (event.event_type) {
        case IBV_EVENT_CQ_ERR: return unless_inherited(own(event.element.cq));
        case IBV_EVENT_SRQ_ERR:
        case IBV_EVENT_SRQ_LIMIT_REACHED: return unless_inherited(own(event.element.srq));
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
        case IBV_EVENT_COMM_EST:
        case IBV_EVENT_SQ_DRAINED:
        case IBV_EVENT_PATH_MIG:
        case IBV_EVENT_PATH_MIG_ERR:
        case IBV_EVENT_QP_LAST_WQE_REACHED: return unless_inherited(own(event.element.qp));
        default: return nullptr;
    }
}

}  // namespace

Result<std::shared_ptr<Session>> session_of(ibv_context* context) {
    if (context == nullptr) return refusal(EINVAL, "it needs a context");
    const NoCancel no_cancel;
    const std::lock_guard lock(per_process<Contexts>().mutex);
    if (opened(context).session->inherited()) {
        RDMX_ASSIGN(auto session, Session::open());
        take_session(opened(context), std::move(session));
    }
    return opened(context).session;
}

extern "C" {

const Bridge* rdmx_embedded_bridge() {
    static constexpr Bridge bridge{
        .build = build_id,
        .context = embedded_context,
        .lifetime = [](ibv_qp* queue_pair) -> std::weak_ptr<const void> { return own(queue_pair).lifetime; }};
    return &bridge;
}

ibv_device** ibv_get_device_list(int* num_devices) {
    if (num_devices != nullptr) *num_devices = 0;
    return pointer_call(__func__, [&]() -> Result<ibv_device**> {
        RDMX_ASSIGN(ContextImpl * context, embedded_state());
        RDMX_ASSIGN(const auto records, context->list_devices());
        auto* list = new ibv_device*[2]{records.empty() ? nullptr : device_for(records.front()->info), nullptr};
        if (num_devices != nullptr) *num_devices = records.empty() ? 0 : 1;
        return list;
    });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device != nullptr ? device->name : nullptr; }

int ibv_get_device_index(ibv_device* /*device*/) { return static_cast<int>(embedded::device_index); }

__be64 ibv_get_device_guid(ibv_device* /*device*/) { return htobe64(embedded::device_guid); }

ibv_context* ibv_open_device(ibv_device* device) {
    return pointer_call(__func__, [&]() -> Result<ibv_context*> {
        if (device != &channel_adapter.device && device != &iwarp_adapter.device) {
            return refusal(ENODEV, "the device is not from ibv_get_device_list()");
        }
        RDMX_ASSIGN(auto session, Session::open());
        return new_context(std::move(session));
    });
}

ibv_context* rdmx_open_lent_device(const provider::libibverbs::Build* build, discovery::Platform* platform,
                                   const discovery::DeviceRecord* record) {
    return pointer_call(__func__, [&]() -> Result<ibv_context*> {
        if (*build != provider::libibverbs::Build()) return refusal(ELIBBAD, "the caller is of another build");
        RDMX_ASSIGN(auto session, Session::open(*platform, *record, true));
        return new_context(std::move(session));
    });
}

int ibv_close_device(ibv_context* context) {
    return status_call(__func__, [&] {
        const NoCancel no_cancel;
        opened(context).session->close();
        // A thread for asynchronous events is seldom stopped first.
        retire(std::unique_ptr<Object<verbs_context>>(&opened(context)));
        return Result<>();
    });
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_ASSIGN(const auto session, session_of(context));
        return session->async_events.take<ib_uverbs_async_event_desc>([&](const ib_uverbs_async_event_desc& raw) {
            event->event_type = static_cast<ibv_event_type>(raw.event_type);
            // Every queue's public struct is at its token.
            event->element.qp = reinterpret_cast<ibv_qp*>(raw.element);
            if (Acknowledgements* events = acknowledgements_of(*event)) {
                events->expect();
            } else {
                event->element.port_num = static_cast<int>(raw.element);
            }
            return Result<>();
        });
    });
}

void ibv_ack_async_event(ibv_async_event* event) {
    if (Acknowledgements* events = acknowledgements_of(*event)) events->receive(1);
}

// No memory is pinned, so a fork needs no preparation.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
int ibv_dontfork_range(void* /*base*/, std::size_t /*size*/) { return 0; }
int ibv_dofork_range(void* /*base*/, std::size_t /*size*/) { return 0; }

}  // extern "C"
}  // namespace rdmx::compat::ibverbs
