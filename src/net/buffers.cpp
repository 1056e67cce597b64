#include "net/buffers.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/try.hpp"
#include "verbs/memory_region_impl.hpp"

namespace rdmx::net {
namespace {

constexpr std::size_t cache_line = 64;

/// How many slots of `size` fit in `bytes`, but from 1 to `most`.
std::size_t slots_in(std::size_t bytes, std::uint32_t size, std::size_t most) noexcept {
    return std::clamp<std::size_t>(bytes / std::max(size, 1U), 1, most);
}

}  // namespace

Result<> DomainImpl::grow(Pool& pool, std::uint32_t size, std::size_t count) {
    const std::size_t stride = (size + cache_line - 1) / cache_line * cache_line;
    MemoryRegion region;
    if (size != 0) {
        RDMX_ASSIGN(region, allocate_private(protection, stride * count));
    }
    SlotBlock& block = pool.blocks.emplace_back(std::move(region), count);
    for (std::size_t i = 0; i < count; ++i) {
        Slot& slot = block.slots[i];
        slot.block = &block;
        if (size != 0) slot.buffer = Internal::make<BufferView>(block.region.slice(i * stride, size), this);
        pool.free.push_back(slot);
    }
    pool.count += count;
    pool.free_count += count;
    return {};
}

Result<> DomainImpl::take(std::uint32_t size, std::size_t count, List<Slot>& into) {
    const std::lock_guard lock(mutex_);
    Pool& pool = pools_[size];
    if (pool.free_count < count) {
        const std::size_t missing = count - pool.free_count;
        // Growing by half keeps the regions few; near the limit of locked memory only what is missing may fit.
        const std::size_t ample = std::min(pool.count / 2, slots_in(16 << 20, size, 1 << 16));
        if (ample <= missing || !grow(pool, size, ample)) {
            if (const auto grown = grow(pool, size, missing); !grown) {
                return during(concat("get ", count, " message buffers of ", size, " bytes"), grown.error());
            }
        }
    }
    pool.free_count -= count;
    for (; count != 0; --count) into.push_back(pool.free.pop_front());
    return {};
}

void DomainImpl::give_back(std::uint32_t size, std::size_t count, List<Slot>& from) noexcept {
    if (count == 0) return;
    const std::lock_guard lock(mutex_);
    Pool& pool = pools_.find(size)->second;
    pool.free_count += count;
    for (; count != 0; --count) pool.free.push_front(from.pop_front());
}

std::size_t DomainImpl::trim() {
    std::list<SlotBlock> idle;  // Deregistering takes long, so these go after the lock.
    std::size_t bytes = 0;
    const std::lock_guard lock(mutex_);
    for (auto& [size, pool] : pools_) {
        for (SlotBlock& block : pool.blocks) block.idle = 0;
        pool.free.for_each([](const Slot& slot) { ++slot.block->idle; });
        for (auto next = pool.blocks.begin(); next != pool.blocks.end();) {
            const auto block = next++;
            if (block->idle != block->slots.size()) continue;
            for (Slot& slot : block->slots) slot.unlink();
            pool.count -= block->idle;
            pool.free_count -= block->idle;
            bytes += block->region.size();
            idle.splice(idle.end(), pool.blocks, block);
        }
    }
    return bytes;
}

BufferCache::BufferCache(Domain domain, std::uint32_t size) noexcept : domain_(std::move(domain)), size_(size) {}

void BufferCache::add_user() noexcept {
    if (users_++ == 0) most_free_ = 2 * slots_in(1 << 20, size_, 256);
}

void BufferCache::remove_user() noexcept {
    if (--users_ != 0) return;
    most_free_ = 0;
    trim();
}

BufferCache::Owner BufferCache::create(const Domain& domain, std::uint32_t size) {
    return Owner(new BufferCache(domain.share(), size));
}

void BufferCache::Release::operator()(BufferCache* cache) const noexcept {
    cache->owned_ = false;
    cache->most_free_ = 0;
    cache->trim();
}

Result<> BufferCache::refill(std::size_t count) {
    const std::size_t wanted = std::max(count - free_count_, slots_in(16 << 10, size_, 16));
    RDMX_TRY(Internal::peek<DomainImpl>(domain_)->take(size_, wanted, free_));
    free_count_ += wanted;
    return {};
}

void BufferCache::trim() noexcept {
    DomainImpl& domain = *Internal::peek<DomainImpl>(domain_);
    if (domain.inherited()) return;
    domain.give_back(size_, free_count_ - (most_free_ / 2), free_);
    free_count_ = most_free_ / 2;
    if (!owned_ && out_ == 0) delete this;
}

}  // namespace rdmx::net

void rdmx::detail::recycle(const MessageHead* message) noexcept {
    net::BufferCache::put(static_cast<net::Slot&>(*const_cast<MessageHead*>(message)));
}
