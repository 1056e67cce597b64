#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include <rdmx/base/result.hpp>
#include <rdmx/verbs/detail/data_path.hpp>

namespace rdmx {

namespace detail {

[[noreturn]] RDMX_API void throw_out_of_bounds(std::size_t offset, std::size_t size, std::size_t available);

/// Returns `size`, or throws unless that part lies within `available` bytes and is under 4 GiB.
inline std::uint32_t checked_size(std::size_t offset, std::size_t size, std::size_t available) {
    if (offset > available || size > available - offset || size > UINT32_MAX) [[unlikely]] {
        throw_out_of_bounds(offset, size, available);
    }
    return static_cast<std::uint32_t>(size);
}

}  // namespace detail

/// A scatter/gather element (SGE, `ibv_sge`): the address, length and lkey of under 4 GiB of registered memory. It
/// comes from MemoryRegion::slice(), and does not keep the region alive. Work requests take a Slice, whereas a
/// Connection takes a BufferView, which is a Slice that also records its Domain.
class Slice {
public:
    /// An empty slice.
    constexpr Slice() noexcept = default;
    /// Refers to memory that was registered elsewhere, with the lkey `local_key`.
    Slice(std::span<const std::byte> bytes, std::uint32_t local_key)
        : raw_{reinterpret_cast<std::uintptr_t>(bytes.data()), detail::checked_size(0, bytes.size(), bytes.size()),
               local_key} {}
    /// Refers to unregistered memory. Only a request with `inline_data` can use it, since that copies when posted.
    static Slice unregistered(std::span<const std::byte> bytes) { return {bytes, 0}; }

    RDMX_DETAIL_BEGIN_VIEWS
    [[nodiscard]] std::span<std::byte> bytes() const noexcept {
        return {reinterpret_cast<std::byte*>(raw_.address), raw_.size};
    }
    RDMX_DETAIL_END_VIEWS
    [[nodiscard]] std::uint32_t size() const noexcept { return raw_.size; }
    [[nodiscard]] std::uint32_t local_key() const noexcept { return raw_.key; }

    /// A part of this one. Throws Exception if it is out of bounds.
    [[nodiscard]] Slice slice(std::size_t offset, std::size_t size) const {
        Slice part;
        part.raw_ = {raw_.address + offset, detail::checked_size(offset, size, raw_.size), raw_.key};
        return part;
    }

private:
    friend class Slices;

    detail::RawSlice raw_{};
};

/// The scatter/gather list of a work request (`sg_list`): nothing, one Slice, or a view of several. A list that it
/// views must last until the request has been posted.
class Slices {
public:
    constexpr Slices() noexcept = default;
    Slices(Slice one) noexcept : single_(one.raw_), count_(one.size() == 0 ? 0 : 1) {}
    template <class Range>
        requires std::is_convertible_v<const Range&, std::span<const Slice>>
    Slices(const Range& range) noexcept {
        const std::span<const Slice> list = range;
        if (list.size() == 1) {
            *this = Slices(list.front());
        } else {
            list_ = reinterpret_cast<const detail::RawSlice*>(list.data());
            count_ = static_cast<std::int32_t>(list.size() < INT32_MAX ? list.size() : INT32_MAX);
        }
    }

private:
    friend class WorkRequest;
    friend class QueuePair;
    friend class SharedReceiveQueue;
    friend struct detail::Internal;

    [[nodiscard]] bool lists_empty_slice() const noexcept {
        if (list_ == nullptr) [[likely]]
            return false;
        for (std::int32_t i = 0; i < count_; ++i) {
            if (list_[i].size == 0) return true;
        }
        return false;
    }

    // An empty slice is sent as no slice at all, since some adapters read a length of 0 as 2 GiB.
    detail::RawSlice single_{};
    const detail::RawSlice* list_ = nullptr;
    std::int32_t count_ = 0;
};

/// The address, rkey and size of under 4 GiB of a peer's memory, from the peer's MemoryRegion::remote().
struct RDMX_API RemoteBuffer {
    static constexpr std::size_t encoded_size = 16;

    std::uint64_t address = 0;
    std::uint32_t key = 0;
    std::uint32_t size = 0;

    /// The three fields in order, big-endian.
    [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
    /// Fails unless there are exactly encoded_size bytes.
    static Result<RemoteBuffer> decode(std::span<const std::byte> bytes);

    /// A part of this one. Throws Exception if it is out of bounds.
    [[nodiscard]] RemoteBuffer slice(std::size_t offset, std::size_t length) const {
        return {.address = address + offset, .key = key, .size = detail::checked_size(offset, length, size)};
    }

    friend bool operator==(const RemoteBuffer&, const RemoteBuffer&) = default;
};

/// Like RemoteBuffer, but of any size, from the peer's MemoryRegion::remote_region(). Operations take a slice() of it.
struct RDMX_API RemoteRegion {
    static constexpr std::size_t encoded_size = 20;

    std::uint64_t address = 0;
    std::uint32_t key = 0;
    std::uint64_t size = 0;

    /// The three fields in order, big-endian.
    [[nodiscard]] std::array<std::byte, encoded_size> encode() const noexcept;
    /// Fails unless there are exactly encoded_size bytes.
    static Result<RemoteRegion> decode(std::span<const std::byte> bytes);

    /// A part for an operation. Throws Exception if it is out of bounds, or 4 GiB or more.
    [[nodiscard]] RemoteBuffer slice(std::uint64_t offset, std::size_t length) const;

    friend bool operator==(const RemoteRegion&, const RemoteRegion&) = default;
};

}  // namespace rdmx
