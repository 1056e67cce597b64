#include "net/stream_flow.hpp"

#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::net {
namespace {

template <class... Parts>
[[gnu::cold]] Error violation(const Parts&... parts) {
    return {Errc::protocol_error, "read a stream's message", concat("the peer ", parts...), {.stage = Stage::transfer}};
}

/// Nothing says whether an update came with a slot, so the device may be writing this one for the next update. Its size
/// lands last.
[[gnu::no_sanitize_thread, gnu::noinline]] RemoteBuffer copy_slot(const wire::Slot& slot) noexcept {
    const std::uint32_t size = __atomic_load_n(&slot.size, __ATOMIC_ACQUIRE);
    if (size == 0) return {};
    const volatile wire::Slot& shared = slot;
    return {.address = shared.address, .key = shared.key, .size = size};
}

[[gnu::no_sanitize_thread, gnu::noinline]] void clear_slot(volatile wire::Slot& slot) noexcept { slot.size = 0; }

bool wraps(const RemoteBuffer& memory) noexcept { return memory.address > UINT64_MAX - memory.size; }

}  // namespace

StreamFlow::StreamFlow(const RemoteBuffer& ring, std::span<std::byte> table, std::uint32_t map_size)
    : ring_(ring), table_(table), mappings_(map_size), published_(segment_size()) {}

wire::Greeting StreamFlow::greeting() const noexcept {
    return {.credits = credits,
            .map_size = static_cast<std::uint32_t>(mappings_.size()),
            .table_address = ring_.address + ring_.size,
            .table_key = ring_.key,
            .slot_count = segments,
            .first_buffer = {ring_.address, ring_.key, segment_size()}};
}

void StreamFlow::on_greeting(const wire::Greeting& peer) noexcept {
    peer_ = peer;
    limit_ = peer.credits;
    // Updates cost no credit but take a receive, and librdmacm grants a credit for each receive that it has.
    constexpr int most_held_back = 32;
    held_back_ = static_cast<std::uint16_t>(std::min(peer.credits / 4, most_held_back));
    if (peer.first_buffer.size != 0) targets_[targets_known_++] = peer.first_buffer;
}

Result<> StreamFlow::on_message(std::uint32_t message) {
    const std::uint32_t value = message & wire::largest_value;
    switch (static_cast<wire::Type>(message >> wire::type_shift)) {
        case wire::Type::data: return on_data(value);
        case wire::Type::update: return on_update(static_cast<std::uint16_t>(value));
        case wire::Type::mapping: return on_mapping(value);
        case wire::Type::control:
            peer_closed_ = peer_closed_ || value == wire::disconnect;
            peer_finished_ = peer_finished_ || peer_closed_ || value == wire::shutdown;
            return {};
    }
    return violation("sent a message of the unknown type ", message >> wire::type_shift);
}

Result<> StreamFlow::take_credit() {
    if (received_ == granted_) [[unlikely]]
        return violation("sent a message for which it had no credit");
    ++received_;
    return {};
}

Result<> StreamFlow::on_data(std::uint32_t size) {
    // librdmacm lets a program write after its shutdown.
    if (peer_finished_) [[unlikely]]
        return {};
    RDMX_TRY(take_credit());
    const std::uint64_t room = std::min(published_ - arrived_, segment_size() - (arrived_ & (segment_size() - 1)));
    if (size > room) [[unlikely]]
        return violation("announced ", size, " bytes, but its buffer had room for ", room);
    arrived_ += size;
    return {};
}

Result<> StreamFlow::on_update(std::uint16_t limit) {
    if (static_cast<std::uint16_t>(limit - sent_) < static_cast<std::uint16_t>(limit_ - sent_)) {
        return violation("took back credits, by moving its limit from ", limit_, " to ", limit);
    }
    limit_ = limit;
    // Each slot comes with an update of its own, so one is enough here.
    wire::Slot& slot = reinterpret_cast<wire::Slot*>(table_.data())[targets_known_ % segments];
    const RemoteBuffer buffer = copy_slot(slot);
    if (buffer.size == 0) return {};
    if (targets_known_ - targets_filled_ == segments) return violation("replaced a buffer that had not been filled");
    if (wraps(buffer)) return violation("published a buffer that reaches beyond the last address");
    clear_slot(slot);
    targets_[targets_known_++ % segments] = buffer;
    return {};
}

Result<> StreamFlow::on_mapping(std::uint32_t index) {
    if (peer_finished_) return {};
    RDMX_TRY(take_credit());
    if (index >= mappings_.size()) {
        return violation("announced mapping ", index, ", but the table has room for ", mappings_.size());
    }
    const auto& shared = reinterpret_cast<const wire::Mapping*>(table_.subspan(table_size(0)).data())[index];
    const RemoteBuffer memory = copy_slot(shared.memory);
    if (wraps(memory)) return violation("mapped memory that reaches beyond the last address");
    mappings_[index] = {shared.offset, {memory.address, memory.key, memory.size}};
    return {};
}

wire::Slot StreamFlow::for_peer(const RemoteBuffer& memory) const noexcept {
    if (peer_.big_endian == wire::Greeting{}.big_endian) return {memory.address, memory.key, memory.size};
    return {__builtin_bswap64(memory.address), __builtin_bswap32(memory.key), __builtin_bswap32(memory.size)};
}

StreamFlow::Notice<wire::Slot> StreamFlow::send_update() noexcept {
    granted_ = static_cast<std::uint16_t>(received_ + credits);
    const std::uint32_t message = wire::message(wire::Type::update, granted_);
    if (!can_publish()) return {message, nowhere()};
    const std::uint64_t index = published_ / segment_size() % peer_.slot_count;
    const RemoteBuffer segment{ring_.address + (published_ % ring_.size), ring_.key, segment_size()};
    published_ += segment_size();
    return {message,
            {peer_.table_address + (index * sizeof(wire::Slot)), peer_.table_key, sizeof(wire::Slot)},
            for_peer(segment)};
}

StreamFlow::Notice<wire::Mapping> StreamFlow::send_mapping(std::uint32_t index, std::uint64_t offset,
                                                           const RemoteBuffer& memory) noexcept {
    ++sent_;
    const std::uint64_t place = (peer_.slot_count * sizeof(wire::Slot)) + (index * sizeof(wire::Mapping));
    const bool swapped = peer_.big_endian != wire::Greeting{}.big_endian;
    return {wire::message(wire::Type::mapping, index),
            {peer_.table_address + place, peer_.table_key, sizeof(wire::Mapping)},
            {swapped ? __builtin_bswap64(offset) : offset, for_peer(memory)}};
}

std::optional<RemoteBuffer> StreamFlow::find_mapping(std::uint64_t offset) const noexcept {
    for (const auto& [start, memory] : mappings_) {
        if (offset < start || offset - start >= memory.size) continue;
        const auto skipped = static_cast<std::uint32_t>(offset - start);
        return RemoteBuffer{memory.address + skipped, memory.key, memory.size - skipped};
    }
    return std::nullopt;
}

}  // namespace rdmx::net
