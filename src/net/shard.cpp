#include "net/shard.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "net/conduit.hpp"

namespace rdmx::net {
namespace {

constexpr std::size_t completions_per_poll = 32;
// Each further queue is four times as large, so that a loop with thousands of connections has few to poll.
constexpr std::uint64_t first_group_capacity = 1024;
constexpr std::size_t most_group_growth = 3;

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

Result<std::unique_ptr<Shard>> Shard::create(LoopState& loop, const Domain& domain, const Epoll& epoll,
                                             std::uint32_t bit) {
    RDMX_ASSIGN(CompletionChannel channel, domain.device().create_completion_channel());
    RDMX_TRY(epoll.add(channel.fd(), bit));
    return std::make_unique<Shard>(loop, domain.share(), std::move(channel), epoll);
}

Shard::Shard(LoopState& loop, Domain own_domain, CompletionChannel channel, const Epoll& epoll) noexcept
    : domain(std::move(own_domain)), loop_(loop), epoll_(epoll), channel_(std::move(channel)) {}

Shard::~Shard() {
    if (!failed_) epoll_.remove(channel_.fd());
}

BufferCache& Shard::cache(std::uint32_t size) {
    BufferCache::Owner& found = caches_[size];
    if (!found) found = BufferCache::create(domain, size);
    return *found;
}

Result<Group*> Shard::add_group(std::uint64_t completions) {
    const Device& device = domain.device();
    const std::uint64_t usual =
        std::min<std::uint64_t>(first_group_capacity << (2 * std::min(groups_.size(), most_group_growth)),
                                device.limits().max_completion_queue_capacity);
    const auto capacity = static_cast<std::uint32_t>(std::min<std::uint64_t>(std::max(usual, completions), UINT32_MAX));
    RDMX_ASSIGN(CompletionQueue queue, device.create_completion_queue({.capacity = capacity, .channel = &channel_}));
    // An outer loop may be asleep already.
    RDMX_TRY(queue.arm());
    Group& group = groups_.emplace_back(Group{.queue = std::move(queue), .room = capacity, .armed = true});
    group.queue.set_user_data(reinterpret_cast<std::uintptr_t>(&group));
    return &group;
}

Result<Seat> Shard::join(std::uint64_t completions, BufferCache* shared_buffers) {
    const std::uint32_t depth = shared_buffers != nullptr ? loop_.options.shared_receive_depth : 0;
    Seat seat{.completions = completions};
    for (Group& group : groups_) {
        const auto shared =
            std::ranges::find(group.shared, shared_buffers, [](const SharedReceives& one) { return &one.cache; });
        const bool found = shared != group.shared.end();
        if (group.room < completions + (found ? 0 : depth)) continue;
        seat.group = &group;
        if (found) seat.shared = &*shared;
        break;
    }
    if (seat.group == nullptr) {
        RDMX_ASSIGN(seat.group, add_group(completions + depth));
    }
    if (shared_buffers != nullptr && seat.shared == nullptr) {
        RDMX_ASSIGN(SharedReceiveQueue queue, domain.protection_domain().create_shared_receive_queue({.depth = depth}));
        seat.shared = &seat.group->shared.emplace_back(std::move(queue), *shared_buffers, depth, next_serial_++);
        seat.group->room -= depth;
    }
    if (seat.shared != nullptr) ++seat.shared->users;
    seat.group->room -= completions;
    ++seats_;
    return seat;
}

void Shard::leave(const Seat& seat) noexcept {
    --seats_;
    seat.group->room += seat.completions;
    if (seat.shared == nullptr || --seat.shared->users != 0) return;
    seat.group->room += loop_.options.shared_receive_depth;
    seat.group->shared.remove_if([&seat](const SharedReceives& one) { return &one == seat.shared; });
}

std::size_t Shard::poll(Group& group) {
    if (failed_) [[unlikely]]
        return 0;
    std::array<Completion, completions_per_poll> space;  // NOLINT(*-member-init): only what is filled is read.
    const auto batch = group.queue.poll(space);
    if (!batch) [[unlikely]] {
        fail(batch.error());
        return 0;
    }
    for (const Completion& completion : *batch) {
        const WorkId id = WorkId::decode(completion.id());
        if (id.kind == WorkKind::send) {
            if (Operation* const operation = loop_.find_posted(id)) {
                static_cast<Conduit*>(operation->performer)->on_sent(*operation, completion);
            }
        } else if (id.kind == WorkKind::receive) {
            if (Conduit* const conduit = loop_.find(id)) conduit->on_received(completion);
        } else {
            route_shared(group, id, completion);
        }
    }
    return batch->size();
}

void Shard::route_shared(Group& group, WorkId id, const Completion& completion) {
    const auto shared = std::ranges::find(group.shared, id.generation, &SharedReceives::serial);
    if (shared == group.shared.end()) return;
    Slot& slot = shared->take(id.index);
    if (const auto member = group.members.find(completion.queue_pair()); member != group.members.end()) {
        member->second->on_shared_received(slot, completion);
    } else {
        BufferCache::put(slot);
    }
    // If this fails, the next receive() tries again and reports it.
    static_cast<void>(shared->replenish());
}

bool Shard::poll() {
    std::size_t count = 0;
    for (Group& group : groups_) count += poll(group);
    return count != 0;
}

void Shard::drain(Group& group) {
    // No more than its capacity can have been there at the start.
    for (std::size_t count = 0; count < group.queue.capacity(); count += completions_per_poll) {
        if (poll(group) < completions_per_poll) return;
    }
}

void Shard::drain() {
    for (Group& group : groups_) drain(group);
}

void Shard::arm() {
    for (Group& group : groups_) {
        if (failed_ || std::exchange(group.armed, true)) continue;
        if (const auto armed = group.queue.arm(); !armed) fail(armed.error());
    }
}

void Shard::read_notification() {
    if (failed_) return;
    const auto notification = channel_.try_next();
    if (!notification) {
        fail(notification.error());
    } else if (*notification) {
        reinterpret_cast<Group*>((*notification)->user_data)->armed = false;
    }
}

void Shard::fail(const Error& error) {
    failed_ = true;
    epoll_.remove(channel_.fd());
    for (Group& group : groups_) {
        for (const auto& [number, conduit] : group.members) conduit->fail(conduit->failure(error));
    }
}

}  // namespace rdmx::net
