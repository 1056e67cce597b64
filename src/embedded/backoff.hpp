#pragma once

#include <algorithm>
#include <cstdint>

namespace rdmx::embedded {

/// Rations something that is wasted when it fails: each failure in a row doubles the occasions that go without it.
class Backoff {
public:
    /// Counts an occasion, and says whether to try on it.
    bool due() noexcept {
        if (left_ == 0) return true;
        --left_;
        return false;
    }
    void note_success() noexcept { penalty_ = 0; }
    void note_failure() noexcept {
        constexpr std::uint32_t heaviest = 63;
        left_ = penalty_;
        penalty_ = std::min(2 * penalty_ + 1, heaviest);
    }

private:
    std::uint32_t penalty_ = 0;
    std::uint32_t left_ = 0;
};

}  // namespace rdmx::embedded
