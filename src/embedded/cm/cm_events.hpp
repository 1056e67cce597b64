#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "abi/cm_commands.hpp"
#include "base/polling.hpp"

namespace rdmx::embedded {

struct CmEvent {
    rdma_ucm_event_resp record{};
    std::uint32_t counted_for = 0;  ///< The id that it is about; or for a request, the listener.
    std::uint64_t child = 0;        ///< The name of the id that a request has made.
};

/// As EventQueue, but an id's events can go without a search, since thousands of ids may each leave some.
class CmEvents {
public:
    explicit CmEvents(Signal signal) noexcept : signal_(std::move(signal)) {}

    [[nodiscard]] int fd() const noexcept { return signal_.fd(); }
    [[nodiscard]] bool empty() const noexcept { return events_.empty(); }

    void push(const CmEvent& event) {
        Events added{event};
        by_id_.emplace(event.counted_for, added.begin());
        events_.splice(events_.end(), added);
        if (events_.size() == 1) signal_.raise();
    }

    std::optional<CmEvent> pop() {
        if (events_.empty()) return std::nullopt;
        std::optional<CmEvent> event = events_.front();
        erase(by_id_.lower_bound(event->counted_for));
        return event;
    }

    /// Returns how many went. `unwanted` sees each event of that id once, in order.
    template <class Predicate>
    std::uint32_t discard(std::uint32_t id, Predicate unwanted) {
        const std::size_t before = events_.size();
        for (auto [entry, end] = by_id_.equal_range(id); entry != end;) {
            const auto current = entry++;
            if (unwanted(*current->second)) erase(current);
        }
        return static_cast<std::uint32_t>(before - events_.size());
    }

    std::uint32_t ids = 0;  ///< How many report here.

private:
    using Events = std::list<CmEvent>;
    using Index = std::multimap<std::uint32_t, Events::iterator>;

    void erase(Index::iterator entry) noexcept {
        events_.erase(entry->second);
        by_id_.erase(entry);
        if (events_.empty()) signal_.clear();
    }

    Signal signal_;
    Events events_;
    Index by_id_;  // Equal keys stay in the order of their events.
};

}  // namespace rdmx::embedded
