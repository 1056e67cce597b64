#include "base/deadlines.hpp"

#include <utility>

namespace rdmx {

void Deadlines::set(Timed& timed, Clock::time_point deadline) {
    remove(timed);
    if (deadline == never) return;
    timed.deadline_ = deadline;
    heap_.push_back(&timed);
    settle(timed, heap_.size() - 1);
}

void Deadlines::erase(Timed& timed) noexcept {
    const std::size_t hole = std::exchange(timed.position_, Timed::nowhere);
    Timed& last = *heap_.back();
    heap_.pop_back();
    if (&last != &timed) settle(last, hole);
}

void Deadlines::settle(Timed& timed, std::size_t position) noexcept {
    const auto fill_from = [&](std::size_t other) {
        heap_[position] = heap_[other];
        heap_[position]->position_ = position;
        position = other;
    };
    while (position != 0 && timed.deadline_ < heap_[(position - 1) / 2]->deadline_) fill_from((position - 1) / 2);
    for (std::size_t child = (2 * position) + 1; child < heap_.size(); child = (2 * position) + 1) {
        if (child + 1 < heap_.size() && heap_[child + 1]->deadline_ < heap_[child]->deadline_) ++child;
        if (timed.deadline_ <= heap_[child]->deadline_) break;
        fill_from(child);
    }
    heap_[position] = &timed;
    timed.position_ = position;
}

void Deadlines::expire(Clock::time_point now) {
    while (earliest() <= now) {
        Timed& due = *heap_.front();
        erase(due);
        due.on_deadline();
    }
}

}  // namespace rdmx
