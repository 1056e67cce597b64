#include "testing/mock/ring.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstring>

#include "base/errors.hpp"
#include "base/try.hpp"

namespace rdmx::testing::mock {
namespace {

constexpr std::size_t producer_offset = 128;
constexpr std::size_t consumer_offset = 256;
constexpr std::size_t slots_offset = 384;
constexpr std::size_t smallest_stride = 64;

std::atomic_ref<std::uint32_t> ring_index(const Mapping& mapping, std::size_t offset) noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(&mapping.bytes()[offset]));
}

}  // namespace

Ring::Ring(UniqueFd file, Mapping mapping, std::uint32_t mask, std::size_t stride) noexcept
    : file_(std::move(file)), mapping_(std::move(mapping)), mask_(mask), stride_(stride) {
    const std::array header{static_cast<std::uint32_t>(std::countr_zero(stride)), mask};
    std::memcpy(mapping_.bytes().data(), header.data(), sizeof header);
}

Result<Ring> Ring::create(std::uint32_t entries, std::size_t entry_size) {
    constexpr std::string_view operation = "create a ring";
    const std::uint64_t slots = std::bit_ceil(std::uint64_t{entries} + 1);
    const std::size_t stride = std::bit_ceil(std::max(entry_size, smallest_stride));
    const auto page = static_cast<std::size_t>(getpagesize());
    if (slots > (UINT32_MAX - slots_offset - page) / stride) return errno_error(operation, ENOMEM);
    const std::size_t size = (slots_offset + slots * stride + page - 1) / page * page;

    UniqueFd file(memfd_create("rdmx-mock-ring", MFD_CLOEXEC));
    if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) return errno_error(operation, errno);
    RDMX_ASSIGN(Mapping mapping, Mapping::shared(file.get(), 0, size));
    return Ring(std::move(file), std::move(mapping), static_cast<std::uint32_t>(slots - 1), stride);
}

Result<Mapping> Ring::map(std::size_t size) {
    if (!file_ || size > mapping_.bytes().size()) return errno_error("map a ring", EINVAL);
    const UniqueFd file = std::move(file_);
    return Mapping::shared(file.get(), 0, size);
}

std::uint32_t Ring::load_index(std::size_t offset) const noexcept {
    return ring_index(mapping_, offset).load(std::memory_order_acquire);
}

void Ring::advance_index(std::size_t offset) noexcept {
    ring_index(mapping_, offset).store((load_index(offset) + 1) & mask_, std::memory_order_release);
}

std::span<std::byte> Ring::slot(std::uint32_t index) const noexcept {
    return mapping_.bytes().subspan(slots_offset + (index & mask_) * stride_, stride_);
}

std::uint32_t Ring::count() const noexcept {
    return (load_index(producer_offset) - load_index(consumer_offset)) & mask_;
}

std::span<const std::byte> Ring::entry(std::uint32_t position) const noexcept {
    return slot(load_index(consumer_offset) + position);
}

void Ring::consume() noexcept { advance_index(consumer_offset); }

bool Ring::produce(std::span<const std::byte> entry) noexcept {
    if (count() == mask_) return false;
    std::copy(entry.begin(), entry.end(), slot(load_index(producer_offset)).begin());
    advance_index(producer_offset);
    return true;
}

}  // namespace rdmx::testing::mock
