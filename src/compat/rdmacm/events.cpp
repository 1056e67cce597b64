// From raw events to the program's, with the work that librdmacm does on the way.

#include <poll.h>

#include <algorithm>
#include <array>

#include "compat/rdmacm/objects.hpp"
#include "providers/attributes.hpp"

namespace rdmx::compat::rdmacm {
namespace {

using abi::cm::TakenEvent;

Id& id_of(std::uint64_t uid) noexcept { return *reinterpret_cast<Id*>(uid); }

void copy_parameters(Event& event, TakenEvent& raw) {
    event.private_data = std::move(raw.private_data);
    const void* data = event.private_data.empty() ? nullptr : event.private_data.data();
    const auto size = static_cast<std::uint8_t>(event.private_data.size());
    const abi::cm::Offer& peer = raw.peer;
    if (raw.route) {
        event.param.ud = {data, size, {}, peer.queue_pair, peer.qkey};
        provider::copy_route(event.param.ud.ah_attr, *raw.route);
        return;
    }
    event.param.conn = {.private_data = data,
                        .private_data_len = size,
                        .responder_resources = peer.responder_resources,
                        .initiator_depth = peer.initiator_depth,
                        .flow_control = peer.flow_control,
                        .retry_count = peer.retry_count,
                        .rnr_retry_count = peer.receiver_not_ready_retry_count,
                        .srq = peer.shared_receive_queue,
                        .qp_num = peer.queue_pair};
}

/// If `step` failed, the event becomes `failure`.
void unless_failed(Event& event, rdma_cm_event_type failure, const Result<>& step) {
    if (step) return;
    event.event = failure;
    event.status = -report("rdma_get_cm_event", step.error());
}

Result<rdma_cm_id*> adopt_request(const Id& listener, TakenEvent& raw) {
    const auto id = std::make_shared<Id>();
    id->owner = listener.owner;
    id->file = listener.file;
    id->raw.emplace(*id->file, raw.subject);
    // The kernel does not say which file the request came to, and refuses this for any other.
    for (const auto& former : listener.former_files)
        static_cast<void>(abi::cm::RawId(*former, raw.subject).migrate(*id->file));
    if (listener.destroyed) return nullptr;
    id->home = listener.home;
    id->channel = listener.channel;
    id->context = listener.context;
    id->ps = listener.ps;
    id->qp_type = listener.qp_type;
    id->offered = {raw.peer.responder_resources, raw.peer.initiator_depth};
    id->remote_ece = {raw.peer.ece_vendor, raw.peer.ece_options};
    RDMX_TRY(update_addresses(*id));
    RDMX_TRY(update_paths(*id));
    if (listener.synchronous) RDMX_TRY(make_synchronous(*id));
    id->self = id;
    return id.get();
}

Result<> confirm_connection(Id& id) {
    if (id.remote_ece.vendor_id != 0) {
        ibv_ece granted{id.remote_ece.vendor_id, id.remote_ece.options, 0};
        const int failure = ibv_set_ece(id.qp, &granted);
        if (failure != EOPNOTSUPP) RDMX_TRY(checked("ibv_set_ece", failure));
    }
    RDMX_TRY(start_qp(id, std::nullopt));
    return id.raw->confirm();
}

void on_response(Id& id, Event& event, const TakenEvent& raw) {
    id.remote_ece = {raw.peer.ece_vendor, raw.peer.ece_options};
    if (live_qp(id) == nullptr) return;
    const Result<> confirmed = confirm_connection(id);
    event.event = RDMA_CM_EVENT_ESTABLISHED;
    unless_failed(event, RDMA_CM_EVENT_CONNECT_ERROR, confirmed);
    id.failed_to_connect = !confirmed;
    if (!confirmed) static_cast<void>(move_qp(id, IBV_QPS_ERR));
}

/// False if the id has left the group since.
bool on_group_event(Id& id, Event& event, std::uint32_t number) {
    const auto group = std::ranges::find(id.groups, number, &Id::Group::number);
    if (group == id.groups.end()) return false;
    event.param.ud.private_data = group->context;
    if (event.event == RDMA_CM_EVENT_MULTICAST_JOIN) {
        unless_failed(event, RDMA_CM_EVENT_MULTICAST_ERROR, attach_group(id, *group, event.param.ud.ah_attr));
    }
    return true;
}

const char* name_of_event(std::uint32_t number) noexcept {
    static constexpr std::array names{
        "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",        "RDMA_CM_EVENT_ROUTE_RESOLVED",
        "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST",   "RDMA_CM_EVENT_CONNECT_RESPONSE",
        "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",       "RDMA_CM_EVENT_REJECTED",
        "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",      "RDMA_CM_EVENT_DEVICE_REMOVAL",
        "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR",   "RDMA_CM_EVENT_ADDR_CHANGE",
        "RDMA_CM_EVENT_TIMEWAIT_EXIT",  "RDMA_CM_EVENT_ADDRINFO_RESOLVED", "RDMA_CM_EVENT_ADDRINFO_ERROR",
        "RDMA_CM_EVENT_USER",           "RDMA_CM_EVENT_INTERNAL"};
    return number < names.size() ? names[number] : "UNKNOWN EVENT";
}

/// Returns whether the program is to see it.
bool translate(Id& id, TakenEvent& raw, Event& event) {
    if (id.destroyed && raw.number != RDMA_CM_EVENT_CONNECT_REQUEST) return false;
    event.id = &id;
    event.status = raw.status;
    if (raw.number >= addrinfo_resolved) {
        // A look-up on a thread reports its end as an internal event.
        const auto number = static_cast<std::uint32_t>(raw.number == internal_event ? raw.value : raw.number);
        std::memcpy(&event.event, &number, sizeof number);
        if (number == user_event) std::memcpy(&event.param, &raw.value, sizeof raw.value);
        return number < internal_event;
    }
    event.event = static_cast<rdma_cm_event_type>(raw.number);
    copy_parameters(event, raw);
    switch (event.event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED: unless_failed(event, RDMA_CM_EVENT_ADDR_ERROR, update_addresses(id)); break;
        case RDMA_CM_EVENT_ROUTE_RESOLVED: unless_failed(event, RDMA_CM_EVENT_ROUTE_ERROR, update_paths(id)); break;
        case RDMA_CM_EVENT_CONNECT_REQUEST: {
            // A request that cannot be shown is rejected as its id goes.
            const auto request = adopt_request(id, raw);
            if (!request) logger().log(LogLevel::warn, "rejected a request: ", request.error().message());
            event.listen_id = &id;
            event.id = request.value_or(nullptr);
            return event.id != nullptr;
        }
        case RDMA_CM_EVENT_CONNECT_RESPONSE: on_response(id, event, raw); break;
        case RDMA_CM_EVENT_REJECTED: static_cast<void>(move_qp(id, IBV_QPS_ERR)); return !id.failed_to_connect;
        case RDMA_CM_EVENT_DISCONNECTED: return !id.failed_to_connect;
        case RDMA_CM_EVENT_MULTICAST_JOIN:
        case RDMA_CM_EVENT_MULTICAST_ERROR: return on_group_event(id, event, raw.subject);
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            if (id.adapter != nullptr) id.adapter->removed = true;
            break;
        default: break;
    }
    return true;
}

Result<std::unique_ptr<Event>> next_event(Channel& channel) {
    if (channel.owner->inherited()) return inherited_error("take an event");
    std::unique_ptr<Event> event;
    RDMX_TRY(channel.reader.take([&]() -> Result<bool> {
        for (;;) {
            // The file itself may block; see Channel.
            if (pollfd file{channel.fd, POLLIN, 0}; !channel.epoll && poll(&file, 1, 0) <= 0) return false;
            event = std::make_unique<Event>();
            RDMX_ASSIGN(auto raw,
                        abi::cm::take_event(*channel.file, [](std::uint64_t uid) { return id_of(uid).is_datagram(); }));
            if (!raw) return false;
            Id& id = id_of(raw->uid);
            const std::lock_guard lock(id.mutex);
            if (!translate(id, *raw, *event)) continue;
            id.events.expect();
            event->debtor = id.shared_from_this();
            return true;
        }
    }));
    return event;
}

}  // namespace

Result<std::unique_ptr<Event>> next_own_event(Id& id) {
    if (id.event != nullptr) rdma_ack_cm_event(std::exchange(id.event, nullptr));
    const std::shared_ptr<Channel> home = id.home;
    RDMX_ASSIGN(auto event, next_event(*home));
    std::exchange(event->debtor, nullptr)->events.receive(1);
    return event;
}

Result<> outcome_of(const rdma_cm_event& event) {
    if (event.status == 0) return {};
    // A positive status is the peer's reason for saying no.
    const bool refused = number_of(event) == RDMA_CM_EVENT_REJECTED || event.status > 0;
    return refusal(refused ? ECONNREFUSED : -event.status,
                   concat(name_of_event(number_of(event)), " came with status ", event.status));
}

Result<> await_answer(Id& id) {
    RDMX_ASSIGN(auto event, next_own_event(id));
    id.event = event.release();
    return outcome_of(*id.event);
}

extern "C" {

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    return status_call(__func__, [&]() -> Result<> {
        if (channel == nullptr || event == nullptr)
            return refusal(EINVAL, "it needs a channel and a place for the event");
        const std::shared_ptr<Channel> kept = own(channel).shared_from_this();
        RDMX_ASSIGN(auto taken, next_event(*kept));
        *event = taken.release();
        return {};
    });
}

// Named by a label, since only newer headers declare it, and with a type that older ones cannot pass.
int write_event(rdma_cm_id* id, std::uint32_t event, int status, std::uint64_t arg) __asm__("rdma_write_cm_event");
int write_event(rdma_cm_id* id, std::uint32_t event, int status, std::uint64_t arg) {
    return status_call("rdma_write_cm_event", [&]() -> Result<> {
        if (event != user_event) return refusal(EINVAL, "a program can write only RDMA_CM_EVENT_USER");
        return with_id(id, [&](Id& state) { return state.raw->write_event(event, status, arg); });
    });
}

int rdma_ack_cm_event(rdma_cm_event* event) {
    return status_call(__func__, [&]() -> Result<> {
        if (event == nullptr) return refusal(EINVAL, "it needs an event");
        const std::unique_ptr<Event> owned(static_cast<Event*>(event));
        if (owned->debtor && !owned->debtor->owner->inherited()) owned->debtor->events.receive(1);
        return {};
    });
}

const char* rdma_event_str(rdma_cm_event_type event) {
    std::uint32_t number = 0;
    std::memcpy(&number, &event, sizeof number);
    return name_of_event(number);
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
