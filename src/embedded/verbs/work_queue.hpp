#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include <rdmx/verbs/detail/data_path.hpp>

namespace rdmx::embedded {

/// The storage of a send or receive queue, addressed by counters that only grow. It is left uninitialized, so an entry
/// takes no resident memory before it is used.
template <class Entry>
class WorkStorage {
public:
    WorkStorage(std::uint32_t depth, std::uint32_t slices, std::uint32_t inline_bytes = 0)
        : mask_(std::bit_ceil(depth) - 1),
          stride_(
              std::max<std::size_t>(slices, (inline_bytes + sizeof(detail::RawSlice) - 1) / sizeof(detail::RawSlice))),
          entries_(std::make_unique_for_overwrite<Entry[]>(std::size_t{mask_} + 1)),
          slices_(std::make_unique_for_overwrite<detail::RawSlice[]>((std::size_t{mask_} + 1) * stride_)) {}

    Entry& operator[](std::uint32_t index) const noexcept { return entries_[index & mask_]; }
    [[nodiscard]] std::span<detail::RawSlice> slices(std::uint32_t index) const noexcept {
        return {slices_.get() + (index & mask_) * stride_, (*this)[index].slice_count};
    }
    /// Inline data takes the place of the slices.
    [[nodiscard]] std::byte* inline_data(std::uint32_t index) const noexcept {
        return reinterpret_cast<std::byte*>(slices(index).data());
    }

    /// Moves to storage of another depth, with the entries from `first` up to `end`.
    void resize(std::uint32_t depth, std::uint32_t first, std::uint32_t end) {
        WorkStorage other(depth, static_cast<std::uint32_t>(stride_));
        for (std::uint32_t index = first; index != end; ++index) {
            other[index] = (*this)[index];
            std::memcpy(other.inline_data(index), inline_data(index), stride_ * sizeof(detail::RawSlice));
        }
        *this = std::move(other);
    }

private:
    std::uint32_t mask_;
    std::size_t stride_;
    std::unique_ptr<Entry[]> entries_;
    std::unique_ptr<detail::RawSlice[]> slices_;
};

template <class Request>
std::span<const detail::RawSlice> slices_of(const Request& request) noexcept {
    return {request.slices, static_cast<std::size_t>(request.slice_count)};
}

inline std::uint64_t total_size(std::span<const detail::RawSlice> slices) noexcept {
    std::uint64_t total = 0;
    for (const detail::RawSlice& slice : slices) total += slice.size;
    return total;
}

}  // namespace rdmx::embedded
