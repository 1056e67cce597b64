// Multicast joins. One host needs no switch to be told, so a join is answered at once;
// attaching is what makes a member.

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
    if (id.on_iwarp()) return ENOSYS;
    const auto vacancy = joins_.vacancy(settings_.limits.ids);
    if (!vacancy) return ENOMEM;
    number = *vacancy;
    const bool mapped = id.on_infiniband() && group.family() != AddressFamily::infiniband;
    const Join& join = joins_.add(
        number, std::make_unique<Join>(Join{&id, uid, mapped ? subnet::group_of(group.gid()) : group.gid()}));
    ++id.joins;
    if (adapter_.administrator == subnet::Administrator::ready) {
        adapter_.groups.set_lapsed(join.group, false);
        report_join(number, join, EventNumber::multicast_join, 0);
    } else {
        const bool absent = adapter_.administrator == subnet::Administrator::absent;
        report_join(number, join, EventNumber::multicast_error, absent ? -ETIMEDOUT : -EINVAL);
    }
    return 0;
}

void ConnectionManager::report_join(std::uint32_t number, const Join& join, EventNumber event, std::int32_t status) {
    CmId& id = *join.id;
    if (id.uid == 0) return;
    rdma_ucm_event_resp record{};
    record.uid = join.uid;
    record.id = number;
    record.event = static_cast<std::uint32_t>(event);
    record.status = static_cast<std::uint32_t>(status);
    if (event == EventNumber::multicast_join) {
        rdma_ucm_ud_param parameters{};
        parameters.qp_num = multicast_queue_pair;
        parameters.qkey = default_qkey;
        parameters.ah_attr = route_of(id, &join.group);
        record.param.ud = parameters;
    }
    ++id.events_unread;
    id.channel->push({record, id.number()});
}

void ConnectionManager::forget_joins() {
    joins_.for_each([this](std::uint32_t number, const Join& join) {
        adapter_.groups.set_lapsed(join.group, true);
        report_join(number, join, EventNumber::multicast_error, -ENETRESET);
    });
}

int ConnectionManager::leave(const CmEvents& channel, std::uint32_t number, std::uint32_t& events_reported) {
    const Join* found = joins_.find(number);
    if (found == nullptr) return ENOENT;
    CmId& id = *found->id;
    if (id.channel != &channel) return EINVAL;
    const std::uint32_t unread = id.channel->discard(id.number(), [number](const CmEvent& event) {
        const EventNumber kind{event.record.event};
        return (kind == EventNumber::multicast_join || kind == EventNumber::multicast_error) &&
               event.record.id == number;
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
