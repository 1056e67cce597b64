#pragma once

#include <cerrno>
#include <memory>
#include <utility>

#include "abi/device_file.hpp"
#include "base/errors.hpp"
#include "embedded/node.hpp"

namespace rdmx::embedded {

/// A file of the embedded device, which keeps its node running. It refuses whatever a derived file does not offer.
class CommandFile : public abi::DeviceFile {
public:
    explicit CommandFile(std::shared_ptr<Node> node) noexcept : node_(std::move(node)) {}

    abi::Transfer read(std::span<std::byte> /*record*/) override { return {.error = EINVAL}; }
    int ioctl(unsigned long /*request*/, void* /*argument*/) override { return ENOTTY; }
    Result<Mapping> map(std::uint64_t /*offset*/, std::size_t /*size*/) override {
        return errno_error("map a file of the embedded device", ENODEV);
    }
    Result<std::unique_ptr<abi::DeviceFile>> adopt(int /*descriptor*/) override {
        return errno_error("take an event descriptor of the embedded device", EBADF);
    }

protected:
    const std::shared_ptr<Node> node_;
};

}  // namespace rdmx::embedded
