#include "base/polling.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"

namespace rdmx {
namespace {

timespec to_timespec(Clock::duration duration) noexcept {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
    return {.tv_sec = seconds.count(), .tv_nsec = std::chrono::nanoseconds(duration - seconds).count()};
}

Result<std::uint32_t> sleep_on(std::span<const int> fds, int stop_fd, const Wait& wait, std::string_view operation) {
    std::array<pollfd, 32> polled{};
    const std::size_t count = std::min(fds.size(), polled.size() - 1);
    for (std::size_t i = 0; i <= count; ++i) {
        polled[i] = {.fd = i < count ? fds[i] : stop_fd, .events = POLLIN, .revents = 0};
    }
    for (;;) {
        const timespec left = to_timespec(std::max(wait.deadline() - Clock::now(), Clock::duration::zero()));
        const bool endless = wait.deadline() == Clock::time_point::max();
        if (ppoll(polled.data(), count + 1, endless ? nullptr : &left, nullptr) < 0 && errno != EINTR) {
            return errno_error(operation, errno);
        }
        std::uint32_t ready = 0;
        for (std::size_t i = 0; i < count; ++i) ready |= polled[i].revents != 0 ? 1U << i : 0U;
        if (ready != 0) return ready;
        RDMX_TRY(check_wait(wait, operation));
    }
}

/// For when no descriptor is left to be woken through: running out of them must not stop a server's loop.
Result<std::uint32_t> sleep_in_slices(std::span<const int> fds, const Wait& wait, std::string_view operation) {
    constexpr std::chrono::milliseconds slice{10};
    for (;;) {
        auto ready = sleep_on(fds, -1, std::min(wait.deadline(), Clock::now() + slice), operation);
        if (ready || ready.error().code() != Errc::timed_out) return ready;
        RDMX_TRY(check_wait(wait, operation));
    }
}

}  // namespace

Result<Signal> Signal::create() {
    UniqueFd fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!fd) return errno_error("create an eventfd", errno);
    return Signal(std::move(fd));
}

void Signal::raise() const noexcept {
    const std::uint64_t one = 1;
    static_cast<void>(fd_.write(std::as_bytes(std::span(&one, 1))));
}

void Signal::clear() const noexcept {
    std::array<std::byte, 8> count{};
    static_cast<void>(fd_.read(count));
}

Result<Timer> Timer::create() {
    UniqueFd fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (!fd) return errno_error("create a timerfd", errno);
    return Timer(std::move(fd));
}

void Timer::set(Clock::time_point deadline) const noexcept {
    itimerspec setting{};
    if (deadline != Clock::time_point::max()) {
        setting.it_value = to_timespec(std::max(deadline.time_since_epoch(), Clock::duration(1)));
    }
    timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

Result<Epoll> Epoll::create() {
    UniqueFd fd(epoll_create1(EPOLL_CLOEXEC));
    if (!fd) return errno_error("create an epoll set", errno);
    return Epoll(std::move(fd));
}

Result<> Epoll::add(int fd, std::uint32_t bit) const {
    epoll_event event{.events = EPOLLIN, .data = {.u32 = bit}};
    if (epoll_ctl(fd_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return {};
    constexpr std::string_view operation = "add to an epoll set";
    // The set and the event are valid, which leaves this one cause.
    if (errno != EINVAL) return errno_error(operation, errno);
    return Error(
        Errc::out_of_resources, operation,
        "Linux limits how many nested epoll sets a descriptor may wake, which allows one context 250 loops, or "
        "50 that other epoll sets watch; share loops, or open another context");
}

void Epoll::remove(int fd) const noexcept { epoll_ctl(fd_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Epoll::enable(int fd, std::uint32_t bit, bool enabled) const noexcept {
    epoll_event event{.events = enabled ? std::uint32_t{EPOLLIN} : 0U, .data = {.u32 = bit}};
    epoll_ctl(fd_.get(), EPOLL_CTL_MOD, fd, &event);
}

std::uint32_t Epoll::poll(int milliseconds) const {
    std::array<epoll_event, 32> events;  // NOLINT(*-member-init): only the part that is filled is read.
    const int count = epoll_wait(fd_.get(), events.data(), events.size(), milliseconds);
    std::uint32_t bits = 0;
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
        bits |= event.data.u32;
    }
    return bits;
}

std::uint32_t Epoll::ready() const noexcept {
    const NoCancel no_cancel;
    return poll(0);
}

Result<std::uint32_t> Epoll::wait(const Wait& wait, std::string_view operation) const {
    // One call both sleeps and tells, but it counts only whole milliseconds and cannot watch for a stop.
    if (!wait.stop_token().stop_possible()) {
        if (wait.deadline() == Clock::time_point::max()) return poll(-1);
        const Clock::time_point now = Clock::now();
        const auto left = std::chrono::floor<std::chrono::milliseconds>(std::max(wait.deadline(), now) - now);
        if (left.count() > 0) return poll(static_cast<int>(std::min<std::int64_t>(left.count(), INT_MAX)));
    }
    if (const std::uint32_t bits = ready(); bits != 0) return bits;
    const int own = fd();
    const auto woken = wait_readable({&own, 1}, wait, operation);
    if (woken) return ready();
    return check_wait(wait, operation) ? woken : 0U;
}

Result<> check_wait(const Wait& wait, std::string_view operation) {
    if (wait.stop_token().stop_requested()) return Error(Errc::cancelled, operation, "a stop was requested");
    if (wait.deadline() != Clock::time_point::max() && Clock::now() >= wait.deadline()) {
        return Error(Errc::timed_out, operation, "the deadline passed");
    }
    return {};
}

Result<std::uint32_t> wait_readable(std::span<const int> fds, const Wait& wait, std::string_view operation) {
    // Checked first, so that a descriptor which is always ready cannot keep a caller's loop going for ever.
    RDMX_TRY(check_wait(wait, operation));
    if (!wait.stop_token().stop_possible()) return sleep_on(fds, -1, wait, operation);
    const Result<Signal> signal = Signal::create();
    if (!signal) return sleep_in_slices(fds, wait, operation);
    const Signal& stopped = *signal;
    const std::stop_callback on_stop(wait.stop_token(), [&stopped] { stopped.raise(); });
    return sleep_on(fds, stopped.fd(), wait, operation);
}

}  // namespace rdmx
