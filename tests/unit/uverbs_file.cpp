#include "unit/uverbs_file.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

namespace rdmx::test::uverbs {
namespace {

std::size_t byte_position(const Field& field, std::size_t significance) {
    return field.offset + (std::endian::native == std::endian::little ? significance : field.size - 1 - significance);
}

template <class Function, class Raw>
int post_chain(const provider::Entry<Function>& entry, std::span<Raw> requests, std::size_t& accepted) {
    for (Raw& request : requests) request.next = &request == &requests.back() ? nullptr : &request + 1;
    Raw* refused = nullptr;
    const int error = entry.call(entry.queue, requests.data(), &refused);
    accepted = error == 0 || refused == nullptr ? requests.size() : static_cast<std::size_t>(refused - requests.data());
    return error;
}

}  // namespace

std::uint64_t load(std::span<const std::byte> bytes, std::size_t offset, std::size_t size) {
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < size; ++i) {
        value |= std::to_integer<std::uint64_t>(bytes[byte_position({offset, size, 0}, i)]) << (8 * i);
    }
    return value;
}

void store(std::span<std::byte> bytes, std::initializer_list<Field> fields) {
    for (const Field& field : fields) {
        ASSERT_LE(field.offset + field.size, bytes.size());
        for (std::size_t i = 0; i < field.size; ++i) {
            bytes[byte_position(field, i)] = static_cast<std::byte>(field.value >> (8 * i));
        }
    }
}

Bytes image(std::size_t size, std::initializer_list<Field> fields) {
    Bytes bytes(size);
    store(bytes, fields);
    return bytes;
}

Bytes image(std::size_t size, std::initializer_list<Field> fields, const Bytes& actual, std::size_t pointer_offset) {
    const std::uint64_t pointer = actual.size() >= pointer_offset + 8 ? load(actual, pointer_offset, 8) : 0;
    EXPECT_NE(pointer, 0U);
    Bytes bytes = image(size, fields);
    store(bytes, {{pointer_offset, 8, pointer}});
    return bytes;
}

Bytes copy_of(std::span<const std::byte> bytes, std::size_t offset, std::size_t size) {
    const auto part = bytes.subspan(offset, size);
    return {part.begin(), part.end()};
}

abi::Transfer File::write(std::span<const std::byte> command) {
    if (command.size() < 8) return {.error = EINVAL};
    commands.emplace_back(command.begin(), command.end());
    const auto number = static_cast<std::uint32_t>(load(command, 0, 4));
    if (const int error = errors[number]; error != 0) return {.error = error};
    if (const Bytes& reply = replies[number]; !reply.empty()) {
        const std::size_t room = load(command, 6, 2) * 4;
        if (reply.size() > room) return {.error = ENOSPC};
        std::memcpy(reinterpret_cast<void*>(load(command, 8, 8)), reply.data(), reply.size());
    }
    return {.bytes = command.size()};
}

abi::Transfer File::read(std::span<std::byte> record) {
    if (records.empty()) return {.error = EAGAIN};
    const std::size_t size = std::min(record.size(), records.front().size());
    std::copy_n(records.front().begin(), size, record.begin());
    records.pop_front();
    return {.bytes = size};
}

Result<Mapping> File::map(std::uint64_t offset, std::size_t size) {
    Mapping mapping = Mapping::anonymous(size).value();
    const Bytes& start = contents[offset];
    std::copy_n(start.begin(), std::min(size, start.size()), mapping.bytes().begin());
    mapped[offset] = mapping.bytes();
    return mapping;
}

Result<std::unique_ptr<abi::DeviceFile>> File::adopt(int number) {
    auto events = std::make_unique<File>();
    events->descriptor = number;
    adopted[number] = events.get();
    return events;
}

std::vector<std::uint32_t> File::take_numbers() {
    std::vector<std::uint32_t> numbers(commands.size());
    std::ranges::transform(commands, numbers.begin(),
                           [](const Bytes& command) { return static_cast<std::uint32_t>(load(command, 0, 4)); });
    commands.clear();
    return numbers;
}

Rig::Rig(Open open) {
    auto owned = std::make_unique<File>();
    file = owned.get();
    file->replies[0] = image(8, {{0, 4, 40}, {4, 4, 2}});
    file->replies[3] = image(4, {{0, 4, 11}});
    device = open(std::move(owned)).value();
    domain = device->create_protection_domain().value();
}

int QueueRig::send(std::span<detail::RawSend> requests) { return post_chain(pair->post_send, requests, accepted); }

int QueueRig::receive(std::span<detail::RawReceive> requests) {
    return post_chain(pair->post_receive, requests, accepted);
}

std::vector<detail::RawCompletion> QueueRig::poll(std::size_t room) const {
    std::vector<detail::RawCompletion> found(room);
    const int count = completions->poll.call(completions->poll.queue, static_cast<int>(room), found.data());
    found.resize(static_cast<std::size_t>(count));
    return found;
}

detail::RawSend request_of(detail::Opcode opcode, std::uint64_t id, std::span<const detail::RawSlice> slices) {
    detail::RawSend request{};
    std::memset(&request, 0xee, sizeof request);
    request.id = id;
    request.slices = slices.data();
    request.slice_count = static_cast<std::int32_t>(slices.size());
    request.opcode = opcode;
    request.flags = detail::RawSend::signalled;
    return request;
}

}  // namespace rdmx::test::uverbs
