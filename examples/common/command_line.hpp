#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <variant>

namespace example {

/// Where a number goes, and its range.
struct Number {
    std::variant<std::uint32_t*, std::optional<std::uint32_t>*> value;
    std::uint32_t least = 0;
    std::uint32_t most = INT32_MAX;
};

struct Option {
    const char* name;
    std::variant<bool*, std::string*, Number> target;
    const char* help;
};

/// Fills in the options' targets. After --help or a mistake it prints what is due and exits, with 0 or 2.
void parse_command_line(int argc, char** argv, const char* description, std::initializer_list<Option> options);

/// Calls `work` and returns 0, or prints what it threw after the program's name and returns 1.
int report_errors(const std::function<void()>& work);

}  // namespace example
