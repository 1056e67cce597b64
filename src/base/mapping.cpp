#include "base/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <functional>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace rdmx {

void Mapping::unmap() noexcept {
    if (owns_pages_) {
        munlock(bytes_.data(), bytes_.size());  // Locked pages cannot be removed.
        madvise(bytes_.data(), bytes_.size(), MADV_REMOVE);
    }
    munmap(bytes_.data(), bytes_.size());
}

void Mapping::unmap_both(Mapping one, Mapping other) noexcept {
    if (one.bytes_.empty() || other.bytes_.empty() || one.owns_pages_ || other.owns_pages_) return;
    if (std::less<>()(other.bytes_.data(), one.bytes_.data())) std::swap(one, other);
    const auto page = static_cast<std::size_t>(getpagesize());
    const std::size_t whole_pages = (one.bytes_.size() + page - 1) / page * page;
    if (one.bytes_.data() + whole_pages != other.bytes_.data()) return;
    one.bytes_ = {one.bytes_.data(), whole_pages + std::exchange(other.bytes_, {}).size()};
}

Result<Mapping> Mapping::anonymous(std::size_t size) {
    return map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, size);
}

Result<Mapping> Mapping::reserved(std::size_t size) { return map(PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, size); }

Result<Mapping> Mapping::shared(int fd, std::uint64_t offset, std::size_t size) {
    return map(PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset, size);
}

Result<Mapping> Mapping::lent(int fd, std::uint64_t offset, std::size_t size) {
    Result<Mapping> mapping = shared(fd, offset, size);
    if (mapping) mapping->owns_pages_ = true;
    return mapping;
}

Result<Mapping> Mapping::map(int protection, int flags, int fd, std::uint64_t offset, std::size_t size) {
    void* start = mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) {
        const int number = errno;
        return errno_error(concat("map ", describe_size(size)), number);
    }
    return Mapping({static_cast<std::byte*>(start), size});
}

}  // namespace rdmx
