#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include <rdmx/base/gid.hpp>

#include "embedded/fabric/fabric.hpp"

namespace rdmx::embedded {

inline constexpr std::uint32_t multicast_queue_pair = 0xFF'FFFF;

bool is_group(const Gid& gid) noexcept;

/// Which of a node's queue pairs are attached to which multicast groups.
class Groups {
public:
    static constexpr std::uint32_t most = 256;

    explicit Groups(Fabric& fabric) noexcept : fabric_(fabric) {}

    /// These return 0 or an errno. Attaching twice counts once.
    int attach(const Gid& group, std::uint32_t queue_pair);
    int detach(const Gid& group, std::uint32_t queue_pair);
    /// Whether the subnet has forgotten the membership, so that nothing arrives.
    void set_lapsed(const Gid& group, bool lapsed) noexcept;
    void detach_from_all(std::uint32_t queue_pair);
    [[nodiscard]] bool has(std::uint32_t queue_pair) const noexcept;

    [[nodiscard]] std::vector<std::uint32_t> queue_pairs_in(const Gid& group) const;
    [[nodiscard]] std::vector<std::uint32_t> nodes_in(const Gid& group);

private:
    struct Group {
        Listing listing;
        std::set<std::uint32_t> queue_pairs;
        bool lapsed = false;
    };

    Fabric& fabric_;
    std::map<decltype(Gid::bytes), Group> groups_;
};

}  // namespace rdmx::embedded
