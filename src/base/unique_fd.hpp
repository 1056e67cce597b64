#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace rdmx {

/// Owns a descriptor. Nothing here is a cancellation point, so all of it is safe in destructors.
class UniqueFd {
public:
    UniqueFd() noexcept = default;
    explicit UniqueFd(int fd) noexcept : fd_(fd) {}
    UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
    UniqueFd& operator=(UniqueFd&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~UniqueFd() { reset(); }

    [[nodiscard]] int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }
    int release() noexcept { return std::exchange(fd_, -1); }
    void reset(int fd = -1) noexcept;

    /// As read(2) and write(2), repeated after EINTR.
    [[nodiscard]] std::ptrdiff_t read(std::span<std::byte> buffer) const noexcept;
    [[nodiscard]] std::ptrdiff_t write(std::span<const std::byte> bytes) const noexcept;

private:
    int fd_ = -1;
};

}  // namespace rdmx
