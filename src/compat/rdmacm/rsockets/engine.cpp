#include "compat/rdmacm/rsockets/engine.hpp"

#include <sys/eventfd.h>

#include <csignal>

#include "base/per_process.hpp"
#include "compat/common/blocking_reader.hpp"
#include "compat/common/bridge.hpp"

namespace rdmx::compat::rsockets {
namespace {

/// Spares each call the system call of per_process().
std::atomic<Engine*> known_engine{nullptr};

/// The engine's own thread keeps out of the way for this long after a call.
constexpr std::chrono::milliseconds stand_in_delay{5};

}  // namespace

const Error& would_block() {
    static const Error* const error = new Error(refusal(EAGAIN, "it would have to wait"));
    return *error;
}

Result<Engine*> Engine::get() {
    static const Error* const reentered = new Error(refusal(EDEADLK, "a signal handler has interrupted another call"));
    if (Lock::locking) return *reentered;
    if (Engine* const known = known_engine.load(std::memory_order_acquire)) return known;
    [[maybe_unused]] static const int hooked = pthread_atfork(nullptr, nullptr, [] { known_engine = nullptr; });
    return known_engine = &per_process<Engine>();
}

Result<> Engine::start() {
    if (running_ != nullptr) return {};
    const Backend backend = rdmx_embedded_bridge != nullptr ? Backend::embedded : Backend::kernel;
    RDMX_ASSIGN(const Context context, Context::open({.backend = backend}));
    RDMX_ASSIGN(loop, Loop::create(context));

    // The thread inherits the mask, and so never takes a signal that is meant for the program.
    sigset_t all{};
    sigset_t before{};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto run = [](void* engine) -> void* {
        static_cast<Engine*>(engine)->stand_in();
        return nullptr;
    };
    pthread_t thread{};
    const int failure = pthread_create(&thread, nullptr, run, this);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    RDMX_TRY(checked("start the thread of rsockets", failure));
    pthread_detach(thread);
    running_ = Internal::peek<net::LoopImpl>(loop);
    // A thread that went to sleep before there was a loop would not be woken by it.
    for (Sleeper* const follower : followers_) follower->wake();
    return {};
}

/// Handshakes, keepalive and the peers' credits go on while the program is busy with other things.
void Engine::stand_in() {
    for (;;) {
        std::this_thread::sleep_for(stand_in_delay);
        errno_call("the thread of rsockets", [this]() -> Result<> {
            RDMX_TRY(await({.signals = Signals::ignored}, [this]() -> Result<bool> {
                watch(calls_);
                return std::exchange(called_, false);
            }));
            const Lock lock(*this);
            return running_->step();
        });
    }
}

void Engine::watch(Waitable& waitable) {
    if (enlisting_ != nullptr && std::ranges::find(waitable.sleepers_, enlisting_) == waitable.sleepers_.end()) {
        waitable.sleepers_.push_back(enlisting_);
    }
}

Result<std::shared_ptr<Socket>> Engine::find(int fd) const {
    if (const auto found = sockets.find(fd); found != sockets.end()) return found->second;
    return refusal(EBADF, concat("descriptor ", fd, " is no rsocket of this process"));
}

Result<int> Engine::adopt(std::shared_ptr<Socket> socket) {
    UniqueFd fd(eventfd(0, EFD_CLOEXEC));
    if (!fd) return errno_error("make a descriptor", errno);
    // An earlier owner of the number may have been given to close().
    poll_sets.erase(fd.get());
    sockets[fd.get()] = std::move(socket);
    return fd.release();
}

Result<> Engine::Nap::prepare(bool standing_in) {
    if (engine_.spare_.empty()) {
        RDMX_ASSIGN(Signal signal, Signal::create());
        engine_.spare_.reserve(engine_.sleepers_.size() + 1);
        engine_.followers_.reserve(engine_.sleepers_.size() + 1);
        engine_.spare_.push_back(&engine_.sleepers_.emplace_back(Sleeper{std::move(signal)}));
    }
    sleeper_ = engine_.spare_.back();
    engine_.spare_.pop_back();
    if (standing_in || (engine_.watcher_ == nullptr && engine_.running_ != nullptr)) {
        if (!standing_in) engine_.watcher_ = sleeper_;
        ++engine_.watching_;
        loop_fd_ = engine_.running_->set_watched(true);
        RDMX_TRY(engine_.turn());
    } else {
        engine_.followers_.push_back(sleeper_);
    }
    sleeper_->asleep = true;
    engine_.enlisting_ = sleeper_;
    return {};
}

Result<> Engine::Nap::take(const Patience& patience) {
    std::vector<pollfd> watched{{sleeper_->signal.fd(), POLLIN, 0}, {loop_fd_, POLLIN, 0}};
    if (patience.files != nullptr) watched.insert(watched.end(), patience.files->begin(), patience.files->end());
    const auto left = std::max(patience.deadline - Clock::now(), Clock::duration());
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(left);
    const timespec limit{seconds.count(), (left - seconds).count()};
    if (ppoll(watched.data(), watched.size(), patience.deadline != never ? &limit : nullptr, nullptr) < 0) {
        const int number = errno;
        const bool goes_on = number == EINTR && patience.signals != Signals::interrupt && handlers_restart();
        return goes_on ? Result<>() : errno_error("wait", number);
    }
    if (watched[1].revents == 0) return {};
    end();
    const Lock lock(engine_);
    return engine_.running_->step();
}

void Engine::Nap::end() noexcept {
    const Lock lock(engine_);
    Sleeper& sleeper = *std::exchange(sleeper_, nullptr);
    if (!std::exchange(sleeper.asleep, false)) sleeper.signal.clear();
    engine_.spare_.push_back(&sleeper);
    std::erase(engine_.followers_, &sleeper);
    if (engine_.watcher_ == &sleeper) engine_.watcher_ = nullptr;
    if (loop_fd_ >= 0 && --engine_.watching_ == 0) engine_.running_->set_watched(false);
    if (engine_.running_ != nullptr && engine_.watcher_ == nullptr && !engine_.followers_.empty()) {
        engine_.followers_.front()->wake();
    }
}

}  // namespace rdmx::compat::rsockets
