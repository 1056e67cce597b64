#include "verbs/settings.hpp"

#include <array>
#include <cstdlib>
#include <locale>

#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx {
namespace {

/// A setting with named values, which are in the order of the enumerators. Only the first may have no name.
template <class Enum, std::size_t Count>
struct Setting {
    const char* name;
    Enum fallback;
    std::array<std::string_view, Count> values;
    std::string_view help;
};

// clang-format off
constexpr Setting<Backend, 3>       backend_setting{"RDMX_BACKEND", Backend::automatic,       {"auto", "kernel", "embedded"},   "where devices come from"};
constexpr Setting<VerbsProvider, 3> verbs_setting  {"RDMX_VERBS",   VerbsProvider::automatic, {"auto", "native", "libibverbs"}, "who drives a device's queues"};
constexpr Setting<LogLevel, 4>      log_setting    {"RDMX_LOG",     LogLevel::warn,           {"off", "warn", "info", "trace"}, "how much is logged"};
constexpr Setting<Transport, 4> transport_setting{"RDMX_TRANSPORT", Transport::roce,     {"", "infiniband", "roce", "iwarp"}, "what the embedded device speaks"};
// clang-format on

template <class Enum, std::size_t Count>
Error invalid_setting(const Setting<Enum, Count>& setting, std::string_view operation, std::string_view value) {
    std::string cause = concat(value, " is not valid; it says ", setting.help, ", and takes ");
    for (std::size_t i = 0; i < Count; ++i) {
        if (setting.values[i].empty()) continue;
        if (i != 0 && !setting.values[i - 1].empty()) cause += i + 1 == Count ? " or " : ", ";
        cause += concat(setting.values[i], static_cast<Enum>(i) == setting.fallback ? " (the default)" : "");
    }
    return {Errc::invalid_argument, operation, cause};
}

template <class Enum, std::size_t Count>
Result<Enum> resolve_setting(const Setting<Enum, Count>& setting, std::optional<Enum> option) {
    if (option) {
        const auto number = static_cast<std::size_t>(*option);
        if (number < Count && !setting.values[number].empty()) return *option;
        return invalid_setting(setting, concat("read the option for ", setting.name), concat("enumerator ", number));
    }
    const char* text = secure_getenv(setting.name);
    if (text == nullptr || *text == '\0') return setting.fallback;
    for (std::size_t i = 0; i < Count; ++i) {
        if (setting.values[i] == lower_case(text)) return static_cast<Enum>(i);
    }
    return invalid_setting(setting, concat("read ", setting.name), quote(text));
}

}  // namespace

std::string_view setting_word(Transport transport) noexcept {
    return transport_setting.values[static_cast<std::size_t>(transport)];
}

std::string lower_case(std::string_view text) {
    std::string lowered(text);
    for (char& letter : lowered) letter = std::tolower(letter, std::locale::classic());
    return lowered;
}

Result<ContextSettings> resolve_settings(const ContextOptions& options) {
    ContextSettings settings{.worker_threads = options.worker_threads};
    RDMX_ASSIGN(settings.backend, resolve_setting(backend_setting, options.backend));
    RDMX_ASSIGN(settings.verbs, resolve_setting(verbs_setting, options.verbs));
    RDMX_ASSIGN(settings.transport, resolve_setting(transport_setting, options.transport));
    RDMX_ASSIGN(const LogLevel level, resolve_setting(log_setting, options.log_level));
    settings.logger = Logger(level, options.log_sink);
    return settings;
}

Result<std::string> resolve_fabric(const ContextOptions& options) {
    constexpr std::size_t longest = 128;
    constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    const char* variable = secure_getenv("RDMX_FABRIC");
    const std::string_view name = options.fabric.value_or(variable != nullptr ? variable : "");
    if (name.size() > longest || name.find_first_not_of(allowed) != std::string_view::npos) {
        return Error(Errc::invalid_argument, options.fabric ? "read the option for RDMX_FABRIC" : "read RDMX_FABRIC",
                     concat(quote(name), " is not valid; it names the embedded device's fabric, and takes up to ",
                            longest, " letters, digits and ._-"));
    }
    return std::string(name.empty() ? "default" : name);
}

}  // namespace rdmx
