#include "abi/kernel_file.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"

namespace rdmx::abi {
namespace {

// Transfers go through syscall(), since the C library's wrappers are cancellation points.
Transfer transfer_of(long result) noexcept {
    return result < 0 ? Transfer{.error = errno} : Transfer{.bytes = static_cast<std::size_t>(result)};
}

}  // namespace

Result<std::unique_ptr<DeviceFile>> KernelFile::open(const std::string& path) {
    const NoCancel no_cancel;
    UniqueFd fd;
    do {
        fd.reset(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
    } while (!fd && errno == EINTR);
    if (!fd) {
        const int number = errno;
        return errno_error(concat("open ", path), number);
    }
    return std::make_unique<KernelFile>(std::move(fd));
}

Transfer KernelFile::write(std::span<const std::byte> command) {
    return transfer_of(syscall(SYS_write, fd_.get(), command.data(), command.size()));
}

Transfer KernelFile::write_batch(std::span<const std::span<const std::byte>> commands) {
    if (commands.size() > max_batch) return {.error = EINVAL};
    std::array<iovec, max_batch> vectors;  // NOLINT(*-member-init): only the part that is filled is written.
    for (std::size_t i = 0; i < commands.size(); ++i) {
        vectors[i] = {.iov_base = const_cast<std::byte*>(commands[i].data()), .iov_len = commands[i].size()};
    }
    return transfer_of(syscall(SYS_writev, fd_.get(), vectors.data(), commands.size()));
}

Transfer KernelFile::read(std::span<std::byte> record) {
    return transfer_of(syscall(SYS_read, fd_.get(), record.data(), record.size()));
}

int KernelFile::ioctl(unsigned long request, void* argument) {
    return transfer_of(syscall(SYS_ioctl, fd_.get(), request, argument)).error;
}

Result<Mapping> KernelFile::map(std::uint64_t offset, std::size_t size) {
    return Mapping::shared(fd_.get(), offset, size);
}

Result<std::unique_ptr<DeviceFile>> KernelFile::adopt(int descriptor) {
    UniqueFd fd(descriptor);
    // The kernel makes event files close-on-exec, but blocking.
    if (fcntl(descriptor, F_SETFL, O_NONBLOCK) != 0) return errno_error("make an event file non-blocking", errno);
    return std::make_unique<KernelFile>(std::move(fd));
}

}  // namespace rdmx::abi
