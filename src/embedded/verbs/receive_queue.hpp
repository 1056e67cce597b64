#pragma once

#include <cerrno>
#include <cstdint>
#include <span>

#include "embedded/verbs/work_queue.hpp"

namespace rdmx::embedded {

/// Posted receives, oldest first.
class ReceiveQueue {
public:
    struct Entry {
        std::uint64_t id;
        std::uint64_t size;
        std::uint32_t slice_count;
    };

    ReceiveQueue(std::uint32_t depth, std::uint32_t slices) : storage_(depth, slices), depth_(depth), slices_(slices) {}

    /// 0 or an errno.
    int push(const detail::RawReceive& request) noexcept {
        if (static_cast<std::uint32_t>(request.slice_count) > slices_) return EINVAL;
        if (posted_ - taken_ == depth_) return ENOMEM;
        const auto slices = slices_of(request);
        if (slices.size() == 1) [[likely]] {
            storage_[posted_] = {request.id, slices[0].size, 1};
            storage_.slices(posted_++)[0] = slices[0];
            return 0;
        }
        storage_[posted_] = {request.id, total_size(slices), static_cast<std::uint32_t>(slices.size())};
        std::ranges::copy(slices, storage_.slices(posted_++).begin());
        return 0;
    }

    [[nodiscard]] bool empty() const noexcept { return posted_ == taken_; }
    [[nodiscard]] const Entry& front() const noexcept { return storage_[taken_]; }
    [[nodiscard]] std::span<const detail::RawSlice> front_slices() const noexcept { return storage_.slices(taken_); }
    void pop() noexcept { ++taken_; }
    void clear() noexcept { taken_ = posted_; }

    [[nodiscard]] std::uint32_t size() const noexcept { return posted_ - taken_; }
    [[nodiscard]] std::uint32_t depth() const noexcept { return depth_; }
    [[nodiscard]] std::uint32_t slices() const noexcept { return slices_; }
    /// `depth` is at least size().
    void resize(std::uint32_t depth) {
        storage_.resize(depth, taken_, posted_);
        depth_ = depth;
    }

private:
    WorkStorage<Entry> storage_;
    std::uint32_t depth_;
    std::uint32_t slices_;
    std::uint32_t posted_ = 0;
    std::uint32_t taken_ = 0;
};

}  // namespace rdmx::embedded
