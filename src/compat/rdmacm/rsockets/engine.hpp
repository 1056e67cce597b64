#pragma once

#include <poll.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/no_cancel.hpp"
#include "compat/common/c_call.hpp"
#include "net/loop_impl.hpp"

/// The rsocket calls, over the streams of one loop that the threads of a process take turns to run.
namespace rdmx::compat::rsockets {

using detail::Internal;

class PollSet;
class Socket;

/// A thread that sleeps in a call. It is reused, and never freed.
struct Sleeper {
    void wake() noexcept {
        if (std::exchange(asleep, false)) signal.raise();
    }

    Signal signal;
    bool asleep = false;
};

/// What a thread can sleep on.
class Waitable {
public:
    void changed() noexcept {
        ++changes_;
        for (; !sleepers_.empty(); sleepers_.pop_back()) sleepers_.back()->wake();
    }
    [[nodiscard]] std::uint64_t changes() const noexcept { return changes_; }

private:
    friend class Engine;

    std::uint64_t changes_ = 0;
    std::vector<Sleeper*> sleepers_;  // One that has woken for another reason stays, and is woken once too often.
};

/// The loop, the descriptors' objects, and the lock that guards them all. A call runs the loop while it waits. Of the
/// calls that sleep, one watches the loop's descriptor. So does a thread of the engine's own once the calls have
/// paused, since a signal handler can hold up that call, or jump out of it.
class Engine {
public:
    class Lock {
    public:
        explicit Lock(Engine& engine) : engine_(engine) {
            locking = true;
            if (engine.mutex_.try_lock()) return;
            ++engine.contenders_;
            engine.mutex_.lock();
            --engine.contenders_;
        }
        Lock(const Lock&) = delete;
        Lock& operator=(const Lock&) = delete;
        ~Lock() {
            engine_.mutex_.unlock();
            locking = false;
        }

        static inline thread_local bool locking = false;

    private:
        NoCancel no_cancel_;
        Engine& engine_;
    };

    enum class Signals : std::uint8_t { interrupt, may_restart, ignored };
    struct Patience {
        Clock::time_point deadline = never;
        Signals signals = Signals::may_restart;
        /// Ordinary descriptors that also end a sleep. The attempt may change them.
        const std::vector<pollfd>* files = nullptr;
    };
    static constexpr Clock::time_point at_once = Clock::time_point::min();

    /// A forked child has its own, without its parent's sockets. It fails in a signal handler that has
    /// interrupted a call under the lock.
    static Result<Engine*> get();

    /// Repeats `attempt`, under the lock, until it returns true or fails. False if the deadline passes first. The
    /// attempt names what it waits for with watch(). The caller does not hold the lock.
    template <class Attempt>
    Result<bool> await(const Patience& patience, Attempt attempt) {
        for (Clock::time_point sleep_at = never;;) {
            if (contenders_.load(std::memory_order_relaxed) != 0) std::this_thread::yield();
            Nap nap(*this);
            {
                const Lock lock(*this);
                if (patience.signals != Signals::ignored) note_call();
                RDMX_TRY(turn());
                if (Result<bool> done = attempt(); !done || *done || patience.deadline == at_once) return done;
                const Clock::time_point now = Clock::now();
                if (now >= patience.deadline) return false;
                sleep_at = std::min(sleep_at, now + LoopOptions{}.poll_time);
                if (now < sleep_at && patience.signals != Signals::ignored) continue;
                RDMX_TRY(nap.prepare(patience.signals == Signals::ignored));
                Result<bool> done = attempt();
                enlisting_ = nullptr;
                if (!done || *done) return done;
            }
            RDMX_TRY(nap.take(patience));
        }
    }

    // The rest needs the lock.

    /// Makes the loop and the thread, unless they exist.
    Result<> start();
    void watch(Waitable& waitable);
    [[nodiscard]] Result<std::shared_ptr<Socket>> find(int fd) const;
    /// Gives the socket a descriptor, which stands for it and is good for nothing else.
    Result<int> adopt(std::shared_ptr<Socket> socket);

    Loop loop;
    std::unordered_map<int, std::shared_ptr<Socket>> sockets;
    std::unordered_map<int, std::shared_ptr<PollSet>> poll_sets;

private:
    /// One sleep. It takes the lock to end, also when pthread_cancel unwinds it.
    class Nap {
    public:
        explicit Nap(Engine& engine) noexcept : engine_(engine) {}
        Nap(const Nap&) = delete;
        Nap& operator=(const Nap&) = delete;
        ~Nap() {
            if (sleeper_ != nullptr) end();
        }

        /// Needs the lock. From here on, whatever happens to what is watched ends the sleep.
        Result<> prepare(bool standing_in);
        Result<> take(const Patience& patience);

    private:
        void end() noexcept;

        Engine& engine_;
        Sleeper* sleeper_ = nullptr;
        int loop_fd_ = -1;
    };

    Result<> turn() { return running_ != nullptr ? running_->poll() : Result<>(); }
    void note_call() noexcept {
        called_ = true;
        calls_.changed();
    }
    void stand_in();

    std::mutex mutex_;
    std::atomic<unsigned> contenders_{0};
    net::LoopImpl* running_ = nullptr;
    std::deque<Sleeper> sleepers_;
    std::vector<Sleeper*> spare_;
    std::vector<Sleeper*> followers_;
    Sleeper* watcher_ = nullptr;
    unsigned watching_ = 0;  // That one, and the engine's own thread.
    Sleeper* enlisting_ = nullptr;
    bool called_ = false;
    Waitable calls_;
};

/// Returns the count, or -1.
template <class Body>
ssize_t count_call(std::string_view function, Body body) {
    ssize_t count = -1;
    errno_call(function, [&]() -> Result<> {
        RDMX_ASSIGN(const auto value, body());
        count = static_cast<ssize_t>(value);
        return {};
    });
    return count;
}

const Error& would_block();

}  // namespace rdmx::compat::rsockets
