#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <rdmx/net/message.hpp>

#include "base/gate_page.hpp"
#include "base/list.hpp"
#include "base/object.hpp"

namespace rdmx::net {

using detail::Internal;

class BufferCache;
struct SlotBlock;

/// Another handle of an object that does nothing when one of its handles lets go.
template <class H>
H share_handle(const H& handle) {
    auto object = Internal::use<detail::Object>(handle, "share a handle");
    return object ? Internal::wrap<H>(std::move(*object)) : H();
}

/// One message buffer, and what is known of the message in it.
struct Slot : detail::MessageHead, ListNode {
    SlotBlock* block = nullptr;
    BufferCache* cache = nullptr;
    Completion completion{};     ///< Only of a datagram.
    std::uint64_t receiver = 0;  ///< The token of the queue pair that it arrived on.
    std::uint64_t sequence = 0;  ///< Its place among that queue pair's messages.
};

/// Slots that were made together, and so are freed together.
struct SlotBlock {
    SlotBlock(MemoryRegion own_region, std::size_t count) : region(std::move(own_region)), slots(count) {}

    MemoryRegion region;
    std::vector<Slot> slots;
    std::size_t idle = 0;  ///< Counted afresh by DomainImpl::trim().
};

class DomainImpl final : public detail::Object {
public:
    DomainImpl(GatePage page, Device own_device, ProtectionDomain own_protection) noexcept
        : device(std::move(own_device)), protection(std::move(own_protection)), page_(std::move(page)) {}

    [[nodiscard]] bool inherited() const noexcept override { return page_.inherited(); }

    /// Adds `count` slots of `size` bytes to `into`. Those of size 0 have no memory, and describe lent buffers.
    Result<> take(std::uint32_t size, std::size_t count, List<Slot>& into);
    void give_back(std::uint32_t size, std::size_t count, List<Slot>& from) noexcept;
    /// Frees the blocks whose slots have all been given back, and returns their bytes.
    std::size_t trim();

    const Device device;
    const ProtectionDomain protection;

private:
    struct Pool {
        std::list<SlotBlock> blocks;
        std::size_t count = 0;
        List<Slot> free;
        std::size_t free_count = 0;
    };

    Result<> grow(Pool& pool, std::uint32_t size, std::size_t count);

    GatePage page_;
    std::mutex mutex_;
    std::map<std::uint32_t, Pool> pools_;
};

/// One loop's stock of a domain's slots of one size, which keeps the domain's lock off the path of a message. It lasts
/// until its owner has let go and every slot has come back.
class BufferCache {
public:
    struct Release {
        void operator()(BufferCache* cache) const noexcept;
    };
    using Owner = std::unique_ptr<BufferCache, Release>;

    static Owner create(const Domain& domain, std::uint32_t size);
    BufferCache(const BufferCache&) = delete;
    BufferCache& operator=(const BufferCache&) = delete;

    /// It keeps a stock only while it has users, so that the domain can free what no connection needs.
    void add_user() noexcept;
    void remove_user() noexcept;

    [[nodiscard]] bool empty() const noexcept { return free_count_ == 0; }
    /// Makes sure of `count` calls of take().
    Result<> reserve(std::size_t count) { return free_count_ >= count ? Result<>() : refill(count); }
    Slot& take() noexcept {
        --free_count_;
        ++out_;
        Slot& slot = free_.pop_front();
        slot.cache = this;
        return slot;
    }
    static void put(Slot& slot) noexcept {
        BufferCache& cache = *slot.cache;
        cache.free_.push_front(slot);
        --cache.out_;
        if (++cache.free_count_ > cache.most_free_) [[unlikely]]
            cache.trim();
    }

private:
    BufferCache(Domain domain, std::uint32_t size) noexcept;
    ~BufferCache() = default;
    [[gnu::noinline]] Result<> refill(std::size_t count);
    [[gnu::noinline]] void trim() noexcept;

    Domain domain_;
    std::uint32_t size_;
    List<Slot> free_;
    std::size_t free_count_ = 0;
    std::size_t most_free_ = 0;
    std::size_t out_ = 0;
    std::size_t users_ = 0;
    bool owned_ = true;
};

}  // namespace rdmx::net
