#include "text.hpp"

#include <algorithm>
#include <cstdio>

namespace rdmx::tool {
namespace {

std::string escaped(std::string_view text) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string result;
    for (const char character : text) {
        const unsigned code = static_cast<unsigned char>(character);
        result += code >= ' ' && code <= '~' ? std::string{character}
                                             : std::string{'\\', 'x', digits[code / 16], digits[code % 16]};
    }
    return result;
}

template <class Enum>
std::string pick(Enum value, std::initializer_list<const char*> names) {
    const auto index = static_cast<std::size_t>(value);
    return index < names.size() ? names.begin()[index] : "unknown";
}

}  // namespace

// main() looks for failed writes, once.
void print_line(std::string_view line) { static_cast<void>(std::puts(escaped(line).c_str())); }

void print_table(const std::vector<Row>& rows, std::string_view indent) {
    std::vector<std::size_t> widths;
    for (const Row& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], escaped(row[i]).size());
    }
    for (const Row& row : rows) {
        std::string line(indent);
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::string cell = escaped(row[i]);
            line += cell;
            if (i + 1 < row.size()) line.append(widths[i] - cell.size() + 2, ' ');
        }
        print_line(line);
    }
}

void complain(std::string_view message) {
    static_cast<void>(std::fputs(("rdmx: " + escaped(message) + '\n').c_str(), stderr));
}

std::string join(const std::vector<std::string>& parts) {
    std::string text;
    for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
    return text;
}

std::string name_of(Backend backend) { return pick(backend, {"auto", "kernel", "embedded", "mock"}); }
std::string name_of(VerbsProvider provider) { return pick(provider, {"auto", "native", "libibverbs"}); }
std::string name_of(Transport transport) { return pick(transport, {"unknown", "infiniband", "roce", "iwarp"}); }
std::string name_of(GidType type) { return pick(type, {"infiniband", "roce_v1", "roce_v2"}); }

std::string name_of(PortState state) {
    return pick(state, {"unknown", "down", "initializing", "armed", "active", "active_deferred"});
}

std::string name_of(const discovery::Owner& owner) {
    if (owner.kernel) return '[' + owner.name + ']';
    return owner.process ? owner.name + '/' + std::to_string(*owner.process) : "-";
}

}  // namespace rdmx::tool
