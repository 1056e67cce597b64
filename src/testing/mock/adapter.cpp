#include "testing/mock/adapter.hpp"

#include <rdma/ib_user_ioctl_verbs.h>

#include <algorithm>

#include "base/byte_order.hpp"
#include "base/text.hpp"
#include "testing/mock/script.hpp"

namespace rdmx::testing::mock {
namespace {

std::vector<GidEntry> usual_gids(const MockDevice& device, const MockPort& port) {
    std::vector<GidEntry> gids;
    if (device.transport != Transport::roce) {
        Gid gid{{0xfe, 0x80}};
        store_big_endian(std::as_writable_bytes(std::span(gid.bytes)), 8, device.guid);
        gids.push_back({.gid = gid});
        return gids;
    }
    for (const std::string& text : port.addresses) {
        const Address address = address_of_test(text);
        gids.push_back({.gid = address.gid(),
                        .index = static_cast<std::uint32_t>(gids.size()),
                        .type = GidType::roce_v2,
                        .interface_index = address.scope()});
    }
    return gids;
}

}  // namespace

Address address_of_test(const std::string& text) {
    const Result<Address> address = Address::parse(text);
    if (!address) misuse(address.error().operation(), address.error().cause());
    return *address;
}

Adapter::Adapter(MockDevice device, std::uint32_t serial, bool indexed) : description(std::move(device)) {
    const std::string operation = concat("add the device ", quote(description.name));
    if (description.name.empty()) misuse(operation, "it needs a name");
    if (description.ports.empty() || description.ports.size() > UINT8_MAX) misuse(operation, "it needs 1 to 255 ports");
    for (MockPort& own : description.ports) {
        for (const std::string& text : own.addresses) address_of_test(text);
        if (own.pkeys.empty()) misuse(operation, "each port needs a partition key");
        if (own.gids.empty()) own.gids = usual_gids(description, own);
    }
    record = {.info = {.name = description.name,
                       .guid = description.guid,
                       .index = indexed ? std::optional(serial) : std::nullopt,
                       .transport = description.transport,
                       .port_count = static_cast<std::uint8_t>(description.ports.size())},
              .driver = discovery::Driver::rxe,
              .driver_id = RDMA_DRIVER_RXE,
              .driver_abi = 2,
              .node = concat("uverbs", serial),
              .incarnation = std::uint64_t{serial} + 1};
}

const MockPort* Adapter::port(std::uint8_t number) const noexcept {
    return number >= 1 && number <= description.ports.size() ? &description.ports[number - 1U] : nullptr;
}

bool Adapter::can_use(const Route& route) const {
    const MockPort* own = port(route.port);
    if (own == nullptr) return false;
    if (!route.global) return !is(Transport::roce);
    return std::any_of(
        own->gids.begin(), own->gids.end(),
        [index = route.global->source_gid_index](const GidEntry& entry) { return entry.index == index; });
}

GidEntry Attachment::source_gid() const {
    const std::vector<GidEntry>& gids = port_description().gids;
    GidEntry best = gids.empty() ? GidEntry{} : gids.front();
    for (const GidEntry& entry : gids) {
        if (entry.gid == address.gid() && (best.gid != entry.gid || entry.type == GidType::roce_v2)) best = entry;
    }
    return best;
}

Route Attachment::route_to(const Address& peer) const {
    if (adapter->is(Transport::infiniband)) return {.port = port, .lid = peer_lid};
    return {
        .port = port,
        .global = GlobalRoute{.gid = peer.gid(), .source_gid_index = static_cast<std::uint8_t>(source_gid().index)}};
}

std::vector<Attachment> attachments(const std::vector<std::shared_ptr<Adapter>>& adapters) {
    std::vector<Attachment> all;
    for (const auto& adapter : adapters) {
        // The connection manager passes over a device of another kind, as it does over EFA.
        if (adapter->is(Transport::unknown)) continue;
        std::uint8_t number = 0;
        for (const MockPort& port : adapter->description.ports) {
            ++number;
            for (const std::string& text : port.addresses) all.push_back({adapter, number, address_of_test(text)});
        }
    }
    return all;
}

}  // namespace rdmx::testing::mock
