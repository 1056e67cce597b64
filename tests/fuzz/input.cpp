#include "fuzz/input.hpp"

#include <cstdio>
#include <cstdlib>

namespace rdmx::fuzz {

void Input::spoil(std::span<std::byte> record) noexcept {
    for (unsigned edits = below(4); edits != 0 && !record.empty(); --edits) {
        const std::size_t width = one_of<std::size_t>({1, 4});
        const std::size_t at = take<std::uint16_t>() % record.size() / width * width;
        std::ranges::copy(bytes(std::min(width, record.size() - at)), &record[at]);
    }
}

void require(bool holds, std::string_view claim) {
    if (holds) return;
    static_cast<void>(
        std::fprintf(stderr, "It does not hold that %.*s\n", static_cast<int>(claim.size()), claim.data()));
    std::abort();
}

void require_one_line(std::string_view text) {
    const bool plain = std::ranges::none_of(text, [](unsigned char one) { return one < ' ' || one == 0x7F; });
    if (!plain) require(false, "this has no control character: " + std::string(text));
}

}  // namespace rdmx::fuzz
