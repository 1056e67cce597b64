#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/mapping.hpp"
#include "base/unique_fd.hpp"

namespace rdmx::testing::mock {

/// What comes before the slices of an entry. The kernel's structs cannot tell: in C++ their flexible arrays take room.
inline constexpr std::size_t send_header_size = 208;
inline constexpr std::size_t receive_header_size = 40;

/// The device's side of a queue in the rxe driver's format.
class Ring {
public:
    /// Both sizes are rounded up as the driver does.
    static Result<Ring> create(std::uint32_t entries, std::size_t entry_size);

    /// The application's side, which is given once.
    Result<Mapping> map(std::size_t size);
    [[nodiscard]] std::uint32_t size() const noexcept { return static_cast<std::uint32_t>(mapping_.bytes().size()); }
    [[nodiscard]] std::uint32_t capacity() const noexcept { return mask_; }

    /// How many entries have been produced and not consumed.
    [[nodiscard]] std::uint32_t count() const noexcept;
    /// Counted from the oldest of those.
    [[nodiscard]] std::span<const std::byte> entry(std::uint32_t position) const noexcept;
    void consume() noexcept;
    /// False if the ring is full.
    bool produce(std::span<const std::byte> entry) noexcept;

private:
    Ring(UniqueFd file, Mapping mapping, std::uint32_t mask, std::size_t stride) noexcept;
    [[nodiscard]] std::span<std::byte> slot(std::uint32_t index) const noexcept;
    [[nodiscard]] std::uint32_t load_index(std::size_t offset) const noexcept;
    void advance_index(std::size_t offset) noexcept;

    UniqueFd file_;
    Mapping mapping_;
    std::uint32_t mask_;
    std::size_t stride_;
};

}  // namespace rdmx::testing::mock
