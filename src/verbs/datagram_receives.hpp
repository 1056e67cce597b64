#pragma once

#include "verbs/completion_impls.hpp"

namespace rdmx {

/// Stands in a datagram queue pair's receive lane, so that no other kind pays for it. It refuses a receive that no
/// datagram can fit, and tells the completion queue how small the others are.
class DatagramReceives {
public:
    /// Before anything is posted. `completions` must outlast the posting.
    void guard(detail::Lane<detail::PostReceive>& lane, CompletionQueueImpl& completions) noexcept;

    /// Fails if the request has no room for the header.
    static Result<> check(std::string_view operation, const detail::RawReceive& request);

private:
    static int post(void* self, detail::RawReceive* first, detail::RawReceive** refused);

    provider::Entry<detail::PostReceive> unguarded_;
    std::atomic<std::uint32_t>* least_room_ = nullptr;
};

}  // namespace rdmx
