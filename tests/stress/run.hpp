#pragma once

#include <cstdint>
#include <random>
#include <string_view>

#include "support/sanitized.hpp"
#include "support/testbed.hpp"

/// What the command line and the environment say about this run.
namespace rdmx::test {

/// How much of something each form does.
struct Amounts {
    std::uint32_t embedded_short;
    std::uint32_t embedded_long;
    std::uint32_t kernel_short;
    std::uint32_t kernel_long;
};

[[nodiscard]] std::uint32_t amount(const Amounts& amounts);
[[nodiscard]] bool on_kernel();
/// For every context: on the embedded device, they get a fabric of this run's own.
[[nodiscard]] ContextOptions stress_options();
[[nodiscard]] Context open_context();
/// The device's address, with port 0.
[[nodiscard]] Address device_address();

/// A sequence that depends only on the run's seed and on `stream`.
class Dice {
public:
    explicit Dice(std::uint64_t stream);

    std::uint64_t next() { return engine_(); }
    std::uint32_t below(std::uint64_t bound) { return static_cast<std::uint32_t>(next() % bound); }
    /// From 1 to 2^bits, with each order of magnitude as likely as the next.
    std::uint32_t magnitude(unsigned bits) { return 1 + below(std::uint64_t{1} << below(bits + 1)); }

private:
    std::mt19937_64 engine_;
};

/// A process that does not call this for two minutes has hung, and aborts.
void note_progress();

/// Prints a line of the run's results.
void report(std::string_view figures);

}  // namespace rdmx::test
