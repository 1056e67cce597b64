#include "base/mapping.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace rdmx {

Mapping::~Mapping() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Result<Mapping> Mapping::anonymous(std::size_t size) { return map(MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, size); }

Result<Mapping> Mapping::shared(int fd, std::uint64_t offset, std::size_t size) {
    return map(MAP_SHARED, fd, offset, size);
}

Result<Mapping> Mapping::map(int flags, int fd, std::uint64_t offset, std::size_t size) {
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) {
        const int number = errno;
        return errno_error(concat("map ", describe_size(size)), number);
    }
    return Mapping({static_cast<std::byte*>(start), size});
}

}  // namespace rdmx
