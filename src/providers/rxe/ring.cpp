#include "providers/rxe/ring.hpp"

#include <bit>

#include "abi/rxe.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::provider::rxe {

Result<Ring> Ring::map(abi::DeviceFile& file, const mminfo& where, std::size_t slot_size) {
    constexpr std::string_view operation = "map a queue of rxe";
    constexpr std::uint32_t widest_shift = 20;
    if (where.size < slots_offset) {
        return Error(Errc::protocol_error, operation, concat("the reply gives it only ", where.size, " bytes"));
    }

    Ring ring;
    RDMX_ASSIGN(ring.memory_, file.map(where.offset, where.size));
    ring.slot_shift_ = ring.word(slot_shift_offset).load();
    ring.mask_ = ring.word(mask_offset).load();
    const std::uint64_t slots = std::uint64_t{ring.mask_} + 1;
    if (ring.slot_shift_ > widest_shift || (std::size_t{1} << ring.slot_shift_) < slot_size ||
        !std::has_single_bit(slots) || slots << ring.slot_shift_ > where.size - slots_offset) {
        return Error(Errc::protocol_error, operation,
                     concat("its header describes ", slots, " slots of 2^", ring.slot_shift_,
                            " bytes, but entries need ", slot_size, " bytes and the whole has ", where.size));
    }
    return ring;
}

}  // namespace rdmx::provider::rxe
