// What a stream's peer can say and write, amid this side's own reads and writes.

#include "fuzz/targets.hpp"
#include "net/stream_flow.hpp"

namespace rdmx::fuzz {
namespace {

namespace wire = net::wire;

constexpr RemoteBuffer ring{.address = 1U << 20U, .key = 7, .size = 4096};
constexpr std::uint32_t map_size = 2;

bool fits(const RemoteBuffer& memory) { return memory.address <= UINT64_MAX - memory.size; }

void require_in_table(const RemoteBuffer& place, const wire::Greeting& peer) {
    const std::uint64_t size = (peer.slot_count * sizeof(wire::Slot)) + (peer.map_size * sizeof(wire::Mapping));
    require(place.key == peer.table_key && place.address >= peer.table_address &&
                place.address - peer.table_address + place.size <= size,
            "this side writes only inside the peer's table");
}

/// Returns how many bytes the peer has newly been given room for.
std::uint32_t update(net::StreamFlow& flow, const wire::Greeting& peer) {
    const auto notice = flow.send_update();
    require_in_table(notice.place, peer);
    return notice.place.size != 0 ? flow.segment_size() : 0;
}

}  // namespace

void stream(Input input) {
    auto hello = wire::Greeting{.credits = 8,
                                .map_size = map_size,
                                .table_address = 4096,
                                .table_key = 1,
                                .slot_count = 2,
                                .first_buffer = {8192, 2, 100}}
                     .encode();
    input.spoil(hello);
    const auto peer = wire::Greeting::decode(std::span(hello).first(hello.size() - (input.below(64) == 63 ? 1 : 0)));
    if (!ok(peer)) return;
    require(wire::Greeting::decode(peer->encode())->encode() == peer->encode(), "a greeting survives a round trip");

    alignas(8) std::array<std::byte, net::StreamFlow::table_size(map_size)> table{};
    net::StreamFlow flow(ring, table, map_size);
    flow.on_greeting(*peer);
    std::uint64_t offered = flow.greeting().first_buffer.size;
    while (!input.empty()) {
        switch (input.below(7)) {
            case 0: {
                const auto type = static_cast<wire::Type>(input.below(8));
                const std::uint32_t value = input.flag() ? input.take() : input.take<std::uint32_t>();
                if (!ok(flow.on_message(wire::message(type, value & wire::largest_value)))) return;
                break;
            }
            case 1: input.spoil(table); break;
            case 2:
                flow.consume(std::min<std::uint64_t>(input.take<std::uint16_t>(), flow.arrived() - flow.consumed()));
                break;
            case 3:
                while (flow.update_due()) offered += update(flow, *peer);
                break;
            case 4:
                if (flow.has_credit() && flow.target().size != 0) {
                    flow.send_data(std::min<std::uint32_t>(flow.target().size, 1U + input.take()));
                }
                break;
            case 5:
                if (flow.has_credit() && peer->map_size != 0) {
                    require_in_table(flow.send_mapping(peer->map_size - 1, 0, ring).place, *peer);
                }
                break;
            default: require(fits(flow.find_mapping(input.take()).value_or(ring)), "a mapping does not wrap");
        }
        require(flow.arrived() <= offered, "no more arrives than was offered");
        require(offered - flow.consumed() <= ring.size, "unread bytes are not offered again");
        require(fits(flow.target()), "a target does not wrap");
    }
}

}  // namespace rdmx::fuzz
