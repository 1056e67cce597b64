#pragma once

#include <cstdint>
#include <unordered_map>

#include "base/recycling.hpp"

namespace rdmx {

/// Finds objects that it does not own by a number.
template <class T>
struct Index : std::unordered_map<std::uint64_t, T*, std::hash<std::uint64_t>, std::equal_to<>,
                                  Recycling<std::pair<const std::uint64_t, T*>>> {
    /// Null if there is none.
    [[nodiscard]] T* get(std::uint64_t key) const {
        const auto found = this->find(key);
        return found != this->end() ? found->second : nullptr;
    }
};

}  // namespace rdmx
