#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace rdmx {

/// An allocator for what every connection makes and destroys. That happens in bursts, for which the C library's own
/// cache of seven blocks is too small. So each thread keeps up to 128 blocks of each such type until it ends.
template <class T>
class Recycling {
public:
    using value_type = T;

    Recycling() = default;
    template <class Other>
    explicit(false) Recycling(const Recycling<Other>& /*other*/) noexcept {}
    friend bool operator==(Recycling, Recycling) = default;

    static T* allocate(std::size_t count) {
        Cache& own = cache;
        if (count != 1 || own.first == nullptr) return std::allocator<T>().allocate(count);
        ++own.room;
        return reinterpret_cast<T*>(std::exchange(own.first, own.first->next));
    }

    static void deallocate(T* block, std::size_t count) noexcept {
        static_assert(sizeof(T) >= sizeof(Free));  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
        Cache& own = cache;
        if (!own.opened) [[unlikely]] {
            own = {.room = capacity, .opened = true};
            static thread_local const Emptier emptier;
        }
        if (count != 1 || own.room == 0) return std::allocator<T>().deallocate(block, count);
        --own.room;
        own.first = new (block) Free{own.first};
    }

private:
    // AddressSanitizer has to see each block go.
#if defined(__SANITIZE_ADDRESS__)
    static constexpr std::size_t capacity = 0;
#else
    static constexpr std::size_t capacity = 128;
#endif

    struct Free {
        Free* next;
    };
    /// It has no destructor, so it can still be asked while a thread's other objects are destroyed.
    struct Cache {
        Free* first = nullptr;
        std::size_t room = 0;
        bool opened = false;
    };
    struct Emptier {
        ~Emptier() {
            while (cache.first != nullptr) std::allocator<T>().deallocate(allocate(1), 1);
            cache.room = 0;
        }
    };

    static constinit inline thread_local Cache cache{nullptr, 0, false};
};

/// Gives `new` and `delete` of exactly the class T that allocator.
template <class T>
struct Recycled {
    static void* operator new(std::size_t /*size*/) { return Recycling<T>::allocate(1); }
    static void operator delete(void* block) noexcept { Recycling<T>::deallocate(static_cast<T*>(block), 1); }

private:
    friend T;
    Recycled() = default;
};

}  // namespace rdmx
