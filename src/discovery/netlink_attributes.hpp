#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <rdmx/base/result.hpp>

namespace rdmx::discovery {

/// Reads a run of netlink attributes, which must outlive it. Unknown attributes are ignored. One that is cut short, has
/// the wrong size, or is required and absent reads as nothing, and makes checked() fail.
class Attributes {
public:
    explicit Attributes(std::span<const std::byte> bytes);

    template <std::unsigned_integral Number>
    std::optional<Number> number(int type) {
        const auto found = sized(type, sizeof(Number));
        if (!found) return std::nullopt;
        Number value = 0;
        std::memcpy(&value, found->data(), sizeof value);
        return value;
    }
    template <std::unsigned_integral Number>
    Number required_number(int type) {
        require(type);
        return number<Number>(type).value_or(0);
    }
    std::optional<std::string> text(int type);
    std::string required_text(int type);
    /// A port number, which travels in 32 bits.
    std::optional<std::uint8_t> port(int type);
    [[nodiscard]] std::optional<std::span<const std::byte>> bytes(int type) const;
    /// The contents of each `entry` in the nested attribute `table`.
    std::vector<std::span<const std::byte>> entries(int table, int entry);

    void reject(int type, std::string_view fault);

    /// `value`, unless something that was read for it was malformed.
    template <class T>
    [[nodiscard]] Result<T> checked(T value) const {
        if (fault_) return *fault_;
        return value;
    }

private:
    std::optional<std::span<const std::byte>> sized(int type, std::size_t size);
    void require(int type);

    std::vector<std::pair<int, std::span<const std::byte>>> found_;
    std::optional<Error> fault_;
};

Error malformed_reply(std::string_view fault);

}  // namespace rdmx::discovery
