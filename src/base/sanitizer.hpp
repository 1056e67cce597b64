#pragma once

#include <unistd.h>

#include <atomic>

#if defined(__SANITIZE_THREAD__)
#define RDMX_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define RDMX_THREAD_SANITIZER
#endif
#endif

// These exist if the program was built with ThreadSanitizer, whether or not the library was.
// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

/// ThreadSanitizer sees the library's copies and allocations, but not the atomics that order them. These tell it.
namespace rdmx {

inline bool under_thread_sanitizer() noexcept { return &__tsan_acquire != nullptr; }

// Two contexts of one process map a ring at different addresses, so by default an order goes by an address that every
// copy of the library in the process agrees on.
inline void publish_to_sanitizer(void* order = static_cast<void*>(&environ)) noexcept {
    if (under_thread_sanitizer()) [[unlikely]]
        __tsan_release(order);
}
inline void learn_from_sanitizer(void* order = static_cast<void*>(&environ)) noexcept {
    if (under_thread_sanitizer()) [[unlikely]]
        __tsan_acquire(order);
}

/// A release fence, which ThreadSanitizer refuses to compile.
inline void order_stores() noexcept {
#ifdef RDMX_THREAD_SANITIZER
    std::atomic_signal_fence(std::memory_order_release);
#else
    std::atomic_thread_fence(std::memory_order_release);
#endif
}

}  // namespace rdmx
