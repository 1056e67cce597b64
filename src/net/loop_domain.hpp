#pragma once

#include <list>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <rdmx/verbs/queue_pair_pool.hpp>

#include "net/loop_impl.hpp"

namespace rdmx::net {

/// A shared receive queue, and the slots that are posted to it.
class SharedReceives {
public:
    SharedReceives(SharedReceiveQueue own_queue, BufferCache& own_cache, std::uint32_t depth, std::uint32_t own_serial);
    SharedReceives(const SharedReceives&) = delete;
    SharedReceives& operator=(const SharedReceives&) = delete;
    ~SharedReceives();

    /// Posts until the queue has its depth, less what is charged.
    Result<> replenish();
    Slot& take(std::uint32_t index) noexcept;
    [[nodiscard]] bool empty() const noexcept { return vacant_.size() == posted_.size(); }

    SharedReceiveQueue queue;
    BufferCache& cache;
    const std::uint32_t serial;
    std::size_t users = 0;
    std::size_t charged = 0;  ///< How many buffers are not replaced until their connections have caught up.

private:
    std::vector<Slot*> posted_;
    std::vector<std::uint32_t> vacant_;
};

/// A completion queue, and the queue pairs that share it. Each has reserved room for all that it can have outstanding.
struct SharedCompletionQueue {
    CompletionQueue queue;
    std::uint64_t room = 0;
    bool armed = false;
    std::unordered_map<std::uint32_t, MessageQueuePair*> members{};  ///< By the number of their queue pair.
    std::list<SharedReceives> shared{};
    /// By shared receive queue, size, port, P_Key index, send depth, receive depth and inline bytes.
    using PoolKey = std::tuple<const SharedReceives*, std::uint32_t, std::uint8_t, std::uint16_t, std::uint32_t,
                               std::uint32_t, std::uint32_t>;
    std::map<PoolKey, QueuePairPool> pools{};
};

/// The room that one queue pair has reserved in a completion queue, and its shared receive queue if it has one.
struct CompletionReservation {
    SharedCompletionQueue* shared_cq = nullptr;
    SharedReceives* shared = nullptr;
    std::uint64_t completions = 0;
};

/// The completion queues, shared receive queues and buffer caches that one loop keeps for one Domain.
class LoopDomain {
public:
    /// The channel is in `epoll` under `bit` until the loop domain fails or goes.
    static Result<std::unique_ptr<LoopDomain>> create(LoopImpl& loop, const Domain& domain, const Epoll& epoll,
                                                      std::uint32_t bit);
    LoopDomain(LoopImpl& loop, Domain own_domain, CompletionChannel channel, const Epoll& epoll) noexcept;
    LoopDomain(const LoopDomain&) = delete;
    LoopDomain& operator=(const LoopDomain&) = delete;
    ~LoopDomain();

    BufferCache& cache(std::uint32_t size);
    /// Reserves room for `completions`; with `shared_buffers`, beside a shared receive queue of those.
    Result<CompletionReservation> join(std::uint64_t completions, BufferCache* shared_buffers);
    /// From a pool of that size, unless that is 0.
    Result<QueuePair> create_queue_pair(const CompletionReservation& reservation, const QueuePairOptions& options,
                                        std::uint32_t pool_size);
    /// The reservation's queue pair must be gone, and its completions drained.
    void leave(const CompletionReservation& reservation) noexcept;

    /// Hands one batch from each queue to its queue pairs, and returns whether there was any.
    bool poll();
    void drain();
    void drain(SharedCompletionQueue& shared_cq);
    void arm();
    void read_notification();

    [[nodiscard]] bool failed() const noexcept { return failed_; }
    [[nodiscard]] bool idle() const noexcept { return reservations_ == 0; }

    const Domain domain;
    /// What to ask of new queue pairs; 0 once the device has refused that.
    std::uint32_t inline_bytes = 64;
    /// False once a queue pair has shown that the device has no vendor options.
    bool may_have_ece = true;
    /// Whether the device kept silent, the last time that it should have told of a queue pair's last receive.
    bool missed_last_receive = false;
    /// Room for the requests of a batch while it is posted.
    std::vector<WorkRequest> chain;

private:
    Result<SharedCompletionQueue*> add_queue(std::uint64_t completions);
    [[gnu::flatten]] std::size_t poll(SharedCompletionQueue& shared_cq);
    [[gnu::noinline]] void route_shared(SharedCompletionQueue& shared_cq, WorkId id, const Completion& completion);
    [[gnu::cold, gnu::noinline]] void fail(const Error& error);

    LoopImpl& loop_;
    const Epoll& epoll_;
    CompletionChannel channel_;
    std::map<std::uint32_t, BufferCache::Owner> caches_;
    std::list<SharedCompletionQueue> queues_;
    std::size_t reservations_ = 0;
    std::uint32_t next_serial_ = 0;
    bool failed_ = false;
};

}  // namespace rdmx::net
