#include "discovery/netlink_attributes.hpp"

#include <netlink/attr.h>

#include <algorithm>

#include "base/text.hpp"

namespace rdmx::discovery {

Error malformed_reply(std::string_view fault) {
    return {Errc::protocol_error, "read the kernel's netlink reply", fault};
}

Attributes::Attributes(std::span<const std::byte> bytes) {
    int left = static_cast<int>(bytes.size());
    for (const auto* attribute = reinterpret_cast<const nlattr*>(bytes.data()); nla_ok(attribute, left) != 0;
         attribute = nla_next(attribute, &left)) {
        found_.emplace_back(nla_type(attribute), std::span(static_cast<const std::byte*>(nla_data(attribute)),
                                                           static_cast<std::size_t>(nla_len(attribute))));
    }
    if (left > 0) fault_ = malformed_reply(concat("its last ", left, " bytes are not a whole attribute"));
}

std::optional<std::span<const std::byte>> Attributes::bytes(int type) const {
    for (const auto& [candidate, contents] : found_) {
        if (candidate == type) return contents;
    }
    return std::nullopt;
}

std::optional<std::span<const std::byte>> Attributes::sized(int type, std::size_t size) {
    const auto found = bytes(type);
    if (!found || found->size() == size) return found;
    reject(type, concat("has ", found->size(), " bytes instead of ", size));
    return std::nullopt;
}

std::optional<std::string> Attributes::text(int type) {
    const auto found = bytes(type);
    if (!found) return std::nullopt;
    const std::string_view all(reinterpret_cast<const char*>(found->data()), found->size());
    const std::size_t end = all.find('\0');
    if (end != std::string_view::npos) return std::string(all.substr(0, end));
    reject(type, "is a string without an end");
    return std::nullopt;
}

std::string Attributes::required_text(int type) {
    require(type);
    return text(type).value_or("");
}

std::optional<std::uint8_t> Attributes::port(int type) {
    const auto wide = number<std::uint32_t>(type);
    if (!wide) return std::nullopt;
    // Switch-mode adapters can have more ports than the verbs commands can address.
    return static_cast<std::uint8_t>(std::min<std::uint32_t>(*wide, UINT8_MAX));
}

std::vector<std::span<const std::byte>> Attributes::entries(int table, int entry) {
    const Attributes nested(bytes(table).value_or(std::span<const std::byte>()));
    if (!fault_) fault_ = nested.fault_;
    std::vector<std::span<const std::byte>> result;
    for (const auto& [type, contents] : nested.found_) {
        if (type == entry) result.push_back(contents);
    }
    return result;
}

void Attributes::require(int type) {
    if (!bytes(type)) reject(type, "is missing");
}

void Attributes::reject(int type, std::string_view fault) {
    if (!fault_) fault_ = malformed_reply(concat("attribute ", type, ' ', fault));
}

}  // namespace rdmx::discovery
