#include "net/loop_domain.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "net/message_queue_pair.hpp"
#include "verbs/queue_pair_creation.hpp"

namespace rdmx::net {
namespace {

constexpr std::size_t completions_per_poll = 32;
// Each further queue is four times as large, so that a loop with thousands of connections has few to poll.
constexpr std::uint64_t first_queue_capacity = 1024;
constexpr std::size_t most_queue_growth = 3;

}  // namespace

SharedReceives::SharedReceives(SharedReceiveQueue own_queue, BufferCache& own_cache, std::uint32_t depth,
                               std::uint32_t own_serial)
    : queue(std::move(own_queue)), cache(own_cache), serial(own_serial), posted_(depth), vacant_(depth) {
    std::iota(vacant_.begin(), vacant_.end(), 0U);
}

SharedReceives::~SharedReceives() {
    queue = {};
    for (Slot* const slot : posted_) {
        if (slot != nullptr) BufferCache::put(*slot);
    }
}

Result<> SharedReceives::replenish() {
    if (vacant_.size() <= charged) return {};
    RDMX_TRY(cache.reserve(vacant_.size() - charged));
    for (; vacant_.size() > charged; vacant_.pop_back()) {
        Slot& slot = cache.take();
        const WorkId id{WorkKind::shared_receive, vacant_.back(), serial};
        if (const auto done = queue.post(Receive{.local = slot.buffer.as_slice(), .id = id.encode()}); !done) {
            BufferCache::put(slot);
            return done;
        }
        posted_[id.index] = &slot;
    }
    return {};
}

Slot& SharedReceives::take(std::uint32_t index) noexcept {
    vacant_.push_back(index);
    return *std::exchange(posted_[index], nullptr);
}

Result<std::unique_ptr<LoopDomain>> LoopDomain::create(LoopImpl& loop, const Domain& domain, const Epoll& epoll,
                                                       std::uint32_t bit) {
    RDMX_ASSIGN(CompletionChannel channel, domain.device().create_completion_channel());
    RDMX_TRY(epoll.add(channel.fd(), bit));
    return std::make_unique<LoopDomain>(loop, domain.share(), std::move(channel), epoll);
}

LoopDomain::LoopDomain(LoopImpl& loop, Domain own_domain, CompletionChannel channel, const Epoll& epoll) noexcept
    : domain(std::move(own_domain)), loop_(loop), epoll_(epoll), channel_(std::move(channel)) {}

LoopDomain::~LoopDomain() {
    if (!failed_) epoll_.remove(channel_.fd());
}

BufferCache& LoopDomain::cache(std::uint32_t size) {
    BufferCache::Owner& found = caches_[size];
    if (!found) found = BufferCache::create(domain, size);
    return *found;
}

Result<SharedCompletionQueue*> LoopDomain::add_queue(std::uint64_t completions) {
    const Device& device = domain.device();
    const std::uint64_t usual =
        std::min<std::uint64_t>(first_queue_capacity << (2 * std::min(queues_.size(), most_queue_growth)),
                                device.limits().max_completion_queue_capacity);
    const auto capacity = static_cast<std::uint32_t>(std::min<std::uint64_t>(std::max(usual, completions), UINT32_MAX));
    RDMX_ASSIGN(CompletionQueue queue, device.create_completion_queue({.capacity = capacity, .channel = &channel_}));
    // An outer loop may be asleep already.
    RDMX_TRY(queue.arm());
    SharedCompletionQueue& shared_cq =
        queues_.emplace_back(SharedCompletionQueue{.queue = std::move(queue), .room = capacity, .armed = true});
    shared_cq.queue.set_user_data(reinterpret_cast<std::uintptr_t>(&shared_cq));
    return &shared_cq;
}

Result<CompletionReservation> LoopDomain::join(std::uint64_t completions, BufferCache* shared_buffers) {
    const std::uint32_t depth = shared_buffers != nullptr ? loop_.options.shared_receive_depth : 0;
    CompletionReservation reservation{.completions = completions};
    for (SharedCompletionQueue& shared_cq : queues_) {
        const auto shared =
            std::ranges::find(shared_cq.shared, shared_buffers, [](const SharedReceives& one) { return &one.cache; });
        const bool found = shared != shared_cq.shared.end();
        if (shared_cq.room < completions + (found ? 0 : depth)) continue;
        reservation.shared_cq = &shared_cq;
        if (found) reservation.shared = &*shared;
        break;
    }
    if (reservation.shared_cq == nullptr) {
        RDMX_ASSIGN(reservation.shared_cq, add_queue(completions + depth));
    }
    if (shared_buffers != nullptr && reservation.shared == nullptr) {
        RDMX_ASSIGN(SharedReceiveQueue queue, domain.protection_domain().create_shared_receive_queue({.depth = depth}));
        reservation.shared =
            &reservation.shared_cq->shared.emplace_back(std::move(queue), *shared_buffers, depth, next_serial_++);
        reservation.shared_cq->room -= depth;
    }
    if (reservation.shared != nullptr) ++reservation.shared->users;
    reservation.shared_cq->room -= completions;
    ++reservations_;
    return reservation;
}

Result<QueuePair> LoopDomain::create_queue_pair(const CompletionReservation& reservation,
                                                const QueuePairOptions& options, std::uint32_t pool_size) {
    SharedCompletionQueue& shared_cq = *reservation.shared_cq;
    if (pool_size == 0) return domain.protection_domain().create_queue_pair(shared_cq.queue, options);
    const QueuePairCapacity& room = options.capacity;
    QueuePairPool& pool = shared_cq.pools[{reservation.shared, pool_size, options.port.value_or(1), options.pkey_index,
                                           room.send_depth, room.receive_depth, room.inline_bytes}];
    if (!pool) {
        // Filling it would hold the loop up, so it only keeps what comes back.
        RDMX_ASSIGN(pool, create_empty_pool(domain.protection_domain(), shared_cq.queue, shared_cq.queue,
                                            {.size = pool_size, .queue_pair = options}));
    }
    return pool.take();
}

void LoopDomain::leave(const CompletionReservation& reservation) noexcept {
    --reservations_;
    reservation.shared_cq->room += reservation.completions;
    if (reservation.shared == nullptr || --reservation.shared->users != 0) return;
    reservation.shared_cq->room += loop_.options.shared_receive_depth;
    // Resting queue pairs would keep the shared receive queue alive, with buffers that are about to go back.
    std::erase_if(reservation.shared_cq->pools,
                  [&reservation](const auto& pool) { return std::get<0>(pool.first) == reservation.shared; });
    reservation.shared_cq->shared.remove_if(
        [&reservation](const SharedReceives& one) { return &one == reservation.shared; });
}

std::size_t LoopDomain::poll(SharedCompletionQueue& shared_cq) {
    if (failed_) [[unlikely]]
        return 0;
    std::array<Completion, completions_per_poll> space;  // NOLINT(*-member-init): only what is filled is read.
    const auto batch = shared_cq.queue.poll(space);
    if (!batch) [[unlikely]] {
        fail(batch.error());
        return 0;
    }
    for (const Completion& completion : *batch) {
        const WorkId id = WorkId::decode(completion.id());
        if (id.kind == WorkKind::send) {
            if (Operation* const operation = loop_.find_posted(id)) {
                static_cast<MessageQueuePair*>(operation->owner)->on_sent(*operation, completion);
            }
        } else if (id.kind == WorkKind::receive) {
            if (MessageQueuePair* const pair = loop_.find(id)) pair->on_received(completion);
        } else if (id.kind == WorkKind::protocol) {
            if (MessageQueuePair* const pair = loop_.find(id)) pair->on_protocol_work(completion);
        } else {
            route_shared(shared_cq, id, completion);
        }
    }
    return batch->size();
}

void LoopDomain::route_shared(SharedCompletionQueue& shared_cq, WorkId id, const Completion& completion) {
    const auto shared = std::ranges::find(shared_cq.shared, id.generation, &SharedReceives::serial);
    if (shared == shared_cq.shared.end()) return;
    Slot& slot = shared->take(id.index);
    if (const auto member = shared_cq.members.find(completion.queue_pair()); member != shared_cq.members.end()) {
        member->second->on_shared_received(slot, completion);
    } else {
        BufferCache::put(slot);
    }
    if (shared->replenish() || !shared->empty()) return;
    // Nothing more can arrive, so those who wait must try for themselves, and hear why not.
    for (const auto& [number, pair] : shared_cq.members) pair->deliver();
}

bool LoopDomain::poll() {
    std::size_t count = 0;
    for (SharedCompletionQueue& shared_cq : queues_) count += poll(shared_cq);
    return count != 0;
}

void LoopDomain::drain(SharedCompletionQueue& shared_cq) {
    // No more than its capacity can have been there at the start.
    for (std::size_t count = 0; count < shared_cq.queue.capacity(); count += completions_per_poll) {
        if (poll(shared_cq) < completions_per_poll) return;
    }
}

void LoopDomain::drain() {
    for (SharedCompletionQueue& shared_cq : queues_) drain(shared_cq);
}

void LoopDomain::arm() {
    for (SharedCompletionQueue& shared_cq : queues_) {
        if (failed_ || std::exchange(shared_cq.armed, true)) continue;
        if (const auto armed = shared_cq.queue.arm(); !armed) fail(armed.error());
    }
}

void LoopDomain::read_notification() {
    if (failed_) return;
    const auto notification = channel_.try_next();
    if (!notification) {
        fail(notification.error());
    } else if (*notification) {
        reinterpret_cast<SharedCompletionQueue*>((*notification)->user_data)->armed = false;
    }
}

void LoopDomain::fail(const Error& error) {
    failed_ = true;
    epoll_.remove(channel_.fd());
    for (SharedCompletionQueue& shared_cq : queues_) {
        for (const auto& [number, pair] : shared_cq.members) pair->fail(pair->failure(error));
    }
}

}  // namespace rdmx::net
