#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <rdmx/base/result.hpp>

namespace rdmx {

/// Owns a readable and writable memory mapping.
class Mapping {
public:
    Mapping() noexcept = default;
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Mapping& operator=(Mapping&& other) noexcept {
        const Mapping old(std::exchange(bytes_, std::exchange(other.bytes_, {})));
        return *this;
    }
    ~Mapping();

    /// Private, zeroed pages.
    static Result<Mapping> anonymous(std::size_t size);
    static Result<Mapping> shared(int fd, std::uint64_t offset, std::size_t size);

    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

private:
    explicit Mapping(std::span<std::byte> bytes) noexcept : bytes_(bytes) {}
    static Result<Mapping> map(int flags, int fd, std::uint64_t offset, std::size_t size);

    std::span<std::byte> bytes_;
};

}  // namespace rdmx
