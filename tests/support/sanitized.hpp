#pragma once

#include <cstdint>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define RDMX_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define RDMX_TEST_SANITIZED
#endif
#endif

namespace rdmx::test {

/// For tests of bulk: the library is far slower in a sanitizer's build.
constexpr std::uint32_t fewer_if_sanitized(std::uint32_t count) noexcept {
#ifdef RDMX_TEST_SANITIZED
    return count / 25;
#else
    return count;
#endif
}

}  // namespace rdmx::test
