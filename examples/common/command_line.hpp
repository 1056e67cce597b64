#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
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

/// Replaces with \xNN the control characters, which a terminal would obey.
std::string printable(std::string_view text);
/// Writes a line to standard output at once, made printable, or throws.
void print_line(std::string_view line);

/// Calls `work` and returns 0, or prints what it threw after the program's name and returns 1. Output that could not
/// be written counts as a failure.
int report_errors(const std::function<void()>& work);

}  // namespace example
