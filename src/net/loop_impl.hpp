#pragma once

#include <atomic>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <rdmx/cm/event_channel.hpp>
#include <rdmx/net/loop.hpp>

#include "base/logger.hpp"
#include "base/polling.hpp"
#include "net/operation.hpp"

namespace rdmx::net {

class DescriptorWaits;
class MessageQueuePair;
class LoopDomain;

/// A deadline for an object that has several, or none of its own. Its owner takes it back.
template <class Owner, void (Owner::*Ring)()>
class Alarm final : public Timed {
public:
    explicit Alarm(Owner& owner) noexcept : owner_(owner) {}

private:
    void on_deadline() override { (owner_.*Ring)(); }

    Owner& owner_;
};

/// Waits for a descriptor that becomes readable once.
class Watcher : public ListNode {
public:
    /// Some watched descriptor is readable, perhaps another's.
    virtual void on_readable() = 0;

protected:
    ~Watcher() = default;
};

/// Work that must wait until no task is running.
class Chore : public ListNode {
public:
    virtual void tidy() noexcept = 0;

protected:
    ~Chore() = default;
};

/// Events and completions only finish operations. The application's code runs afterwards, from resume_tasks() alone, so
/// nothing else here has to survive being re-entered. What is made on the loop keeps it alive.
class LoopImpl final : public detail::Object, public std::enable_shared_from_this<LoopImpl> {
public:
    struct Parts {
        std::shared_ptr<GatePage> page;
        Context context;
        cm::EventChannel channel;
        Epoll epoll;
        Signal signal;
        Timer timer;
    };

    /// Counts a background task for as long as it lasts.
    class Counted {
    public:
        explicit Counted(LoopImpl& loop) noexcept : count_(++loop.task_count_) {}
        Counted(const Counted&) = delete;
        Counted& operator=(const Counted&) = delete;
        ~Counted() { --count_; }

    private:
        std::size_t& count_;
    };

    static Result<std::shared_ptr<LoopImpl>> create(const Context& context, const LoopOptions& options);
    LoopImpl(Parts parts, const LoopOptions& own_options);
    ~LoopImpl() override;

    [[nodiscard]] bool inherited() const noexcept override { return page->inherited(); }
    void on_handle_released() noexcept override;

    // Running: loop_running.cpp.

    /// Until the operation is done or the coroutine is, which is resumed first if `start` says so.
    Result<> run_until(const detail::OperationHead* operation, std::coroutine_handle<> frame, bool* started = nullptr);
    Result<> step();
    /// From the first call on, the descriptor is kept true whenever the loop is left.
    int watch_fd() noexcept;
    /// For an owner that sleeps on the descriptor only now and then, and calls poll() between this and each sleep.
    int set_watched(bool is_watched) noexcept {
        watched_ = is_watched;
        return epoll_.fd();
    }
    /// One turn, which seldom makes a system call.
    Result<> poll();
    void spawn(Task<> task);
    /// Has the chore done once the running task is suspended or has ended, and before another is resumed.
    void after_task(Chore& chore) noexcept;
    /// Has an exception leave the call that runs the loop, at the end of the turn.
    void throw_soon(std::exception_ptr exception) { exceptions_.push_back(std::move(exception)); }
    /// The loop that this thread is inside, or null.
    static LoopImpl* running_here() noexcept;
    /// Whether the running task, which awaits an operation that is done, has used up its allowance. It is then resumed
    /// in the next turn.
    bool takes_turn_from(Operation& operation) noexcept;
    /// Whether nothing will drive `other` while this loop, which is running, waits for it.
    [[nodiscard]] bool shuts_out(const LoopImpl& other) const noexcept {
        return blocking_ || other.released_ || (watched_ && !other.watched_);
    }

    // Operations: operation.cpp.

    Operation& begin(std::string_view verb, OperationOwner* owner) {
        if (spare_.empty()) [[unlikely]]
            add_operation();
        Operation& operation = spare_.pop_front();
        operation.in_use = true;
        operation.verb = verb;
        operation.owner = owner;
        return operation;
    }
    /// Gives up an unfinished operation when the wait ends.
    void limit(Operation& operation, const Wait& wait) {
        if (!operation.done && (wait.deadline() != never || wait.stop_token().stop_possible())) {
            limit_slowly(operation, wait);
        }
    }
    void finish(Operation& operation);
    void finish(Operation& operation, const Result<>& outcome) {
        operation.outcome = outcome;
        finish(operation);
    }
    /// For a Pending<T>.
    template <class T>
    void finish_with(Operation& operation, Result<T> result) {
        if (!result) return finish(operation, result.error());
        if constexpr (std::is_same_v<T, std::uint64_t>) {
            operation.count = *result;
        } else {
            operation.value = std::make_shared<T>(std::move(*result));
        }
        finish(operation);
    }
    void give_up(Operation& operation, Errc code, std::string_view cause);
    void abandon(Operation& operation) noexcept;
    void recycle(Operation& operation) noexcept;
    /// Thread-safe.
    void request_stop(Operation& operation) noexcept;
    /// The posted operation with this work id, or null.
    [[nodiscard]] Operation* find_posted(WorkId id) const noexcept {
        Operation* const operation = id.index < operations_.size() ? operations_[id.index].get() : nullptr;
        return operation != nullptr && operation->generation == id.generation && operation->posted ? operation
                                                                                                   : nullptr;
    }

