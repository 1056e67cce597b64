#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace rdmx::compat {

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
    if (known != nullptr && known->process == self) return known->value;
    auto fresh = std::make_unique<Generation>();
    fresh->process = self;
    fresh->inherited = known;
    return newest.compare_exchange_strong(known, fresh.get()) ? fresh.release()->value : known->value;
}

/// Keeps what the program has destroyed but may be about to name once more, until 256 others have followed it.
void retire(std::shared_ptr<const void> object);

}  // namespace rdmx::compat
