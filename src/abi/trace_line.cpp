#include "abi/trace_line.hpp"

#include <endian.h>
#include <rdma/ib_user_verbs.h>
#include <sys/socket.h>

#include <rdmx/base/address.hpp>

#include "base/byte_order.hpp"
#include "base/text.hpp"

namespace rdmx::abi {

TraceLine& TraceLine::word(std::string_view text) {
    text_ += concat(' ', text);
    return *this;
}

TraceLine& TraceLine::text(std::string_view key, std::string_view value) { return word(concat(key, '=', value)); }
TraceLine& TraceLine::number(std::string_view key, std::int64_t value) { return text(key, concat(value)); }
TraceLine& TraceLine::hex(std::string_view key, std::uint64_t value) { return text(key, rdmx::hex(value)); }
TraceLine& TraceLine::guid(std::string_view key, std::uint64_t big_endian) { return hex(key, be64toh(big_endian)); }

TraceLine& TraceLine::named(std::string_view key, std::uint32_t value, std::initializer_list<std::string_view> names) {
    if (value >= names.size() || names.begin()[value].empty()) return number(key, value);
    return text(key, names.begin()[value]);
}

TraceLine& TraceLine::data(std::string_view key, std::span<const std::uint8_t> bytes) {
    constexpr std::size_t shown = 16;
    if (bytes.empty()) return *this;
    std::string digits;
    // The added 1 keeps a leading zero, and is cut off with the "0x".
    for (const unsigned byte : bytes.first(std::min(shown, bytes.size()))) digits += rdmx::hex(0x100U | byte).substr(3);
    return text(key, concat(bytes.size(), ':', digits, bytes.size() > shown ? "..." : ""));
}

TraceLine& TraceLine::gid(std::string_view key, std::span<const std::uint8_t, 16> bytes) {
    Gid value;
    std::copy(bytes.begin(), bytes.end(), value.bytes.begin());
    return text(key, value.to_string());
}

TraceLine& TraceLine::address(std::string_view key, std::span<const std::byte> socket_address) {
    const Padded<sockaddr_storage> copy(socket_address);
    if (copy->ss_family == AF_UNSPEC) return text(key, "none");
    if (copy->ss_family == AF_IB) {
        const auto bytes = std::as_bytes(std::span(&*copy, 1));
        gid(key, *Padded<std::array<std::uint8_t, 16>>(bytes.subspan(8)));
        return hex(concat(key, ".sid"), load_big_endian<std::uint64_t>(bytes, 24));
    }
    const auto parsed = Address::from_sockaddr(reinterpret_cast<const sockaddr*>(&*copy), sizeof *copy);
    return text(key, parsed ? parsed->to_string() : concat("family-", copy->ss_family));
}

TraceLine& TraceLine::queue_pair_type(std::uint32_t type) {
    return named("qp_type", type, {"", "", "RC", "UC", "UD", "", "", "", "RAW_PACKET", "XRC_INI", "XRC_TGT"});
}

TraceLine& TraceLine::queue_pair_state(std::uint32_t state) {
    return named("qp_state", state, {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"});
}

TraceLine& TraceLine::route(const ib_uverbs_ah_attr& attributes) {
    if (attributes.is_global != 0) gid("dgid", attributes.grh.dgid).number("sgid_index", attributes.grh.sgid_index);
    return number("dlid", attributes.dlid).number("sl", attributes.sl);
}

}  // namespace rdmx::abi
