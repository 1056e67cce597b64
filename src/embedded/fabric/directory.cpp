#include "embedded/fabric/directory.hpp"

#include <charconv>

#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::embedded {

Result<Listing> Listing::create(Fabric& fabric, std::string_view key) {
    // The clock makes the name new, since a forked child may still hold an earlier one.
    const auto unique = static_cast<std::uint32_t>(Clock::now().time_since_epoch().count() % 1'000'000);
    RDMX_ASSIGN(const int publication, fabric.publish(concat(key, '/', fabric.node(), '/', unique)));
    return Listing(fabric, publication);
}

Result<std::vector<std::uint32_t>> listed_nodes(const Fabric& fabric, std::string_view key) {
    RDMX_ASSIGN(const auto names, fabric.rendezvous().list(concat(key, '/')));
    std::vector<std::uint32_t> nodes;
    for (const std::string& rest : names) {
        std::uint32_t node = 0;
        if (std::from_chars(rest.data(), rest.data() + rest.size(), node).ec == std::errc()) nodes.push_back(node);
    }
    return nodes;
}

}  // namespace rdmx::embedded
