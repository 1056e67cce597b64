#include "base/text.hpp"

#include <array>
#include <charconv>

namespace rdmx {

void append_number(std::string& text, std::int64_t number) { text += std::to_string(number); }
void append_number(std::string& text, std::uint64_t number) { text += std::to_string(number); }

std::string hex(std::uint64_t number) {
    std::array<char, 16> digits{};
    const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), number, 16).ptr;
    return concat("0x", std::string_view(digits.data(), end));
}

std::string describe_size(std::uint64_t bytes) {
    std::uint64_t amount = bytes;
    std::string_view unit;
    for (const std::string_view larger : {"KiB", "MiB", "GiB", "TiB"}) {
        if (amount == 0 || amount % 1024 != 0) break;
        amount /= 1024;
        unit = larger;
    }
    return unit.empty() ? concat(bytes, " bytes") : concat(bytes, " bytes (", amount, ' ', unit, ')');
}

std::string printable(std::string_view text) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string result;
    result.reserve(text.size());
    unsigned previous = 0;
    for (const char character : text) {
        const unsigned code = static_cast<unsigned char>(character);
        // The codes from 0x80 to 0x9f are controls when they stand alone or follow 0xc2, and otherwise part of a
        // letter.
        const bool high_control = code >= 0x80 && code < 0xa0 && (previous < 0x80 || previous == 0xc2);
        if (high_control && previous == 0xc2) result.replace(result.size() - 1, 1, "\\xc2");
        previous = high_control ? 0 : code;
        if (code < 0x20 || code == 0x7f || high_control) {
            result += concat("\\x", digits[code >> 4U], digits[code & 0xfU]);
        } else {
            result += character;
        }
    }
    return result;
}

std::string quote(std::string_view text) {
    constexpr std::size_t longest = 256;
    std::string escaped;
    for (const char character : text.substr(0, longest)) {
        if (character == '"' || character == '\\') escaped += '\\';
        escaped += character;
    }
    return concat('"', printable(escaped), text.size() > longest ? "\"..." : "\"");
}

}  // namespace rdmx
