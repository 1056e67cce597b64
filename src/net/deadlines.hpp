#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <rdmx/base/wait.hpp>

namespace rdmx::net {

inline constexpr Clock::time_point never = Clock::time_point::max();

/// Something with at most one deadline. It must take that back before it is destroyed.
class Timed {
public:
    Timed() noexcept = default;
    Timed(const Timed&) = delete;
    Timed& operator=(const Timed&) = delete;

    virtual void on_deadline() = 0;

protected:
    ~Timed() = default;

private:
    friend class Deadlines;
    static constexpr std::size_t nowhere = SIZE_MAX;

    Clock::time_point deadline_;
    std::size_t position_ = nowhere;
};

/// A binary heap whose members know their place, so that a deadline comes and goes without an allocation.
class Deadlines {
public:
    /// Replaces any earlier deadline of `timed`; `never` only removes it.
    void set(Timed& timed, Clock::time_point deadline);
    void remove(Timed& timed) noexcept {
        if (timed.position_ != Timed::nowhere) erase(timed);
    }
    [[nodiscard]] Clock::time_point earliest() const noexcept { return heap_.empty() ? never : heap_[0]->deadline_; }
    void expire(Clock::time_point now);

private:
    void erase(Timed& timed) noexcept;
    /// Puts `timed` in the heap, starting from the hole at `position`.
    void settle(Timed& timed, std::size_t position) noexcept;

    std::vector<Timed*> heap_;
};

}  // namespace rdmx::net
