#include "embedded/fabric/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/text.hpp"
#include "base/try.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::uint64_t library_file_size = std::uint64_t{1} << 56U;
constexpr std::size_t smallest_shared_block = 64U << 10U;
// Windows overlap by the longest reference, so that each reference lies within one.
constexpr std::uint64_t window_step = 64U << 20U;
constexpr std::size_t window_size = window_step + Reference::max_size;
constexpr std::size_t most_windows = 256;

std::uint64_t whole_pages(std::size_t size) noexcept {
    const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    return (size + page - 1) / page * page;
}

// A process that has shut its memory to others of its user keeps it shut, and it may do so at any time.
bool open_to_own_user() noexcept { return prctl(PR_GET_DUMPABLE) == 1; }

}  // namespace

Result<UniqueFd> create_sealed_file(const char* label, std::uint64_t size) {
    constexpr std::string_view operation = "create shared memory for the embedded device";
    // Going over this limit would raise SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
        return errno_error(operation, EFBIG);
    }
    UniqueFd file(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
        fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        return errno_error(operation, errno);
    }
    return file;
}

std::uint64_t sealed_size(const UniqueFd& file) noexcept {
    const int seals = fcntl(file.get(), F_GET_SEALS);
    struct stat status{};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0) return 0;
    return static_cast<std::uint64_t>(status.st_size);
}

LibraryMemory::LibraryMemory() {
    if (!open_to_own_user()) return;
    file_ = create_sealed_file("rdmx-memory", library_file_size).value_or(UniqueFd());
}

UniqueFd LibraryMemory::share() const {
    if (!file_ || !open_to_own_user()) return {};
    const NoCancel no_cancel;
    return UniqueFd(open(concat("/proc/thread-self/fd/", file_.get()).c_str(), O_RDONLY | O_CLOEXEC));
}

Result<Mapping> LibraryMemory::allocate(std::size_t size) {
    if (!file_ || size < smallest_shared_block || size > (library_file_size - used_) / 2 || !open_to_own_user()) {
        return Mapping::anonymous(size);
    }
    // Shared pages escape the kernel's check for an impossible size, so a private mapping asks for them.
    RDMX_TRY(Mapping::anonymous(size));
    RDMX_ASSIGN(Mapping block, Mapping::lent(file_.get(), used_, size));
    // A forked child's writes would reach its parent.
    if (madvise(block.bytes().data(), size, MADV_DONTFORK) != 0) return Mapping::anonymous(size);
    unclaimed_[block.bytes().data()] = used_;
    used_ += whole_pages(size);
    return block;
}

std::uint64_t LibraryMemory::claim(const std::byte* start) {
    const auto block = unclaimed_.extract(start);
    return block ? block.mapped() : Reference::not_library_memory;
}

bool PeerMemory::attach(UniqueFd library_memory) noexcept {
    if (file_) return false;
    file_size_ = sealed_size(library_memory);
    if (file_size_ != 0) file_ = std::move(library_memory);
    return file_size_ != 0;
}

void PeerMemory::unmap() noexcept {
    for (const auto& [start, window] : windows_) munmap(window, window_size);
    windows_.clear();
}

void* PeerMemory::map_window(std::uint64_t start) const noexcept {
    // Under mlockall() a readable mapping would fill every hole, and so would a core dump.
    void* window = mmap(nullptr, window_size, PROT_NONE, MAP_SHARED, file_.get(), static_cast<off_t>(start));
    if (window == MAP_FAILED) return nullptr;
    munlock(window, window_size);
    madvise(window, window_size, MADV_DONTDUMP);
    if (mprotect(window, window_size, PROT_READ) == 0) return window;
    munmap(window, window_size);
    return nullptr;
}

const std::byte* PeerMemory::window_at(std::uint64_t start) {
    if (const auto found = windows_.find(start); found != windows_.end()) {
        return static_cast<const std::byte*>(found->second);
    }
    // A window goes once the peer has freed all that lay in it.
    std::erase_if(windows_, [this](const auto& window) {
        const off_t data = lseek(file_.get(), static_cast<off_t>(window.first), SEEK_DATA);
        const bool in_use = data >= 0 && static_cast<std::uint64_t>(data) < window.first + window_step;
        return !in_use && munmap(window.second, window_size) == 0;
    });
    void* window = windows_.size() < most_windows ? map_window(start) : nullptr;
    if (window == nullptr) {
        unmap();
        window = map_window(start);
    }
    if (window != nullptr) windows_.emplace(start, window);
    return static_cast<const std::byte*>(window);
}

PeerMemory::Outcome PeerMemory::read(pid_t process, const Reference& from, std::uint32_t offset,
                                     std::span<std::byte> to) {
    if (from.library_offset != Reference::not_library_memory) {
        if (from.library_offset > file_size_ || offset + to.size() > file_size_ - from.library_offset) {
            return Outcome::failed;
        }
        const std::uint64_t position = from.library_offset + offset;
        const std::byte* window = window_at(position - position % window_step);
        if (window == nullptr) return Outcome::cannot_map;
        std::memcpy(to.data(), window + position % window_step, to.size());
        return Outcome::copied;
    }
    const iovec local{to.data(), to.size()};
    const iovec remote{reinterpret_cast<void*>(from.address + offset), to.size()};
    const ssize_t count = process_vm_readv(process, &local, 1, &remote, 1, 0);
    if (count < 0 && errno != EFAULT) return Outcome::cannot_pull;
    return count == static_cast<ssize_t>(to.size()) ? Outcome::copied : Outcome::failed;
}

}  // namespace rdmx::embedded
