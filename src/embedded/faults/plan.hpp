#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <rdmx/base/result.hpp>

#include "abi/cm_commands.hpp"
#include "embedded/settings.hpp"

/// What is to go wrong on a node. RDMX_FAULTS and rdmx::testing::Faults both come down to this.
namespace rdmx::embedded {

/// A kind of thing that happens on a node, which a rule can wait for.
struct Occasion {
    enum class Kind : std::uint8_t { start, command, step, datagram, event };
    /// Added to the number of a verbs command, to tell it from the connection manager's.
    static constexpr std::uint32_t verbs = 0x100;

    Kind kind = Kind::start;
    std::uint32_t number = 0;

    friend bool operator==(const Occasion&, const Occasion&) = default;
};

struct Effect {
    enum class Kind : std::uint8_t {
        // These change the occasion itself.
        fail,
        delay,
        reject,
        drop,
        postpone,
        replace,
        // These follow it.
        connection_event,
        async_event,
        silence,
        resume,
        remove_device,
        restore_device,
        administrator,  ///< `event` is a subnet::Administrator.
        restart_administrator,
    };

    Kind kind = Kind::fail;
    std::uint32_t event = 0;
    std::int32_t status = 0;  ///< An errno, a reject reason (0 for the usual one), or an event's status.
    std::chrono::microseconds time{};

    [[nodiscard]] bool follows() const noexcept { return kind >= Kind::connection_event; }
};

struct FaultRule {
    Occasion occasion{};
    Effect effect{};
    std::uint64_t after = 0;
    std::uint64_t times = 1;
    double chance = 1;
};

struct FaultPlan {
    Settings settings{};
    std::uint64_t seed = 0;
    std::vector<FaultRule> rules{};
};

/// Whether a connection event is about one of an id's multicast groups, and carries that group's number.
constexpr bool concerns_group(std::uint32_t event) noexcept {
    using enum abi::cm::EventNumber;
    return abi::cm::EventNumber{event} == multicast_join || abi::cm::EventNumber{event} == multicast_error;
}

// Each of these fails with a bad_fault().
Result<> check_rule(const FaultRule& rule);
/// Whether the device has what the rule is about.
Result<> check_transport(const FaultRule& rule, Transport transport);
/// The habits are numbered as testing::Habit is, with `all` first.
void add_habit(Settings& settings, std::uint32_t number) noexcept;
Result<> set_limit(Settings& settings, std::string_view name, std::uint64_t value);
Result<> add_gid(Settings& settings, const GidEntry& entry);
Result<> set_handshake_timeout(Settings& settings, std::chrono::microseconds timeout);
Error bad_fault(std::string_view cause);

/// Adds what `text` says to the plan. An error quotes the rule, and has `operation`.
Result<> parse_faults(std::string_view operation, std::string_view text, FaultPlan& plan);

struct FaultName {
    std::string text;
    std::uint32_t number;
};

/// The names of the commands, the steps or the connection manager's events.
std::vector<FaultName> names_of(Occasion::Kind kind);
std::vector<FaultName> async_event_names();
std::vector<FaultName> habit_names();
/// For the log: "fail at create_qp".
std::string describe(const FaultRule& rule);

}  // namespace rdmx::embedded
