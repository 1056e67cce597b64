#pragma once

#include "net/loop_impl.hpp"

namespace rdmx::net {

/// A loop's waits for the application's descriptors. They have an epoll set of their own, made when the first one has
/// to wait, so that the loop's stays a handful of bits.
class DescriptorWaits final : private Watcher {
public:
    /// `events` is POLLIN or POLLOUT.
    static Operation& begin(LoopImpl& loop, int fd, short events, const Wait& wait);

    explicit DescriptorWaits(Epoll epoll) noexcept : epoll_(std::move(epoll)) {}

private:
    class Entry;

    static Result<> enter(LoopImpl& loop, Operation& operation, Entry& entry, short events);
    void on_readable() override;

    const Epoll epoll_;
};

}  // namespace rdmx::net
