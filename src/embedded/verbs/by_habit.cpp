#include "embedded/verbs/by_habit.hpp"

#include <algorithm>
#include <cerrno>

namespace rdmx::embedded {

int refusal_after_end(const QueuePair& queue_pair) noexcept {
    const Habits& habits = queue_pair.adapter.settings.habits;
    if (queue_pair.state() != QueuePairState::error) return 0;
    if (habits.enomem_if_never_ready && !queue_pair.was_ready()) return ENOMEM;
    const bool eio = habits.eio_after_end && (!habits.einval_after_end || queue_pair.description.number % 2 != 0);
    return eio ? EIO : habits.einval_after_end ? EINVAL : 0;
}

void poison_undefined_fields(detail::RawCompletion& completion) noexcept {
    using detail::RawCompletion;
    constexpr std::uint32_t poison = 0xDEAD'BEEF;
    const bool failed = completion.status != 0;
    const CompletionKind kind{completion.opcode};
    const bool sized =
        kind >= CompletionKind::receive || (kind >= CompletionKind::read && kind <= CompletionKind::fetch_add);
    const bool carries = (completion.flags & (RawCompletion::with_immediate | RawCompletion::with_invalidate)) != 0;
    if (failed || !sized) completion.size = poison;
    if (failed || !carries) completion.immediate_or_key = poison;
    if (failed) completion.opcode = completion.flags = poison;
    if (!failed) completion.vendor_error = poison;
    // Only a datagram has a source.
    if (completion.source_queue_pair != 0) return;
    completion.source_queue_pair = poison;
    completion.pkey_index = completion.source_lid = static_cast<std::uint16_t>(poison);
    completion.service_level = completion.path_bits = static_cast<std::uint8_t>(poison);
}

// An adapter checks only the bytes that it touches, and this device a whole slice. So the slice ends with its region.
SliceList stretch_empty_slices(const Regions& regions, const detail::RawReceive& request) {
    constexpr std::uint64_t two_gib = 1U << 31U;
    SliceList slices{};
    for (detail::RawSlice& slice :
         std::span(slices.begin(), std::ranges::copy(slices_of(request), slices.begin()).out)) {
        if (slice.size != 0) continue;
        const Region* region = regions.find(slice.key >> Regions::key_shift);
        const std::uint64_t room = region != nullptr ? region->address + region->memory.size() - slice.address : 0;
        slice.size = static_cast<std::uint32_t>(room != 0 ? std::min(room, two_gib) : two_gib);
    }
    return slices;
}

}  // namespace rdmx::embedded
