#include "compat/common/c_call.hpp"

#include <rdmx/base/wait.hpp>

#include "verbs/settings.hpp"

namespace rdmx::compat {
namespace {

int errno_of(const Error& error) noexcept {
    if (error.system_errno() != 0) return error.system_errno();
    switch (error.code()) {
        case Errc::not_supported: return EOPNOTSUPP;
        case Errc::no_device:
        case Errc::device_removed: return ENODEV;
        case Errc::permission_denied: return EACCES;
        case Errc::out_of_resources: return ENOMEM;
        case Errc::address_in_use: return EADDRINUSE;
        case Errc::address_unavailable: return EADDRNOTAVAIL;
        case Errc::unreachable: return ENETUNREACH;
        case Errc::busy: return EBUSY;
        case Errc::inherited: return EBADF;
        case Errc::protocol_error: return EPROTO;
        default: return EINVAL;
    }
}

/// Programs probe for limits, and fail in one way dozens of times. Only the numbers differ.
bool repeats(std::string_view function, const Error& error) {
    thread_local std::size_t last_kind = 0;
    thread_local Clock::time_point last_logged;
    std::string words = concat(function, error.message());
    std::erase_if(words, [](char letter) { return letter >= '0' && letter <= '9'; });
    const std::size_t kind = std::hash<std::string>()(words);
    if (std::exchange(last_kind, kind) == kind && Clock::now() - last_logged < std::chrono::seconds(1)) return true;
    last_logged = Clock::now();
    return false;
}

}  // namespace

const Logger& logger() {
    static const Logger chosen = resolve_settings({}).value_or(ContextSettings{.logger = {LogLevel::warn, {}}}).logger;
    return chosen;
}

Error refusal(int number, std::string_view cause) {
    return {code_of_errno(number), describe_errno(number), cause, {.system_errno = number}};
}

int report(std::string_view function, const Error& error) {
    const int number = errno_of(error);
    if (number != EAGAIN && logger().enabled(LogLevel::info) && !repeats(function, error)) {
        logger().log(LogLevel::info, function, ": ", error.message());
    }
    return number;
}

}  // namespace rdmx::compat
