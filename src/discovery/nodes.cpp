#include "discovery/nodes.hpp"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include <rdmx/base/wait.hpp>

#include "abi/kernel_file.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "discovery/sysfs_files.hpp"

namespace rdmx::discovery {
namespace {

using OpenedNode = Result<std::unique_ptr<abi::DeviceFile>>;

std::string mknod_command(const std::string& path, const NodeRecord& node) {
    return concat("mknod -m 666 ", path, " c ", major(node.device_number), ' ', minor(node.device_number));
}

Error diagnose_node(const Error& error, const std::string& path, const NodeRecord& node) {
    const auto with = [&](Errc code, std::string_view cause) {
        return explained(error, code, error.operation(), cause);
    };
    switch (error.system_errno()) {
        case ENOENT:
            return with(Errc::no_device,
                        concat("the kernel has the device, but its node is missing; start the container with "
                               "`--device /dev/infiniband`, or run `sudo mkdir -p /dev/infiniband && sudo ",
                               mknod_command(path, node), '`'));
        case EACCES:
            return with(Errc::permission_denied,
                        concat("user ", geteuid(), " may not read and write it; run `sudo chmod 666 ", path,
                               "`, or install rdma-core, whose udev rules do that"));
        case EPERM:
            return with(Errc::permission_denied,
                        "a device cgroup forbids it, or the device belongs to another network namespace; start the "
                        "container with `--device /dev/infiniband`, or see `rdma system show`");
        default: return error;
    }
}

OpenedNode open_checked(const std::string& path, const NodeRecord& node) {
    const auto is_the_device = [&](const struct stat& status) {
        return S_ISCHR(status.st_mode) && status.st_rdev == node.device_number;
    };
    // Checked before, since opening some other device can have effects, and after, in case it was replaced.
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || is_the_device(status)) {
        OpenedNode file = abi::KernelFile::open(path);
        if (!file) return diagnose_node(file.error(), path, node);
        if (fstat((*file)->fd(), &status) == 0 && is_the_device(status)) return file;
    }
    return Error(Errc::no_device, concat("open ", path),
                 concat("it is not character device ", major(node.device_number), ':', minor(node.device_number),
                        ", so it is left over from an earlier device; restart the container, or run `sudo rm ", path,
                        " && sudo ", mknod_command(path, node), '`'));
}

}  // namespace

OpenedNode open_node(const std::string& root, const NodeRecord& node) {
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
    for (;;) {
        // Read first: udev may finish between the attempt and a later look.
        const bool udev_busy = path_exists(root + "/run/udev/queue");
        OpenedNode file = open_checked(concat(root, "/dev/infiniband/", node.name), node);
        if (file) return file;
        OpenedNode by_number =
            open_checked(concat(root, "/dev/char/", major(node.device_number), ':', minor(node.device_number)), node);
        if (by_number) return by_number;
        const int number = file.error().system_errno();
        if (!udev_busy || (number != ENOENT && number != EACCES) || Clock::now() >= deadline) return file;
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
}

std::optional<std::uint32_t> probe_driver_id(abi::DeviceFile& file) {
    // The kernel compares the driver's number (EINVAL) before it looks for the method (EPROTONOSUPPORT).
    constexpr std::uint32_t ids_to_try = 64;
    constexpr std::uint16_t no_such_object = 0x0fff;
    std::optional<std::uint32_t> found;
    for (std::uint32_t id = 0; id < ids_to_try; ++id) {
        ib_uverbs_ioctl_hdr header{};
        header.length = sizeof header;
        header.object_id = no_such_object;
        header.driver_id = id;
        const int error = file.ioctl(RDMA_VERBS_IOCTL, &header);
        if (error == EINVAL) continue;
        if (error != EPROTONOSUPPORT || found) return std::nullopt;
        found = id;
    }
    return found;
}

}  // namespace rdmx::discovery
