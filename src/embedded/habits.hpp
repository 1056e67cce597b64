#pragma once

namespace rdmx::embedded {

/// What some adapters do, and the embedded device does only on request. testing::Habit describes each.
struct Habits {
    bool rounded_capacities = false;
    bool poisoned_completions = false;
    bool late_flushes = false;
    bool einval_after_end = false;
    bool eio_after_end = false;
    bool enomem_if_never_ready = false;
    bool empty_slice_is_2gib = false;
    bool extra_read_slices_ignored = false;
    bool eio_for_shortage = false;
    bool ece_absent = false;
    bool ece_masked_late = false;
};

}  // namespace rdmx::embedded
