#include "base/logger.hpp"

#include <cstdio>

#include "base/no_cancel.hpp"

namespace rdmx {

void Logger::write(LogLevel level, std::string_view line) const {
    const NoCancel no_cancel;
    const std::string text = printable(line);
    if (sink_.write != nullptr) {
        sink_.write(sink_.argument, level, text);
        return;
    }
    const std::string whole = concat("rdmx: ", level == LogLevel::warn ? "warning: " : "", text, '\n');
    static_cast<void>(std::fputs(whole.c_str(), stderr));
}

}  // namespace rdmx
