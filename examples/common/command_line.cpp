#include "command_line.hpp"

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace example {
namespace {

// CLI11's own conversion reads 010 as 8, and an empty argument as 0.
void store(const char* name, const Number& number, const std::string& text) {
    const bool hexadecimal = text.starts_with("0x");
    const char* last = text.data() + text.size();
    std::uint32_t value = 0;
    const auto [end, failure] =
        std::from_chars(text.data() + (hexadecimal ? 2 : 0), last, value, hexadecimal ? 16 : 10);
    if (failure != std::errc() || end != last || value < number.least || value > number.most) {
        throw CLI::ValidationError(std::string(name) + " takes a number from " + std::to_string(number.least) + " to " +
                                   std::to_string(number.most) + ", not '" + text + "'");
    }
    std::visit([value](auto* target) { *target = value; }, number.value);
}

void add(CLI::App& parser, const Option& option) {
    if (auto* const* flag = std::get_if<bool*>(&option.target)) {
        parser.add_flag(option.name, **flag, option.help);
    } else if (auto* const* text = std::get_if<std::string*>(&option.target)) {
        parser.add_option(option.name, **text, option.help)->capture_default_str();
    } else {
        const auto& number = std::get<Number>(option.target);
        auto* added = parser.add_option_function<std::string>(
            option.name, [&](const std::string& given) { store(option.name, number, given); }, option.help);
        added->type_name("NUMBER");
        if (auto* const* value = std::get_if<std::uint32_t*>(&number.value))
            added->default_str(std::to_string(**value));
    }
}

void flush_output() {
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
        throw std::runtime_error("cannot write to standard output");
}

}  // namespace

std::string printable(std::string_view text) {
    constexpr std::string_view digits = "0123456789abcdef";
    const auto at = [text](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
    const auto high_control = [](unsigned code) { return code >= 0x80 && code < 0xa0; };
    std::string result;
    for (std::size_t i = 0; i < text.size(); ++i) {
        // The codes from 0x80 to 0x9f are controls when they stand alone or follow 0xc2, and otherwise part of a
        // letter.
        const unsigned code = at(i);
        const bool control = code < 0x20 || code == 0x7f || (code == 0xc2 && high_control(at(i + 1))) ||
                             (high_control(code) && (at(i - 1) < 0x80 || at(i - 1) == 0xc2));
        result += control ? std::string{'\\', 'x', digits[code / 16], digits[code % 16]} : std::string{text[i]};
    }
    return result;
}

void print_line(std::string_view line) {
    std::puts(printable(line).c_str());
    flush_output();
}

void parse_command_line(int argc, char** argv, const char* description, std::initializer_list<Option> options) {
    // Someone who follows the output through a pipe sees each line as it happens.
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    CLI::App parser(description, program_invocation_short_name);
    parser.option_defaults()->take_last();
    for (const Option& option : options) add(parser, option);
    try {
        parser.parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
        std::exit(report_errors([&parser] { std::fputs(parser.help().c_str(), stdout); }));
    } catch (const CLI::ParseError& mistake) {
        std::fprintf(stderr, "%s: %s; see --help\n", program_invocation_short_name, printable(mistake.what()).c_str());
        std::exit(2);
    }
}

int report_errors(const std::function<void()>& work) {
    try {
        work();
        flush_output();
        return 0;
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, printable(failure.what()).c_str());
        return 1;
    }
}

}  // namespace example
