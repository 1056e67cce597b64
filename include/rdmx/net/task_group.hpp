#pragma once

#include <cstddef>

#include <rdmx/net/loop.hpp>

namespace rdmx {

/// Background tasks that can be waited for and cancelled together. It belongs to its loop's thread.
///
/// Destroying the group destroys its tasks at once, the newest first, so declare what they refer to before it. Like a
/// Task, it must not be destroyed from inside one of them.
class RDMX_API TaskGroup : public Handle {
public:
    TaskGroup() noexcept = default;
    /// Throws Exception if the loop is empty.
    explicit TaskGroup(const Loop& loop);

    /// Takes over a task that has not begun, and starts it in the loop's next turn. An exception from the task
    /// propagates out of the call that runs the loop, as after Loop::spawn(). Throws Exception if the task or this
    /// handle is empty.
    void spawn(Task<> task);
    /// Succeeds when no task is left, including those that are spawned meanwhile. Abandoning it leaves them running.
    Pending<> join(const Wait& wait = {});
    /// Destroys the tasks that are in the group now; none of them is resumed again. Called from a task, which may be
    /// one of them, it does so as soon as that task is suspended or ends. The group can be used again.
    void cancel() noexcept;
    /// How many tasks have neither ended nor been cancelled.
    [[nodiscard]] std::size_t size() const noexcept;
};

}  // namespace rdmx
