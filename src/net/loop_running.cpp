// How a loop turns, sleeps and runs its tasks.

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "net/loop_domain.hpp"
#include "net/message_queue_pair.hpp"

namespace rdmx::net {
namespace {

constexpr std::string_view running_a_loop = "run a loop";
constexpr unsigned turns_per_clock_check = 16;
/// How late a busy loop may be in seeing a connection event.
constexpr std::chrono::microseconds service_interval{250};
/// Keeps steady traffic from starving an outer loop.
constexpr unsigned turns_per_step = 16;
/// How many operations a task may find ready before the others have a turn.
constexpr unsigned ready_awaits_per_turn = 128;

thread_local LoopImpl* innermost_loop = nullptr;

Error reentered_error() {
    return {Errc::invalid_state, running_a_loop, "it is running already; inside a task, co_await instead of blocking"};
}

}  // namespace

class LoopImpl::Running {
public:
    Running(LoopImpl& loop, bool blocking)
        : loop_(loop.shared_from_this()), outer_(std::exchange(innermost_loop, &loop)) {
        // The outer loop cannot turn meanwhile, so awaiting one of its operations has to be refused.
        if (outer_ != nullptr) outer_allowance_ = std::exchange(outer_->allowance_, 0);
        loop.running_ = true;
        loop.blocking_ = blocking;
        loop.allowance_ = ready_awaits_per_turn;
        loop.runner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() {
        LoopImpl& loop = *loop_;
        innermost_loop = outer_;
        if (outer_ != nullptr) outer_->allowance_ = outer_allowance_;
        loop.allowance_ = 0;
        if (loop.inherited()) return;
        loop.runner_.store({}, std::memory_order_relaxed);
        if (loop.released_) loop.destroy_tasks();
        const bool quiet = !loop.watched_ || loop.prepare_to_sleep();
        loop.running_ = false;
        if (!quiet) loop.wake();
    }

private:
    std::shared_ptr<LoopImpl> loop_;
    LoopImpl* outer_;
    unsigned outer_allowance_ = 0;
};

LoopImpl* LoopImpl::running_here() noexcept {
    return innermost_loop != nullptr && !innermost_loop->inherited() ? innermost_loop : nullptr;
}

bool LoopImpl::takes_turn_from(Operation& operation) noexcept {
    if (allowance_ > 1) {
        --allowance_;
        return false;
    }
    resume_soon(operation);
    return true;
}

Result<> LoopImpl::run_until(const detail::OperationHead* operation, std::coroutine_handle<> frame, bool* started) {
    if (inherited()) return inherited_error(running_a_loop);
    if (running_) return reentered_error();
    const Running running(*this, true);
    if (started != nullptr && !std::exchange(*started, true)) frame.resume();
    do_chores();

    const bool polls = options.poll_time.count() != 0;
    Clock::time_point idle_since = never;
    while (!(operation != nullptr ? operation->done : frame.done())) {
        if (inherited()) [[unlikely]]
            return inherited_error(running_a_loop);
        const bool worked = turn();
        if (worked) idle_since = never;
        bool rest = !worked && !polls;
        if (!rest && ++turns_ % turns_per_clock_check == 0) {
            RDMX_ASSIGN(const Clock::time_point now, check_clock());
            idle_since = std::min(idle_since, now);
            rest =
                std::chrono::duration_cast<std::chrono::microseconds>(now - idle_since) >= options.poll_time && !worked;
        }
        // Preparing polls once more, and so may finish what is waited for.
        if (rest && !(operation != nullptr && operation->done) && prepare_to_sleep()) RDMX_TRY(sleep());
    }
    return {};
}

Result<> LoopImpl::step() {
    if (running_) return reentered_error();
    const Running running(*this, false);
    RDMX_TRY(serve(epoll_.ready()));
    for (unsigned count = 0; count < turns_per_step && !inherited() && turn(); ++count) {
    }
    return {};
}

Result<> LoopImpl::poll() {
    const Running running(*this, false);
    if (++turns_ % turns_per_clock_check == 0) RDMX_TRY(check_clock());
    turn();
    return {};
}

int LoopImpl::watch_fd() noexcept {
    if (!inherited() && !std::exchange(watched_, true)) wake();
    return epoll_.fd();
}

inline bool LoopImpl::turn() {
    const bool polled = poll_loop_domains();
    if (!has_work()) return polled;
    if (needs_clean_up_) clean_up();
    do_chores();
    if (has_mail_.load(std::memory_order_relaxed)) read_mail();
    resume_tasks();
    return true;
}

bool LoopImpl::has_work() const noexcept {
    return resumable_count_ != 0 || needs_clean_up_ || has_mail_.load(std::memory_order_relaxed) ||
           !exceptions_.empty();
}

bool LoopImpl::poll_loop_domains() {
    bool any = false;
    for (const auto& loop_domain : loop_domains_) {
        any = loop_domain->poll() || any;
        needs_clean_up_ = needs_clean_up_ || loop_domain->failed();
    }
    return any;
}

void LoopImpl::clean_up() {
    while (!failed_.empty()) {
        MessageQueuePair* const pair = find(failed_.back());
        failed_.pop_back();
        if (pair != nullptr) pair->end();
    }
    std::erase_if(loop_domains_, [](const auto& loop_domain) { return loop_domain->failed() && loop_domain->idle(); });
    std::erase_if(domains_, [](const Domain& domain) { return domain.device().removed(); });
    needs_clean_up_ = false;
}

inline void LoopImpl::resume_tasks() {
    // What becomes ready meanwhile waits for the next turn, so that each turn ends.
    for (std::size_t due = std::exchange(resumable_count_, 0); due != 0 && !resumable_.empty(); --due) {
        allowance_ = ready_awaits_per_turn;
        resumable_.pop_front().waiter.resume();
        do_chores();
    }
    if (!ended_tasks_.empty() || !exceptions_.empty()) [[unlikely]]
        reap_tasks();
}

void LoopImpl::reap_tasks() {
    for (; !ended_tasks_.empty(); ended_tasks_.pop_back()) tasks_.erase(ended_tasks_.back());
    if (exceptions_.empty()) return;
    const std::exception_ptr first = exceptions_.front();
    exceptions_.pop_front();
    std::rethrow_exception(first);
}

Task<> LoopImpl::supervise(LoopImpl& loop, Task<> task, std::list<Task<>>::iterator place) {
    const Counted counted(loop);
    try {
        co_await task;
    } catch (...) {
        loop.throw_soon(std::current_exception());
    }
    loop.ended_tasks_.push_back(place);
}

void LoopImpl::spawn(Task<> task) {
    const std::lock_guard lock(mail_mutex_);
    new_tasks_.push_back(std::move(task));
    has_mail_ = true;
    if (runner_.load(std::memory_order_relaxed) != std::this_thread::get_id()) signal_.raise();
}

void LoopImpl::after_task(Chore& chore) noexcept {
    chore.unlink();
    chores_.push_back(chore);
    if (running_here() == this) return;
    // The task is being run by another loop, so this one needs a turn of its own.
    needs_clean_up_ = true;
    wake();
}

void LoopImpl::request_stop(Operation& operation) noexcept {
    if (inherited()) return;
    operation.stop_requested = true;
    const std::lock_guard lock(mail_mutex_);
    stopped_.push_back(&operation);
    has_mail_ = true;
    signal_.raise();
}

void LoopImpl::read_mail() {
    std::vector<Task<>> tasks;
    std::vector<Operation*> stopped;
    {
        const std::lock_guard lock(mail_mutex_);
        has_mail_ = false;
        tasks.swap(new_tasks_);
        stopped.swap(stopped_);
    }
    for (Operation* const operation : stopped) {
        // Finishing clears the flag, so one that has been reused since is left alone.
        if (operation->stop_requested.exchange(false)) give_up(*operation, Errc::cancelled, "a stop was requested");
    }
    for (Task<>& task : tasks) {
        const auto place = tasks_.emplace(tasks_.end());
        *place = supervise(*this, std::move(task), place);
        allowance_ = ready_awaits_per_turn;
        place->start();
        do_chores();
    }
}

Result<Clock::time_point> LoopImpl::check_clock() {
    const Clock::time_point now = Clock::now();
    if (now >= next_service_ || deadlines_.earliest() <= now) {
        next_service_ = now + service_interval;
        RDMX_TRY(serve(epoll_.ready()));
    }
    return now;
}

Result<> LoopImpl::serve(std::uint32_t ready) {
    if ((ready & signalled) != 0) {
        signal_.clear();
        woken_ = false;
    }
    if ((ready & timed) != 0) deadlines_.disarm();
    if ((ready & completions) != 0) {
        for (const auto& loop_domain : loop_domains_) loop_domain->read_notification();
    }
    if ((ready & events) != 0) {
        // A disconnect flushes its queue pair, after which a failure that came before it could not be told from it.
        for (const auto& loop_domain : loop_domains_) loop_domain->drain();
        RDMX_TRY(channel.dispatch());
    }
    if ((ready & watched) != 0) {
        std::vector<Watcher*> all;
        watchers_.for_each([&all](Watcher& watcher) { all.push_back(&watcher); });
        for (Watcher* const watcher : all) watcher->on_readable();
    }
    if (deadlines_.earliest() == never) return {};
    if (const Clock::time_point now = Clock::now(); deadlines_.earliest() <= now) {
        // What has arrived beats its deadline.
        for (const auto& loop_domain : loop_domains_) loop_domain->drain();
        deadlines_.expire(now);
    }
    return {};
}

bool LoopImpl::prepare_to_sleep() {
    for (const auto& loop_domain : loop_domains_) loop_domain->arm();
    if (poll_loop_domains() || has_work()) return false;
    deadlines_.arm();
    return true;
}

Result<> LoopImpl::sleep() {
    std::array<epoll_event, 16> found;  // NOLINT(*-member-init): only the part that is filled is read.
    const int count = epoll_wait(epoll_.fd(), found.data(), found.size(), -1);
    if (count < 0) return errno == EINTR ? Result<>() : errno_error(running_a_loop, errno);
    std::uint32_t ready = 0;
    for (const epoll_event& event : std::span(found).first(static_cast<std::size_t>(count))) ready |= event.data.u32;
    return serve(ready);
}

}  // namespace rdmx::net
