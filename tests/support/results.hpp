#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include <rdmx/base/result.hpp>

namespace rdmx::test {

/// For EXPECT_TRUE: shows the error of a result that failed.
template <class T>
::testing::AssertionResult succeeds(const Result<T>& result) {
    if (result) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << to_string(result.error().code()) << ": " << result.error().message();
}

/// For EXPECT_TRUE: the error has this code, and its message holds each of the phrases.
inline ::testing::AssertionResult fails(const Error& error, Errc code,
                                        std::initializer_list<std::string_view> phrases = {}) {
    if (error.code() != code) {
        return ::testing::AssertionFailure()
               << "expected " << to_string(code) << ", got " << to_string(error.code()) << ": " << error.message();
    }
    for (const std::string_view phrase : phrases) {
        if (error.message().find(phrase) == std::string_view::npos) {
            return ::testing::AssertionFailure() << '"' << phrase << "\" is not in: " << error.message();
        }
    }
    return ::testing::AssertionSuccess();
}

template <class T>
::testing::AssertionResult fails(const Result<T>& result, Errc code,
                                 std::initializer_list<std::string_view> phrases = {}) {
    if (result) return ::testing::AssertionFailure() << "expected " << to_string(code) << ", but it succeeded";
    return fails(result.error(), code, phrases);
}

}  // namespace rdmx::test
