#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rdmx/base/handle.hpp>
#include <rdmx/base/result.hpp>
#include <rdmx/verbs/device.hpp>

namespace rdmx {

/// A view of under 4 GiB of registered memory, as a Connection takes it. It is a Slice (an SGE) that also records which
/// Domain the memory is from, so that a connection can refuse memory of another. It does not keep the memory alive.
class BufferView {
public:
    /// An empty view.
    BufferView() noexcept = default;
    /// Wraps memory that the application registered in Domain::protection_domain(). Only the device checks that it did.
    explicit BufferView(Slice slice) noexcept : slice_(slice) {}

    RDMX_DETAIL_BEGIN_VIEWS
    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return slice_.bytes(); }
    RDMX_DETAIL_END_VIEWS
    [[nodiscard]] std::size_t size() const noexcept { return slice_.size(); }
    [[nodiscard]] Slice as_slice() const noexcept { return slice_; }
    /// A part of this one. Throws Exception if it is out of bounds.
    [[nodiscard]] BufferView slice(std::size_t offset, std::size_t length) const {
        return {slice_.slice(offset, length), domain_};
    }

private:
    friend struct detail::Internal;
    friend class Buffer;

    BufferView(Slice slice, const void* domain) noexcept : slice_(slice), domain_(domain) {}

    Slice slice_;
    const void* domain_ = nullptr;
};

class Buffer;

/// One device's ProtectionDomain (PD), together with the pools of registered message buffers that connections use. Code
/// that posts its own work requests needs only the ProtectionDomain, and XrcDomain is unrelated.
///
/// A domain is thread-safe: any number of loops can share it, and its memory serves all their connections, past and
/// future. The objects that use it keep it alive.
class RDMX_API Domain : public Handle {
public:
    Domain() noexcept = default;

    static Result<Domain> create(const Device& device);

    /// These four work like those of ProtectionDomain, but return a Buffer.
    [[nodiscard]] Result<Buffer> allocate(std::size_t size, Access access = Access::local) const;
    [[nodiscard]] Result<Buffer> register_memory(std::span<std::byte> memory, Access access = Access::local) const;
    [[nodiscard]] Result<Buffer> register_read_only(std::span<const std::byte> memory,
                                                    Access access = Access::local) const;
    [[nodiscard]] Result<Buffer> register_dma_buffer(int fd, std::uint64_t offset, std::size_t size,
                                                     Access access = Access::local) const;

    /// Frees the pools' idle memory, and returns the number of bytes freed. Pools grow by blocks of buffers. A block
    /// stays while any of its buffers holds a Message, belongs to a connection, or is a loop's spare for an open
    /// connection.
    Result<std::size_t> trim() const;

    [[nodiscard]] const Device& device() const noexcept;
    [[nodiscard]] const ProtectionDomain& protection_domain() const noexcept;

    /// Another handle of the same domain.
    [[nodiscard]] Domain share() const;
    friend RDMX_API bool operator==(const Domain& left, const Domain& right) noexcept;
};

/// A MemoryRegion (MR) that belongs to a Domain, and keeps it alive. A Buffer and its BufferView are to a Connection
/// what a MemoryRegion and its Slice are to a QueuePair. Once its destruction returns, the device no longer touches the
/// memory.
class Buffer {
public:
    Buffer() noexcept = default;

    [[nodiscard]] std::span<std::byte> bytes() const& noexcept { return region_.bytes(); }
    [[nodiscard]] std::size_t size() const noexcept { return region_.size(); }

    /// A part for an operation. Throws Exception if it is out of bounds, or 4 GiB or more.
    [[nodiscard]] BufferView slice(std::size_t offset, std::size_t length) const& {
        return {region_.slice(offset, length), identity_};
    }
    operator BufferView() const& { return slice(0, size()); }

    /// Returns the address, rkey and size that a peer needs to access a part. Throws like slice(). The rkey gives that
    /// peer access to the whole buffer, not only to the part.
    [[nodiscard]] RemoteBuffer remote(std::size_t offset, std::size_t length) const& {
        return region_.remote(offset, length);
    }
    [[nodiscard]] RemoteBuffer remote() const& { return region_.remote(); }
    /// Like remote(), but describes the whole buffer even if it is 4 GiB or more.
    [[nodiscard]] RemoteRegion remote_region() const& noexcept { return region_.remote_region(); }

    /// These overloads are deleted because a view of a temporary buffer would dangle.
    void bytes() const&& = delete;
    void slice(std::size_t, std::size_t) const&& = delete;
    operator BufferView() const&& = delete;
    void remote(std::size_t, std::size_t) const&& = delete;
    void remote() const&& = delete;
    void remote_region() const&& = delete;

private:
    friend struct detail::Internal;

    Buffer(Domain domain, const void* identity, MemoryRegion region) noexcept
        : domain_(std::move(domain)), identity_(identity), region_(std::move(region)) {}

    Domain domain_;  // So that no later domain can have the same identity.
    const void* identity_ = nullptr;
    MemoryRegion region_;
};

}  // namespace rdmx
