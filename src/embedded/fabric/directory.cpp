#include "embedded/fabric/directory.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.hpp"
#include "base/no_cancel.hpp"
#include "base/try.hpp"
#include "embedded/settings.hpp"

namespace rdmx::embedded {
namespace {

constexpr std::string_view using_directory = "use the embedded device's directory, in /proc/thread-self/ns/net";
// Twice what the nodes need, so that the kernel never joins the locks of two entries.
constexpr std::int64_t bytes_of_a_key = 1024;

std::int64_t offset_of(Directory::Key key, std::uint32_t node) noexcept {
    return static_cast<std::int64_t>(key.subject >> 28U << 16U | key.detail) * bytes_of_a_key + node;
}

struct flock lock_range(short type, std::int64_t start, std::int64_t end) noexcept {
    struct flock range{};
    range.l_type = type;
    range.l_start = start;
    range.l_len = end - start;
    return range;
}

}  // namespace

Result<> Directory::open(std::uint32_t node) {
    const NoCancel no_cancel;
    node_ = node;
    file_ = UniqueFd(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
    if (!file_) return errno_error(using_directory, errno);
    closed_on_fork_.emplace(file_.get());
    return {};
}

Result<> Directory::add(Key key) {
    const std::int64_t offset = offset_of(key, node_);
    if (++counts_[offset] != 1) return {};
    struct flock range = lock_range(F_RDLCK, offset, offset + 1);
    if (fcntl(file_.get(), F_OFD_SETLK, &range) == 0) return {};
    const int number = errno;
    counts_.erase(offset);
    return errno_error(using_directory, number);
}

void Directory::remove(Key key) noexcept {
    const auto found = counts_.find(offset_of(key, node_));
    if (--found->second != 0) return;
    struct flock range = lock_range(F_UNLCK, found->first, found->first + 1);
    fcntl(file_.get(), F_OFD_SETLK, &range);
    counts_.erase(found);
}

std::uint32_t Directory::own_entries(Key key) const noexcept {
    const auto found = counts_.find(offset_of(key, node_));
    return found != counts_.end() ? found->second : 0;
}

// The kernel names any one lock of a range, so each that it names splits the search in two.
Result<std::vector<std::uint32_t>> Directory::others(Key first, Key last) const {
    std::vector<std::uint32_t> nodes;
    std::vector unsearched{std::pair(offset_of(first, 0), offset_of(last, last_node + 1))};
    while (!unsearched.empty()) {
        const auto [start, end] = unsearched.back();
        unsearched.pop_back();
        struct flock found = lock_range(F_WRLCK, start, end);
        if (fcntl(file_.get(), F_OFD_GETLK, &found) != 0) return errno_error(using_directory, errno);
        if (found.l_type == F_UNLCK) continue;
        if (found.l_len != 1) return errno_error(using_directory, EBUSY);  // Another program's lock hides the entries.
        if (start < found.l_start) unsearched.emplace_back(start, found.l_start);
        if (found.l_start + 1 < end) unsearched.emplace_back(found.l_start + 1, end);
        const auto node = static_cast<std::uint32_t>(found.l_start % bytes_of_a_key);
        if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
    }
    return nodes;
}

Result<Listing> Listing::create(Directory& directory, Directory::Key key) {
    RDMX_TRY(directory.add(key));
    return Listing(directory, key);
}

}  // namespace rdmx::embedded
