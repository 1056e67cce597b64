#include "compat/common/acknowledgements.hpp"

#include <algorithm>

#include "base/no_cancel.hpp"
#include "compat/common/c_call.hpp"

namespace rdmx::compat {
namespace {

bool is_own(const std::pair<std::thread::id, std::uint64_t>& debt) noexcept {
    return debt.first == std::this_thread::get_id();
}

}  // namespace

void Acknowledgements::expect() {
    const std::lock_guard lock(mutex_);
    const auto own = std::ranges::find_if(owed_, is_own);
    if (own != owed_.end()) {
        ++own->second;
    } else {
        owed_.emplace_back(std::this_thread::get_id(), 1);
    }
}

void Acknowledgements::receive(std::uint64_t count) {
    const std::lock_guard lock(mutex_);
    while (count != 0 && !owed_.empty()) {
        auto debt = std::ranges::find_if(owed_, is_own);
        if (debt == owed_.end()) debt = owed_.begin();
        const std::uint64_t paid = std::min(count, debt->second);
        count -= paid;
        debt->second -= paid;
        if (debt->second == 0) owed_.erase(debt);
    }
    received_.notify_all();
}

bool Acknowledgements::settle(std::string_view function) {
    constexpr std::chrono::seconds patience{2};
    const NoCancel no_cancel;
    std::unique_lock lock(mutex_);
    if (!received_.wait_for(lock, patience, [this] { return std::ranges::all_of(owed_, is_own); })) {
        logger().log(LogLevel::warn, function, ": another thread took an event and has not acknowledged it within ",
                     patience.count(), " s; going on without that");
    }
    return !owed_.empty();
}

}  // namespace rdmx::compat
