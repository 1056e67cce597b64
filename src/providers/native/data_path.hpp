#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <rdmx/verbs/detail/data_path.hpp>

/// What the rings of the kernel's software drivers have in common.
namespace rdmx::provider::native {

template <class Raw>
std::span<const detail::RawSlice> slices_of(const Raw& request) noexcept {
    return {request.slices, static_cast<std::size_t>(request.slice_count)};
}

inline std::uint64_t total_size(std::span<const detail::RawSlice> slices) noexcept {
    std::uint64_t total = 0;
    for (const detail::RawSlice& slice : slices) total += slice.size;
    return total;
}

/// Copies the descriptions of the slices, which have the drivers' own layout.
inline void copy_slices(void* to, std::span<const detail::RawSlice> slices) noexcept {
    if (!slices.empty()) std::memcpy(to, slices.data(), slices.size_bytes());
}

/// Copies the bytes that the slices describe.
inline void gather(void* to, std::span<const detail::RawSlice> slices) noexcept {
    auto* next = static_cast<std::byte*>(to);
    for (const detail::RawSlice& slice : slices) {
        if (slice.size != 0) std::memcpy(next, reinterpret_cast<const void*>(slice.address), slice.size);
        next += slice.size;
    }
}

inline bool is_inline(const detail::RawSend& request) noexcept {
    return (request.flags & detail::RawSend::inline_data) != 0;
}

/// 0, or the errno that refuses a request for its size.
template <class Raw>
int check_size(const Raw& request, std::uint32_t most_slices, std::uint32_t most_inline = 0) noexcept {
    constexpr std::uint64_t longest_message = std::uint64_t{1} << 31U;
    if (static_cast<std::uint32_t>(request.slice_count) > most_slices) return EINVAL;
    const std::uint64_t size = total_size(slices_of(request));
    if constexpr (requires { request.flags; }) {
        if (is_inline(request) && size > most_inline) return EINVAL;
        return size > longest_message ? EMSGSIZE : 0;
    } else {
        return size > UINT32_MAX ? EMSGSIZE : 0;
    }
}

/// A queue pair can enter the error state unasked, and the software drivers do not flush what is posted after that.
/// Polling counts failed completions here, so that posting asks for the state only when it may have changed. Queue
/// pairs can share a counter, which costs only a needless question.
class FailureCounts {
public:
    void count(std::uint32_t queue_pair) noexcept { ++counts_[queue_pair % counts_.size()]; }

    /// Whether the count differs from `seen`, which is brought up to date.
    [[nodiscard]] bool changed(std::uint32_t queue_pair, std::uint32_t& seen) const noexcept {
        const std::uint32_t now = read(queue_pair);
        const bool differs = now != seen;
        seen = now;
        return differs;
    }
    [[nodiscard]] std::uint32_t read(std::uint32_t queue_pair) const noexcept {
        return counts_[queue_pair % counts_.size()].load(std::memory_order_relaxed);
    }

private:
    std::array<std::atomic<std::uint32_t>, 4096> counts_{};
};

/// The data-path function that calls a member of the object that it is given.
template <auto Member>
struct Thunk;

template <class Owner, class... Arguments, int (Owner::*Member)(Arguments...)>
struct Thunk<Member> {
    static int call(void* owner, Arguments... arguments) { return (static_cast<Owner*>(owner)->*Member)(arguments...); }
};

}  // namespace rdmx::provider::native
