#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "abi/device_file.hpp"

struct mminfo;

namespace rdmx::provider::rxe {

/// One queue shared with the driver. Both indices are stored already masked, so one slot always stays empty.
class Ring {
public:
    /// Fails, and changes nothing, unless the header describes slots of at least `slot_size` bytes within the mapping.
    Result<> map(abi::DeviceFile& file, const mminfo& where, std::size_t slot_size);

    Ring() noexcept = default;

    [[nodiscard]] std::uint32_t capacity() const noexcept { return mask_; }
    [[nodiscard]] std::uint32_t next(std::uint32_t index) const noexcept { return (index + 1) & mask_; }
    [[nodiscard]] std::uint32_t distance(std::uint32_t from, std::uint32_t to) const noexcept {
        return (to - from) & mask_;
    }
    [[nodiscard]] std::byte* slot(std::uint32_t index) const noexcept {
        return memory_.bytes().data() + slots_offset + (std::size_t{index} << slot_shift_);
    }

    [[nodiscard]] std::uint32_t producer() const noexcept { return word(producer_offset).load() & mask_; }
    [[nodiscard]] std::uint32_t consumer() const noexcept { return word(consumer_offset).load() & mask_; }
    /// Also a full barrier.
    void produce(std::uint32_t index) const noexcept { word(producer_offset).store(index); }
    void consume(std::uint32_t index) const noexcept { word(consumer_offset).store(index, std::memory_order_release); }

    /// Neither may be used afterwards.
    void unmap_with(Ring& other) noexcept { Mapping::unmap_both(std::move(memory_), std::move(other.memory_)); }

private:
    static constexpr std::size_t producer_offset = 128;
    static constexpr std::size_t consumer_offset = 256;
    static constexpr std::size_t slots_offset = 384;

    [[nodiscard]] std::atomic_ref<std::uint32_t> word(std::size_t offset) const noexcept {
        return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(memory_.bytes().data() + offset));
    }

    Mapping memory_;
    std::uint32_t slot_shift_ = 0;
    std::uint32_t mask_ = 0;
};

}  // namespace rdmx::provider::rxe
