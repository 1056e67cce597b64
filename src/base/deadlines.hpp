#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/polling.hpp"

namespace rdmx {

inline constexpr Clock::time_point never = Clock::time_point::max();

/// Something with at most one deadline. It must take that back before it is destroyed.
class Timed {
public:
    Timed() noexcept = default;
    Timed(const Timed&) = delete;
    Timed& operator=(const Timed&) = delete;

    virtual void on_deadline() = 0;
    [[nodiscard]] Clock::time_point deadline() const noexcept { return position_ != nowhere ? deadline_ : never; }

protected:
    ~Timed() = default;

private:
    friend class Deadlines;
    static constexpr std::size_t nowhere = SIZE_MAX;

    Clock::time_point deadline_;
    std::size_t position_ = nowhere;
};

/// Many deadlines behind one timer. They lie in a binary heap whose members know their place, so that one comes and
/// goes without an allocation.
class Deadlines {
public:
    explicit Deadlines(Timer timer) noexcept : timer_(std::move(timer)) {}

    /// Replaces any earlier deadline of `timed`; `never` only removes it.
    void set(Timed& timed, Clock::time_point deadline);
    void remove(Timed& timed) noexcept {
        if (timed.position_ != Timed::nowhere) erase(timed);
    }
    [[nodiscard]] Clock::time_point earliest() const noexcept { return heap_.empty() ? never : heap_[0]->deadline_; }
    void expire(Clock::time_point now);

    [[nodiscard]] int fd() const noexcept { return timer_.fd(); }
    /// Has the descriptor become readable by the earliest deadline. The timer is never put back when a deadline goes:
    /// one idle wake-up is cheaper than a system call for each.
    void arm() noexcept {
        if (earliest() < armed_) timer_.set(armed_ = earliest());
    }
    void disarm() noexcept { timer_.set(armed_ = never); }
    /// Expires what is due, and sets the timer for the rest. Call it when the descriptor is readable.
    void service() {
        expire(Clock::now());
        timer_.set(armed_ = earliest());
    }

private:
    void erase(Timed& timed) noexcept;
    /// Puts `timed` in the heap, starting from the hole at `position`.
    void settle(Timed& timed, std::size_t position) noexcept;

    std::vector<Timed*> heap_;
    Timer timer_;
    Clock::time_point armed_ = never;
};

}  // namespace rdmx
