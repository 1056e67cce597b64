#pragma once

#include <string>
#include <utility>

#include "abi/device_file.hpp"
#include "base/unique_fd.hpp"

namespace rdmx::abi {

/// A DeviceFile that is a real descriptor.
class KernelFile final : public DeviceFile {
public:
    /// Opens for reading and writing, non-blocking and close-on-exec. The error carries the errno.
    static Result<std::unique_ptr<DeviceFile>> open(const std::string& path);
    explicit KernelFile(UniqueFd fd) noexcept : fd_(std::move(fd)) {}

    Transfer write(std::span<const std::byte> command) override;
    Transfer write_batch(std::span<const std::span<const std::byte>> commands) override;
    Transfer read(std::span<std::byte> record) override;
    int ioctl(unsigned long request, void* argument) override;
    Result<Mapping> map(std::uint64_t offset, std::size_t size) override;
    Result<std::unique_ptr<DeviceFile>> adopt(int descriptor) override;
    [[nodiscard]] int fd() const noexcept override { return fd_.get(); }

private:
    UniqueFd fd_;
};

}  // namespace rdmx::abi
