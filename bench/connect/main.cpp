// Times connecting and closing with rdmx or with librdmacm, or counts the system calls for it.

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <cstdio>
#include <span>
#include <string_view>

#include "churn.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    "usage: rdmx-connect-bench time|calls rdmx|librdmacm ADDRESS COUNT IN_FLIGHT [POOL_SIZE]\n"
    "ADDRESS is one of this host's, and the numbers are at least 1. Only rdmx has pools. `calls` needs root, and\n"
    "tracefs on /sys/kernel/tracing.";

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

double microseconds_so_far() {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void play(Churn& churn, std::uint32_t count, std::uint32_t in_flight) {
    for (std::uint32_t slot = 0; slot < in_flight; ++slot) churn.open(slot);
    for (std::uint32_t started = in_flight; started < count; ++started) churn.open(churn.finish_one());
    for (std::uint32_t slot = 0; slot < in_flight; ++slot) churn.finish_one();
}

void run(std::span<char*> words) {
    require(words.size() == 6 || words.size() == 7, usage);
    const std::string_view figure = words[1];
    const std::string_view library = words[2];
    const rdmx::Address address = rdmx::Address::parse(words[3]).value();
    const std::uint32_t count = parse_number(words[4]);
    const std::uint32_t in_flight = parse_number(words[5]);
    const std::uint32_t pool_size = words.size() == 7 ? parse_number(words[6]) : 0;
    require(figure == "time" || figure == "calls", usage);
    require(library == "rdmx" || (library == "librdmacm" && pool_size == 0), usage);
    require(in_flight <= count && in_flight <= backlog, "IN_FLIGHT is more than COUNT, or than 1024");

    const int counter = figure == "calls" ? open_call_counter() : -1;
    const auto so_far = [&] { return counter < 0 ? microseconds_so_far() : calls_so_far(counter); };
    const auto churn =
        library == "rdmx" ? with_rdmx(address, in_flight, pool_size) : with_librdmacm(address, in_flight);
    play(*churn, 16, 1);
    const double before = so_far();
    play(*churn, count, in_flight);
    std::printf("%.1f %s\n", (so_far() - before) / count, counter < 0 ? "µs" : "calls");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
    bench::run({argv, static_cast<std::size_t>(argc)});
    return 0;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "rdmx-connect-bench: %s\n", error.what()));
    return 1;
}
