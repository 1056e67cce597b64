#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rdmx/base/result.hpp>

namespace rdmx {

/// Owns a memory mapping, which is readable and writable unless it is only reserved.
class Mapping {
public:
    Mapping() noexcept = default;
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})), owns_pages_(other.owns_pages_) {}
    Mapping& operator=(Mapping&& other) noexcept {
        Mapping taken(std::move(other));
        std::swap(bytes_, taken.bytes_);
        std::swap(owns_pages_, taken.owns_pages_);
        return *this;
    }
    ~Mapping() {
        if (!bytes_.empty()) unmap();
    }

    /// Private, zeroed pages.
    static Result<Mapping> anonymous(std::size_t size);
    /// Addresses with no memory behind them.
    static Result<Mapping> reserved(std::size_t size);
    static Result<Mapping> shared(int fd, std::uint64_t offset, std::size_t size);
    /// The same, but its pages leave the file with it, and so leave every process that maps them.
    static Result<Mapping> lent(int fd, std::uint64_t offset, std::size_t size);

    /// With one system call if they are neighbours, as two that were made in a row mostly are.
    static void unmap_both(Mapping one, Mapping other) noexcept;

    /// Leaves the pages mapped for the rest of the process's life.
    void leak() noexcept { bytes_ = {}; }

    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

private:
    explicit Mapping(std::span<std::byte> bytes) noexcept : bytes_(bytes) {}
    void unmap() noexcept;
    static Result<Mapping> map(int protection, int flags, int fd, std::uint64_t offset, std::size_t size);

    std::span<std::byte> bytes_;
    bool owns_pages_ = false;
};

}  // namespace rdmx
