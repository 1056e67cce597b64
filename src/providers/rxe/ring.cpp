#include "providers/rxe/ring.hpp"

#include <array>
#include <cstring>

#include "abi/rxe.hpp"
#include "base/text.hpp"

namespace rdmx::provider::rxe {

Result<> Ring::map(abi::DeviceFile& file, const mminfo& where, std::size_t slot_size) {
    constexpr std::string_view operation = "map a queue of rxe";
    constexpr std::uint32_t widest_shift = 20;
    if (where.size < slots_offset) {
        return Error(Errc::protocol_error, operation, concat("the reply gives it only ", where.size, " bytes"));
    }

    auto mapped = file.map(where.offset, where.size);
    if (!mapped) return mapped.error();
    // The header begins with these two.
    std::array<std::uint32_t, 2> header{};
    std::memcpy(header.data(), mapped->bytes().data(), sizeof header);
    const auto [shift, mask] = header;
    const std::uint64_t slots = std::uint64_t{mask} + 1;
    if (shift > widest_shift || (std::size_t{1} << shift) < slot_size || (slots & mask) != 0 ||
        slots << shift > where.size - slots_offset) {
        return Error(Errc::protocol_error, operation,
                     concat("its header describes ", slots, " slots of 2^", shift, " bytes, but entries need ",
                            slot_size, " bytes and the whole has ", where.size));
    }
    memory_ = std::move(*mapped);
    slot_shift_ = shift;
    mask_ = mask;
    return {};
}

}  // namespace rdmx::provider::rxe
