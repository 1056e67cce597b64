// Making, moving and destroying channels and ids.

#include <sys/epoll.h>

#include "compat/common/per_process.hpp"
#include "compat/rdmacm/objects.hpp"
#include "verbs/context_impl.hpp"

namespace rdmx::compat::rdmacm {
namespace {

void drop_own_event(Id& id) {
    if (id.event != nullptr) rdma_ack_cm_event(std::exchange(id.event, nullptr));
}

Result<> move_id(Id& id, const std::shared_ptr<Channel>& to) {
    RDMX_TRY(id.handle.migrate(to->handle));
    id.home = to;
    id.channel = to.get();
    return {};
}

Result<std::shared_ptr<Channel>> usable_channel(rdma_event_channel* channel) {
    if (is_inherited(own(channel).owner)) return inherited_error("use a channel");
    if (!own(channel).handle) return refusal(EBADF, "the channel has been destroyed");
    return own(channel).shared_from_this();
}

/// Runs `body` under the id's lock, at a moment when none of its events is on its way to the program.
template <class Body>
Result<> between_events(rdma_cm_id* id, Body body) {
    std::shared_ptr<Channel> home;
    RDMX_TRY(with_id(id, [&](Id& state) {
        home = state.home;
        return Result<>();
    }));
    const auto quiet = home->reader.lock();
    return with_id(id, body);
}

}  // namespace

bool is_inherited(const Context* owner) noexcept { return detail::Internal::peek<ContextImpl>(*owner)->inherited(); }

Result<std::shared_ptr<Channel>> Channel::create() {
    auto channel = std::make_shared<Channel>();
    RDMX_ASSIGN(channel->owner, cm_context());
    RDMX_ASSIGN(channel->handle, cm::EventChannel::create(*channel->owner));
    channel->fd = channel->handle.fd();
    // No device is opened through cm, so there is none to watch; and a program may block once this is readable.
    for (const int watch : detail::Internal::peek<ContextImpl>(*channel->owner)->platform().watch_fds()) {
        epoll_ctl(channel->fd, EPOLL_CTL_DEL, watch, nullptr);
    }
    channel->reader.open(channel->fd, channel->fd);
    return channel;
}

void Channel::close() {
    reader.close();
    handle = {};
}

Result<rdma_cm_id*> create_id(rdma_event_channel* channel, void* context, rdma_port_space space, ibv_qp_type type) {
    const auto id = std::make_shared<Id>();
    id->synchronous = channel == nullptr;
    RDMX_ASSIGN(id->home, id->synchronous ? Channel::create() : usable_channel(channel));
    cm::IdOptions options{.manual = true};
    if (space == RDMA_PS_IB) options.type = static_cast<QueuePairType>(type);
    RDMX_ASSIGN(id->handle, id->home->handle.create_id(static_cast<PortSpace>(space), options));
    id->handle.set_user_data(reinterpret_cast<std::uintptr_t>(id.get()));
    id->owner = id->home->owner;
    id->channel = id->home.get();
    id->context = context;
    id->ps = space;
    id->qp_type = type;
    id->self = id;
    return id.get();
}

Result<> make_synchronous(Id& id) {
    RDMX_ASSIGN(const auto channel, Channel::create());
    RDMX_TRY(move_id(id, channel));
    id.synchronous = true;
    return {};
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
    return pointer_call(__func__, []() -> Result<rdma_event_channel*> {
        RDMX_ASSIGN(const auto channel, Channel::create());
        channel->self = channel;
        return channel.get();
    });
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
    errno_call(__func__, [&]() -> Result<> {
        if (channel == nullptr || is_inherited(own(channel).owner) || !own(channel).self) return {};
        own(channel).close();
        retire(std::move(own(channel).self));
        return {};
    });
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space ps) {
    return status_call(__func__, [&]() -> Result<> {
        if (id == nullptr) return refusal(EINVAL, "it needs a place for the id");
        RDMX_ASSIGN(
            *id, create_id(channel, context, ps, ps == RDMA_PS_UDP || ps == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC));
        return {};
    });
}

/// Its queue pair is left alone: the program may have destroyed that already, or may do so later.
int rdma_destroy_id(rdma_cm_id* id) {
    return status_call(__func__, [&]() -> Result<> {
        if (id != nullptr && is_inherited(own(id).owner)) return {};
        const NoCancel no_cancel;
        RDMX_TRY(between_events(id, [](Id& state) {
            state.handle.set_user_data(0);
            return Result<>();
        }));
        const std::shared_ptr<Id> last = std::move(own(id).self);
        drop_own_event(*last);
        last->events.settle("rdma_destroy_id");
        // An event that is still out keeps the struct, but neither the kernel's id nor the channel.
        return with_id(id, [](Id& state) {
            state.handle = {};
            state.home.reset();
            return Result<>();
        });
    });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
    return status_call(__func__, [&]() -> Result<> {
        RDMX_TRY(between_events(id, [&](Id& state) -> Result<> {
            if (channel == nullptr) {
                return state.synchronous ? refusal(EINVAL, "the id is synchronous already") : make_synchronous(state);
            }
            RDMX_ASSIGN(const auto to, usable_channel(channel));
            RDMX_TRY(move_id(state, to));
            if (std::exchange(state.synchronous, false)) drop_own_event(state);
            return {};
        }));
        own(id).events.settle("rdma_migrate_id");
        return {};
    });
}

}  // extern "C"
}  // namespace rdmx::compat::rdmacm
