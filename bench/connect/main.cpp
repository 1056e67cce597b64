// Times connecting and closing with rdmx or with librdmacm, or counts what that takes.

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <future>
#include <span>
#include <string_view>
#include <thread>

#include "churn.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    "usage: rdmx-connect-bench FIGURE WAY ADDRESS COUNT IN_FLIGHT [POOL_SIZE]\n"
    "FIGURE  time: takes turns with librdmacm, COUNT connections at a time\n"
    "        counts: system calls and allocations; needs root, and tracefs on /sys/kernel/tracing\n"
    "        instructions: only under callgrind; see bench/connect/count\n"
    "WAY     librdmacm, rdmx, net, two-threads (time only), or destroy (instructions only)\n"
    "ADDRESS is one of this host's, and the numbers are at least 1. librdmacm has no pools.";

thread_local std::uint64_t allocations = 0;

std::uint32_t parse_number(std::string_view word) {
    std::uint32_t number = 0;
    require(std::from_chars(word.begin(), word.end(), number).ptr == word.end() && number != 0, usage);
    return number;
}

/// The kernel counts for this thread and those that it starts. Unlike strace, that does not slow the process, which
/// would let more events gather for each call.
int open_call_counter() {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(
        std::fopen("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id", "re"), std::fclose);
    perf_event_attr attributes{};
    require(file && std::fscanf(file.get(), "%llu", &attributes.config) == 1, usage);  // NOLINT(cert-err34-c)
    attributes.type = PERF_TYPE_TRACEPOINT;
    attributes.size = sizeof attributes;
    attributes.inherit = 1;
    const long fd = syscall(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    require(fd >= 0, usage);
    return static_cast<int>(fd);
}

double calls_so_far(int counter) {
    std::uint64_t count = 0;
    require(read(counter, &count, sizeof count) == sizeof count, "cannot read the count of system calls");
    return static_cast<double>(count);
}

/// Each thread has a channel, a protection domain and a completion queue of its own.
class InTwoThreads final : public Churn {
public:
    template <class Make>
    explicit InTwoThreads(Make make) : first_(make()), second_(make()) {}

    void play(std::uint32_t count, std::uint32_t in_flight) override {
        auto other = std::async(std::launch::async, [&] { second_->play(count / 2, in_flight); });
        first_->play(count - (count / 2), in_flight);
        other.get();
    }

private:
    std::unique_ptr<Churn> first_, second_;
};

/// A machine's speed drifts over seconds, so the two take short turns, and each goes first in every other round.
void compare(const std::array<std::unique_ptr<Churn>, 2>& sides, std::uint32_t count, std::uint32_t in_flight) {
    constexpr std::size_t least_rounds = 3;
    constexpr std::chrono::seconds least_time{10};
    for (const auto& side : sides) side->play(std::min(count, 256U), std::min(in_flight, 64U));
    std::array<std::vector<double>, 2> times;
    const rdmx::Clock::time_point end = rdmx::Clock::now() + least_time;
    for (std::size_t turn = 0; turn % 2 == 1 || turn < 2 * least_rounds || rdmx::Clock::now() < end; ++turn) {
        const std::size_t side = (turn + (turn / 2)) % 2;
        const rdmx::Clock::time_point start = rdmx::Clock::now();
        sides.at(side)->play(count, in_flight);
        times.at(side).push_back(std::chrono::duration<double, std::micro>(rdmx::Clock::now() - start).count() / count);
    }
    for (auto& own : times) std::ranges::sort(own);
    const auto median = [](const std::vector<double>& all) {
        return (all[(all.size() - 1) / 2] + all[all.size() / 2]) / 2;
    };
    std::printf("ours %.1f µs\nlibrdmacm %.1f µs\n", median(times[0]), median(times[1]));
}

/// The C and C++ libraries leave atomic instructions out until a process has a second thread, so this counts both ways.
template <class Measure>
void alone_and_beside_a_thread(Measure measure) {
    measure("alone");
    std::promise<void> done;
    const std::jthread idle([finished = done.get_future()] { finished.wait(); });
    // Destroying the promise ends the wait, also after an exception.
    const std::promise<void> ends_the_thread = std::move(done);
    measure("threaded");
}

template <class Work>
void count_instructions(const char* label, Work work) {
    CALLGRIND_ZERO_STATS;
    work();
    CALLGRIND_DUMP_STATS_AT(label);
}

void run(std::span<char*> words) {
    require(words.size() == 6 || words.size() == 7, usage);
    const std::string_view figure = words[1];
    const std::string_view way = words[2];
    const std::uint32_t count = parse_number(words[4]);
    const Setting setting{rdmx::Address::parse(words[3]).value(), parse_number(words[5]),
                          words.size() == 7 ? parse_number(words[6]) : 0};
    require(setting.in_flight <= (way == "two-threads" ? count / 2 : count) && setting.in_flight <= backlog,
            "IN_FLIGHT is more than a thread's share of COUNT, or than 1024");
    const rdmx::Context context = rdmx::Context::open().value();
    if (way == "destroy" && figure == "instructions") {
        WaitingIds ids(context, setting.address, count);
        return count_instructions("alone", [&] { ids.destroy(); });
    }
    if (way == "two-threads" && figure == "time") {
        return compare({std::make_unique<InTwoThreads>([&] { return with_rdmx(context, setting); }),
                        std::make_unique<InTwoThreads>([&] { return with_librdmacm(setting); })},
                       count, setting.in_flight);
    }
    require(way == "rdmx" || way == "net" || (way == "librdmacm" && setting.pool_size == 0), usage);
    auto churn = way == "rdmx"  ? with_rdmx(context, setting)
                 : way == "net" ? with_net(context, setting)
                                : with_librdmacm(setting);
    if (figure == "time") return compare({std::move(churn), with_librdmacm(setting)}, count, setting.in_flight);

    require(figure == "counts" || figure == "instructions", usage);
    churn->play(std::max(setting.in_flight, 16U), setting.in_flight);
    const auto work = [&] { churn->play(count, setting.in_flight); };
    if (figure == "instructions")
        return alone_and_beside_a_thread([&](const char* label) { count_instructions(label, work); });
    const int counter = open_call_counter();
    alone_and_beside_a_thread([&](const char* label) {
        const double calls = calls_so_far(counter);
        allocations = 0;
        work();
        std::printf("%s %.1f calls %.1f allocations\n", label, (calls_so_far(counter) - calls) / count,
                    static_cast<double>(allocations) / count);
    });
}

}  // namespace
}  // namespace bench

// These stand in front of the C library's, for both libraries.
// NOLINTBEGIN(readability-identifier-naming): the names are the C library's.
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void* __libc_calloc(std::size_t count, std::size_t size);
extern "C" void* __libc_realloc(void* block, std::size_t size);
extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
// NOLINTEND(readability-identifier-naming)
extern "C" void* malloc(std::size_t size) noexcept { return ++bench::allocations, __libc_malloc(size); }
extern "C" void* calloc(std::size_t count, std::size_t size) noexcept {
    return ++bench::allocations, __libc_calloc(count, size);
}
extern "C" void* realloc(void* block, std::size_t size) noexcept {
    return ++bench::allocations, __libc_realloc(block, size);
}
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    return ++bench::allocations, __libc_memalign(alignment, size);
}

int main(int argc, char** argv) try {
    bench::run({argv, static_cast<std::size_t>(argc)});
    return 0;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "rdmx-connect-bench: %s\n", error.what()));
    return 1;
}
