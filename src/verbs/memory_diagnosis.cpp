#include "verbs/memory_diagnosis.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/text.hpp"

namespace rdmx {
namespace {

/// One entry of /proc/self/smaps.
struct Area {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::string rights{};  ///< Such as "rw-s".
    std::uint64_t offset = 0;
    std::uint64_t inode = 0;
    std::string path{};
    std::uint64_t page_size = 0;
};

/// Those that overlap the range, in order; unset without /proc.
std::optional<std::vector<Area>> areas_in(std::uint64_t start, std::uint64_t end) {
    std::ifstream file("/proc/self/smaps");
    if (!file) return std::nullopt;
    std::vector<Area> areas;
    for (std::string line; std::getline(file, line);) {
        std::istringstream fields(line);
        fields.imbue(std::locale::classic());
        std::string word;
        if (line.starts_with("KernelPageSize:") && !areas.empty()) {
            fields >> word >> areas.back().page_size;
            areas.back().page_size *= 1024;
        }
        if (line.find('-') > line.find(' ')) continue;
        Area area;
        char dash = 0;
        fields >> std::hex >> area.start >> dash >> area.end >> area.rights >> area.offset >> word >> std::dec >>
            area.inode;
        if (!fields || area.rights.size() != 4 || area.end <= start) continue;
        if (area.start >= end) break;
        std::getline(fields >> std::ws, area.path);
        areas.push_back(std::move(area));
    }
    return areas;
}

/// What is wrong with the file behind an area, of which the part up to address `end` is wanted.
std::optional<std::string> fault_of_file(const Area& area, std::uint64_t end, bool writable) {
    struct stat status{};
    if (area.inode == 0 || stat(area.path.c_str(), &status) != 0) return std::nullopt;
    if (S_ISCHR(status.st_mode)) {
        return concat("is memory of the device ", quote(area.path),
                      ", which cannot be pinned; export it as a dma-buf, and use register_dma_buffer()");
    }
    if (!S_ISREG(status.st_mode)) return std::nullopt;
    const std::uint64_t last_page = (area.offset + (end - 1 - area.start)) / area.page_size * area.page_size;
    if (last_page >= static_cast<std::uint64_t>(status.st_size)) {
        return concat("goes past the end of the file ", quote(area.path), ", which has ", status.st_size,
                      " bytes; extend the file, or register less");
    }
    struct statfs system{};
    if (!writable || area.rights[3] != 's' || statfs(area.path.c_str(), &system) != 0) return std::nullopt;
    if (const auto type = static_cast<std::uint32_t>(system.f_type); type == TMPFS_MAGIC || type == HUGETLBFS_MAGIC) {
        return std::nullopt;
    }
    return concat(
        "is a shared mapping of the file ", quote(area.path),
        ", and Linux lets no device write to pages that a file system must write back; use a file in /dev/shm, "
        "or register_read_only() if the device only reads it");
}

}  // namespace

std::string why_not_pinned(std::span<const std::byte> memory, bool writable) {
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(memory.data());
    const std::uint64_t end = start + memory.size();
    const auto areas = areas_in(start, end);
    if (!areas)
        return concat("its pages could not be pinned; check that all are mapped", writable ? " and writable" : "");

    std::uint64_t next = start;
    for (const Area& area : *areas) {
        if (area.start > next) break;
        const std::string part = concat("the memory at ", hex(next), " (offset ", next - start, ") ");
        if (area.rights[0] != 'r') {
            return part + "is mapped with no access; mprotect() it, or for a GPU's memory use register_dma_buffer()";
        }
        if (writable && area.rights[1] != 'w') return part + "is not writable; use register_read_only()";
        next = std::min(area.end, end);
        if (area.page_size == 0) continue;
        if (const auto fault = fault_of_file(area, next, writable)) return part + *fault;
    }
    if (next < end) return concat("the memory at ", hex(next), " (offset ", next - start, ") is not mapped");
    return "all of it is mapped, but its pages could not be pinned; if it maps a file, check that the file is long "
           "enough, "
           "and if a device, use register_dma_buffer()";
}

std::optional<std::size_t> split_huge_page(std::span<const std::byte> memory) {
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(memory.data());
    const std::uint64_t end = start + memory.size();
    for (const Area& area : areas_in(start, end).value_or(std::vector<Area>())) {
        if (area.page_size > static_cast<std::uint64_t>(getpagesize()) &&
            (std::max(start, area.start) % area.page_size != 0 || std::min(end, area.end) % area.page_size != 0)) {
            return area.page_size;
        }
    }
    return std::nullopt;
}

}  // namespace rdmx
