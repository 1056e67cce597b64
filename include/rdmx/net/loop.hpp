#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/net/counters.hpp>
#include <rdmx/net/domain.hpp>
#include <rdmx/net/pending.hpp>
#include <rdmx/net/task.hpp>
#include <rdmx/verbs/context.hpp>

namespace rdmx {

/// For Loop::create().
struct LoopOptions {
    /// How long the loop polls after its last work before it sleeps: zero to sleep at once, `max()` never to sleep.
    std::chrono::microseconds poll_time{50};
    /// How many buffers a shared receive queue holds; see ReceiveMode::shared.
    std::uint32_t shared_receive_depth = 256;
};

/// An event loop that drives connections, listeners and tasks. They make progress only inside run(), step() and
/// Pending::wait(). Only one thread at a time may use a loop and the objects made on it; only spawn() is thread-safe.
///
/// Destroying the loop destroys its spawned tasks. Other objects made on it can still be used through Pending::wait().
class RDMX_API Loop : public Handle {
public:
    Loop() noexcept = default;

    /// Creates a loop with a Context of its own.
    static Result<Loop> create(const LoopOptions& options = {});
    /// Creates a loop in `context`. Loops that share domains or hand requests to each other need the same context.
    static Result<Loop> create(const Context& context, const LoopOptions& options = {});

    /// Runs the loop until `task` has finished, and returns its result or throws its exception.
    template <class T>
    T run(Task<T> task) {
        if (!task.ready()) run_frame(task.frame_, task.frame_.promise());
        return task.take();
    }
    /// Runs the loop until `wait` ends. Returns success on a stop request, and Errc::timed_out at a deadline.
    Result<> run(const Wait& wait = {});

    /// Does what is ready, without waiting.
    Result<> step();
    /// A descriptor that is readable while step() has something to do, for an outer event loop.
    [[nodiscard]] int fd() const noexcept;

    /// Takes over a task that has not begun, and starts it when the loop next runs, on the thread that runs it. An
    /// exception from the task propagates out of run(), step() or Pending::wait(), after which the loop can run again.
    /// Throws Exception if this handle is empty.
    void spawn(Task<> task) const;

    /// Succeeds after `duration`; zero lets the other tasks have a turn.
    Pending<> sleep(Clock::duration duration, const std::stop_token& stop = {});
    /// Succeeds when a read of the descriptor would not block, which includes end of file and errors, and is always so
    /// for a regular file. Any number of operations may wait for one descriptor; each holds a duplicate of it until it
    /// is ready.
    Pending<> readable(int fd, const Wait& wait = {});
    /// The same for a write.
    Pending<> writable(int fd, const Wait& wait = {});

    /// The domain that this loop's connections on a device use unless they are given another. The name can be
    /// left out only where there is one device.
    [[nodiscard]] Result<Domain> domain(std::string_view device = {});
    [[nodiscard]] Result<Domain> domain(const Device& device);
    [[nodiscard]] const Context& context() const noexcept;
    /// Returns the loop's counters. The cost grows with the number of connections and operations, as it visits each.
    [[nodiscard]] LoopCounters counters() const noexcept;

private:
    void run_frame(std::coroutine_handle<> frame, detail::PromiseBase& promise);
};

}  // namespace rdmx
