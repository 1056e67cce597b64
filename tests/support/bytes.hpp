#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <span>
#include <vector>

namespace rdmx::test {

using Bytes = std::vector<std::byte>;

/// Bytes that depend on both the seed and the position, and are never zero.
Bytes pattern(std::size_t size, std::size_t seed);
void fill(std::span<std::byte> bytes, std::size_t seed);

/// For EXPECT_TRUE: each names the first byte that differs.
::testing::AssertionResult same_bytes(std::span<const std::byte> actual, std::span<const std::byte> expected);
::testing::AssertionResult holds_pattern(std::span<const std::byte> actual, std::size_t seed);
::testing::AssertionResult all_zero(std::span<const std::byte> actual);
/// Private data is what was sent, followed by the zeros that some transports add.
::testing::AssertionResult carries(std::span<const std::byte> private_data, std::span<const std::byte> sent);

}  // namespace rdmx::test
