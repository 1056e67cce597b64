#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

#include "base/sanitizer.hpp"

namespace rdmx {

/// This process's own T. A forked child gets a new one, and so never touches a lock that was held during the fork.
/// None is ever destroyed, since a program's threads may be at work while it exits.
template <class T>
T& per_process() {
    struct Generation {
        pid_t process = 0;
        const Generation* inherited = nullptr;  // Keeps it reachable, for leak checkers.
        T value{};
    };
    static std::atomic<Generation*> newest{nullptr};
    const pid_t self = getpid();
    Generation* known = newest.load();
    if (known == nullptr || known->process != self) {
        auto fresh = std::make_unique<Generation>();
        fresh->process = self;
        fresh->inherited = known;
        publish_to_sanitizer(&newest);
        if (newest.compare_exchange_strong(known, fresh.get())) known = fresh.release();
    }
    learn_from_sanitizer(&newest);
    return known->value;
}

}  // namespace rdmx
