#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include <rdmx/base/result.hpp>

namespace rdmx::fuzz {

using Bytes = std::vector<std::byte>;

/// The fuzzer's bytes, taken from the front. Past their end, everything is zero.
class Input {
public:
    explicit Input(std::span<const std::byte> bytes) noexcept : rest_(bytes) {}

    [[nodiscard]] bool empty() const noexcept { return rest_.empty(); }

    std::span<const std::byte> bytes(std::size_t most = SIZE_MAX) noexcept {
        const auto taken = rest_.first(std::min(most, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    template <class T = std::uint8_t>
    T take() noexcept {
        T value{};
        std::ranges::copy(bytes(sizeof value), reinterpret_cast<std::byte*>(&value));
        return value;
    }
    /// `bound` is at most 256.
    std::uint8_t below(std::size_t bound) noexcept { return static_cast<std::uint8_t>(take() % bound); }
    bool flag() noexcept { return below(2) != 0; }
    template <class T>
    T one_of(std::initializer_list<T> values) noexcept {
        return values.begin()[below(values.size())];
    }

    /// Overwrites a few bytes and words, so that the rest of something valid stays valid.
    void spoil(std::span<std::byte> record) noexcept;
    template <class T>
    void spoil_value(T& value) noexcept {
        spoil(std::as_writable_bytes(std::span(&value, 1)));
    }

private:
    std::span<const std::byte> rest_;
};

inline std::string_view as_text(std::span<const std::byte> bytes) noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Aborts unless the claim holds, which is how a target reports a finding.
void require(bool holds, std::string_view claim);
/// Whatever the input was, a message or a log line is one line with no control characters.
void require_one_line(std::string_view text);

/// Whether it succeeded. An error must be fit to show.
template <class T>
bool ok(const Result<T>& result) {
    if (!result) require_one_line(result.error().message());
    return result.has_value();
}

}  // namespace rdmx::fuzz
