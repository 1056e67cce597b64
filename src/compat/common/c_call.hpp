#pragma once

#include <cerrno>
#include <new>
#include <string_view>

#include <rdmx/base/result.hpp>

#include "base/errors.hpp"
#include "base/logger.hpp"
#include "base/try.hpp"

/// From a Result to the three ways in which the C interfaces fail. All of them set `errno`. Nothing here is noexcept,
/// since pthread_cancel unwinds through it.
namespace rdmx::compat {

/// As RDMX_LOG says.
const Logger& logger();

/// A call that is turned down with this errno.
Error refusal(int number, std::string_view cause);

/// Logs the message, which a C program has no other way to show, and returns the errno.
int report(std::string_view function, const Error& error);

/// Returns 0 or the errno.
template <class Body>
int errno_call(std::string_view function, Body body) {
    int number = ENOMEM;
    try {
        const Result<> outcome = body();
        if (outcome) return 0;
        number = report(function, outcome.error());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `number` says it.
    }
    return errno = number;
}

/// Returns 0 or -1.
template <class Body>
int status_call(std::string_view function, Body body) {
    return errno_call(function, body) == 0 ? 0 : -1;
}

/// Returns the pointer or null.
template <class Body>
auto pointer_call(std::string_view function, Body body) {
    typename decltype(body())::value_type made = nullptr;
    errno_call(function, [&]() -> Result<> {
        RDMX_ASSIGN(made, body());
        return {};
    });
    return made;
}

/// For a call that answers with an errno itself.
inline Result<> checked(std::string_view operation, int number) {
    return number == 0 ? Result<>() : errno_error(operation, number > 0 ? number : errno);
}

}  // namespace rdmx::compat
