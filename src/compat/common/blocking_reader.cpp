#include "compat/common/blocking_reader.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace rdmx::compat {

bool handlers_restart() noexcept {
    constexpr std::array faults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
    sigset_t blocked{};
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action{};
        if (std::ranges::find(faults, number) != faults.end() || sigismember(&blocked, number) == 1 ||
            sigaction(number, nullptr, &action) != 0) {
            continue;
        }
        const auto flags = static_cast<unsigned>(action.sa_flags);
        const bool handled =
            (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) || (flags & SA_RESETHAND) != 0;
        if (handled && (flags & SA_RESTART) == 0) return false;
    }
    return true;
}

void BlockingReader::open(int shown, int source) noexcept {
    shown_ = shown;
    source_ = source;
}

void BlockingReader::close() {
    const std::lock_guard held(mutex_);
    blocked_when_closed_ = blocks();
    closer_ = std::this_thread::get_id();
    closed_ = true;
}

bool BlockingReader::blocks() const noexcept {
    const int flags = fcntl(shown_, F_GETFL);
    return flags >= 0 && (flags & O_NONBLOCK) == 0;
}

Result<> BlockingReader::sleep(std::unique_lock<std::mutex>& held) {
    // Programs close a channel under their event thread, and take any failure there for fatal. So that thread sleeps
    // on, even if it came back for the next event just too late.
    if (closed_ && (!blocked_when_closed_ || closer_ == std::this_thread::get_id())) {
        return refusal(EBADF, "it has been closed");
    }
    if (!closed_ && !blocks()) {
        static const Error* const nothing_yet = new Error(refusal(EAGAIN, "there is no event"));
        return *nothing_yet;
    }
    pollfd wanted{.fd = closed_ ? -1 : source_, .events = POLLIN, .revents = 0};
    held.unlock();
    if (poll(&wanted, 1, -1) >= 0) return {};
    const int number = errno;
    if (number == EINTR && handlers_restart()) return {};
    return errno_error("wait for an event", number);
}

}  // namespace rdmx::compat
