#pragma once

#include <utility>

#include <rdmx/base/result.hpp>

/// Returns the error of a failed Result.
#define RDMX_TRY(...) RDMX_TRY_AS(RDMX_JOIN(tried_, __LINE__), __VA_ARGS__)

/// Returns the error of a failed Result, or moves its value to `target`, which may be a declaration.
#define RDMX_ASSIGN(target, ...) RDMX_ASSIGN_AS(RDMX_JOIN(assigned_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): these arguments are names and declarations.
#define RDMX_TRY_AS(name, ...)                                            \
    do {                                                                  \
        if (const auto& name = (__VA_ARGS__); !name) return name.error(); \
    } while (false)
#define RDMX_ASSIGN_AS(name, target, ...) \
    auto name = (__VA_ARGS__);            \
    if (!name) return name.error();       \
    target = std::move(name).value()
// NOLINTEND(bugprone-macro-parentheses)
#define RDMX_JOIN(left, right) RDMX_JOIN_EXPANDED(left, right)
#define RDMX_JOIN_EXPANDED(left, right) left##right
