#pragma once

#include <unistd.h>

#include <functional>

#include "workloads.hpp"

namespace bench {

/// The other process of a workload.
class Partner {
public:
    explicit Partner(int socket) noexcept : socket_(socket) {}

    template <class T>
    void tell(const T& value) const {
        require(write(socket_, &value, sizeof value) == sizeof value, "the other process has gone");
    }
    template <class T>
    [[nodiscard]] T hear() const {
        T value{};
        require(read(socket_, &value, sizeof value) == sizeof value, "the other process has gone");
        return value;
    }
    /// Returns once both have called it.
    void meet() const {
        tell('!');
        static_cast<void>(hear<char>());
    }

private:
    int socket_;
};

/// Keeps this thread to the first or the second of the processors that it may use.
void keep_to_one_processor(bool second);

using Part = std::function<void(const Partner&)>;

/// Runs `client` here and `server` in a child, on a processor each and in a fabric of their own.
void play(const Part& client, const Part& server);
/// Runs them on two threads of this process.
void play_here(const Part& client, const Part& server);

}  // namespace bench
