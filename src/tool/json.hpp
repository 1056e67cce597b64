#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace rdmx::tool {

using Json = nlohmann::ordered_json;

inline constexpr const char* json_help = "Print one JSON document";

template <class T>
Json or_null(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

inline Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

/// The document is pure ASCII, and bytes that are not UTF-8 become U+FFFD.
inline void print_json(const Json& document) {
    static_cast<void>(std::puts(document.dump(2, ' ', true, Json::error_handler_t::replace).c_str()));
}

/// A value as it stands in a table.
inline std::string cell(const Json& value) {
    if (value.is_null()) return "-";
    return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace rdmx::tool
