#pragma once

#include <cstdint>

#include <rdmx/verbs/detail/data_path.hpp>

namespace rdmx::provider::rxe {

/// The driver marks an invalidation with the kernel's own bit, which is not that of the verbs interface.
inline void translate_flags(detail::RawCompletion& completion) noexcept {
    constexpr std::uint32_t kernel_with_invalidate = 1U << 2U;
    if ((completion.flags & kernel_with_invalidate) != 0) [[unlikely]] {
        completion.flags = (completion.flags & ~kernel_with_invalidate) | detail::RawCompletion::with_invalidate;
    }
}

}  // namespace rdmx::provider::rxe
