#include "support/bytes.hpp"

#include <algorithm>
#include <cstdint>

namespace rdmx::test {

Bytes pattern(std::size_t size, std::size_t seed) {
    Bytes bytes(size);
    fill(bytes, seed);
    return bytes;
}

void fill(std::span<std::byte> bytes, std::size_t seed) {
    auto state = static_cast<std::uint32_t>(seed * 2'654'435'761U);
    for (std::byte& byte : bytes) {
        state = state * 1'664'525U + 1'013'904'223U;
        byte = static_cast<std::byte>((state >> 16U) % 255U + 1U);
    }
}

::testing::AssertionResult same_bytes(std::span<const std::byte> actual, std::span<const std::byte> expected) {
    if (actual.size() != expected.size()) {
        return ::testing::AssertionFailure() << "there are " << actual.size() << " bytes, not " << expected.size();
    }
    const auto [got, wanted] = std::mismatch(actual.data(), actual.data() + actual.size(), expected.data());
    if (got == actual.data() + actual.size()) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "byte " << got - actual.data() << " of " << actual.size() << " is "
                                         << std::to_integer<int>(*got) << ", not " << std::to_integer<int>(*wanted);
}

::testing::AssertionResult holds_pattern(std::span<const std::byte> actual, std::size_t seed) {
    return same_bytes(actual, pattern(actual.size(), seed));
}

::testing::AssertionResult all_zero(std::span<const std::byte> actual) {
    return same_bytes(actual, Bytes(actual.size()));
}

::testing::AssertionResult carries(std::span<const std::byte> private_data, std::span<const std::byte> sent) {
    Bytes padded(sent.begin(), sent.end());
    padded.resize(std::max(sent.size(), private_data.size()));
    return same_bytes(private_data, padded);
}

}  // namespace rdmx::test
