#include "base/workers.hpp"

#include <pthread.h>

#include <csignal>
#include <deque>
#include <mutex>
#include <system_error>

#include "base/no_cancel.hpp"

namespace rdmx {

std::thread start_thread(const char* name, std::function<void()> body) {
    struct Blocked {
        Blocked() noexcept {
            sigset_t all;
            sigfillset(&all);
            pthread_sigmask(SIG_SETMASK, &all, &before);
        }
        Blocked(const Blocked&) = delete;
        Blocked& operator=(const Blocked&) = delete;
        ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
        sigset_t before{};
    };
    const Blocked blocked;
    return std::thread([name, body = std::move(body)] {
        pthread_setname_np(pthread_self(), name);
        body();
    });
}

struct Workers::Pool {
    std::mutex mutex;
    std::deque<std::function<void()>> jobs;
    std::size_t threads = 0;

    void drain() {
        for (;;) {
            std::function<void()> job;
            {
                const std::lock_guard lock(mutex);
                if (jobs.empty()) {
                    --threads;
                    return;
                }
                job = std::move(jobs.front());
                jobs.pop_front();
            }
            job();
        }
    }
};

Workers::Workers(bool enabled) : pool_(enabled ? std::make_shared<Pool>() : nullptr) {}

void Workers::run(std::function<void()> job) const {
    const NoCancel no_cancel;
    if (!pool_) {
        job();
        return;
    }
    {
        const std::lock_guard lock(pool_->mutex);
        pool_->jobs.push_back(std::move(job));
        if (pool_->threads == max_threads) return;
        ++pool_->threads;
    }
    try {
        start_thread("rdmx-worker", [pool = pool_] { pool->drain(); }).detach();
    } catch (const std::system_error&) {
        pool_->drain();
    }
}

}  // namespace rdmx
