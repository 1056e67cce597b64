// Multicast joins. One host needs no switch to be told, so a join succeeds at once; attaching is what makes a member.

#include <algorithm>
#include <cerrno>

#include <rdmx/verbs/route.hpp>

#include "embedded/cm/connection_manager.hpp"
#include "embedded/cm/queries.hpp"
#include "embedded/verbs/groups.hpp"

namespace rdmx::embedded {

int ConnectionManager::join(CmId& id, const Address& group, std::uint64_t uid, std::uint32_t& number) {
    const bool ready = id.state == State::bound || id.state == State::address_resolved;
    if (!id.datagram || !ready || !group.is_multicast()) return EINVAL;
    const auto vacancy = joins_.vacancy(settings_.limits.ids);
    if (!vacancy) return ENOMEM;
    number = *vacancy;
    joins_.add(number, std::make_unique<Join>(Join{.id = &id}));
    ++id.joins;
    if (id.uid == 0) return 0;

    rdma_ucm_ud_param parameters{};
    parameters.qp_num = multicast_queue_pair;
    parameters.qkey = default_qkey;
    parameters.ah_attr = route_of(id);
    std::ranges::copy(group.gid().bytes, std::begin(parameters.ah_attr.grh.dgid));
    rdma_ucm_event_resp record{};
    record.uid = uid;
    record.id = number;
    record.event = static_cast<std::uint32_t>(EventNumber::multicast_join);
    record.param.ud = parameters;
    ++id.events_unread;
    id.channel->push({record, id.number()});
    return 0;
}

int ConnectionManager::leave(const CmEvents& channel, std::uint32_t number, std::uint32_t& events_reported) {
    const Join* found = joins_.find(number);
    if (found == nullptr) return ENOENT;
    CmId& id = *found->id;
    if (id.channel != &channel) return EINVAL;
    const std::uint32_t unread = id.channel->discard(id.number(), [number](const CmEvent& event) {
        return EventNumber{event.record.event} == EventNumber::multicast_join && event.record.id == number;
    });
    id.events_unread -= unread;
    events_reported = id.uid != 0 && unread == 0 ? 1 : 0;
    --id.joins;
    joins_.remove(number);
    return 0;
}

void ConnectionManager::leave_all(CmId& id) {
    if (std::exchange(id.joins, 0) == 0) return;
    joins_.for_each([&](std::uint32_t number, const Join& each) {
        if (each.id == &id) joins_.remove(number);
    });
}

}  // namespace rdmx::embedded
