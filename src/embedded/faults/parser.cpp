// The language of RDMX_FAULTS: rules between semicolons, each a verb, its arguments, and then options as key=value.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <deque>

#include <rdmx/base/address.hpp>

#include "base/text.hpp"
#include "base/try.hpp"
#include "embedded/faults/plan.hpp"
#include "verbs/settings.hpp"

namespace rdmx::embedded {
namespace {

using Pieces = std::deque<std::string_view>;

Pieces split_at(std::string_view text, std::string_view separators) {
    Pieces pieces;
    while (!text.empty()) {
        const std::size_t end = std::min(text.find_first_of(separators), text.size());
        if (end != 0) pieces.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return pieces;
}

template <class Number>
Result<Number> read_number(std::string_view word, std::string_view what) {
    Number number{};
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    if (error != std::errc() || end != word.end()) return bad_fault(concat(quote(word), " is not ", what));
    return number;
}

Result<std::chrono::microseconds> read_time(std::string_view word) {
    const std::size_t digits = std::min(word.find_first_not_of("0123456789"), word.size());
    const std::string unit = lower_case(word.substr(digits));
    const std::int64_t scale = unit == "us" ? 1 : unit == "ms" ? 1000 : unit == "s" ? 1'000'000 : 0;
    const auto count = read_number<std::uint32_t>(word.substr(0, digits), "");
    if (!count || scale == 0) return bad_fault(concat(quote(word), " is not a time such as 500us, 20ms or 3s"));
    return std::chrono::microseconds(*count * scale);
}

/// A number, or the name of an errno, which counts as `sign` times its value.
Result<std::int32_t> read_status(std::string_view word, int sign) {
    constexpr int named_errnos = 256;
    for (int number = 1; number < named_errnos; ++number) {
        if (const char* name = strerrorname_np(number); name != nullptr && lower_case(word) == lower_case(name))
            return sign * number;
    }
    return read_number<std::int32_t>(word, "a number or an errno such as ENOMEM");
}

std::optional<std::uint32_t> number_named(const std::vector<FaultName>& names, std::string_view word) {
    const auto found = std::ranges::find(names, lower_case(word), &FaultName::text);
    return found != names.end() ? std::optional(found->number) : std::nullopt;
}

Error unknown_name(std::string_view word, std::string_view what, std::initializer_list<std::vector<FaultName>> lists) {
    std::string known;
    for (const auto& names : lists) {
        for (const FaultName& name : names) known += concat(known.empty() ? "" : ", ", name.text);
    }
    return bad_fault(concat(quote(word), " is not ", what, "; there are ", known));
}

Result<Occasion> read_occasion(std::string_view word, Occasion::Kind kind, std::string_view what) {
    if (const auto number = number_named(names_of(kind), word)) return Occasion{kind, *number};
    return unknown_name(word, what, {names_of(kind)});
}

Result<Occasion> read_trigger(std::string_view word) {
    using enum Occasion::Kind;
    for (const Occasion::Kind kind : {command, event}) {
        if (const auto number = number_named(names_of(kind), word)) return Occasion{kind, *number};
    }
    return unknown_name(word, "a command or an event", {names_of(command), names_of(event)});
}

Result<> read_limit(const Pieces& words, FaultPlan& plan) {
    RDMX_ASSIGN(const auto value, read_number<std::uint64_t>(words[1], "a count"));
    return set_limit(plan.settings, lower_case(words[0]), value);
}

Result<> read_gid(const Pieces& words, FaultPlan& plan) {
    constexpr std::uint32_t loopback_interface = 1;
    RDMX_ASSIGN(const auto index, read_number<std::uint32_t>(words[0], "an index"));
    const bool ipv6 = words[1].find(':') != std::string_view::npos;
    const Result<Gid> gid = Gid::parse(concat(ipv6 ? "" : "::ffff:", words[1]));
    if (!gid) return bad_fault(concat(quote(words[1]), " is not an IP address"));
    const std::string type = words.size() > 2 ? lower_case(words[2]) : "roce_v2";
    if (type != "roce_v1" && type != "roce_v2") return bad_fault(concat(quote(words[2]), " is not roce_v1 or roce_v2"));
    return add_gid(plan.settings,
                   {*gid, index, type == "roce_v1" ? GidType::roce_v1 : GidType::roce_v2, loopback_interface});
}

Result<> read_habit(const Pieces& words, FaultPlan& plan) {
    const auto number = number_named(habit_names(), words[0]);
    if (!number) return unknown_name(words[0], "a habit", {habit_names()});
    add_habit(plan.settings, *number);
    return {};
}

Result<> read_seed(const Pieces& words, FaultPlan& plan) {
    RDMX_ASSIGN(plan.seed, read_number<std::uint64_t>(words[0], "a seed, which is a whole number"));
    return {};
}

Result<> read_timeout(const Pieces& words, FaultPlan& plan) {
    RDMX_ASSIGN(const auto timeout, read_time(words[0]));
    return set_handshake_timeout(plan.settings, timeout);
}

/// The event that a rule delivers, and its status. A bare number is one of the connection manager's.
Result<> read_delivery(const Pieces& words, Effect& effect) {
    const std::vector<FaultName> connection = names_of(Occasion::Kind::event);
    const std::vector<FaultName> async =
        effect.kind == Effect::Kind::replace ? std::vector<FaultName>() : async_event_names();
    if (const auto number = number_named(async, words[0])) {
        effect = {.kind = Effect::Kind::async_event, .event = *number};
        return words.size() == 1 ? Result<>() : bad_fault("an asynchronous event has no status");
    }
    const auto named = number_named(connection, words[0]);
    const auto number = named ? Result<std::uint32_t>(*named) : read_number<std::uint32_t>(words[0], "");
    if (!number) return unknown_name(words[0], "an event", {connection, async});
    effect.event = *number;
    RDMX_ASSIGN(effect.status, read_status(words.size() > 1 ? words[1] : "0", -1));
    return {};
}

struct Verb {
    std::string_view name;
    std::string_view arguments;  ///< Those in brackets may be left out.
    Result<> (*setting)(const Pieces&, FaultPlan&) = nullptr;
    Effect::Kind effect{};
    Occasion::Kind occasion{};
};

constexpr auto fault_verbs = std::to_array<Verb>({
    {"fail", "COMMAND ERRNO", nullptr, Effect::Kind::fail, Occasion::Kind::command},
    {"delay", "COMMAND TIME", nullptr, Effect::Kind::delay, Occasion::Kind::command},
    {"reject", "STEP [REASON]", nullptr, Effect::Kind::reject, Occasion::Kind::step},
    {"drop", "STEP", nullptr, Effect::Kind::drop, Occasion::Kind::step},
    {"postpone", "STEP TIME", nullptr, Effect::Kind::postpone, Occasion::Kind::step},
    {"lose_datagrams", "", nullptr, Effect::Kind::drop, Occasion::Kind::datagram},
    {"replace", "EVENT EVENT [STATUS]", nullptr, Effect::Kind::replace, Occasion::Kind::event},
    {"deliver", "EVENT [STATUS]", nullptr, Effect::Kind::connection_event},
    {"silence", "", nullptr, Effect::Kind::silence},
    {"resume", "", nullptr, Effect::Kind::resume},
    {"remove_device", "", nullptr, Effect::Kind::remove_device},
    {"restore_device", "", nullptr, Effect::Kind::restore_device},
    {"administrator", "STATE", nullptr, Effect::Kind::administrator},
    {"restart_administrator", "", nullptr, Effect::Kind::restart_administrator},
    {"habit", "NAME", read_habit},
    {"seed", "NUMBER", read_seed},
    {"limit", "NAME NUMBER", read_limit},
    {"gid", "INDEX ADDRESS [TYPE]", read_gid},
    {"handshake_timeout", "TIME", read_timeout},
});

Result<> read_arguments(const Verb& verb, Pieces words, FaultRule& rule) {
    using enum Occasion::Kind;
    rule = {.occasion = {verb.occasion}, .effect = {verb.effect}};
    if (verb.occasion != start && verb.occasion != datagram) {
        const char* what = verb.occasion == command ? "a command" : verb.occasion == step ? "a step" : "an event";
        RDMX_ASSIGN(rule.occasion, read_occasion(words.front(), verb.occasion, what));
        words.pop_front();
    }
    if (words.empty()) return {};
    if (verb.effect == Effect::Kind::fail) {
        RDMX_ASSIGN(rule.effect.status, read_status(words[0], 1));
    } else if (verb.effect == Effect::Kind::reject) {
        RDMX_ASSIGN(rule.effect.status, read_number<std::uint8_t>(words[0], "a reason from 0 to 255"));
    } else if (verb.effect == Effect::Kind::delay || verb.effect == Effect::Kind::postpone) {
        RDMX_ASSIGN(rule.effect.time, read_time(words[0]));
    } else if (verb.effect == Effect::Kind::administrator) {
        const std::vector<FaultName> states{{"ready", 0}, {"absent", 1}, {"busy", 2}};
        const auto state = number_named(states, words[0]);
        if (!state) return unknown_name(words[0], "a state", {states});
        rule.effect.event = *state;
    } else {
        return read_delivery(words, rule.effect);
    }
    return {};
}

Result<> read_options(const Pieces& options, FaultRule& rule) {
    std::vector<std::string> given;
    const auto has = [&given](std::string_view key) { return std::ranges::find(given, key) != given.end(); };
    for (const std::string_view option : options) {
        const std::string key = lower_case(option.substr(0, option.find('=')));
        const std::string_view value = option.substr(key.size() + 1);
        if (has(key)) return bad_fault(concat(quote(key), " is given twice"));
        given.push_back(key);
        if (key == "after") {
            RDMX_ASSIGN(rule.after, read_number<std::uint64_t>(value, "a count"));
        } else if (key == "times" && lower_case(value) == "always") {
            rule.times = UINT64_MAX;
        } else if (key == "times") {
            RDMX_ASSIGN(rule.times, read_number<std::uint64_t>(value, "a count or \"always\""));
        } else if (key == "chance") {
            RDMX_ASSIGN(rule.chance, read_number<double>(value, "a chance from 0 to 1"));
        } else if (key == "on" && rule.effect.follows()) {
            RDMX_ASSIGN(rule.occasion, read_trigger(value));
        } else if (key == "wait" && rule.effect.follows()) {
            RDMX_ASSIGN(rule.effect.time, read_time(value));
        } else {
            return bad_fault(concat(quote(key), " is not an option of this rule; there are after, times, chance",
                                    rule.effect.follows() ? ", on, wait" : ""));
        }
    }
    if (rule.occasion.kind == Occasion::Kind::start && (has("after") || has("times"))) {
        return bad_fault("after and times count a command or an event, so name one with on=");
    }
    if (has("chance") && !has("times")) rule.times = UINT64_MAX;
    return {};
}

Result<> read_rule(const Pieces& words, FaultPlan& plan) {
    const auto* verb = std::ranges::find(fault_verbs, lower_case(words.front()), &Verb::name);
    if (verb == fault_verbs.end()) {
        std::vector<FaultName> names;
        names.reserve(fault_verbs.size());
        for (const Verb& known : fault_verbs) names.push_back({std::string(known.name), 0});
        return unknown_name(words.front(), "a rule", {names});
    }
    Pieces arguments;
    Pieces options;
    for (std::size_t i = 1; i < words.size(); ++i) {
        (words[i].find('=') == std::string_view::npos ? arguments : options).push_back(words[i]);
    }
    const std::size_t most = split_at(verb->arguments, " ").size();
    const std::size_t least = most - (verb->arguments.ends_with(']') ? 1 : 0);
    if (arguments.size() < least || arguments.size() > most || (verb->setting != nullptr && !options.empty())) {
        return bad_fault(concat("its form is `", verb->name, most != 0 ? " " : "", verb->arguments, '`'));
    }
    if (verb->setting != nullptr) return verb->setting(arguments, plan);
    FaultRule rule;
    RDMX_TRY(read_arguments(*verb, arguments, rule));
    RDMX_TRY(read_options(options, rule));
    RDMX_TRY(check_rule(rule));
    RDMX_TRY(check_transport(rule, plan.settings.transport));
    plan.rules.push_back(rule);
    return {};
}

}  // namespace

Result<> parse_faults(std::string_view operation, std::string_view text, FaultPlan& plan) {
    constexpr std::string_view blanks = " \t\r";
    for (const std::string_view rule : split_at(text, ";\n")) {
        const Pieces words = split_at(rule, blanks);
        if (const Result<> read = words.empty() ? Result<>() : read_rule(words, plan); !read) {
            const std::string shown = quote(rule.substr(rule.find_first_not_of(blanks)));
            return Error(Errc::invalid_argument, operation, concat("in ", shown, ", ", read.error().cause()));
        }
    }
    return {};
}

}  // namespace rdmx::embedded
