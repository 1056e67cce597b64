#include "discovery/sysfs_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <memory>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "base/try.hpp"
#include "base/unique_fd.hpp"

namespace rdmx::discovery {
namespace {

bool means_absent(int number) noexcept {
    return number == ENOENT || number == ENOTDIR || number == ENODEV || number == EINVAL || number == ENODATA;
}

Error unreadable(const std::string& path, int number) { return errno_error(concat("read ", printable(path)), number); }

struct CloseFolder {
    void operator()(DIR* folder) const noexcept { closedir(folder); }
};

}  // namespace

Result<std::optional<std::string>> read_attribute(const std::string& path) {
    std::array<char, 256> buffer{};
    const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    const std::ptrdiff_t size = fd ? fd.read(std::as_writable_bytes(std::span(buffer))) : -1;
    if (size < 0) {
        if (means_absent(errno)) return std::nullopt;
        return unreadable(path, errno);
    }
    std::string_view text(buffer.data(), static_cast<std::size_t>(size));
    if (text.ends_with('\n')) text.remove_suffix(1);
    return std::string(text);
}

Result<std::vector<std::string>> list_folder(const std::string& path) {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, CloseFolder> folder(opendir(path.c_str()));
    if (!folder) {
        if (means_absent(errno)) return names;
        return unreadable(path, errno);
    }
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this call's own.
    while (const dirent* entry = readdir(folder.get())) {
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") names.emplace_back(name);
    }
    std::sort(names.begin(), names.end());
    return names;
}

Result<std::vector<std::uint32_t>> list_numbers(const std::string& path) {
    RDMX_ASSIGN(const std::vector<std::string> names, list_folder(path));
    std::vector<std::uint32_t> numbers;
    for (const std::string& name : names) {
        const auto number = parse_unsigned(name);
        if (number && *number <= UINT32_MAX) numbers.push_back(static_cast<std::uint32_t>(*number));
    }
    std::sort(numbers.begin(), numbers.end());
    return numbers;
}

std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base) {
    std::uint64_t value = 0;
    const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (fault != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
}

bool path_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

Error malformed_attribute(const std::string& path, std::string_view text) {
    return {Errc::protocol_error, concat("read ", printable(path)),
            concat("it holds ", quote(text), ", which is malformed")};
}

}  // namespace rdmx::discovery
