#pragma once

#include <atomic>

#if defined(__SANITIZE_THREAD__)
#define RDMX_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define RDMX_THREAD_SANITIZER
#endif
#endif

#ifdef RDMX_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

/// Two contexts of one process map a ring at different addresses, so ThreadSanitizer cannot see the order that its
/// stamps establish. These tell it.
namespace rdmx::embedded {

#ifdef RDMX_THREAD_SANITIZER
inline constexpr long ring_order = 0;
inline void publish_to_sanitizer() noexcept { __tsan_release(const_cast<long*>(&ring_order)); }
inline void learn_from_sanitizer() noexcept { __tsan_acquire(const_cast<long*>(&ring_order)); }
inline void order_stores() noexcept { std::atomic_signal_fence(std::memory_order_release); }
#else
inline void publish_to_sanitizer() noexcept {}
inline void learn_from_sanitizer() noexcept {}
/// A release fence, which ThreadSanitizer refuses to compile.
inline void order_stores() noexcept { std::atomic_thread_fence(std::memory_order_release); }
#endif

}  // namespace rdmx::embedded