    // What is made on the loop: loop_impl.cpp.

    [[nodiscard]] const Logger& logger() const noexcept;
    [[nodiscard]] LoopCounters counters() const noexcept;
    void set_deadline(Timed& timed, Clock::time_point deadline);
    Result<> watch(Watcher& watcher, int fd);
    void unwatch(Watcher& watcher, int fd) noexcept;
    Result<Domain> own_domain(const Device& device);
    Result<LoopDomain*> loop_domain_of(const Domain& domain);
    /// Gives the queue pair's token, which is also the work id of its receives.
    WorkId enrol(MessageQueuePair& pair);
    void withdraw(WorkId token) noexcept;
    [[nodiscard]] MessageQueuePair* find(WorkId token) const noexcept {
        const bool known = token.index < pairs_.size() && pairs_[token.index].generation == token.generation;
        return known ? pairs_[token.index].pair : nullptr;
    }
    /// Has a failed queue pair ended, once no completion queue is being polled.
    void end_soon(WorkId token);

    const std::shared_ptr<GatePage> page;
    const Context context;
    const LoopOptions options;
    cm::EventChannel channel;
    std::shared_ptr<DescriptorWaits> descriptor_waits;  ///< Null until it is needed.

private:
    class Running;
    struct Enrolment {
        MessageQueuePair* pair = nullptr;
        std::uint32_t generation = 0;
    };
    /// The members of the epoll set.
    enum Source : std::uint32_t { signalled = 1, timed = 2, events = 4, completions = 8, watched = 16 };

    static Task<> supervise(LoopImpl& loop, Task<> task, std::list<Task<>>::iterator place);

    [[gnu::noinline]] void add_operation();
    [[gnu::noinline]] void limit_slowly(Operation& operation, const Wait& wait);
    [[gnu::noinline]] void finish_involved(Operation& operation);
    [[gnu::noinline]] void recycle_laden(Operation& operation) noexcept;
    void make_spare(Operation& operation) noexcept;

    /// Does one round of what needs no system call, and returns whether there was anything.
    [[gnu::always_inline]] inline bool turn();
    bool poll_loop_domains();
    [[gnu::noinline]] void clean_up();
    [[gnu::noinline]] void read_mail();
    void resume_soon(Operation& operation) noexcept {
        resumable_.push_back(operation);
        ++resumable_count_;
    }
    void resume_tasks();
    [[gnu::noinline]] void reap_tasks();
    void do_chores() noexcept {
        while (!chores_.empty()) [[unlikely]]
            chores_.pop_front().tidy();
    }
    [[nodiscard]] bool has_work() const noexcept;
    /// Checks the clock and, now and then, the descriptors. Returns the time.
    Result<Clock::time_point> check_clock();
    Result<> serve(std::uint32_t ready);
    Result<> sleep();
    /// Makes the epoll set report whatever happens next. False if something has happened already.
    bool prepare_to_sleep();
    /// Tells an outer loop of work that came up while this one was not running.
    void wake() noexcept {
        if (watched_ && !running_ && !std::exchange(woken_, true)) signal_.raise();
    }
    void destroy_tasks() noexcept;

    const Epoll epoll_;
    const Signal signal_;

    std::vector<std::unique_ptr<Operation>> operations_;
    List<Operation> spare_;
    List<Operation> resumable_;
    std::size_t resumable_count_ = 0;  // At least the length of `resumable_`, from which operations can leave unseen.
    Deadlines deadlines_;
    List<Watcher> watchers_;

    std::vector<Domain> domains_;
    std::vector<std::unique_ptr<LoopDomain>> loop_domains_;
    std::vector<Enrolment> pairs_;
    std::vector<std::uint32_t> vacancies_;
    std::vector<WorkId> failed_;
    bool needs_clean_up_ = false;

    std::list<Task<>> tasks_;
    std::vector<std::list<Task<>>::iterator> ended_tasks_;
    std::list<std::exception_ptr> exceptions_;
    List<Chore> chores_;
    std::size_t task_count_ = 0;

    mutable std::mutex mail_mutex_;
    std::vector<Task<>> new_tasks_;
    std::vector<Operation*> stopped_;
    std::atomic<bool> has_mail_{false};
    std::atomic<std::thread::id> runner_{};

    Clock::time_point next_service_;
    unsigned turns_ = 0;
    unsigned allowance_ = 0;  // See OperationHead.
    bool running_ = false;
    bool blocking_ = false;  // It is running until something has finished, and not for one step.
    bool watched_ = false;
    bool woken_ = false;
    bool released_ = false;
};

}  // namespace rdmx::net
