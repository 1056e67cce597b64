#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace rdmx {

/// Starts a thread with every signal blocked, so that the application's handlers never run on it. Throws
/// std::system_error as std::thread does.
std::thread start_thread(const char* name, std::function<void()> body);

/// Runs calls that can block, each on a thread that is started for it, so that a stuck one delays no other. Nobody ever
/// waits for these threads: a job owns all that it uses.
class Workers {
public:
    /// Beyond this many at once, jobs queue.
    static constexpr std::size_t max_threads = 256;

    explicit Workers(bool enabled);

    /// Runs `job` before returning if threads are turned off or none can be started; so the caller must hold no lock
    /// that the job takes.
    void run(std::function<void()> job) const;

private:
    struct Pool;

    std::shared_ptr<Pool> pool_;
};

}  // namespace rdmx
