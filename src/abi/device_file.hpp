#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include <rdmx/base/result.hpp>

#include "base/mapping.hpp"

namespace rdmx::abi {

/// What a system call would return: a byte count, or the errno of a call that transferred nothing.
struct Transfer {
    std::size_t bytes = 0;
    int error = 0;
};

/// An open node of /dev/infiniband, or something that answers the same bytes. Non-blocking and thread-safe; no call is
/// a cancellation point. Destroying it is close(2).
class DeviceFile {
public:
    DeviceFile() = default;
    DeviceFile(const DeviceFile&) = delete;
    DeviceFile& operator=(const DeviceFile&) = delete;
    virtual ~DeviceFile() = default;

    /// One command. Its reply goes to the address that the command holds.
    virtual Transfer write(std::span<const std::byte> command) = 0;

    /// Up to max_batch commands in order, as writev(2) runs them: it stops at the first that fails, whose errno is lost
    /// unless it was the very first.
    virtual Transfer write_batch(std::span<const std::span<const std::byte>> commands);
    static constexpr std::size_t max_batch = 64;

    /// One record of an event file, or EAGAIN.
    virtual Transfer read(std::span<std::byte> record) = 0;

    /// Returns 0 or an errno.
    virtual int ioctl(unsigned long request, void* argument) = 0;

    virtual Result<Mapping> map(std::uint64_t offset, std::size_t size) = 0;

    /// Takes over an event descriptor that came in one of this file's replies.
    virtual Result<std::unique_ptr<DeviceFile>> adopt(int descriptor) = 0;

    /// The caller is about to sleep until fd() is readable. A device in this process may first work for a moment.
    virtual void expect_wait() {}

    /// A real descriptor that is readable while an event waits. Commands name this file by the same number.
    [[nodiscard]] virtual int fd() const noexcept = 0;
};

}  // namespace rdmx::abi
