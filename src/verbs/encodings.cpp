// The fixed byte formats in which applications tell each other about memory and queue pairs.

#include <algorithm>
#include <bit>
#include <cstring>

#include <rdmx/verbs/endpoint.hpp>
#include <rdmx/verbs/slice.hpp>

#include "base/byte_order.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx {
namespace {

Result<> check_encoded_size(std::string_view operation, std::size_t size, std::size_t expected) {
    if (size == expected) return {};
    return Error(Errc::invalid_argument, operation,
                 concat("there are ", size, " bytes, and it takes exactly ", expected));
}

[[noreturn]] void refuse_slice(std::uint64_t offset, std::uint64_t size, std::uint64_t available) {
    const std::string operation = concat("slice ", size, " bytes at offset ", offset);
    if (offset <= available && size <= available - offset) {
        Error(Errc::limit_exceeded, operation, "a slice must be under 4 GiB; use several").raise();
    }
    Error(Errc::invalid_argument, operation, concat("there are only ", available, " bytes")).raise();
}

}  // namespace

void detail::throw_out_of_bounds(std::size_t offset, std::size_t size, std::size_t available) {
    refuse_slice(offset, size, available);
}

std::array<std::byte, RemoteBuffer::encoded_size> RemoteBuffer::encode() const noexcept {
    std::array<std::byte, encoded_size> bytes{};
    store_big_endian(bytes, 0, address);
    store_big_endian(bytes, 8, key);
    store_big_endian(bytes, 12, size);
    return bytes;
}

Result<RemoteBuffer> RemoteBuffer::decode(std::span<const std::byte> bytes) {
    RDMX_TRY(check_encoded_size("decode a remote buffer", bytes.size(), encoded_size));
    return RemoteBuffer{.address = load_big_endian<std::uint64_t>(bytes, 0),
                        .key = load_big_endian<std::uint32_t>(bytes, 8),
                        .size = load_big_endian<std::uint32_t>(bytes, 12)};
}

std::array<std::byte, RemoteRegion::encoded_size> RemoteRegion::encode() const noexcept {
    std::array<std::byte, encoded_size> bytes{};
    store_big_endian(bytes, 0, address);
    store_big_endian(bytes, 8, key);
    store_big_endian(bytes, 12, size);
    return bytes;
}

Result<RemoteRegion> RemoteRegion::decode(std::span<const std::byte> bytes) {
    RDMX_TRY(check_encoded_size("decode a remote region", bytes.size(), encoded_size));
    return RemoteRegion{.address = load_big_endian<std::uint64_t>(bytes, 0),
                        .key = load_big_endian<std::uint32_t>(bytes, 8),
                        .size = load_big_endian<std::uint64_t>(bytes, 12)};
}

RemoteBuffer RemoteRegion::slice(std::uint64_t offset, std::size_t length) const {
    if (offset > size || length > size - offset || length > UINT32_MAX) refuse_slice(offset, length, size);
    return {.address = address + offset, .key = key, .size = static_cast<std::uint32_t>(length)};
}

std::array<std::byte, Endpoint::encoded_size> Endpoint::encode() const noexcept {
    std::array<std::byte, encoded_size> bytes{};
    std::memcpy(bytes.data(), gid.bytes.data(), gid.bytes.size());
    store_big_endian(bytes, 16, queue_pair);
    store_big_endian(bytes, 20, psn);
    store_big_endian(bytes, 24, lid);
    store_big_endian(bytes, 26, static_cast<std::uint16_t>(mtu));
    store_big_endian(bytes, 28, responder_resources);
    store_big_endian(bytes, 29, initiator_depth);
    return bytes;
}

Result<Endpoint> Endpoint::decode(std::span<const std::byte> bytes) {
    constexpr std::string_view operation = "decode an endpoint";
    RDMX_TRY(check_encoded_size(operation, bytes.size(), encoded_size));
    const auto mtu = load_big_endian<std::uint16_t>(bytes, 26);
    if (!std::has_single_bit(mtu) || mtu < 256 || mtu > 4096) {
        return Error(Errc::invalid_argument, operation,
                     concat("its MTU is ", mtu, ", not a power of two from 256 to 4096"));
    }
    Endpoint endpoint{.queue_pair = load_big_endian<std::uint32_t>(bytes, 16),
                      .psn = load_big_endian<std::uint32_t>(bytes, 20),
                      .lid = load_big_endian<std::uint16_t>(bytes, 24),
                      .mtu = Mtu{mtu},
                      .responder_resources = load_big_endian<std::uint8_t>(bytes, 28),
                      .initiator_depth = load_big_endian<std::uint8_t>(bytes, 29)};
    std::memcpy(endpoint.gid.bytes.data(), bytes.data(), endpoint.gid.bytes.size());
    return endpoint;
}

}  // namespace rdmx
