#pragma once

#include <rdma/siw-abi.h>

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "abi/device_file.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::provider::siw {

/// One queue shared with the driver. There are no shared indices: each side counts for itself, and an entry belongs to
/// its consumer while the VALID bit of its flags is set.
template <class Entry>
class Ring {
public:
    using Flags = decltype(Entry::flags);

    /// `trailer_size` bytes follow the entries. A ring of no entries maps nothing.
    Result<> map(abi::DeviceFile& file, std::uint64_t key, std::uint32_t size, std::size_t trailer_size = 0) {
        if (size == 0 && trailer_size == 0) return {};
        if (!std::has_single_bit(size)) {
            return Error(Errc::protocol_error, "map a queue of siw",
                         concat("the reply gives it ", size, " entries, which is not a power of two"));
        }
        RDMX_ASSIGN(memory_, file.map(key, (size * sizeof(Entry)) + trailer_size));
        size_ = size;
        return {};
    }

    [[nodiscard]] std::uint32_t size() const noexcept { return size_; }
    [[nodiscard]] Entry& at(std::uint32_t count) const noexcept { return entries()[count & (size_ - 1)]; }
    [[nodiscard]] std::atomic_ref<Flags> flags(std::uint32_t count) const noexcept {
        return std::atomic_ref(at(count).flags);
    }
    [[nodiscard]] bool valid(std::uint32_t count) const noexcept { return (flags(count).load() & SIW_WQE_VALID) != 0; }
    [[nodiscard]] void* trailer() const noexcept { return entries() + size_; }

private:
    [[nodiscard]] Entry* entries() const noexcept { return reinterpret_cast<Entry*>(memory_.bytes().data()); }

    Mapping memory_;
    std::uint32_t size_ = 0;
};

}  // namespace rdmx::provider::siw
