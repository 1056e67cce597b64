#pragma once

#include <array>

#include "embedded/verbs/adapter.hpp"

/// How the Habits change posting and polling.
namespace rdmx::embedded {

/// 0, or the errno with which a queue pair in the error state refuses a request.
int refusal_after_end(const QueuePair& queue_pair) noexcept;

/// Overwrites what the verbs interface leaves undefined for the completion's opcode and status.
void poison_undefined_fields(detail::RawCompletion& completion) noexcept;

using SliceList = std::array<detail::RawSlice, Limits().slices>;
/// The slices of a receive as Habits::empty_slice_is_2gib reads them.
SliceList stretch_empty_slices(const Regions& regions, const detail::RawReceive& request);

template <class Queue>
int post_by_habit(const Adapter& adapter, Queue& queue, detail::RawReceive* first, detail::RawReceive** refused) {
    if (!adapter.settings.habits.empty_slice_is_2gib) return queue.post(first, refused);
    for (*refused = first; *refused != nullptr; *refused = (*refused)->next) {
        const detail::RawReceive& request = **refused;
        if (static_cast<std::uint32_t>(request.slice_count) > adapter.limits.slices) return EINVAL;
        const auto slices = stretch_empty_slices(adapter.regions, request);
        detail::RawReceive copy{request.id, nullptr, slices.data(), request.slice_count};
        detail::RawReceive* ignored = nullptr;
        if (const int error = queue.post(&copy, &ignored); error != 0) return error;
    }
    return 0;
}

}  // namespace rdmx::embedded
