#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace rdmx {

// Inlined, this only swells the code of errors, and makes GCC 16 warn of sizes that cannot occur.
[[gnu::noinline]] inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, char part) { text += part; }
void append_number(std::string& text, std::int64_t number);
void append_number(std::string& text, std::uint64_t number);

template <std::integral Number>
void append(std::string& text, Number number) {
    append_number(text, std::conditional_t<std::signed_integral<Number>, std::int64_t, std::uint64_t>{number});
}

inline std::size_t likely_size(std::string_view part) noexcept { return part.size(); }
template <std::integral Number>
constexpr std::size_t likely_size(Number /*number*/) noexcept {
    return 2 * sizeof(Number);
}

/// Joins strings and integers; std::uint8_t counts as a number.
template <class... Parts>
std::string concat(const Parts&... parts) {
    std::string text;
    text.reserve((likely_size(parts) + ... + 0));
    (append(text, parts), ...);
    return text;
}

/// "0x1f"
std::string hex(std::uint64_t number);
/// "65536 bytes (64 KiB)"
std::string describe_size(std::uint64_t bytes);
/// Replaces control characters with \xNN.
std::string printable(std::string_view text);
/// Untrusted text for a message: in double quotes, escaped, and cut short if it is long.
std::string quote(std::string_view text);

}  // namespace rdmx
