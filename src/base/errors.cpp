#include "base/errors.hpp"

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "base/text.hpp"

namespace rdmx {
namespace {

// The kernel's internal ENOTSUPP, which some RDMA paths let out.
constexpr int kernel_not_supported = 524;

std::string general_fix(int number) {
    if (number == EMFILE) {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        return concat("; this process may have ", limit.rlim_cur,
                      " descriptors: raise that with `ulimit -n`, or share channels");
    }
    if (rlimit limit{}; number == ENOMEM && getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        return concat("; this process may map ", describe_size(limit.rlim_cur), " in all: raise that with `ulimit -v`");
    }
    return {};
}

}  // namespace

std::string describe_errno(int number) {
    const int known = number == kernel_not_supported ? EOPNOTSUPP : number;
    return concat(std::generic_category().message(known), " (errno ", number, ')');
}

Errc code_of_errno(int number) noexcept {
    switch (number) {
        case EINVAL:
        case EFAULT: return Errc::invalid_argument;
        case EOPNOTSUPP:
        case ENOSYS:
        case ENOTTY:
        case EPROTONOSUPPORT:
        case EAFNOSUPPORT:
        case kernel_not_supported: return Errc::not_supported;
        case ENODEV: return Errc::no_device;
        case ENXIO: return Errc::device_removed;
        case EACCES:
        case EPERM: return Errc::permission_denied;
        case ENOMEM:
        case EMFILE:
        case ENFILE:
        case ENOBUFS: return Errc::out_of_resources;
        case EADDRINUSE: return Errc::address_in_use;
        case EADDRNOTAVAIL: return Errc::address_unavailable;
        case ENETUNREACH:
        case EHOSTUNREACH:
        case ENETDOWN: return Errc::unreachable;
        case ECONNREFUSED: return Errc::connection_refused;
        case ECONNRESET:
        case ECONNABORTED:
        case ENOTCONN:
        case EPIPE: return Errc::connection_lost;
        case ETIMEDOUT: return Errc::timed_out;
        case ECANCELED: return Errc::cancelled;
        case EBUSY: return Errc::busy;
        case EPROTO: return Errc::protocol_error;
        default: return Errc::system_error;
    }
}

Error errno_error(std::string_view operation, int number, Stage stage) {
    return {code_of_errno(number),
            operation,
            describe_errno(number) + general_fix(number),
            {.system_errno = number, .stage = stage}};
}

Error event_file_error(std::string_view operation, int number) {
    if (number != EIO) return errno_error(operation, number);
    return {Errc::device_removed, operation, "the device has been removed", {.system_errno = number}};
}

Error during(std::string_view operation, const Error& error, Stage stage) {
    return explained(error, error.code(), operation, error.message(), stage);
}

Error explained(const Error& error, Errc code, std::string_view operation, std::string_view cause, Stage stage) {
    return {code,
            operation,
            cause,
            {.system_errno = error.system_errno(),
             .stage = stage == Stage::none ? error.stage() : stage,
             .reject_reason = error.reject_reason(),
             .completion_status = error.completion_status(),
             .private_data = error.private_data(),
             .retryable = code == error.code() ? std::optional(error.retryable()) : std::nullopt,
             .transferred = error.transferred()}};
}

Error empty_handle_error(std::string_view operation) {
    return {Errc::invalid_argument, operation,
            "a handle is empty: it was never assigned, or has been moved from or destroyed"};
}

Error inherited_error(std::string_view operation) {
    return {Errc::inherited, operation,
            "the handle belongs to the process that forked this one; open a new rdmx::Context in the child"};
}

}  // namespace rdmx
