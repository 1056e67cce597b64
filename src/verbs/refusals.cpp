#include "verbs/refusals.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace rdmx {
namespace {

/// CAP_IPC_LOCK counts only in the initial user namespace, whose inode is fixed.
bool is_exempt_from_memory_limit() {
    constexpr ino_t initial_namespace = 0xeffffffd;
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    struct stat status{};
    return syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
           stat("/proc/self/ns/user", &status) == 0 && status.st_ino == initial_namespace;
}

}  // namespace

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
                         limit.rlim_cur != RLIM_INFINITY &&
                         (device.context().backend() != Backend::kernel || !is_exempt_from_memory_limit());
    const int number = error.system_errno();
    if (!limited || (number != ENOMEM && (number != EPERM || limit.rlim_cur != 0)))
        return device_error(operation, device, error);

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
    return explained(
        error, Errc::invalid_argument, operation,
        "the device refused, as it does while the queue holds more entries than would fit; let it drain first");
}

}  // namespace rdmx
