#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "base/polling.hpp"

namespace rdmx {

/// Events in order, with a descriptor that is readable exactly while there are some.
template <class Event>
class EventQueue {
public:
    using Ticket = std::uint64_t;

    explicit EventQueue(Signal signal) : signal_(std::move(signal)) {
        for (auto& spare : spares_) spare = events_.extract(events_.try_emplace(0).first);
    }

    [[nodiscard]] int fd() const noexcept { return signal_.fd(); }
    [[nodiscard]] bool empty() const noexcept { return events_.empty(); }

    [[nodiscard]] const Event& front() const noexcept { return events_.begin()->second.event; }

    /// `earlier` is what the last push for the same source returned, if withdraw() is to find both.
    Ticket push(const Event& event, Ticket earlier = 0) {
        if (spare_count_ != 0) {
            auto& spare = spares_[--spare_count_];
            spare.key() = ++tickets_;
            spare.mapped() = {event, earlier};
            events_.insert(events_.end(), std::move(spare));
        } else {
            events_.emplace_hint(events_.end(), ++tickets_, Entry{event, earlier});
        }
        if (events_.size() == 1) signal_.raise();
        return tickets_;
    }

    std::optional<Event> pop() {
        if (events_.empty()) return std::nullopt;
        auto taken = events_.extract(events_.begin());
        std::optional<Event> event = std::move(taken.mapped().event);
        if (spare_count_ < spares_.size()) spares_[spare_count_++] = std::move(taken);
        if (events_.empty()) signal_.clear();
        return event;
    }

    /// Takes out one source's events, without a search among the others, and returns how many went.
    std::uint32_t withdraw(Ticket last) noexcept {
        std::uint32_t count = 0;
        for (; const auto taken = events_.extract(last); ++count) last = taken.mapped().earlier;
        if (count != 0 && events_.empty()) signal_.clear();
        return count;
    }

    /// Takes out the events that `chosen` is true of. It sees each event once, in order.
    template <class Predicate>
    std::vector<Event> extract(Predicate chosen) {
        std::vector<Event> taken;
        std::erase_if(events_, [&](const auto& entry) {
            return chosen(entry.second.event) && (taken.push_back(entry.second.event), true);
        });
        if (!taken.empty() && events_.empty()) signal_.clear();
        return taken;
    }
    /// The same, and returns how many went.
    template <class Predicate>
    std::uint32_t discard(Predicate unwanted) {
        return static_cast<std::uint32_t>(extract(unwanted).size());
    }

private:
    struct Entry {
        Event event;
        Ticket earlier;
    };
    using Entries = std::map<Ticket, Entry>;

    Signal signal_;
    Entries events_;
    std::array<typename Entries::node_type, 4> spares_;  // A queue that is kept short allocates nothing.
    std::size_t spare_count_ = spares_.size();
    Ticket tickets_ = 0;
};

}  // namespace rdmx
