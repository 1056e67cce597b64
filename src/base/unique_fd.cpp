#include "base/unique_fd.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "base/no_cancel.hpp"

namespace rdmx {
namespace {

// The C library's wrappers are cancellation points; syscall() is not.
std::ptrdiff_t transfer(long call, int fd, const void* data, std::size_t size) noexcept {
    long result = 0;
    do {
        result = syscall(call, fd, data, size);
    } while (result < 0 && errno == EINTR);
    return result;
}

}  // namespace

void UniqueFd::reset(int fd) noexcept {
    const int old = std::exchange(fd_, fd);
    if (old < 0) return;
    const int saved = errno;
    const NoCancel no_cancel;
    close(old);
    errno = saved;
}

std::ptrdiff_t UniqueFd::read(std::span<std::byte> buffer) const noexcept {
    return transfer(SYS_read, fd_, buffer.data(), buffer.size());
}

std::ptrdiff_t UniqueFd::write(std::span<const std::byte> bytes) const noexcept {
    return transfer(SYS_write, fd_, bytes.data(), bytes.size());
}

}  // namespace rdmx
