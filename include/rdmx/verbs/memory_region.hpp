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

/// A memory region (MR, `ibv_mr`): memory that is registered in a ProtectionDomain. The region owns the registration,
/// and a Slice is a non-owning view of a part of it for a work request. Buffer and BufferView are their counterparts
/// for Connection, and also record which Domain they belong to.
///
/// Once the region's destruction returns, the device no longer touches the memory. Memory from
/// ProtectionDomain::allocate() is freed at that point, and stays readable until then even if the device is removed.
class RDMX_API MemoryRegion : public Handle {
public:
    MemoryRegion() noexcept = default;

    [[nodiscard]] std::span<std::byte> bytes() const& noexcept { return view_.value.bytes; }
    [[nodiscard]] std::size_t size() const noexcept { return bytes().size(); }
    [[nodiscard]] std::uint32_t local_key() const noexcept { return view_.value.local_key; }    ///< The lkey.
    [[nodiscard]] std::uint32_t remote_key() const noexcept { return view_.value.remote_key; }  ///< The rkey.

    /// Returns a part of the region as an SGE. Throws Exception if the part is out of bounds, or is 4 GiB or more.
    [[nodiscard]] Slice slice(std::size_t offset, std::size_t length) const& {
        return {bytes().subspan(offset, detail::checked_size(offset, length, size())), local_key()};
    }
    [[nodiscard]] Slice slice() const& { return slice(0, size()); }

    /// Returns the address, rkey and size that a peer needs to access a part. Throws like slice(). The rkey gives that
    /// peer access to the whole region, not only to the part.
    [[nodiscard]] RemoteBuffer remote(std::size_t offset, std::size_t length) const& {
        return {.address = reinterpret_cast<std::uintptr_t>(bytes().data()) + offset,
                .key = remote_key(),
                .size = detail::checked_size(offset, length, size())};
    }
    [[nodiscard]] RemoteBuffer remote() const& { return remote(0, size()); }
    /// Like remote(), but describes the whole region even if it is 4 GiB or more.
    [[nodiscard]] RemoteRegion remote_region() const& noexcept {
        return {.address = reinterpret_cast<std::uintptr_t>(bytes().data()), .key = remote_key(), .size = size()};
    }

    /// These overloads are deleted because a view of a temporary region would dangle.
    void bytes() const&& = delete;
    void slice(std::size_t, std::size_t) const&& = delete;
    void slice() const&& = delete;
    void remote(std::size_t, std::size_t) const&& = delete;
    void remote() const&& = delete;
    void remote_region() const&& = delete;

    /// Creates a type 1 memory window, which is valid on all queue pairs of the PD. Each bind replaces the previous
    /// one. The region needs Access::windows.
    [[nodiscard]] Result<MemoryWindow> create_window() const;
    /// Creates a type 2 memory window, which is valid on one queue pair. It must be invalidated, by an Invalidate or by
    /// the peer's Send::invalidate, before it is bound again.
    [[nodiscard]] Result<MemoryWindow> create_window(const QueuePair& queue_pair) const;

    /// Changes the registration (`ibv_rereg_mr`). No request may be using the region, and it must have no window. Both
    /// keys may change, so take new slices and remote buffers afterwards. If the device cannot change a region in
    /// place, rdmx registers a new one and drops the old keys. If an adapter's driver refuses the change, the keys may
    /// no longer be valid, so destroy the region.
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
