#pragma once

#include "embedded/command_file.hpp"

namespace rdmx::embedded {

/// An open `umad` node, with the header that REGISTER_AGENT2 selects.
class MadFile final : public CommandFile {
public:
    MadFile(std::shared_ptr<Node> node, std::uint8_t port, Signal signal) noexcept
        : CommandFile(std::move(node)), records_(port, std::move(signal)) {}
    ~MadFile() override;

    abi::Transfer write(std::span<const std::byte> command) override;
    abi::Transfer read(std::span<std::byte> room) override;
    int ioctl(unsigned long request, void* argument) override;
    [[nodiscard]] int fd() const noexcept override { return records_.fd(); }

private:
    MadRecords records_;
};

}  // namespace rdmx::embedded
