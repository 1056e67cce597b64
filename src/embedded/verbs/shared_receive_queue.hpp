#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "embedded/verbs/completion_queue.hpp"
#include "embedded/verbs/receive_queue.hpp"
#include "embedded/verbs/xrc_domain.hpp"

namespace rdmx::embedded {

class SharedReceiveQueue : public EventSource {
public:
    /// What an XRC queue has besides.
    struct Xrc {
        Xrc(XrcDomain& parent, CompletionQueue& queue) noexcept : domain(parent), completions(queue) {}

        Use<XrcDomain> domain;
        Use<CompletionQueue> completions;
        /// By the place of a target in the domain: the number of the hidden queue pair that plays it for this queue.
        std::map<std::uint32_t, std::uint32_t> servers;
    };

    SharedReceiveQueue(Domain& parent, std::uint32_t depth, std::uint32_t slices)
        : domain(parent), receives(depth, slices) {}

    /// Moves the oldest receive to a queue pair, which keeps it for all the fragments of a message.
    bool lend(ReceiveQueue& to) {
        if (receives.empty()) return false;
        const auto slices = receives.front_slices();
        to.push({receives.front().id, nullptr, slices.data(), static_cast<std::int32_t>(slices.size())});
        receives.pop();
        if (receives.size() < limit) {
            limit = 0;
            raise(AsyncEventKind::shared_receive_limit_reached);
        }
        return true;
    }

    /// 0 or an errno.
    int post(detail::RawReceive* first, detail::RawReceive** refused) noexcept {
        for (*refused = first; *refused != nullptr; *refused = (*refused)->next) {
            if (const int error = receives.push(**refused); error != 0) return error;
        }
        return 0;
    }

    const Use<Domain> domain;
    ReceiveQueue receives;
    std::uint32_t limit = 0;
    std::optional<Xrc> xrc;
};

}  // namespace rdmx::embedded
