#include "mad/datagram.hpp"

#include <algorithm>

#include <rdmx/mad/agent.hpp>

#include "base/byte_order.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::mad {
namespace {

constexpr std::uint8_t base_version = 1;
constexpr std::size_t segment_header_size = 12;
constexpr std::size_t oui_offset = common_header_size + segment_header_size;
// The longest header that the kernel repeats in every segment, that of the device management classes.
constexpr std::size_t device_class_header_size = 64;
constexpr std::size_t administration_header_size = 56;

std::size_t data_offset(Class management_class) noexcept {
    if (has_oui(management_class)) return oui_offset + 4;
    return has_segments(management_class) ? oui_offset : common_header_size;
}

std::size_t repeated_header_size(Class management_class) noexcept {
    if (has_oui(management_class)) return data_offset(management_class);
    return management_class == Class::subnet_administration ? administration_header_size : device_class_header_size;
}

Error malformed_datagram(std::string_view cause) {
    return {Errc::protocol_error, "decode a management datagram", cause};
}

}  // namespace

bool has_oui(Class management_class) noexcept {
    return management_class >= Class::first_vendor_with_oui && management_class <= Class::last_vendor_with_oui;
}

bool has_segments(Class management_class) noexcept {
    using enum Class;
    return has_oui(management_class) || management_class == subnet_administration || management_class == device ||
           management_class == device_administration || management_class == boot_information;
}

bool is_response(Method method) noexcept { return method >= Method{0x80} || method == Method::trap_repress; }

Result<> encode_datagram(std::vector<std::byte>& bytes, const Header& header, std::span<const std::byte> data,
                         bool segmented) {
    constexpr std::string_view operation = "encode a management datagram";
    const Class own_class = header.management_class;
    const std::size_t offset = data_offset(own_class);
    const std::size_t limit = has_segments(own_class) ? max_segmented_size : datagram_size - offset;
    const std::string class_name = concat("class ", hex(static_cast<std::uint8_t>(own_class)));
    if (data.size() > limit) {
        return Error(Errc::limit_exceeded, operation,
                     concat("there are ", data.size(), " bytes of data, but ", class_name, " carries at most ", limit));
    }
    if (segmented && !has_segments(own_class)) {
        return Error(Errc::invalid_argument, operation, concat(class_name, " cannot be sent in segments"));
    }
    if (header.oui >> 24U != 0) return Error(Errc::invalid_argument, operation, "an OUI has only 24 bits");

    segmented = segmented || offset + data.size() > datagram_size;
    const std::size_t size =
        segmented ? std::max(offset + data.size(), repeated_header_size(own_class)) : datagram_size;
    bytes.resize(bytes.size() + size);
    const std::span<std::byte> wire = std::span(bytes).last(size);
    wire[0] = std::byte{base_version};
    wire[1] = static_cast<std::byte>(own_class);
    wire[2] = std::byte{header.class_version};
    wire[3] = static_cast<std::byte>(header.method);
    store_big_endian(wire, 4, header.status);
    store_big_endian(wire, 6, header.class_specific);
    store_big_endian(wire, 8, header.transaction_id);
    store_big_endian(wire, 16, header.attribute_id);
    store_big_endian(wire, 20, header.attribute_modifier);
    // Version 1, a data segment, active: the kernel fills in the rest for each segment.
    if (segmented) std::ranges::fill(wire.subspan(common_header_size, 3), std::byte{1});
    if (has_oui(own_class)) store_big_endian(wire, oui_offset, header.oui);
    std::ranges::copy(data, wire.subspan(offset).begin());
    return {};
}

Result<Header> decode_header(std::span<const std::byte> bytes) {
    if (bytes.size() < common_header_size) {
        return malformed_datagram(
            concat("it has ", bytes.size(), " bytes, and its header alone takes ", common_header_size));
    }
    if (bytes[0] != std::byte{base_version}) {
        return malformed_datagram(concat("its base version is ", load_big_endian<std::uint8_t>(bytes, 0), ", not 1"));
    }
    return Header{.management_class = static_cast<Class>(bytes[1]),
                  .class_version = load_big_endian<std::uint8_t>(bytes, 2),
                  .method = static_cast<Method>(bytes[3]),
                  .status = load_big_endian<std::uint16_t>(bytes, 4),
                  .class_specific = load_big_endian<std::uint16_t>(bytes, 6),
                  .transaction_id = load_big_endian<std::uint64_t>(bytes, 8),
                  .attribute_id = load_big_endian<std::uint16_t>(bytes, 16),
                  .attribute_modifier = load_big_endian<std::uint32_t>(bytes, 20)};
}

Result<Message> decode_datagram(std::span<const std::byte> bytes) {
    Message message;
    RDMX_ASSIGN(message.header, decode_header(bytes));
    const std::size_t offset = data_offset(message.header.management_class);
    if (bytes.size() < offset) {
        return malformed_datagram(concat("it has ", bytes.size(), " bytes, and its class's headers take ", offset));
    }
    if (has_oui(message.header.management_class)) {
        message.header.oui = load_big_endian<std::uint32_t>(bytes, oui_offset) & 0xffffffU;
    }
    const auto data = bytes.subspan(offset);
    message.data.assign(data.begin(), data.end());
    return message;
}

}  // namespace rdmx::mad
