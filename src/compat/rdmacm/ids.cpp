// Making, moving and destroying channels and ids.

#include <fcntl.h>
#include <poll.h>

#include <algorithm>

#include "compat/common/retire.hpp"
#include "compat/rdmacm/objects.hpp"

namespace rdmx::compat::rdmacm {
namespace {

void drop_own_event(Id& id) {
    if (id.event != nullptr) rdma_ack_cm_event(std::exchange(id.event, nullptr));
}

Result<> move_id(Id& id, const std::shared_ptr<Channel>& to) {
    // If nothing is unread, no request from an earlier file is.
    if (pollfd unread{id.file->fd(), POLLIN, 0}; poll(&unread, 1, 0) == 0) id.former_files.clear();
    RDMX_TRY(id.raw->migrate(*to->file));
    if (id.listening && std::ranges::count(id.former_files, id.file) == 0) id.former_files.push_back(id.file);
    id.file = to->file;
    id.home = to;
    id.channel = to.get();
    // The kernel wakes nobody for the events that it has moved.
    if (to->epoll) to->epoll->enable(to->file->fd(), 1, true);
    return {};
}

Result<std::shared_ptr<Channel>> usable_channel(rdma_event_channel* channel) {
    if (own(channel).owner->inherited()) return inherited_error("use a channel");
    if (!own(channel).file) return refusal(EBADF, "the channel has been destroyed");
    return own(channel).shared_from_this();
}

}  // namespace

Result<std::shared_ptr<Channel>> Channel::create(bool synchronous) {
    const NoCancel no_cancel;
    auto channel = std::make_shared<Channel>();
    RDMX_ASSIGN(const Context* context, cm_context());
    channel->owner = detail::Internal::peek<ContextImpl>(*context);
    RDMX_ASSIGN(channel->file, channel->owner->platform().open_cm());
    channel->fd = channel->file->fd();
    if (synchronous) {
        fcntl(channel->fd, F_SETFL, 0);
    } else {
        RDMX_ASSIGN(channel->epoll, Epoll::create());
        RDMX_TRY(channel->epoll->add(channel->fd, 1));
        channel->fd = channel->epoll->fd();
    }
    channel->reader.open(channel->fd, channel->fd);
    return channel;
}

Result<rdma_cm_id*> create_id(rdma_event_channel* channel, void* context, rdma_port_space space, ibv_qp_type type) {
    const auto id = std::make_shared<Id>();
    id->synchronous = channel == nullptr;
    RDMX_ASSIGN(id->home, id->synchronous ? Channel::create(true) : usable_channel(channel));
    RDMX_ASSIGN(id->raw, abi::cm::RawId::create(*id->home->file, static_cast<std::uint16_t>(space),
                                                static_cast<std::uint8_t>(type), id->uid()));
    id->file = id->home->file;
    id->owner = id->home->owner;
    id->channel = id->home.get();
    id->context = context;
    id->ps = space;
    id->qp_type = type;
    id->self = id;
    return id.get();
}

Result<> make_synchronous(Id& id) {
    RDMX_ASSIGN(const auto channel, Channel::create(true));
    RDMX_TRY(move_id(id, channel));
    id.synchronous = true;
    return {};
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
    return pointer_call(__func__, []() -> Result<rdma_event_channel*> {
        RDMX_ASSIGN(const auto channel, Channel::create(false));
        channel->self = channel;
        return channel.get();
    });
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
    errno_call(__func__, [&]() -> Result<> {
        if (channel == nullptr || own(channel).owner->inherited() || !own(channel).self) return {};
        own(channel).reader.close();
        own(channel).epoll.reset();
        own(channel).file.reset();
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
        if (id != nullptr && own(id).owner->inherited()) return {};
        const NoCancel no_cancel;
        RDMX_TRY(between_events(id, [](Id& state) {
            state.destroyed = true;
            return Result<>();
        }));
        const std::shared_ptr<Id> last = std::move(own(id).self);
        drop_own_event(*last);
        last->events.settle("rdma_destroy_id");
        std::optional<abi::cm::RawId> raw;
        std::shared_ptr<Channel> home;
        RDMX_TRY(with_id(id, [&](Id& state) {
            raw.swap(state.raw);
            home.swap(state.home);
            return Result<>();
        }));
        // On iWARP this can take long, so an ordinary channel's other ids are not held up for it.
        if (home->epoll) std::exchange(raw, std::nullopt)->destroy();
        // The lock also waits for a reader that has the id's address from its last event.
        const auto quiet = home->reader.lock();
        if (raw) raw->destroy();
        last->file.reset();
        last->former_files.clear();
        return {};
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
