#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "abi/device_file.hpp"
#include "verbs/provider.hpp"

/// A uverbs file for tests of bytes. It knows no struct: offsets and numbers come from the tests, as literals.
namespace rdmx::test::uverbs {

using Bytes = std::vector<std::byte>;

/// A number of `size` bytes, in host order.
struct Field {
    std::size_t offset;
    std::size_t size;
    std::uint64_t value;
};

std::uint64_t load(std::span<const std::byte> bytes, std::size_t offset, std::size_t size);
void store(std::span<std::byte> bytes, std::initializer_list<Field> fields);
/// Zeros, but for the fields.
Bytes image(std::size_t size, std::initializer_list<Field> fields);
/// The same, with the 8 bytes of `actual` at `pointer_offset`, which must not be zero.
Bytes image(std::size_t size, std::initializer_list<Field> fields, const Bytes& actual, std::size_t pointer_offset);
Bytes copy_of(std::span<const std::byte> bytes, std::size_t offset, std::size_t size);

class File final : public abi::DeviceFile {
public:
    abi::Transfer write(std::span<const std::byte> command) override;
    abi::Transfer read(std::span<std::byte> record) override;
    int ioctl(unsigned long request, void* argument) override { return on_ioctl(request, argument); }
    Result<Mapping> map(std::uint64_t offset, std::size_t size) override;
    Result<std::unique_ptr<DeviceFile>> adopt(int number) override;
    [[nodiscard]] int fd() const noexcept override { return descriptor; }

    /// The numbers of the commands that were written since the last call.
    std::vector<std::uint32_t> take_numbers();

    std::map<std::uint32_t, Bytes> replies;  ///< By command number.
    std::map<std::uint32_t, int> errors;
    std::map<std::uint64_t, Bytes> contents;  ///< What a mapping begins with, by offset.
    std::deque<Bytes> records;                ///< For read().
    std::function<int(unsigned long, void*)> on_ioctl;

    std::vector<Bytes> commands;
    std::map<std::uint64_t, std::span<std::byte>> mapped;
    std::map<int, File*> adopted;
    int descriptor = -1;
};

/// A provider's device on a File, with a protection domain whose handle is 11 and an event file numbered 40.
struct Rig {
    using Open = provider::Created<provider::Device> (*)(std::unique_ptr<abi::DeviceFile>);
    explicit Rig(Open open);

    File* file;
    std::unique_ptr<provider::Device> device;
    std::unique_ptr<provider::ProtectionDomain> domain;
};

/// A rig with a completion queue and a queue pair, which a test makes.
struct QueueRig : Rig {
    using Rig::Rig;

    /// Post the requests as one chain, and return the errno; `accepted` is how many went.
    int send(std::span<detail::RawSend> requests);
    int receive(std::span<detail::RawReceive> requests);
    int send(detail::RawSend request) { return send({&request, 1}); }
    int receive(detail::RawReceive request) { return receive({&request, 1}); }
    [[nodiscard]] std::vector<detail::RawCompletion> poll(std::size_t room = 16) const;

    std::unique_ptr<provider::CompletionQueue> completions;
    std::unique_ptr<provider::QueuePair> pair;
    std::size_t accepted = 0;
};

/// A signalled request whose other fields are garbage, as they are when the library posts.
detail::RawSend request_of(detail::Opcode opcode, std::uint64_t id, std::span<const detail::RawSlice> slices = {});

}  // namespace rdmx::test::uverbs
