#pragma once

#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/verbs/async_event.hpp>
#include <rdmx/verbs/detail/data_path.hpp>
#include <rdmx/verbs/route.hpp>

#include "base/event_queue.hpp"
#include "embedded/fabric/packet.hpp"
#include "embedded/subnet.hpp"
#include "embedded/table.hpp"

namespace rdmx::embedded {

using AsyncEvents = EventQueue<ib_uverbs_async_event_desc>;
using CompletionEvents = EventQueue<ib_uverbs_comp_event_desc>;

/// The kernel's IB_ACCESS_* bits.
namespace permit {
inline constexpr std::uint32_t local_read = 0;
inline constexpr std::uint32_t local_write = 1U << 0U;
inline constexpr std::uint32_t remote_write = 1U << 1U;
inline constexpr std::uint32_t remote_read = 1U << 2U;
inline constexpr std::uint32_t remote_atomic = 1U << 3U;
inline constexpr std::uint32_t windows = 1U << 4U;
inline constexpr std::uint32_t zero_based = 1U << 5U;
inline constexpr std::uint32_t on_demand = 1U << 6U;
inline constexpr std::uint32_t any_remote = remote_write | remote_read | remote_atomic;
}  // namespace permit

/// What every verbs object has. The queue of asynchronous events also stands for the file that made the object.
struct Owned {
    AsyncEvents* owner = nullptr;
    std::uint32_t users = 0;  ///< Other objects that depend on it.
};

/// An object that asynchronous events can be about.
struct EventSource : Owned {
    std::uint64_t token = 0;
    std::uint32_t events_raised = 0;
    AsyncEvents::Ticket last_event = 0;

    [[gnu::cold, gnu::noinline]] void raise(AsyncEventKind kind) {
        ++events_raised;
        last_event =
            owner->push({.element = token, .event_type = static_cast<std::uint32_t>(kind), .reserved = 0}, last_event);
    }
    /// Takes back the events that are unread, and returns how many have been read.
    [[nodiscard]] std::uint32_t withdraw_events() const noexcept { return events_raised - owner->withdraw(last_event); }
};

/// Counts as a user of another object for as long as it exists.
template <class T>
class Use {
public:
    explicit Use(T& used) noexcept : used_(used) { ++used_.users; }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --used_.users; }

    T& operator*() const noexcept { return used_; }
    T* operator->() const noexcept { return &used_; }

private:
    T& used_;
};

struct Domain : Owned {};

/// The values are the kernel's.
enum class WindowType : std::uint8_t { none, domain, connection };

/// The length of an on-demand region that stands for the whole address space.
inline constexpr std::uint64_t whole_address_space = UINT64_MAX;

/// The bytes of a slice that are about to move. Only those of an on-demand region are paged in.
struct Touched {
    std::uint32_t offset = 0;
    std::uint32_t size = UINT32_MAX;
};

/// A region, or a window, which is a view of one that only peers can use.
struct Region : Owned {
    explicit Region(Domain& parent) noexcept : Owned{parent.owner}, domain(parent) {}

    /// Takes the place and the access of a registration.
    void cover(std::uint64_t start, std::uint64_t length, std::uint64_t first_address, std::uint32_t allowed) noexcept;
    [[nodiscard]] bool is_special() const noexcept {
        return window != WindowType::none || (access & permit::on_demand) != 0;
    }
    /// The further checks of a window, and of on-demand memory, which need not be mapped.
    [[nodiscard]] bool admits(std::span<std::byte> bytes, Touched touched, std::uint32_t wanted,
                              std::uint32_t queue_pair) const noexcept;

    Use<Domain> domain;
    std::span<std::byte> memory;
    std::uint64_t address = 0;  ///< By which work requests name its first byte.
    std::uint32_t key = 0;      ///< Its number in the table, and below that a byte that changes with each use of it.
    std::uint32_t access = 0;
    std::uint64_t library_offset = Reference::not_library_memory;

    WindowType window = WindowType::none;
    std::optional<Use<Region>> bound_to;
    std::uint32_t connection = 0;  ///< The only queue pair that a bound window of that type serves.
};

using DatagramHeader = std::array<std::byte, datagram_header_size>;

struct AddressHandle : Owned {
    explicit AddressHandle(Domain& parent) noexcept : Owned{parent.owner}, domain(parent) {}

    Use<Domain> domain;
    DatagramHeader header{};  ///< What a receiver finds before the data, less the lengths.
    subnet::Header route{};
    std::uint8_t service_level = 0;
};

/// Registered bytes that have passed every check.
struct Extent {
    std::span<std::byte> bytes;
    std::uint64_t library_offset = Reference::not_library_memory;

    explicit operator bool() const noexcept { return bytes.data() != nullptr; }
    [[nodiscard]] Extent part(std::uint64_t offset, std::uint32_t size) const noexcept {
        const bool shared = library_offset != Reference::not_library_memory;
        return {bytes.subspan(offset, size), library_offset + (shared ? offset : 0)};
    }
};

/// The one place where keys are checked. Nothing keeps an Extent past the lock, so deregistering is a fence.
class Regions : public Table<Region> {
public:
    static constexpr unsigned key_shift = 8;

    Regions() noexcept : Table(1024) {}

    [[nodiscard]] Extent resolve(const Domain& domain, const detail::RawSlice& slice, std::uint32_t access,
                                 Touched touched = {}, std::uint32_t queue_pair = 0) const noexcept {
        const Region* region = holder_of(domain, slice, access);
        if (region == nullptr) [[unlikely]] {
            return {};
        }
        const Extent extent =
            Extent{region->memory, region->library_offset}.part(slice.address - region->address, slice.size);
        return !region->is_special() || region->admits(extent.bytes, touched, access, queue_pair) ? extent : Extent();
    }

    /// The same for the short ways, which leave windows and on-demand regions to resolve(). Null if it is refused.
    [[nodiscard]] std::byte* resolve_plain(const Domain& domain, const detail::RawSlice& slice,
                                           std::uint32_t access) const noexcept {
        const Region* region = holder_of(domain, slice, access);
        if (region == nullptr || region->is_special()) [[unlikely]] {
            return nullptr;
        }
        return region->memory.data() + (slice.address - region->address);
    }

    /// Calls `visit(position, extent)` for each piece of `size` bytes from `offset` in a list of slices, the position
    /// counting from `offset`. False at a bad key, or if the list is too short.
    template <class Visit>
    bool visit(const Domain& domain, std::span<const detail::RawSlice> slices, std::uint32_t offset, std::uint32_t size,
               std::uint32_t access, Visit visit) const {
        std::uint32_t done = 0;
        for (const detail::RawSlice& slice : slices) {
            if (done == size) break;
            if (offset >= slice.size) {
                offset -= slice.size;
                continue;
            }
            const std::uint32_t length = std::min(slice.size - offset, size - done);
            const Extent whole = resolve(domain, slice, access, {offset, length});
            if (!whole) return false;
            visit(done, whole.part(offset, length));
            done += length;
            offset = 0;
        }
        return done == size;
    }

private:
    [[nodiscard]] const Region* holder_of(const Domain& domain, const detail::RawSlice& slice,
                                          std::uint32_t access) const noexcept {
        const Region* region = find(slice.key >> key_shift);
        if (region == nullptr || region->key != slice.key || &*region->domain != &domain ||
            (region->access & access) != access) [[unlikely]] {
            return nullptr;
        }
        const std::uint64_t offset = slice.address - region->address;
        return offset <= region->memory.size() && slice.size <= region->memory.size() - offset ? region : nullptr;
    }
};

}  // namespace rdmx::embedded
