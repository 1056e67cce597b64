#include "embedded/gid_table.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <memory>

#include <rdmx/base/address.hpp>
#include "embedded/subnet.hpp"

namespace rdmx::embedded {
namespace {

constexpr Gid ipv4_loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 127, 0, 0, 1}};
constexpr Gid ipv6_loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
// A route names its source in one byte.
constexpr std::uint32_t most_gids = 256;

// The loopback addresses come first, and also where their interface is down or cannot be listed.
std::vector<GidEntry> host_addresses() {
    constexpr std::uint32_t loopback_interface = 1;
    std::vector<GidEntry> found{{ipv4_loopback, 0, GidType::roce_v2, loopback_interface},
                                {ipv6_loopback, 0, GidType::roce_v2, loopback_interface}};
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return found;
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const sockaddr* raw = entry->ifa_addr;
        if (raw == nullptr || (raw->sa_family != AF_INET && raw->sa_family != AF_INET6)) continue;
        if (const auto address = Address::from_sockaddr(raw, sizeof(sockaddr_storage))) {
            found.push_back({address->gid(), 0, GidType::roce_v2, if_nametoindex(entry->ifa_name)});
        }
    }
    return found;
}

bool lists_gid(const std::vector<GidEntry>& entries, const Gid& gid) {
    return std::ranges::find(entries, gid, &GidEntry::gid) != entries.end();
}

}  // namespace

GidTable::GidTable(std::vector<GidEntry> fixed, Transport transport)
    : entries_(std::move(fixed)), follows_host_(entries_.empty()), transport_(transport) {
    entries();
}

const std::vector<GidEntry>& GidTable::entries() {
    if (!follows_host_) return entries_;
    const std::vector<GidEntry> present = host_addresses();
    std::erase_if(entries_, [&](const GidEntry& entry) { return !lists_gid(present, entry.gid); });
    for (GidEntry entry : present) {
        if (lists_gid(entries_, entry.gid) || entries_.size() == most_gids) continue;
        while (at(entry.index) != nullptr) ++entry.index;
        entries_.insert(entries_.begin() + entry.index, entry);
    }
    return entries_;
}

std::vector<GidEntry> GidTable::of_port(std::uint8_t port) {
    // An iWARP port shows its hardware address.
    constexpr Gid hardware_address{{0x02, 0x72, 0x64, 0x00, 0x00, 0x01}};
    if (transport_ == Transport::roce) return entries();
    return {{.gid = transport_ == Transport::iwarp ? hardware_address : subnet::gid_of(port)}};
}

std::uint32_t GidTable::size() const noexcept {
    if (transport_ != Transport::roce) return 1;
    std::uint32_t slots = follows_host_ ? most_gids : 0;
    for (const GidEntry& entry : entries_) slots = std::max(slots, entry.index + 1);
    return slots;
}

const GidEntry* GidTable::at(std::uint32_t index) const noexcept {
    const auto found = std::ranges::find(entries_, index, &GidEntry::index);
    return found == entries_.end() ? nullptr : &*found;
}

std::optional<GidEntry> GidTable::match(const Gid& gid) const noexcept {
    // All of 127.0.0.0/8 is this host's, though only one of those addresses is assigned.
    const bool loopback = gid.is_ipv4() && gid.bytes[12] == ipv4_loopback.bytes[12];
    std::optional<GidEntry> best;
    for (const GidEntry& entry : entries_) {
        if (entry.gid == gid && entry.type == GidType::roce_v2) return entry;
        if (entry.gid == gid || (loopback && entry.gid == ipv4_loopback)) best = entry;
    }
    return best;
}

std::optional<GidEntry> GidTable::find(const Gid& gid) {
    if (const auto known = match(gid)) return known;
    if (transport_ == Transport::infiniband && subnet::port_with(gid) != 0) return GidEntry{.gid = gid};
    entries();
    return match(gid);
}

}  // namespace rdmx::embedded
