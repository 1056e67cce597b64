#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <rdmx/base/result.hpp>

namespace rdmx::discovery {

/// An attribute's text without its newline. Nothing if it is absent or has no value now, as for an unused GID.
Result<std::optional<std::string>> read_attribute(const std::string& path);

/// The names in a folder, sorted; none if it is absent.
Result<std::vector<std::string>> list_folder(const std::string& path);
/// Those that are numbers, ascending.
Result<std::vector<std::uint32_t>> list_numbers(const std::string& path);

/// Nothing unless all of `text` is a number.
std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base = 10);

bool path_exists(const std::string& path);

Error malformed_attribute(const std::string& path, std::string_view text);

}  // namespace rdmx::discovery
