#include "verbs/refusals.hpp"

#include <sys/resource.h>

#include <cerrno>

namespace rdmx {

Error over_limit(std::string_view operation, const DeviceImpl& device, std::string_view field, std::uint64_t asked,
                 std::uint64_t limit) {
    return {Errc::limit_exceeded, operation,
            concat(field, " is ", asked, ", but ", quote(device.name()), " allows at most ", limit)};
}

Error too_many_retries(std::string_view operation, std::string_view field, std::uint8_t count) {
    return {Errc::limit_exceeded, operation, concat(field, " is ", count, ", but can be at most 7")};
}

Error lacks(std::string_view operation, const DeviceImpl& device, std::string_view feature) {
    return {Errc::not_supported, operation,
            concat(quote(device.name()), " has no ", feature, "; Device::capabilities() tells beforehand")};
}

Error attributed(const DeviceImpl& device, const Error& error) {
    const int number = error.system_errno();
    if (number != EIO && number != ENXIO) return error;
    const NoCancel no_cancel;
    if (device.removed() || !device.context().platform().present(device.record())) {
        return explained(error, Errc::device_removed, error.operation(),
                         concat("device ", quote(device.name()),
                                " has been removed; destroy its handles, and open it again when it returns"));
    }
    return explained(error, Errc::system_error, error.operation(),
                     concat(describe_errno(number), " from ", quote(device.name()),
                            ", which is still present; see `dmesg` for its driver's reason"));
}

Error device_error(std::string_view operation, const DeviceImpl& device, const Error& error) {
    return during(operation, attributed(device, error));
}

Error creation_error(std::string_view operation, const DeviceImpl& device, const Error& error, std::uint64_t pinned) {
    rlimit limit{};
    const bool limited = device.context().backend() != Backend::embedded && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                         limit.rlim_cur != RLIM_INFINITY;
    const int number = error.system_errno();
    if (!limited || (number != ENOMEM && (number != EPERM || limit.rlim_cur != 0))) return device_error(operation, device, error);

    const std::string finding =
        pinned > limit.rlim_cur
            ? concat("that is over the locked-memory limit of ", describe_size(limit.rlim_cur))
            : concat(error.message(), "; with what is registered already, it may be over the locked-memory limit of ",
                     describe_size(limit.rlim_cur));
    return explained(error, Errc::out_of_resources, operation,
                     concat(finding,
                            "; raise it with `ulimit -l unlimited` in the shell, LimitMEMLOCK=infinity in a "
                            "systemd unit, or `--ulimit memlock=-1` for Docker"));
}

Error resize_error(std::string_view operation, const DeviceImpl& device, const Error& error) {
    if (error.system_errno() != EINVAL) return creation_error(operation, device, error);
    return explained(error, Errc::invalid_argument, operation,
                     "it holds more entries than would fit; let it drain first");
}

}  // namespace rdmx
