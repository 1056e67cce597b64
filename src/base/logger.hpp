#pragma once

#include <string_view>

#include <rdmx/base/log.hpp>

#include "base/text.hpp"

namespace rdmx {

/// A level and a sink; cheap to copy.
class Logger {
public:
    Logger() noexcept = default;
    Logger(LogLevel level, LogSink sink) noexcept : level_(level), sink_(sink) {}

    [[nodiscard]] bool enabled(LogLevel level) const noexcept { return level <= level_; }

    template <class... Parts>
    void log(LogLevel level, const Parts&... parts) const {
        if (enabled(level)) write(level, concat(parts...));
    }

private:
    void write(LogLevel level, std::string_view line) const;

    LogLevel level_ = LogLevel::off;
    LogSink sink_;
};

}  // namespace rdmx
