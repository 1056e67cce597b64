#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <rdmx/base/result.hpp>
#include <rdmx/base/wait.hpp>

#include "base/try.hpp"
#include "base/unique_fd.hpp"

namespace rdmx {

/// An eventfd that is readable while it is raised.
class Signal {
public:
    static Result<Signal> create();

    [[nodiscard]] int fd() const noexcept { return fd_.get(); }
    void raise() const noexcept;
    void clear() const noexcept;

private:
    explicit Signal(UniqueFd fd) noexcept : fd_(std::move(fd)) {}

    UniqueFd fd_;
};

/// A timerfd that is readable once its deadline has passed, until it is set again.
class Timer {
public:
    static Result<Timer> create();

    [[nodiscard]] int fd() const noexcept { return fd_.get(); }
    /// Clock::time_point::max() turns it off.
    void set(Clock::time_point deadline) const noexcept;

private:
    explicit Timer(UniqueFd fd) noexcept : fd_(std::move(fd)) {}

    UniqueFd fd_;
};

/// A level-triggered epoll set. Each member has a bit, which several may share.
class Epoll {
public:
    static Result<Epoll> create();

    [[nodiscard]] int fd() const noexcept { return fd_.get(); }
    Result<> add(int fd, std::uint32_t bit) const;
    void remove(int fd) const noexcept;
    /// A member that is not enabled is never reported. Enabling one that is readable wakes whoever waits.
    void enable(int fd, std::uint32_t bit, bool enabled) const noexcept;
    /// The bits of the members that are readable now.
    [[nodiscard]] std::uint32_t ready() const noexcept;
    /// The same, after sleeping until there is one. It gives 0 once `wait` is over, and may do so earlier. It is a
    /// cancellation point.
    [[nodiscard]] Result<std::uint32_t> wait(const Wait& wait, std::string_view operation) const;

private:
    explicit Epoll(UniqueFd fd) noexcept : fd_(std::move(fd)) {}
    [[nodiscard]] std::uint32_t poll(int milliseconds) const;

    UniqueFd fd_;
};

/// The error that ends `wait`, if it is over.
Result<> check_wait(const Wait& wait, std::string_view operation);

/// Sleeps until one of at most 31 descriptors is readable, and returns a bit for each that is; negative ones are
/// ignored. Fails when `wait` is over. It is a cancellation point.
Result<std::uint32_t> wait_readable(std::span<const int> fds, const Wait& wait, std::string_view operation);

/// The blocking form of `attempt`, which returns a Result of an optional, and has something to do when `fd` is
/// readable.
template <class Attempt>
auto wait_for(int fd, const Wait& wait, std::string_view operation, Attempt attempt)
    -> Result<typename decltype(attempt())::value_type::value_type> {
    for (;;) {
        RDMX_ASSIGN(auto outcome, attempt());
        if (outcome) return std::move(*outcome);
        RDMX_TRY(wait_readable({&fd, 1}, wait, operation));
    }
}

}  // namespace rdmx
