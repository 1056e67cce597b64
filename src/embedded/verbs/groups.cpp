#include "embedded/verbs/groups.hpp"

#include <algorithm>
#include <cerrno>

#include <rdmx/base/address.hpp>

namespace rdmx::embedded {
namespace {

std::string group_key(const Gid& group) { return "g" + group.to_string(); }

}  // namespace

bool is_group(const Gid& gid) noexcept { return Address::from_gid(gid).is_multicast(); }

int Groups::attach(const Gid& group, std::uint32_t queue_pair) {
    if (!is_group(group)) return EINVAL;
    auto found = groups_.find(group.bytes);
    if (found == groups_.end()) {
        if (groups_.size() == most) return ENOMEM;
        Result<Listing> listing = Listing::create(fabric_.directory(), fabric_.key_of(group_key(group)));
        if (!listing) return listing.error().system_errno();
        found = groups_.emplace(group.bytes, Group{std::move(*listing), {}}).first;
    }
    found->second.queue_pairs.insert(queue_pair);
    return 0;
}

int Groups::detach(const Gid& group, std::uint32_t queue_pair) {
    const auto found = groups_.find(group.bytes);
    if (found == groups_.end() || found->second.queue_pairs.erase(queue_pair) == 0) return EINVAL;
    if (found->second.queue_pairs.empty()) groups_.erase(found);
    return 0;
}

void Groups::set_lapsed(const Gid& group, bool lapsed) noexcept {
    if (const auto found = groups_.find(group.bytes); found != groups_.end()) found->second.lapsed = lapsed;
}

void Groups::detach_from_all(std::uint32_t queue_pair) {
    for (auto& [gid, group] : groups_) group.queue_pairs.erase(queue_pair);
    std::erase_if(groups_, [](const auto& entry) { return entry.second.queue_pairs.empty(); });
}

bool Groups::has(std::uint32_t queue_pair) const noexcept {
    return std::ranges::any_of(
        groups_, [queue_pair](const auto& entry) { return entry.second.queue_pairs.contains(queue_pair); });
}

std::vector<std::uint32_t> Groups::queue_pairs_in(const Gid& group) const {
    const auto found = groups_.find(group.bytes);
    if (found == groups_.end() || found->second.lapsed) return {};
    return {found->second.queue_pairs.begin(), found->second.queue_pairs.end()};
}

std::vector<std::uint32_t> Groups::nodes_in(const Gid& group) {
    auto nodes = fabric_.directory().others(fabric_.key_of(group_key(group))).value_or(std::vector<std::uint32_t>());
    if (groups_.contains(group.bytes)) nodes.push_back(fabric_.node());
    return nodes;
}

}  // namespace rdmx::embedded
