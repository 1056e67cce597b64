#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace rdmx::compat {

/// The events of one object that the program has taken and not yet acknowledged. Programs rely on destruction waiting
/// for the thread that handles one, but they also miscount, which must not hang them.
class Acknowledgements {
public:
    /// This thread has taken an event.
    void expect();
    /// More than are owed are ignored.
    void receive(std::uint64_t count);
    /// Waits, for two seconds at most, for the events that other threads have taken. Returns whether any is still owed,
    /// this thread's included.
    bool settle(std::string_view function);

private:
    std::mutex mutex_;
    std::condition_variable received_;
    std::vector<std::pair<std::thread::id, std::uint64_t>> owed_;
};

}  // namespace rdmx::compat
