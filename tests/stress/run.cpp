#include "stress/run.hpp"

#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <thread>

#include "embedded/peer.hpp"

namespace rdmx::test {
namespace {

struct Run {
    bool long_form = false;
    std::uint64_t seed = 1;
    Backend backend = Backend::embedded;
    Address address;
};
Run this_run;

bool take_argument(std::string_view argument) {
    if (argument == "--long") return this_run.long_form = true;
    constexpr std::string_view option = "--seed=";
    if (!argument.starts_with(option)) return false;
    const auto [end, error] = std::from_chars(argument.begin() + option.size(), argument.end(), this_run.seed);
    return error == std::errc() && end == argument.end();
}

void on_hang(int /*signal*/) {
    constexpr std::string_view text = "rdmx-stress: no progress for two minutes\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
    std::abort();
}

/// The C library keeps arenas and the stacks of ended threads, which would look like leaked mappings.
void steady_the_c_library() {
#ifndef RDMX_TEST_SANITIZED
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_MAX, 0);
    constexpr int more_than_it_keeps = 48;
    pthread_attr_t attributes{};
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1U << 20U);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
    std::latch all(more_than_it_keeps);
    std::vector<std::jthread> threads(more_than_it_keeps);
    for (std::jthread& thread : threads) thread = std::jthread([&all] { all.arrive_and_wait(); });
#endif
}

}  // namespace

std::uint32_t amount(const Amounts& amounts) {
    if (on_kernel()) return this_run.long_form ? amounts.kernel_long : amounts.kernel_short;
    if (this_run.long_form) return amounts.embedded_long;
#ifdef RDMX_TEST_SANITIZED
    return (amounts.embedded_short + 39) / 40;
#else
    return amounts.embedded_short;
#endif
}

bool on_kernel() { return this_run.backend == Backend::kernel; }
ContextOptions stress_options() { return {.fabric = on_own_fabric().fabric}; }
Context open_context() { return Context::open(stress_options()).value(); }
Address device_address() { return this_run.address; }

Dice::Dice(std::uint64_t stream) : engine_((this_run.seed * 0x9E37'79B9'7F4A'7C15U) ^ stream) {}

void note_progress() { alarm(120); }

void report(std::string_view figures) { std::cout << "             " << figures << '\n' << std::flush; }

}  // namespace rdmx::test

int main(int count, char** arguments) try {
    using namespace rdmx::test;
    ::testing::InitGoogleTest(&count, arguments);
    for (const std::string_view argument : std::span(arguments, static_cast<std::size_t>(count)).subspan(1)) {
        if (take_argument(argument)) continue;
        std::cerr << "rdmx-stress: cannot use '" << argument << "'\n"
                  << "usage: rdmx-stress [--long] [--seed=NUMBER] [GOOGLETEST_OPTION...]\n";
        return 2;
    }
    static_cast<void>(std::signal(SIGALRM, on_hang));
    note_progress();
    steady_the_c_library();
    {
        const Testbed bed(stress_options());
        this_run.backend = bed.context.backend();
        this_run.address = bed.address;
        std::cout << "seed " << this_run.seed << ", on " << bed.device.info().name << '\n';
    }
    return RUN_ALL_TESTS();
} catch (const rdmx::Exception& failure) {
    std::cerr << "rdmx-stress: " << failure.what() << '\n';
    return 1;
}
