#include "embedded/faults/plan.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include <rdmx/verbs/async_event.hpp>

#include "abi/cm_commands.hpp"
#include "abi/uverbs_commands.hpp"
#include "base/text.hpp"
#include "embedded/cm/handshake.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::chrono::hours longest_fault_time{24};

struct LimitName {
    std::string_view name;
    std::uint32_t Limits::* field;
    std::uint32_t least = 0;
};

constexpr auto limit_names = std::to_array<LimitName>({
    {"max_regions", &Limits::regions},
    {"max_protection_domains", &Limits::protection_domains},
    {"max_completion_queues", &Limits::completion_queues},
    {"max_completion_queue_capacity", &Limits::completion_queue_capacity, 1},
    {"completion_vectors", &Limits::completion_vectors, 1},
    {"max_queue_pairs", &Limits::queue_pairs},
    {"max_queue_depth", &Limits::queue_depth, 1},
    {"max_slices", &Limits::slices, 1},
    {"max_read_depth", &Limits::read_depth},
    {"max_address_handles", &Limits::address_handles},
    {"max_inline_bytes", &Limits::inline_bytes},
    {"max_message_size", &Limits::message_size, 1},
    {"max_ids", &Limits::ids},
    {"max_backlog", &Limits::backlog, 1},
});

constexpr auto habit_fields = std::to_array<std::pair<std::string_view, bool Habits::*>>({
    {"rounded_capacities", &Habits::rounded_capacities},
    {"poisoned_completions", &Habits::poisoned_completions},
    {"late_flushes", &Habits::late_flushes},
    {"einval_after_end", &Habits::einval_after_end},
    {"eio_after_end", &Habits::eio_after_end},
    {"enomem_if_never_ready", &Habits::enomem_if_never_ready},
    {"empty_slice_is_2gib", &Habits::empty_slice_is_2gib},
    {"extra_read_slices_ignored", &Habits::extra_read_slices_ignored},
    {"eio_for_shortage", &Habits::eio_for_shortage},
    {"ece_absent", &Habits::ece_absent},
    {"ece_masked_late", &Habits::ece_masked_late},
});
static_assert(habit_fields.size() == sizeof(Habits));

template <class Number>
Result<> lower_limit(Number& limit, std::string_view name, std::uint64_t value, Number least, Number most) {
    if (value < least || value > most) return bad_fault(concat(name, " takes ", least, " to ", most, ", not ", value));
    limit = static_cast<Number>(value);
    return {};
}

/// Appends the names that `name_of` has for the numbers from 0, in lower case.
void add_kernel_names(std::vector<FaultName>& names, std::string_view (*name_of)(std::uint32_t), std::uint32_t base) {
    // These never reach the device as commands, so a rule for one could never strike.
    constexpr auto unused = std::to_array<std::string_view>(
        {"MODIFY_AH", "QUERY_AH", "REG_SMR", "QUERY_MR", "BIND_MW", "POLL_CQ", "PEEK_CQ", "POST_SRQ_RECV"});
    for (std::uint32_t number = 0; name_of(number) != "UNKNOWN"; ++number) {
        if (std::ranges::find(unused, name_of(number)) != unused.end()) continue;
        std::string text(name_of(number));
        for (char& letter : text) letter = letter == '_' ? letter : static_cast<char>(letter - 'A' + 'a');
        names.push_back({std::move(text), base + number});
    }
}

std::string name_of_occasion(const Occasion& occasion) {
    if (occasion.kind == Occasion::Kind::start) return "the start";
    if (occasion.kind == Occasion::Kind::datagram) return "a datagram";
    const std::vector<FaultName> names = names_of(occasion.kind);
    const auto found = std::ranges::find(names, occasion.number, &FaultName::number);
    return found != names.end() ? found->text : std::string();
}

Result<> check_rejection(const FaultRule& rule) {
    using enum HandshakeStep;
    const auto step = static_cast<HandshakeStep>(rule.occasion.number);
    if (step == reject || step == disconnect_request || step == disconnect_reply) {
        return bad_fault("only a request, reply, ready, lookup_request or lookup_reply can be rejected");
    }
    return {};
}

}  // namespace

Error bad_fault(std::string_view cause) { return {Errc::invalid_argument, "set a fault", cause}; }

std::vector<FaultName> names_of(Occasion::Kind kind) {
    std::vector<FaultName> names;
    if (kind == Occasion::Kind::command) {
        add_kernel_names(names, abi::cm::command_name, 0);
        add_kernel_names(names, abi::uverbs::command_name, Occasion::verbs);
    } else if (kind == Occasion::Kind::event) {
        add_kernel_names(names, abi::cm::event_name, 0);
    } else if (kind == Occasion::Kind::step) {
        for (const char* step : {"request", "reply", "ready", "reject", "disconnect_request", "disconnect_reply",
                                 "lookup_request", "lookup_reply"}) {
            names.push_back({step, static_cast<std::uint32_t>(names.size())});
        }
    }
    return names;
}

