#include "embedded/mad/administrator.hpp"

#include <algorithm>
#include <cstring>

#include "base/byte_order.hpp"

namespace rdmx::embedded {
namespace {

/// The first partition of the source's, or the wanted one, in which the two ports can talk.
std::optional<subnet::Path> find_path(std::span<const std::byte> query, bool names_pkey) {
    subnet::Path path{.service_id = load_big_endian<std::uint64_t>(query, 0), .mtu = subnet::path_mtu_code};
    std::memcpy(path.destination.bytes.data(), &query[8], sizeof(Gid));
    std::memcpy(path.source.bytes.data(), &query[24], sizeof(Gid));
    const std::uint8_t from = subnet::port_with(path.source);
    const std::uint8_t to = subnet::port_with(path.destination);
    if (from == 0 || to == 0) return std::nullopt;
    path.source_lid = subnet::lid_of(from);
    path.destination_lid = subnet::lid_of(to);
    constexpr auto slots = static_cast<std::uint8_t>(subnet::PkeyTable().size());
    for (std::uint8_t own = 0; own < slots; ++own) {
        path.pkey = subnet::pkey_tables[from - 1U][own];
        if (names_pkey && ((path.pkey ^ load_big_endian<std::uint16_t>(query, 50)) & 0x7FFFU) != 0) continue;
        const auto header = subnet::Header::toward(path.destination_lid, nullptr).sent(from, own, 0);
        for (std::uint8_t other = 0; other < slots; ++other) {
            if (header.reaches(to, other)) return path;
        }
    }
    return std::nullopt;
}

}  // namespace

std::optional<std::vector<std::byte>> administrators_answer(subnet::Administrator state,
                                                            std::span<const std::byte> request) {
    constexpr std::uint8_t administration_class = 3;
    constexpr std::uint8_t get_table = 0x12;
    constexpr std::uint16_t path_record = 0x35;
    constexpr std::uint64_t pkey_component = 1U << 13U;
    constexpr std::uint16_t busy = 0x01;
    constexpr std::uint16_t unsupported = 0x0C;
    // After the common header come those for segments and for administration.
    constexpr std::size_t common_header = 24;
    constexpr std::size_t stride_at = 44;
    constexpr std::size_t components_at = 48;
    constexpr std::size_t records_at = 56;

    if (state == subnet::Administrator::absent || load_big_endian<std::uint8_t>(request, 1) != administration_class) {
        return std::nullopt;
    }
    std::vector<std::byte> answer(records_at);
    std::ranges::copy(request.first(common_header), answer.begin());
    answer[3] |= std::byte{0x80};
    const bool served = request.size() >= records_at + subnet::Path::record_size &&
                        load_big_endian<std::uint8_t>(request, 3) == get_table &&
                        load_big_endian<std::uint16_t>(request, 16) == path_record;
    if (state == subnet::Administrator::busy || !served) {
        store_big_endian(answer, 4, served ? busy : unsupported);
        return answer;
    }
    store_big_endian(answer, stride_at, std::uint16_t{subnet::Path::record_size / 8});
    const bool names_pkey = (load_big_endian<std::uint64_t>(request, components_at) & pkey_component) != 0;
    if (const auto path = find_path(request.subspan(records_at), names_pkey)) {
        answer.resize(records_at + subnet::Path::record_size);
        path->store(std::span(answer).subspan(records_at));
    }
    return answer;
}

}  // namespace rdmx::embedded
