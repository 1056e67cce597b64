// The multicast groups that a datagram queue pair receives from.

#include <algorithm>

#include "verbs/queue_pair_impl.hpp"
#include "verbs/refusals.hpp"

namespace rdmx {
namespace {

Result<Gid> group_gid(std::string_view operation, const Destination& group) {
    if (group.route.global) return group.route.global->gid;
    return Error(Errc::invalid_argument, operation, "the destination needs Route::global, with the group's GID");
}

/// RoCE v2 writes an IPv4 group as a mapped address.
bool is_group(const Gid& gid) { return gid.is_ipv4() ? gid.bytes[12] >> 4U == 0xe : gid.bytes[0] == 0xff; }

}  // namespace

Result<> QueuePairImpl::attach(const Gid& group, std::uint16_t lid) {
    const std::string operation = concat("attach to group ", group.to_string());
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    if (!device().capabilities().multicast) return lacks(operation, device(), "multicast");
    if (type != QueuePairType::datagram)
        return Error(Errc::invalid_state, operation, "it is not a datagram queue pair");
    if (!is_group(group)) return Error(Errc::invalid_argument, operation, "that is not a multicast address");
    if (std::ranges::count(groups_, Group{group, lid}) == 0) {
        if (const auto done = backing<provider::QueuePair>().attach(group, lid); !done)
            return device_error(operation, device(), done.error());
    }
    groups_.push_back({group, lid});
    return {};
}

Result<> QueuePairImpl::detach(const Gid& group, std::uint16_t lid) {
    const std::string operation = concat("detach from group ", group.to_string());
    const UseLock use(*this);
    RDMX_TRY(use.check(operation));
    const auto found = std::ranges::find(groups_, Group{group, lid});
    if (found == groups_.end()) return Error(Errc::invalid_state, operation, "the queue pair is not attached to it");
    if (std::ranges::count(groups_, *found) == 1) {
        if (const auto done = backing<provider::QueuePair>().detach(group, lid); !done)
            return device_error(operation, device(), done.error());
    }
    groups_.erase(found);
    return {};
}

void QueuePairImpl::before_destroy() noexcept {
    while (!groups_.empty()) {
        const Group group = groups_.back();
        std::erase(groups_, group);
        // If this fails, so does destroying, which reports it.
        static_cast<void>(backing<provider::QueuePair>().detach(group.gid, group.lid));
    }
}

Result<> QueuePair::attach(const Destination& group) {
    constexpr std::string_view operation = "attach to a group";
    RDMX_ASSIGN(const auto core, detail::Internal::use<QueuePairImpl>(*this, operation));
    RDMX_ASSIGN(const Gid gid, group_gid(operation, group));
    return core->attach(gid, group.route.lid);
}

Result<> QueuePair::detach(const Destination& group) {
    constexpr std::string_view operation = "detach from a group";
    RDMX_ASSIGN(const auto core, detail::Internal::use<QueuePairImpl>(*this, operation));
    RDMX_ASSIGN(const Gid gid, group_gid(operation, group));
    return core->detach(gid, group.route.lid);
}

}  // namespace rdmx