std::vector<FaultName> async_event_names() {
    std::vector<FaultName> names;
    for (std::uint32_t number = 0; AsyncEventKind{number} <= AsyncEventKind::gid_changed; ++number) {
        names.push_back({std::string(to_string(AsyncEventKind{number})), number});
    }
    return names;
}

std::vector<FaultName> habit_names() {
    std::vector<FaultName> names{{"all", 0}};
    for (const auto& [name, field] : habit_fields)
        names.push_back({std::string(name), static_cast<std::uint32_t>(names.size())});
    return names;
}

void add_habit(Settings& settings, std::uint32_t number) noexcept {
    for (std::size_t i = 0; i < habit_fields.size(); ++i) {
        if (number == 0 || number == i + 1) settings.habits.*habit_fields[i].second = true;
    }
}

Result<> check_transport(const FaultRule& rule, Transport transport) {
    if (rule.effect.kind < Effect::Kind::administrator || transport == Transport::infiniband) return {};
    return bad_fault("only InfiniBand has a subnet administrator; set RDMX_TRANSPORT=infiniband");
}

std::string describe(const FaultRule& rule) {
    static constexpr auto verbs = std::to_array<std::string_view>(
        {"fail", "delay", "reject", "drop", "postpone", "replace", "deliver", "deliver", "silence", "resume",
         "remove_device", "restore_device", "administrator", "restart_administrator"});
    return concat(verbs.at(static_cast<std::size_t>(rule.effect.kind)), " at ", name_of_occasion(rule.occasion));
}

Result<> check_rule(const FaultRule& rule) {
    constexpr std::int32_t last_errno = 4095;
    constexpr auto request = static_cast<std::uint32_t>(abi::cm::EventNumber::connect_request);
    const Effect& effect = rule.effect;
    if (name_of_occasion(rule.occasion).empty()) {
        return bad_fault(concat("there is no command, step or event with the number ", rule.occasion.number));
    }
    if (const bool in_range = rule.chance >= 0 && rule.chance <= 1; !in_range) {
        return bad_fault("a chance is a number from 0 to 1");
    }
    if (effect.time.count() < 0 || effect.time > longest_fault_time) return bad_fault("a time is 0 to 24 hours");
    if (effect.kind == Effect::Kind::fail && (effect.status <= 0 || effect.status > last_errno)) {
        return bad_fault(concat("an errno is a number from 1 to ", last_errno));
    }
    if (effect.kind == Effect::Kind::fail && effect.status == EINTR) {
        return bad_fault("no caller would see EINTR, since the library repeats an interrupted command");
    }
    if (effect.kind == Effect::Kind::replace && (rule.occasion.number == request || effect.event == request)) {
        return bad_fault("a connect_request brings a new id, so it cannot change places with another event");
    }
    if (effect.kind == Effect::Kind::replace && concerns_group(effect.event) && !concerns_group(rule.occasion.number)) {
        return bad_fault("a multicast event names a group, so it can replace only another multicast event");
    }
    return effect.kind == Effect::Kind::reject ? check_rejection(rule) : Result<>();
}

Result<> set_limit(Settings& settings, std::string_view name, std::uint64_t value) {
    constexpr Limits most;
    std::string known = "max_region_size";
    if (name == known) return lower_limit(settings.limits.region_size, name, value, std::uint64_t{1}, most.region_size);
    for (const LimitName& limit : limit_names) {
        if (name == limit.name) {
            return lower_limit(settings.limits.*limit.field, name, value, limit.least, most.*limit.field);
        }
        known += concat(", ", limit.name);
    }
    return bad_fault(concat(quote(name), " is not a limit; there are ", known));
}

Result<> add_gid(Settings& settings, const GidEntry& entry) {
    if (entry.index > UINT8_MAX) return bad_fault(concat("a GID's index is 0 to 255, not ", entry.index));
    if (entry.type != GidType::roce_v1 && entry.type != GidType::roce_v2) {
        return bad_fault(concat("GID ", entry.index, " is neither roce_v1 nor roce_v2"));
    }
    if (entry.gid == Gid{}) return bad_fault(concat("GID ", entry.index, " is zero, which marks an unused slot"));
    const auto place = std::ranges::lower_bound(settings.gids, entry.index, {}, &GidEntry::index);
    if (place != settings.gids.end() && place->index == entry.index) {
        return bad_fault(concat("GID ", entry.index, " is given twice"));
    }
    settings.gids.insert(place, entry);
    return {};
}

Result<> set_handshake_timeout(Settings& settings, std::chrono::microseconds timeout) {
    if (timeout.count() <= 0 || timeout > longest_fault_time) return bad_fault("a timeout is 1 ms to 24 hours");
    settings.timing.handshake = std::chrono::ceil<std::chrono::milliseconds>(timeout);
    return {};
}

}  // namespace rdmx::embedded
