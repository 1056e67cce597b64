#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "base/mapping.hpp"
#include "base/unique_fd.hpp"
#include "embedded/fabric/packet.hpp"

namespace rdmx::embedded {

/// A nameless file that can never shrink, so no mapping of it can fault.
Result<UniqueFd> create_sealed_file(const char* label, std::uint64_t size);
/// The size of such a file, or 0 for any other.
std::uint64_t sealed_size(const UniqueFd& file) noexcept;

/// The memory of ProtectionDomain::allocate(). Large blocks lie in one sparse file that peers map for reading, so a
/// transfer is one memcpy. No offset is ever used twice: what a slow peer still maps can only read as zeros.
class LibraryMemory {
public:
    LibraryMemory();

    /// A read-only descriptor for a peer; empty if this process does not share its memory now.
    [[nodiscard]] UniqueFd share() const;
    Result<Mapping> allocate(std::size_t size);
    /// The offset of the block that has just been allocated at `start`, or Reference::not_library_memory. It answers
    /// once, since the address may later be another mapping's.
    std::uint64_t claim(const std::byte* start);

private:
    UniqueFd file_;
    std::uint64_t used_ = 0;
    std::map<const std::byte*, std::uint64_t> unclaimed_;
};

/// Reads what a peer refers to. It never writes there.
class PeerMemory {
public:
    enum class Outcome : std::uint8_t { copied, failed, cannot_map, cannot_pull };

    PeerMemory() = default;
    PeerMemory(const PeerMemory&) = delete;
    PeerMemory& operator=(const PeerMemory&) = delete;
    ~PeerMemory() { unmap(); }

    /// False if it is not a file that can be mapped safely.
    bool attach(UniqueFd library_memory) noexcept;
    /// Fills `to`, which is no longer than Reference::max_size, from `offset` bytes into the reference.
    Outcome read(pid_t process, const Reference& from, std::uint32_t offset, std::span<std::byte> to);

private:
    [[nodiscard]] void* map_window(std::uint64_t start) const noexcept;
    const std::byte* window_at(std::uint64_t start);
    void unmap() noexcept;

    UniqueFd file_;
    std::uint64_t file_size_ = 0;
    std::map<std::uint64_t, void*> windows_;
};

}  // namespace rdmx::embedded
