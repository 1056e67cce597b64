#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/access.hpp>
#include <rdmx/verbs/memory_window.hpp>
#include <rdmx/verbs/slice.hpp>

struct ibv_mr;

namespace rdmx {

class ProtectionDomain;
class QueuePair;

/// What MemoryRegion::reregister() changes: only the fields that are set.
struct RegionChange {
    std::optional<Access> access{};
    std::optional<std::span<std::byte>> memory{};
    const ProtectionDomain* protection_domain = nullptr;
};

/// Memory that the device may use. Destroying the region is a fence: on return the device no longer touches it. Memory
/// from ProtectionDomain::allocate() is freed then, and stays readable until then even if the device has gone.
class RDMX_API MemoryRegion : public Handle {
public:
    MemoryRegion() noexcept = default;

    [[nodiscard]] std::span<std::byte> bytes() const& noexcept { return view_.value.bytes; }
    [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }
    [[nodiscard]] std::uint32_t local_key() const noexcept { return view_.value.local_key; }
    [[nodiscard]] std::uint32_t remote_key() const noexcept { return view_.value.remote_key; }

    /// A part for a work request. Throws Exception if it is out of bounds, or 4 GiB or more.
    [[nodiscard]] Slice slice(std::size_t offset, std::size_t length) const& {
        return {bytes().subspan(offset, detail::checked_size(offset, length, size())), local_key()};
    }
    [[nodiscard]] Slice slice() const& { return slice(0, size()); }

    /// What a peer needs to reach a part. Throws like slice(). The key opens the whole region to that peer.
    [[nodiscard]] RemoteBuffer remote(std::size_t offset, std::size_t length) const& {
        return {.address = reinterpret_cast<std::uintptr_t>(bytes().data()) + offset,
                .key = remote_key(),
                .size = detail::checked_size(offset, length, size())};
    }
    [[nodiscard]] RemoteBuffer remote() const& { return remote(0, size()); }
    /// The same for all of a region of any size.
    [[nodiscard]] RemoteRegion remote_region() const& noexcept {
        return {.address = reinterpret_cast<std::uintptr_t>(bytes().data()), .key = remote_key(), .size = size()};
    }

    /// A view of a temporary would dangle.
    void bytes() const&& = delete;
    void slice(std::size_t, std::size_t) const&& = delete;
    void slice() const&& = delete;
    void remote(std::size_t, std::size_t) const&& = delete;
    void remote() const&& = delete;
    void remote_region() const&& = delete;

    /// A window for all the domain's queue pairs (type 1), which each bind moves. The region needs Access::windows.
    [[nodiscard]] Result<MemoryWindow> create_window() const;
    /// A window for one connection (type 2). An Invalidate, or the peer's Send::invalidate, must close it before it is
    /// bound again.
    [[nodiscard]] Result<MemoryWindow> create_window(const QueuePair& queue_pair) const;

    /// Changes the region while no request uses it and it has no window. Both keys may change, so take slices and
    /// remote buffers afresh. Where the device cannot do it in place, it registers anew and drops the old keys. After a
    /// refusal by an adapter's driver the keys may be dead, so destroy the region.
    Result<> reregister(const RegionChange& change);

    /// Destroys the region now, or says why the device would not.
    Result<> destroy();
    /// See Device::native().
    [[nodiscard]] Result<ibv_mr*> native() const;

private:
    friend struct detail::Internal;

    struct View {
        std::span<std::byte> bytes;
        std::uint32_t local_key;
        std::uint32_t remote_key;
    };

    MemoryRegion(std::span<std::byte> bytes, std::uint32_t local_key, std::uint32_t remote_key) noexcept
        : view_(View{bytes, local_key, remote_key}) {}

    detail::Cached<View> view_;
};

}  // namespace rdmx
