#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include <rdmx/base/address.hpp>
#include <rdmx/base/wait.hpp>
#include <rdmx/net/loop.hpp>

/// Each workload runs between this process and a child, checks what arrived, and prints its figures.
namespace bench {

struct Job {
    rdmx::Address address;  ///< Where the child listens.
    std::uint32_t count = 0;
    std::uint32_t size = 8;           ///< The bytes of a message, or the connections that are open together.
    bool direct = false;              ///< Calls libibverbs itself to post and poll.
    bool application_memory = false;  ///< Registers the heap's memory in place of the library's.
    bool one_thread = false;          ///< Plays both ends, which leaves a processor to a software driver's own threads.
    bool as_rstream = false;          ///< Gives a stream the buffers and the way of waiting of bench/rstream.

    /// How many go untimed before the `count`.
    [[nodiscard]] std::uint32_t warm_up() const noexcept { return count / 10 + 1; }
};

/// For loops whose peer among the workloads never sleeps either.
inline constexpr rdmx::LoopOptions always_polling{.poll_time = std::chrono::microseconds::max()};

void latency(const Job& job);
void sends(const Job& job);
void writes(const Job& job);
void reads(const Job& job);
void batches(const Job& job);
void verbs_batches(const Job& job);
void threads(const Job& job);
/// Its size is the number of idle peers.
void empty_polls(const Job& job);
void copies(const Job& job);
void echo(const Job& job);
void connections(const Job& job);
void tcp_connections(const Job& job);
void stream(const Job& job);
void tcp(const Job& job);
void polled_tcp(const Job& job);

inline void require(bool condition, const char* otherwise) {
    if (!condition) throw std::runtime_error(otherwise);
}

inline void report(double figure, const char* unit) { std::printf("%.6g %s\n", figure, unit); }

inline double seconds_since(rdmx::Clock::time_point start) {
    return std::chrono::duration<double>(rdmx::Clock::now() - start).count();
}

/// Times every round trip as ucx_perftest does, with the processor's counter.
class RoundTrips {
public:
    explicit RoundTrips(const Job& job) : warm_up_(job.warm_up()), ends_(job.warm_up() + job.count) {}

    [[nodiscard]] std::uint64_t total() const noexcept { return ends_.size(); }
    void end(std::uint64_t round) noexcept { ends_[round] = ticks(); }
    /// Prints half of the median.
    void report_one_way() const;

private:
    static std::uint64_t ticks() noexcept {
#ifdef __x86_64__
        return __builtin_ia32_rdtsc();
#else
        return static_cast<std::uint64_t>(rdmx::Clock::now().time_since_epoch().count());
#endif
    }

    std::size_t warm_up_;
    std::vector<std::uint64_t> ends_;
    rdmx::Clock::time_point start_ = rdmx::Clock::now();
    std::uint64_t first_tick_ = ticks();
};

}  // namespace bench
